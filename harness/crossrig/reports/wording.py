"""The phrases that the reports share. None is escaped: each format does that for itself."""

import dataclasses
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from crossrig.cases.suite import STATUSES, Status
from crossrig.check import known
from crossrig.check.matrix import FAILURES, Section, sections
from crossrig.check.plan import PinnedFile
from crossrig.check.results import DeviceResult, Results
from crossrig.core.text import counted as counted
from crossrig.core.text import listed as listed
from crossrig.diagnosis import causes
from crossrig.diagnosis.findings import Finding
from crossrig.reports import what_ran
from crossrig.subjects.variants import Variant

EMULATION = (
    "Emulated devices ran under qemu, which like their CPUs lets most unaligned accesses through. "
    "--sanitize traps them in the sources that crossrig compiles."
)
REFERENCE_RUNTIME = "crossrig's reference runtime"
DIALECT_HINT = "If the library means to work this way, say so in pyproject.toml:"
_UNDECIDED = "did not run these cases, or their failure is known or in another finding"
_CLASSES_NAMED = 3


def clipped(text: str, most: int = 2000) -> str:
    """A subject's message can be as long as it likes."""
    return text if len(text) <= most else f"{text[:most]}... ({len(text):,} characters)"


def cpu(device: DeviceResult) -> str:
    if device.target is None:
        return "unknown"
    model = f"{device.target}@{device.cpu}" if device.cpu else device.target.name
    facts = [
        " ".join([*([model] if model != device.name else []), *device.target.tags]),
        "emulated" if device.emulated else "",
        f"QEMU_CPU={device.qemu_cpu}" if device.qemu_cpu else "",
        "own build" if device.built_for else "",
    ]
    return ", ".join(filter(None, facts))


def features(device: DeviceResult) -> str:
    length = [f"vector-{device.vector_bits}"] if device.vector_bits else []
    return " ".join([*device.features, *length])


def _status(status: Status, of_tests: bool) -> str:
    return "skipped" if of_tests and status == "unsupported" else status.replace("_", " ")


def cell(counts: Counter[Status], of_tests: bool = False) -> str:
    words = [f"{counts[s]:,} {_status(s, of_tests)}" for s in STATUSES if counts[s]]
    return ", ".join(words) or "no case"


def notable_tests(results: Results, most: int) -> list[tuple[str, list[Sequence[str]], int]]:
    """For each section of the tests' matrix: its title, its table, and how many rows were cut."""

    def rows(section: Section) -> list[Sequence[str]]:
        shown = list(section.rows.items())[:most]
        body = (
            (name, *(each.upper() if each in FAILURES else each for each in cells.values()))
            for name, cells in shown
        )
        return [("test", *shown[0][1]), *body]

    return [
        (each.title, rows(each), max(len(each.rows) - most, 0))
        for each in sections(results)
        if each.is_notable
    ]


def shown_suites(results: Results) -> list[str]:
    """Leaves out a suite that found nothing to test anywhere, if another did."""
    busy = [name for name in results.suites if any(results.total(s, name) for s in STATUSES)]
    return busy or results.suites


def matrix(results: Results) -> Sequence[Sequence[str]]:
    """A heading, then a row for each device."""
    suites = shown_suites(results)
    listing = results.listed_suites
    return [("device", "CPU", *suites)] + [
        (d.label, cpu(d), *(cell(d.suites.get(s, Counter()), s in listing) for s in suites))
        for d in results.devices.values()
    ]


def op_matrix(results: Results, most: int | None = None) -> Sequence[Sequence[str]]:
    """A heading, then a row for each op; nothing if no export has ops.

    To keep to `most` rows, ops that every device declines go first, and then those that pass.
    """
    ops, left_out = results.ops(), []
    steps: dict[str, tuple[Status, ...]] = {
        "unsupported": ("passed", "failed", "known", "not_run"),
        "others": ("failed",),
    }
    for what, shown in steps.items():
        if most is not None and len(ops) > most:
            kept = {
                k: row for k, row in ops.items() if any(n[s] for n in row.values() for s in shown)
            }
            left_out += [f"{len(ops) - len(kept)} {what}"] * (len(kept) < len(ops))
            ops = kept
    devices = list(results.devices)
    rows = [
        (op, suite, *(cell(row.get(device, Counter())) for device in devices))
        for (suite, op), row in ops.items()
    ]
    if left_out:
        rows.append(("...", f"and {', '.join(left_out)}", *[""] * len(devices)))
    return [("op", "suite", *devices), *rows] if rows else []


def totals(results: Results) -> str:
    found = f" ({counted(len(results.findings), 'finding')})" if results.failures else ""
    of_tests = bool(results.listed_suites)
    words = [
        f"{count:,} {_status(status, of_tests)}{found if status == 'failed' else ''}"
        for status in STATUSES
        if (count := results.total(status))
    ]
    if stale := sum(review.is_stale for review in results.reviews):
        words.append(f"{stale:,} stale in {results.known_file and results.known_file.path.name}")
    scope = " (filtered)" if results.case_filter else ""
    scope += " (no reference)" if results.only_compared and results.verdict == "pass" else ""
    scope += f" ({results.shard})" if results.shard else ""
    return (", ".join(words) or "no case") + scope


def subject(results: Results) -> str:
    if project := results.job.project:
        return f"the tests of {project.folder.name}"
    names = dict.fromkeys(Path(path).name for path in results.job.subjects)
    if results.bad_input and not results.devices and not names:
        return "a run that did not start"
    return listed(names, 4) or REFERENCE_RUNTIME


def tested(results: Results) -> list[str]:
    """The exports, with those that share their dtypes on one line."""
    by_dtypes: dict[str, list[str]] = {}
    for name, dtypes in results.tested().items():
        key = ", ".join(dtypes) if len(dtypes) <= 6 else f"{len(dtypes)} dtypes"
        by_dtypes.setdefault(key, []).append(name)
    return [
        ", ".join(names) + (f" ({dtypes})" if dtypes else "") for dtypes, names in by_dtypes.items()
    ]


def untested(results: Results) -> list[str]:
    exports = {name for device in results.devices.values() for name in device.exports or ()}
    return sorted(exports - results.tested().keys()) if results.job.subjects else []


def files(results: Results) -> list[str]:
    """Each of the user's files, with whose code read it."""
    return [
        f"{file.path} (SHA-256 {file.digest}), "
        + (f"read by {reader(file)}" if file.suite else "a part of the subject")
        for file in results.files
    ]


def reader(file: PinnedFile) -> str:
    if not file.was_read:
        return "nobody: no case of it was judged"
    return "the subject" if file.read_by_subject else REFERENCE_RUNTIME


def _settings_of(variant: Variant) -> str:
    settings = dataclasses.asdict(variant) | {"cflags": shlex.join(variant.cflags) or None}
    del settings["name"]
    return ", ".join(f"{key} {trait(it)}" for key, it in settings.items() if it is not None)


def provenance(results: Results) -> list[tuple[str, str]]:
    """Labels and values."""
    facts = dataclasses.asdict(results.provenance)
    facts |= {f"variant {each.name}": f"({_settings_of(each)})" for each in results.job.variants}
    return [("crossrig" if key == "version" else key, text) for key, text in facts.items() if text]


def gating(results: Results) -> list[tuple[str, str]]:
    """What was filtered out, set aside or known, each with a label."""
    lines = [("FILTERED", str(results.case_filter))] if results.case_filter else []
    if results.shard:
        lines.append(("SHARD", f"only {results.shard}. `crossrig merge` gives the run's verdict."))
    lines += [("updated", results.known_update)] if results.known_update else []
    if results.known_file:
        lines += known.remarks(results.known_file, results.reviews, "--update-known")
    if results.set_aside == []:
        lines.append(("set aside", "nothing, by --only-differences"))
    for finding in results.findings_set_aside:
        what = f" in {listed(finding.functions)}" if finding.functions else ""
        what += f" ({listed(finding.dtypes)})" if finding.dtypes else ""
        cases = f"{counted(finding.count, 'case')}, such as {finding.cases[0]}"
        text = f"{finding.suite}: {finding.title}{what}. Alike on every device: {cases}"
        lines.append(("set aside", text))
    return lines


def proved(results: Results) -> list[tuple[str, str]]:
    """What a pass shows of the code that has no reference. A failure speaks for itself."""
    if results.verdict != "pass":
        return []
    names_by_cells: dict[tuple[str, ...], list[str]] = {}
    for name, cells in results.only_compared.items():
        names_by_cells.setdefault(tuple(cells), []).append(name)
    but = " but for the failures that are excused," if results.total("known") else ""
    return [
        (
            "proved",
            f"of {listed(names, 20)},{but} only that {listed(cells, 20)} agree, apart from "
            "rounding and what is noted, and that none crashes. With no reference, a wrong answer "
            "that they all give passes.",
        )
        for cells, names in names_by_cells.items()
    ]


def remarks(results: Results, most_unreached: int | None = 12) -> list[tuple[str, str]]:
    """Everything besides findings that a reader must know, each with a label."""
    notes: dict[str, list[str]] = {}
    for device in results.devices.values():
        for note in device.notes:
            notes.setdefault(note, []).append(device.label)
    gaps = (("SKIPPED" if gap.skipped else "NOT TESTED", gap.message) for gap in results.gaps)
    return [
        *gating(results),
        *(("note", f"{', '.join(names)}: {note}") for note, names in notes.items()),
        *what_ran.remarks(results, most_unreached),
        *(("warning", warning) for warning in results.warnings),
        *proved(results),
        *dict.fromkeys(gaps),
        *([("ERROR", results.bad_input)] if results.bad_input else []),
    ]


def consoles(results: Results, device: str | None = None) -> list[tuple[str, list[str]]]:
    """A title for each excerpt of a device's console, or of every device's, and its lines."""
    when = {"lost": "when it was lost during {}", "failed": "when {} failed"}
    return [
        (f"console of {name}, {when[each.why].format(each.suite)}", list(each.lines))
        for name in ([device] if device else results.device_names())
        for each in results.consoles(name)
    ]


def _judge_may_be_right(finding: Finding) -> bool:
    return finding.cells.keys() >= set(finding.wrong_on)


def experiment_lines(finding: Finding) -> list[str]:
    results = {True: "the failure goes", False: "the failure stays", None: "not tried"}
    return [
        f"{each['change']}: {results[each['failure_went']]}"
        + (f" ({each['detail']})" if each["detail"] else "")
        for each in finding.experiments
    ]


def certainty(finding: Finding) -> str:
    """Whether the cause is proved. It says nothing of a symptom, such as a crash."""
    if finding.proof:
        return f"proved: {finding.proof}"
    if finding.experiments and causes.is_guess(finding.cause):
        return "guessed from the answers. No experiment proves it."
    return ""


def finding_facts(finding: Finding) -> list[tuple[str, str]]:
    """Labels and values."""
    classes = [f"{name} ({count:,})" for name, count in finding.classes.items()]
    failing = listed(finding.cells) + (f": {finding.shared}" if finding.shared else "")
    undecided = listed(finding.undecided)
    facts = [
        ("cause", certainty(finding)),
        ("wrong on", listed(finding.wrong_on)),
        ("fails on" if _judge_may_be_right(finding) else "differs", failing),
        ("saved on", listed(finding.saved_on)),
        ("not on", listed(each for each in finding.spared_cells if each not in finding.wrong_on)),
        ("unknown", f"{undecided} {_UNDECIDED}" if undecided else ""),
        ("node", finding.node or ""),
        ("exports", listed(finding.functions)),
        ("dtypes", listed(finding.dtypes)),
        (
            "cases",
            f"{finding.count:,}"
            + (f": {listed(classes, _CLASSES_NAMED, '; ')}" if classes else ""),
        ),
    ]
    return [(label, value) for label, value in facts if value]


def replay_command(results: Results, index: int) -> str:
    path = results.replays.get(index)
    return f"crossrig replay {shlex.quote(str(path))}" if path else ""


def trait(value: str | int | bool | None) -> str:
    return "" if value is None else ("no", "yes")[value] if isinstance(value, bool) else str(value)


def traits(results: Results) -> list[Sequence[str]]:
    """A heading, then a row for each trait; nothing if none was measured."""
    devices = [device for device in results.devices.values() if device.traits]
    names = dict.fromkeys(name for device in devices for name in device.traits)
    rows = [
        (name.replace("_", " "), *(trait(device.traits.get(name)) for device in devices))
        for name in names
    ]
    return [("trait", *(device.label for device in devices)), *rows] if rows else []
