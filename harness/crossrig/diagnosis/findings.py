"""Groups the failures of every device by cause. Reports are made from what this gives."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossrig.cases.suite import first_case
from crossrig.diagnosis import causes, written_files
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.example import Example
from crossrig.diagnosis.explained import Explained
from crossrig.diagnosis.grouping import Failure as Failure
from crossrig.diagnosis.grouping import (
    Kernel,
    join_like_crashes,
    join_like_errors,
    split_unexplained,
)
from crossrig.diagnosis.location import Experiment, Location
from crossrig.diagnosis.peers import TAKEN_TO_BE_RIGHT
from crossrig.diagnosis.sharing import DeviceFacts, traits_ruled_out, what_they_share
from crossrig.subjects.variants import family_of
from crossrig_devices.user_files import trying_to

IN_FOLDER = "replay.json"
"""The replay file's name, where a replay is a folder."""

_CRASH = re.compile("crash-(sig[a-z]+)-(.+)")
_CASES_NAMED = 5
_ROUNDING = 1e-4
_ENOUGH_TO_GENERALISE = 3


@dataclass(frozen=True)
class Finding:
    """Failures with one cause. Any text in it may hold a subject's own, unescaped."""

    suite: str
    cause: str
    title: str
    advice: str
    notes: list[str]
    count: int
    devices: dict[str, int]
    """How many cases failed on each."""
    spared: list[str]
    """The devices that passed its cases, and have this failure in no variant."""
    shared: str
    functions: list[str]
    dtypes: list[str]
    classes: dict[str, int]
    cases: list[str]
    """The first few."""
    message: str
    example: Example | None
    replay: str | None = field(repr=False)
    """The text of a file for `crossrig replay`."""
    dialect: list[str] = field(default_factory=list)
    """Lines for pyproject.toml under which these would be no failures, if there are any."""
    node: str | None = None
    """In a model, the first node that is wrong in this way."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """If there are any, the replay is a folder that holds them."""
    variant: str | None = None
    """The variant that it shows in. None if the baseline has it."""
    cells: dict[str, int] = field(default_factory=dict)
    """As `devices`, for each device and variant, by a label such as `powerpc+O0`."""
    spared_cells: list[str] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)
    """The labels of those that did not run its cases, or that failed one for another cause."""
    bad_input: bool = False
    """True if its cases are of damaged or invalid input, which the subject only had to refuse."""
    saved_on: list[str] = field(default_factory=list)
    """For a file that travelled, the cells that wrote it."""
    matrix: list[str] = field(default_factory=list)
    """For such a file, the lines of a table of savers by loaders."""
    location: Location | None = None
    backtrace: list[str] = field(default_factory=list)
    """For a test that crashed, the calls that were under way, innermost first."""
    experiments: list[Experiment] = field(default_factory=list)
    proof: str = ""
    """What proves the cause. Empty if it is only seen or guessed."""
    failures_cause: str = ""
    """The cause that its failures have, and that known-failures files go by. A proof changes only
    `cause`, so that no entry depends on whether there was time for experiments."""
    wrong_on: list[str] = field(default_factory=list)
    """If one device judged another: the cells that the evidence shows to be wrong, if it does."""
    failures: Sequence[Failure] = field(default=(), repr=False, compare=False)
    """The one that it shows comes first."""

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(dataclasses.replace(self, failures=()))
        unsaid = "replay", "files", "failures"
        return {key: value for key, value in fields.items() if key not in unsaid}


def _explained(failure: Failure) -> Explained:
    found: Explained | None = failure.evidence.get("explained")
    return found or Explained(failure.suite, failure.outcome.case, failure.label)


def _location(failure: Failure) -> Location | None:
    explained: Explained | None = failure.evidence.get("explained")
    return (explained and explained.location) or failure.evidence.get("location")


def with_explanations(
    failures: Iterable[Failure], explanations: Sequence[Explained]
) -> Iterator[Failure]:
    by_failure = {(each.suite, each.case, each.label): each for each in explanations}
    for failure in failures:
        if found := by_failure.get((failure.suite, failure.outcome.case, failure.label)):
            evidence = {**failure.evidence, "explained": found}
            failure = failure._replace(outcome=failure.outcome._replace(evidence=evidence))
        yield failure


def _cause(failure: Failure) -> Cause:
    if "cause" in failure.evidence:
        return Cause(*failure.evidence["cause"])
    # A suite that makes no diagnosis has its failures grouped by their wording.
    line = failure.outcome.message.partition("\n")[0].replace(failure.device, "the device")
    wording = re.sub(r"""'[^']*'|"[^"]*"|\([^)]*\)|\[[^]]*\]|\S*\d\S*""", "...", line)
    return Cause(causes.UNKNOWN.key, wording[:100] or "failed")


def _commonest_cause(failures: Iterable[Failure]) -> Cause:
    return Counter(map(_cause, failures)).most_common(1)[0][0]


def _by_cause(failures: Iterable[Failure]) -> list[tuple[Cause, list[Failure]]]:
    """Crashes in one function are one finding, under the commonest of their signals."""
    groups: dict[tuple[str, object], list[Failure]] = {}
    failures = sorted(failures, key=lambda each: (each.outcome.case, each.label))
    keys = {_cause(failure).key for failure in failures}
    for failure in failures:
        cause = _cause(failure)
        # One unaligned read is a SIGBUS in one build, and the sanitizer's check in another.
        bus_error = cause.key.replace("undefined-unaligned-access-", "crash-sigbus-")
        crash = _CRASH.fullmatch(bus_error if bus_error in keys else cause.key)
        groups.setdefault((failure.suite, crash[2] if crash else cause), []).append(failure)
    found, by_signal = [], dict[tuple[str, str], list[list[Failure]]]()
    by_wording: dict[tuple[str, str], list[list[Failure]]] = {}
    for (suite, _), group in groups.items():
        if (key := _cause(group[0]).key) in (causes.REFUSED.key, causes.INVALID_FILE.key):
            by_wording.setdefault((suite, key), []).append(group)
        elif crash := _CRASH.fullmatch(_commonest_cause(group).key):
            by_signal.setdefault((suite, crash[1]), []).append(group)
        else:
            found.append(group)
    found += [group for crashes in by_signal.values() for group in join_like_crashes(crashes)]
    found += [group for errors in by_wording.values() for group in join_like_errors(errors)]
    return [(_commonest_cause(group), group) for group in found]


def _commonest(failures: Sequence[Failure], key: Callable[[Failure], str]) -> dict[str, int]:
    counts = Counter(filter(None, map(key, failures)))
    return dict(sorted(counts.items(), key=lambda each: (-each[1], each[0])))


def _shared_feature(failures: Sequence[Failure]) -> list[str]:
    lists = [each.evidence.get("features", ()) for each in failures]
    if len({each.outcome.case for each in failures}) < _ENOUGH_TO_GENERALISE:
        return []
    shared = [feature for feature in lists[0] if all(feature in each for each in lists)]
    return [f"Every failing case has {feature}." for feature in shared[:1]]


def _dialect(failures: Sequence[Failure]) -> list[str]:
    """The commonest value of each key, if nearly every failure is excused by some setting."""
    hints = [each.evidence.get("dialect", ()) for each in failures]
    if sum(map(bool, hints)) < 0.9 * len(failures):
        return []
    by_key: dict[str, str] = {}
    for line, _ in Counter(line for lines in hints for line in lines).most_common():
        by_key.setdefault(line.partition(" = ")[0], line)
    return ["[tool.crossrig.dialect]", *sorted(by_key.values())]


def _plainness(failure: Failure) -> tuple[bool, bool, bool, int]:
    """Sorts first the example that is the easiest to read."""
    example, dtype = failure.evidence["example"], failure.outcome.dtype
    return not example["shrunk"], dtype == "bool", dtype != "float32", len(example["call"])


def _case(failure: Failure) -> tuple[str, str]:
    """A further outcome exists only where it fails, so it goes by the case that it is of."""
    return failure.suite, first_case(failure.outcome.case)


def _has_bad_input(failure: Failure) -> bool:
    return bool(failure.measures.get("bad_input"))


def _is_rounding(failures: Sequence[Failure]) -> bool:
    """A wrong byte order, word size or sign of char does not leave every answer nearly right."""
    return all(each.measures.get("relative_error", 1.0) < _ROUNDING for each in failures)


def _free_cells(
    failures: Sequence[Failure], facts: Sequence[DeviceFacts]
) -> dict[str, set[tuple[str, str]]]:
    """The cells that failed none of these cases, and passed one of every failing cell's.

    Each comes with the cases that it passed. A pool counts as one, as its devices share the cases.
    """
    cell_of = {device.label: device.cell for device in facts}
    cases_by_cell: dict[str, set[tuple[str, str]]] = {}
    for failure in failures:
        cases_by_cell.setdefault(cell_of.get(failure.label, ""), set()).add(_case(failure))
    cases = set[tuple[str, str]]().union(*cases_by_cell.values())
    tainted = {*cases_by_cell, *(d.cell for d in facts if not cases.isdisjoint(d.failed))}
    passed: dict[str, set[tuple[str, str]]] = {}
    for device in (each for each in facts if each.cell not in tainted):
        passed.setdefault(device.cell, set()).update(cases & device.passed)
    return {
        cell: own
        for cell, own in passed.items()
        if all(own & failed_there for failed_there in cases_by_cell.values())
    }


def _finding(cause: Cause, failures: Sequence[Failure], facts: Sequence[DeviceFacts]) -> Finding:
    suite, counts = failures[0].suite, Counter(each.label for each in failures)
    free = _free_cells(failures, facts)

    def merit(failure: Failure) -> tuple[object, ...]:
        """The example is the baseline's if it can be, and one that the spared devices passed."""
        has_example = "example" in failure.evidence
        unmet = sum(_case(failure) not in passed for passed in free.values())
        plainness = _plainness(failure) if has_example else ()
        is_unexplained = "explained" not in failure.evidence
        return is_unexplained, not has_example, bool(failure.variant), unmet, plainness

    shown = min(failures, key=merit)
    free = {cell: passed for cell, passed in free.items() if _case(shown) in passed}
    notes = Counter(note for each in failures for note in each.evidence.get("notes", ()))
    general = [note for note, count in notes.items() if count > 0.9 * len(failures)]
    several = len({(each.outcome.function, each.outcome.dtype) for each in failures}) > 1
    where = "In the example's op and dtype" if several else f"On {shown.label}"
    particular = [
        f"{where}: {note[0].lower()}{note[1:]}"
        for note in shown.evidence.get("notes", ())
        if note not in general
    ]
    others = dict.fromkeys(_cause(each).title for each in failures if _cause(each) != cause)
    general += [f"It also {title}." for title in list(others)[:_CASES_NAMED]]
    failing = [each for each in facts if each.label in counts]
    rest = [each for each in facts if each.label not in counts]
    spared = [d for d in rest if d.cell in free and not free[d.cell].isdisjoint(d.passed)]
    # A judge's answers are right by definition, so its traits cannot be the reason.
    judges = [d for d in rest if suite in d.judges and d not in spared and not d.failed]
    undecided = [each for each in rest if each.cell not in free and each not in judges]
    dtypes = list(_commonest(failures, lambda each: each.outcome.dtype))
    example = shown.evidence.get("example")
    ruled_out = traits_ruled_out(cause.key, example["call"] if example else "")
    suspect = cause.trait or ("arithmetic" if _is_rounding(failures) else "")
    explained, functions = _explained(shown), _commonest(failures, lambda f: f.outcome.function)
    best = explained.best_cause(cause, list(functions))
    ruled_out.update(explained.ruled_out)
    # A proof leaves no other trait as the reason, unless it does not say which one chose the code.
    if explained.proof and explained.cause != causes.OWN_CODE:
        suspect, ruled_out = best.trait or "none", type(ruled_out)()
    all_notes = general + particular + _shared_feature(failures)
    if explained.who_is_wrong:
        all_notes = [note for note in all_notes if TAKEN_TO_BE_RIGHT not in note]
        all_notes.append(explained.who_is_wrong)
    shared = what_they_share(failing, spared + judges, suspect, dtypes, undecided, ruled_out)
    variant = shown.variant if all(each.variant for each in failures) else None
    if not variant and all(each.evidence.get("selective") for each in failures):
        spared, undecided, shared = [], [], "only some devices run these cases"
    if variant and not counts.keys() >= set(explained.wrong_on):
        shared = ""  # The baseline passes only because it was the judge.
    by_device = Counter(each.device for each in failures)
    return Finding(
        suite=suite,
        cause=best.key,
        title=best.title,
        advice=best.advice,
        notes=all_notes + explained.notes,
        count=len(failures),
        devices={each.name: by_device[each.name] for each in failing} | by_device,
        spared=list(dict.fromkeys(each.name for each in spared if each.name not in by_device)),
        shared=shared,
        functions=list(functions),
        dtypes=dtypes,
        classes=_commonest(failures, lambda each: each.outcome.category),
        cases=list(dict.fromkeys(each.outcome.case for each in (shown, *failures)))[:_CASES_NAMED],
        message=shown.outcome.message,
        example=example,
        replay=shown.evidence.get("replay"),
        dialect=_dialect(failures),
        node=shown.evidence.get("node"),
        files=shown.evidence.get("files", {}),
        variant=variant,
        cells={each.label: counts[each.label] for each in failing} | counts,
        spared_cells=[each.label for each in spared],
        undecided=[each.label for each in undecided],
        bad_input=_has_bad_input(shown),
        saved_on=sorted({name for each in failures for name in each.evidence.get("saved_on", ())}),
        matrix=shown.evidence.get("matrix", []),
        location=_location(shown),
        backtrace=explained.backtrace,
        experiments=explained.experiments,
        proof=explained.proof,
        failures_cause=cause.key,
        wrong_on=explained.wrong_on,
        failures=[shown, *(each for each in failures if each is not shown)],
    )


def _by_variant(failures: list[Failure]) -> list[list[Failure]]:
    """What the baseline has too is one finding. What it lacks is one for each variant."""
    by_variant: dict[str, list[Failure]] = {}
    for failure in failures:
        by_variant.setdefault(family_of(failure.variant), []).append(failure)
    if "" not in by_variant:
        return list(by_variant.values())
    # A variant's own fault must not hide among the baseline's for having the same cause's name.
    in_baseline = {_case(each) for each in by_variant[""]}
    own = {v for v, members in by_variant.items() if in_baseline.isdisjoint(map(_case, members))}
    shared = [each for each in failures if family_of(each.variant) not in own]
    return [shared, *(members for variant, members in by_variant.items() if variant in own)]


def _own_way_of_failing(failures: Sequence[Failure]) -> object:
    """For a test that was looked into and got no line: its backtrace, or else what it printed.

    With that goes what the traces said, which may name the places that they point to.
    """
    failure = next((each for each in failures if "explained" in each.evidence), None)
    if failure is None:
        return None
    own_name = re.escape(failure.outcome.case.rpartition("::")[2])
    wording = re.sub(rf"\b{own_name}\b|0x\w+|\d+", "", failure.outcome.message)
    explained = _explained(failure)
    return tuple(explained.backtrace) or wording, tuple(explained.notes)


def _of_tests(failures: Sequence[Failure], facts: Sequence[DeviceFacts]) -> list[Finding]:
    """Users' tests go together if they fail from one line.

    Those with no line go together if they fail, and pass, on the same devices and in the same ways.
    Once they have been looked into, they must also have the same backtrace or the same wording.
    A device that skips a test says nothing about it. Those that some device passes come first.
    """
    cell_of = {each.label: each.cell for each in facts}
    by_case: dict[tuple[str, str], list[Failure]] = {}
    for failure in sorted(failures, key=lambda each: (each.outcome.case, each.label)):
        by_case.setdefault(_case(failure), []).append(failure)
    alike: dict[tuple[str, object, bool], list[Failure]] = {}
    for case, members in by_case.items():
        passing = frozenset(each.cell for each in facts if case in each.passed)
        how = frozenset((cell_of.get(each.label), _cause(each)) for each in members)
        lines = [(at["file"], at["line"]) for at in map(_location, members) if at]
        key = lines[0] if lines else (how, passing, _own_way_of_failing(members))
        alike.setdefault((case[0], key, bool(passing)), []).extend(members)
    found = []
    for (_, _, passes_somewhere), members in alike.items():
        for group in _by_variant(members):
            finding = _finding(_commonest_cause(group), group, facts)
            if finding.undecided and not passes_somewhere:
                finding = dataclasses.replace(finding, shared="no device passes it")
            found.append(finding)
    return sorted(found, key=lambda each: (not each.spared_cells, -each.count, each.cases))


def findings(
    failures: Iterable[Failure],
    devices: Iterable[DeviceFacts],
    tested: Collection[Kernel] = (),
    listed_suites: Collection[str] = (),
) -> list[Finding]:
    """Those on valid input first, and then most failed cases first.

    A crash on a damaged file would hide one on every ordinary file, so the two are never merged.
    The order in which workers reported does not change the result.
    """
    facts, failures = list(devices), list(failures)
    generated = [each for each in failures if each.suite not in listed_suites]
    found = [
        _finding(cause, group, facts)
        for bad_input in (False, True)
        for cause, members in _by_cause(f for f in generated if _has_bad_input(f) == bad_input)
        for alike in (split_unexplained(members, tested) if cause == causes.UNKNOWN else [members])
        for group in _by_variant(alike)
    ]
    found.sort(key=lambda f: (f.bad_input, -f.count, f.suite, f.cause, f.variant or ""))
    return _of_tests([each for each in failures if each.suite in listed_suites], facts) + found


def undiagnosed(failures: Sequence[Failure], why: str) -> list[Finding]:
    """A finding for each suite, which uses none of the evidence that may have been at fault."""
    evidence = {"cause": causes.UNDIAGNOSED, "notes": [f"The diagnosis failed: {why}"]}
    bare = [each._replace(outcome=each.outcome._replace(evidence=evidence)) for each in failures]
    return findings(bare, [])


def save_replays(found: Sequence[Finding], folder: Path) -> list[Path | None]:
    """Writes a file for each finding that has one. The folder is made only if one does."""
    paths: list[Path | None] = []
    for number, finding in enumerate(found, start=1):
        name = re.sub(r"[^\w-]+", "-", f"{number}-{finding.suite}-{finding.cause}", flags=re.ASCII)
        path = folder / (name[:80] if finding.files else f"{name[:80]}.json")
        paths.append(path if finding.replay else None)
        with trying_to(f"write {path}"):
            if finding.replay:
                _save(path, finding.replay.encode("ascii"), finding.files)
    return paths


def _save(path: Path, replay: bytes, files: Mapping[str, bytes]) -> None:
    contents = {path.name: replay}
    if files:
        written_files.remove(path.parent, f"{path.name}/")  # Earlier files must not mix with these.
        inside = {**files, IN_FOLDER: replay}
        contents = {f"{path.name}/{name}": data for name, data in inside.items()}
    written_files.write(path.parent, contents)
