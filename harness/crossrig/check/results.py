"""What a run found. The verdict fills it in, and the reports read it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from crossrig.cases.case import Topic, export_of
from crossrig.cases.records import Record, Records
from crossrig.cases.suite import Job, Status, first_case
from crossrig.check.case_filter import CaseFilter
from crossrig.check.execute import ConsoleLines, PartResult
from crossrig.check.known import Review
from crossrig.check.known_file import KnownFile
from crossrig.check.plan import PinnedFile, PlannedDevice
from crossrig.check.provenance import Provenance
from crossrig.check.shard import Shard
from crossrig.check.tally import DeviceTally, Treatment
from crossrig.check.unreached import Reach
from crossrig.core.errors import describe_error
from crossrig.diagnosis.explained import Explained
from crossrig.diagnosis.findings import Failure, Finding, findings, undiagnosed, with_explanations
from crossrig.diagnosis.sharing import DeviceFacts, known_features
from crossrig.reach.counts import Counts
from crossrig_rpc import LEASE_BEGAN

Verdict = Literal["pass", "fail", "incomplete"]
JUDGED: tuple[Status, ...] = ("passed", "failed", "known")
_CONSOLES_SHOWN = 3


def dtype_order(name: str) -> tuple[int, int, str]:
    """Sorts by kind, then by width."""
    kinds = "bool", "int", "uint", "float8", "bfloat", "float", "complex"
    kind = next((at for at, each in enumerate(kinds) if name.startswith(each)), len(kinds))
    return kind, len(name), name


@dataclass
class DeviceResult(PlannedDevice):
    compiler: str = ""
    artifact: str = ""
    exports: tuple[str, ...] | None = None
    suites: dict[str, Counter[Status]] = field(default_factory=dict)
    coverage: Counter[tuple[str, str, str, Status]] = field(default_factory=Counter)
    """By suite, function, dtype and status."""
    topics: set[tuple[str, str, Topic, Treatment]] = field(default_factory=set)
    """As in `DeviceTally`."""
    notes: list[str] = field(default_factory=list)
    traits: dict[str, str | int | bool] = field(default_factory=dict)

    def facts(self) -> DeviceFacts:
        assert self.target
        features = known_features(self.features, self.emulated)
        pool = self.group if self.pool == self.group else None
        return DeviceFacts(
            self.name, self.target.name, self.traits, features, self.vector_bits, pool, self.variant
        )


@dataclass(frozen=True)
class Gap:
    """Something that was not tested. It makes the run incomplete, unless it is `skipped`."""

    device: str
    """A device, a cell or a selector; or empty, for the run as a whole."""
    message: str
    skipped: bool = False


@dataclass
class Results:
    job: Job
    suites: list[str]
    devices: dict[str, DeviceResult] = field(default_factory=dict)
    """One for each device and variant, by its label. The baseline's label is the device's name."""
    parts: list[PartResult] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    """Without those that are known or set aside."""
    gaps: list[Gap] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """They leave the verdict as it is."""
    replays: dict[int, Path] = field(default_factory=dict)
    """The files that were saved, by the index of their finding."""
    bad_input: str = ""
    """Set if the user's input turned out to be unusable once the run was under way."""
    files: Sequence[PinnedFile] = ()
    provenance: Provenance = field(default_factory=Provenance)
    tests_subject: bool = True
    """False if the run only measured the devices."""
    interrupted: bool = False
    seconds: float = 0.0
    case_filter: CaseFilter = field(default_factory=CaseFilter)
    shard: Shard | None = None
    shard_report: Mapping[str, Any] | None = None
    """What `merge` needs of a shard."""
    known_file: KnownFile | None = None
    reviews: list[Review] = field(default_factory=list)
    """What became of each of its entries."""
    known_update: str = ""
    """What --update-known did."""
    set_aside: list[Failure] | None = None
    """With --only-differences, the failures that every device has alike."""
    listed_suites: Sequence[str] = ()
    """Those whose cases are the user's own tests."""
    unrun_tests: list[Failure] = field(default_factory=list)
    """Those that one cell skips or lacks and another passes, unless that is known. See `gating`."""
    judged_against: Sequence[str] = ()
    """The suites whose expected answers are those of the device that `--against` names."""
    only_compared: dict[str, list[str]] = field(default_factory=dict)
    """Each function, kernel or model that has no reference, and the cells that were compared."""
    reach: Reach = field(default_factory=Reach)
    counts: dict[str, Counts] = field(default_factory=dict)
    """By cell, for those whose lines were counted."""
    shows_coverage: bool = False
    left_undone: list[str] = field(default_factory=list)
    """What is done unasked, and could not be done here. It leaves the verdict as it is."""
    explanations: Sequence[Explained] = ()

    @property
    def verdict(self) -> Verdict:
        if self.failures or any(review.is_stale for review in self.reviews):
            return "fail"
        lacking = self.bad_input or any(not gap.skipped for gap in self.gaps)
        judged = self.total("passed") + self.total("known")
        # A shard may get no case. If no shard gets any, the merged run is incomplete.
        return "incomplete" if lacking or not (judged or self.shard) else "pass"

    @cached_property
    def findings(self) -> list[Finding]:
        """The failures, grouped by cause. Read it only once the run is over."""
        return self._grouped(list(with_explanations(self.failures, self.explanations)))

    def add_explanations(self, explanations: Sequence[Explained]) -> None:
        self.explanations = explanations
        vars(self).pop("findings", None)

    @cached_property
    def findings_set_aside(self) -> list[Finding]:
        return self._grouped(self.set_aside or [])

    def _facts(self, failures: Sequence[Failure]) -> list[DeviceFacts]:
        """Each device, with what became there of every case that is among the `failures`."""
        wanted: dict[str, set[str]] = {}
        for failure in failures:
            wanted.setdefault(failure.suite, set()).add(first_case(failure.outcome.case))

        @cache  # Unpacking is the dear step, and most devices have equal records.
        def statuses(suite: str, records: Records) -> list[tuple[str, Status]]:
            cases = ((first_case(record.case), record.status) for record in records)
            return [(case, status) for case, status in cases if case in wanted[suite]]

        passed: dict[str, set[tuple[str, str]]] = {label: set() for label in self.devices}
        failed: dict[str, set[tuple[str, str]]] = {label: set() for label in self.devices}
        for part in (part for part in self.parts if part.suite in wanted):
            for tally in part.tallies:
                if tally.count("passed"):  # A start that goes well leaves no record of its own.
                    passed[tally.label].add((part.suite, f"{part.part}/start"))
                for case, status in statuses(part.suite, tally.records):
                    if status != "unsupported":
                        side = passed if status == "passed" else failed
                        side[tally.label].add((part.suite, case))
        for label, device in self.devices.items():
            passed[label].update(("exports", f"require/{name}") for name in device.exports or ())
        return [
            replace(
                device.facts(),
                passed=passed[label] - failed[label],
                failed=failed[label],
                judges=self.judged_against if device.cell == self.job.against else (),
            )
            for label, device in self.devices.items()
            if device.target
        ]

    def _grouped(self, failures: Sequence[Failure]) -> list[Finding]:
        if not failures:
            return []
        tested = {(name, dtype) for name, dtypes in self.tested().items() for dtype in dtypes}
        for device in self.devices.values():
            tested |= {
                (kernel, dtype)
                for kernel, dtype, _, treatment in device.topics
                if treatment == "answered" and kernel not in (device.exports or ())
            }
        try:
            return findings(failures, self._facts(failures), tested, self.listed_suites)
        except Exception as error:
            return undiagnosed(failures, describe_error(error))

    def records(self) -> Iterator[tuple[str, str, Record]]:
        """Every case that a device met, passing ones too, after its label and the suite."""
        for part in self.parts:
            for tally in part.tallies:
                yield from ((tally.label, part.suite, record) for record in tally.records)

    def cells_saying(self, texts: Callable[[DeviceTally], Iterable[str]]) -> dict[str, str]:
        """Each of the tallies' texts, with the names of the cells that have it."""
        where: dict[str, dict[str, None]] = {}
        for part in self.parts:
            for text in (text for tally in part.tallies for text in texts(tally)):
                where.setdefault(text, {})[part.cell] = None
        return {text: ", ".join(cells) for text, cells in where.items()}

    def device_names(self) -> list[str]:
        return list(dict.fromkeys(device.name for device in self.devices.values()))

    def consoles(self, device: str) -> list[ConsoleLines]:
        """A few, losses first. One in which it printed nothing is given only for want of others."""
        failing = {failure.suite for failure in self.failures if failure.device == device}
        found = [
            each
            for part in self.parts
            for each in part.consoles
            if each.device == device and (each.why == "lost" or each.suite in failing)
        ]
        found.sort(key=lambda each: each.why != "lost")
        telling: dict[tuple[str, ...], ConsoleLines] = {}
        for each in found:
            if each.lines[-1] != LEASE_BEGAN or (each is found[0] and each.why == "lost"):
                telling.setdefault(each.lines, each)
        return list(telling.values())[:_CONSOLES_SHOWN] or found[:1]

    def tested(self) -> dict[str, list[str]]:
        """The exports that had a case judged on some device, and the dtypes that each answered."""
        dtypes: dict[str, set[str]] = {}
        for device in self.devices.values():
            exports = device.exports or ()
            for (_, kernel, _, status), count in device.coverage.items():
                function = export_of(kernel, exports)
                if count and status in JUDGED and function in exports:
                    dtypes.setdefault(function, set())
            for kernel, dtype, _, treatment in device.topics:
                function = export_of(kernel, exports)
                if treatment == "answered" and function in dtypes:
                    dtypes[function].add(dtype)
        return {name: sorted(dtypes[name] - {""}, key=dtype_order) for name in sorted(dtypes)}

    def ops(self) -> dict[tuple[str, str], dict[str, Counter[Status]]]:
        """For exports that have many ops: each suite and op, and its counts on each device."""
        found: dict[tuple[str, str], dict[str, Counter[Status]]] = {}
        for device in self.devices.values():
            for (suite, kernel, _, status), count in device.coverage.items():
                if count and (op := kernel[len(export_of(kernel, device.exports or ())) + 1 :]):
                    row = found.setdefault((suite, op), {})
                    row.setdefault(device.label, Counter())[status] += count
        return dict(sorted(found.items()))

    def total(self, status: Status, suite: str | None = None) -> int:
        return sum(counts[status] for counts in self._counts(suite))

    def _counts(self, suite: str | None) -> Iterator[Counter[Status]]:
        for device in self.devices.values():
            yield from (counts for name, counts in device.suites.items() if suite in (None, name))

    def add_gap(self, gap: Gap) -> None:
        if gap not in self.gaps:
            self.gaps.append(gap)

    def add_tally(self, suite: str, tally: DeviceTally) -> None:
        device = self.devices[tally.label]
        for (function, dtype, status), count in tally.counts.items():
            device.suites.setdefault(suite, Counter())[status] += count
            if function:
                device.coverage[suite, function, dtype, status] += count
        self.failures += [Failure(device.name, suite, it, device.variant) for it in tally.failures]
        if tally.exports is not None:
            device.exports = tally.exports
        if tally.artifact:
            device.compiler, device.artifact = tally.compiler, tally.artifact
        device.notes += [note for note in dict.fromkeys(tally.notes) if note not in device.notes]
        device.traits |= tally.traits
        device.topics |= tally.topics
