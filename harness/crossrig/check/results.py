"""What a check found. Workers send PartResults, and reports read the Results."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from crossrig.cases.suite import Job, Outcome, Status
from crossrig.diagnosis.findings import DeviceFacts, Failure, Finding, findings
from crossrig_devices.targets import Target

Verdict = Literal["pass", "fail", "incomplete"]
STATUSES: tuple[Status, ...] = ("passed", "failed", "unsupported", "not_run")


def dtype_order(name: str) -> tuple[int, int, str]:
    """Sorts by kind, then by width."""
    kinds = "bool", "int", "uint", "float8", "bfloat", "float", "complex"
    kind = next((at for at, each in enumerate(kinds) if name.startswith(each)), len(kinds))
    return kind, len(name), name


@dataclass
class DeviceTally:
    """What one device did of a part. A part has several if a device was lost during it."""

    device: str
    counts: Counter[tuple[str, str, Status]] = field(default_factory=Counter)
    """By function, dtype and status."""
    failures: list[Outcome] = field(default_factory=list)
    exports: tuple[str, ...] | None = None
    """The subject's, if it was loaded."""
    compiler: str = ""
    artifact: str = ""
    notes: list[str] = field(default_factory=list)
    traits: dict[str, str | int | bool] = field(default_factory=dict)

    def count(self, status: Status) -> int:
        return sum(n for (_, _, each), n in self.counts.items() if each == status)


@dataclass
class PartResult:
    lane: str
    suite: str
    part: str
    shares: list[DeviceTally] = field(default_factory=list)
    problem: str = ""
    """Why it did not finish."""
    problem_kind: Literal["missing", "lost", "input"] = "lost"
    seconds: float = 0.0


@dataclass
class DeviceResult:
    name: str
    lane: str
    pool: str | None = None
    target: Target | None = None
    emulated: bool | None = None
    """None, like the target, if the device never answered and the lab does not say."""
    agent_machine: str | None = None
    agent_stack: str | None = None
    system: str = ""
    compiler: str = ""
    artifact: str = ""
    exports: tuple[str, ...] | None = None
    suites: dict[str, Counter[Status]] = field(default_factory=dict)
    coverage: Counter[tuple[str, str, str, Status]] = field(default_factory=Counter)
    """By suite, function, dtype and status."""
    notes: list[str] = field(default_factory=list)
    traits: dict[str, str | int | bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Gap:
    """Something that was not tested. It makes the run incomplete, unless it is `skipped`."""

    device: str
    """A device, a pool or a selector; or empty, for the run as a whole."""
    message: str
    skipped: bool = False


@dataclass
class Results:
    job: Job
    suites: list[str]
    devices: dict[str, DeviceResult] = field(default_factory=dict)
    parts: list[PartResult] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """They leave the verdict as it is."""
    replays: dict[int, Path] = field(default_factory=dict)
    """The files that were saved, by the index of their finding."""
    bad_input: str = ""
    """Set if the user's input turned out to be unusable once the run was under way."""
    interrupted: bool = False
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        if self.failures:
            return "fail"
        lacking = self.bad_input or any(not gap.skipped for gap in self.gaps)
        return "incomplete" if lacking or not self.total("passed") else "pass"

    @cached_property
    def findings(self) -> list[Finding]:
        """The failures, grouped by cause. Read it only once the run is over."""
        facts = [
            DeviceFacts(
                device.name,
                device.target.name,
                frozenset(name for name, n in device.suites.items() if n["passed"] + n["failed"]),
                device.traits,
            )
            for device in self.devices.values()
            if device.target
        ]
        return findings(self.failures, facts)

    def tested(self) -> dict[str, list[str]]:
        """The exports that had a case judged on some device, each with the dtypes of those."""
        dtypes: dict[str, set[str]] = {}
        for device in self.devices.values():
            for (_, function, dtype, status), count in device.coverage.items():
                if count and status in ("passed", "failed") and function in (device.exports or ()):
                    dtypes.setdefault(function, set()).add(dtype)
        return {name: sorted(dtypes[name] - {""}, key=dtype_order) for name in sorted(dtypes)}

    def total(self, status: Status, suite: str | None = None) -> int:
        return sum(counts[status] for counts in self._counts(suite))

    def _counts(self, suite: str | None) -> Iterator[Counter[Status]]:
        for device in self.devices.values():
            yield from (counts for name, counts in device.suites.items() if suite in (None, name))

    def add_gap(self, gap: Gap) -> None:
        if gap not in self.gaps:
            self.gaps.append(gap)

    def add_share(self, suite: str, share: DeviceTally) -> None:
        device = self.devices[share.device]
        for (function, dtype, status), count in share.counts.items():
            device.suites.setdefault(suite, Counter())[status] += count
            if function:
                device.coverage[suite, function, dtype, status] += count
        self.failures += [Failure(device.name, suite, outcome) for outcome in share.failures]
        if share.exports is not None:
            device.exports = share.exports
            device.compiler, device.artifact = share.compiler, share.artifact
        device.notes += [note for note in dict.fromkeys(share.notes) if note not in device.notes]
        device.traits |= share.traits
