"""`--send`, of `crossrig check` and `crossrig test`."""

import base64
import copy
import dataclasses
import hashlib
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from crossrig.check.provenance import sources_digest
from crossrig.check.results import Results
from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig.core.text import listed
from crossrig.hub.runs import (
    MAX_REMARKS,
    MAX_REPLAYS,
    MAX_TESTS,
    REPLAY_NAME,
    DeviceCounts,
    FinishedPart,
    ReportedRun,
    TestOutcome,
    TestResult,
)
from crossrig.reports import html, json_report, wording
from crossrig.subjects.variants import label
from crossrig_rpc.hub import MAX_RUN_BYTES
from crossrig_rpc.hub.client import HubClient
from crossrig_rpc.hub.url import is_hub_url, parse_hub_url


def destination(send: str | bool, lab: str | None, flag: str = "--send ") -> HubClient:
    """Reads its files at once, so that a mistake shows before the run."""
    if send is True and not is_hub_url(lab):
        raise InputError(f"this lab is not a hub, so say where to send the run: {flag}hub://HOST")
    return HubClient(parse_hub_url(str(lab if send is True else send)).read_files())


def send_run(hub: HubClient, run: ReportedRun) -> str:
    """Returns a line for the user. A hub that is down changes no verdict."""
    while len(body := json.dumps(run.to_json()).encode()) > MAX_RUN_BYTES and run.reports:
        del run.reports[max(run.reports, key=lambda form: len(run.reports[form]))]
    if len(body) > MAX_RUN_BYTES:
        body = json.dumps(dataclasses.replace(run, replays={}).to_json()).encode()
    try:
        # A refusal in the middle of a large upload would show only as a broken pipe.
        if (user := hub.call("GET", "user")).get("role") == "view":
            raise DeviceUnavailable(f'that needs the role "use", and {user.get("name")} has "view"')
        number = hub.call("POST", "runs", body).get("id")
    except DeviceUnavailable as error:
        return f"the run was not sent: {error}"
    return f"the run is at {hub.url.page}/runs/{number}"


def run_of(results: Results) -> ReportedRun:
    job = results.job
    names = [Path(path).name for path in (*job.subjects, *job.models, *job.params)]
    names += [job.project.folder.name] if job.project else []
    passed, failed = Counter[str](), Counter[str]()
    for device in results.devices.values():
        passed[device.name] += sum(counts["passed"] for counts in device.suites.values())
        failed[device.name] += sum(counts["failed"] for counts in device.suites.values())
    devices = [DeviceCounts(name, passed[name], failed[name]) for name in results.device_names()]
    # The reports name each replay as its readers will have it: downloaded from the run's page.
    saved = [each for each in results.replays.items() if re.fullmatch(REPLAY_NAME, each[1].name)]
    saved = saved[:MAX_REPLAYS]
    on_hub = copy.copy(results)
    on_hub.replays = {index: Path(path.name) for index, path in saved}
    return ReportedRun(
        results.verdict,
        results.seconds,
        listed(names, 3) or "the reference runtime",
        results.provenance.command,
        results.provenance.commit,
        devices,
        list(_parts(results)),
        {"html": html.render(on_hub), "json": json_report.render(on_hub)},
        _scope(results),
        _remarks(results)[:MAX_REMARKS],
        dict(_replay_file(path) for _, path in saved),
        sorted(_tests(results), key=lambda test: test.outcome != "failed")[:MAX_TESTS],
    )


def _replay_file(path: Path) -> tuple[str, str]:
    if not path.is_dir():
        return path.name, path.read_text()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(path.rglob("*")):
            archive.write(file, file.relative_to(path.parent))
    return f"{path.name}.zip", base64.b64encode(packed.getvalue()).decode()


def _tests(results: Results) -> Iterator[TestResult]:
    """The user's own tests. One that passed only when it was tried again has both results."""
    project = results.job.project
    code = sources_digest(project.folder, outside_git=True) if project else ""
    outcomes: dict[str, TestOutcome] = {
        "passed": "passed",
        "failed": "failed",
        "unsupported": "skipped",
    }
    for part in (part for part in results.parts if part.suite in results.listed_suites):
        for tally in part.tallies:
            messages = {failure.case: failure.message for failure in tally.failures}
            for record in (each for each in tally.records if each.status in outcomes):
                details = tally.details.get(record.case, {})
                message = messages.get(record.case, "").partition("\n")[0][:300]
                seconds = details.get("seconds") or 0
                outcome = outcomes[record.status]
                test = TestResult(record.case, part.cell, outcome, seconds, code, message)
                yield test
                if details.get("mark") == "flaky":
                    yield test._replace(outcome="passed", message="when it was tried again")


def _scope(results: Results) -> str:
    if results.shard:
        return str(results.shard)
    if results.case_filter:
        return "filtered"
    if any(gap.skipped for gap in results.gaps):
        return "with skips"
    return "only differences" if results.set_aside else ""


def _remarks(results: Results) -> list[tuple[str, str]]:
    """What makes the run incomplete comes first, since a list of runs shows only one remark."""
    remarks = [each for each in wording.remarks(results) if each[0] != "note"]
    causes = ["ERROR", "NOT TESTED", "SHARD", "FILTERED", "SKIPPED", "set aside"]
    if results.verdict == "incomplete" and not any(each[0] in causes[:2] for each in remarks):
        remarks.append(("NOT TESTED", "no case was judged"))
    return sorted(remarks, key=lambda each: (*causes, each[0]).index(each[0]))


def _parts(results: Results) -> Iterator[FinishedPart]:
    """The key covers all that could make two sound devices disagree."""
    job = results.job
    digests = sorted(file.digest for file in results.files)
    common = (job.seed, job.profile, job.timeout, job.against, job.dialect.to_json(), digests)
    asked = ascii((job.functions, job.project and (job.project.args, job.project.env)))
    for part in results.parts:
        if part.problem or len(part.tallies) != 1:
            continue
        (tally,) = part.tallies
        artifact = tally.artifact or results.devices[tally.label].artifact
        passed = tally.count("passed") and not tally.count("not_run")
        if artifact and (tally.failures or passed):
            cases = sorted(record.case for record in tally.records)
            same = results.provenance.version, common, asked, artifact, part.suite, part.part, cases
            key = hashlib.sha256(json.dumps(same, sort_keys=True).encode()).hexdigest()[:32]
            name = label(f"{part.suite} {part.part}".strip(), tally.variant)
            yield FinishedPart(key, tally.device, name, bool(tally.failures))
