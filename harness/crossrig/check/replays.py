"""The replay of a finding that has no calls to save, such as a project's test or a user's tensor.

It holds the run's own command and the names of the cases. So `crossrig replay` takes them through
the same plan, suite and verdict again.
"""

import shlex
from dataclasses import replace

from crossrig.cases.suite import Job, all_suites, first_case
from crossrig.check.results import Results
from crossrig.core.folders import from_here
from crossrig.diagnosis.findings import Finding
from crossrig.diagnosis.replay import Replay, Rerun, dump_replay

_FILES_NAMED = 3


def with_replay(finding: Finding, results: Results) -> Finding:
    label = next(iter(finding.cells), None)
    if finding.replay or not results.provenance.command or label not in results.devices:
        return finding
    device, suite = results.devices[label], all_suites().get(finding.suite)
    if device.target is None:
        return finding
    failed = {each.outcome.case for each in results.failures if each.label == label}
    cases = [first_case(case) for case in finding.cases if case in failed]
    # An example with no replay did not fail by itself, and a failed start names no case.
    if suite is None or finding.example or any(case.endswith("/start") for case in cases):
        cases = []
    compared = suite is not None and any(map(suite.needs_other_devices, finding.cases))
    groups = [device.group]
    if compared:
        groups = list(dict.fromkeys(each.group for each in results.devices.values()))
    variants = {each.name: each for each in results.job.variants}
    rerun = Rerun(
        command=shlex.split(results.provenance.command)[1:],
        cases=cases,
        other_devices=[group for group in groups if group != device.group],
        files=_files_of(results.job),
        position=groups.index(device.group),
        variant=variants.get(device.variant),
    )
    replay = Replay(
        title=finding.title,
        case=cases[0] if cases else finding.cases[0],
        device=device.name,
        target=device.target.name,
        job=Job(variant=device.variant),
        calls=(),
        cpu=device.cpu,
        qemu_cpu=device.qemu_cpu,
        suite=suite.name if suite else "",
        rerun=rerun,
    )
    return replace(finding, replay=dump_replay(replay))


def _files_of(job: Job) -> list[str]:
    names = [*job.subjects, *job.params, *job.models]
    if job.project and job.project.folder.is_dir():  # The machine that merges may not have it.
        files = (path for path in job.project.folder.iterdir() if path.is_file())
        names += sorted(str(path) for path in files if not path.name.startswith("."))
    return [from_here(name) for name in names[:_FILES_NAMED]]
