"""What a suite is given, and what it gives back."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from crossrig.calls.device import Device, Library
from crossrig.cases.case import Case
from crossrig.core import plugins
from crossrig.subjects.settings import BuildSettings
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target

Status = Literal["passed", "failed", "unsupported", "not_run"]
STATUSES: tuple[Status, ...] = ("passed", "failed", "unsupported", "not_run")


@dataclass(frozen=True, kw_only=True)
class Job(BuildSettings):
    """What one run was asked to test."""

    seed: int = 0
    profile: Literal["default", "long"] = "default"
    models: tuple[str, ...] = ()
    params: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    timeout: float = 10.0
    """Seconds for one case."""
    plugins: tuple[str, ...] = ()
    """Those that are not built in."""


class Outcome(NamedTuple):
    """The verdict on one case."""

    case: str
    """Unique within the suite, and the same on every device and in every run with this seed."""
    status: Status
    message: str = ""
    function: str = ""
    """The export that was tested. With `dtype`, it makes the coverage table."""
    dtype: str = ""
    evidence: Mapping[str, Any] | None = None
    """JSON data about a failure, for grouping and for reports."""
    category: str = ""

    @classmethod
    def of(
        cls,
        case: Case,
        status: Status,
        message: str = "",
        evidence: Mapping[str, Any] | None = None,
    ) -> "Outcome":
        return cls(case.id, status, message, case.function, case.dtype, evidence, case.category)


class SuiteContext(Protocol):
    """What one part of a suite runs with, on one device."""

    @property
    def job(self) -> Job: ...

    @property
    def device(self) -> Device:
        """Leased on first use."""

    @property
    def lib(self) -> Library:
        """The subject, or else the reference runtime, loaded on `device`."""

    @property
    def peers(self) -> Sequence[str]:
        """The run's other devices and pools."""

    def peer(self, name: str) -> AbstractContextManager[Library]:
        """The subject on another device. Use it before `device`, so that no two wait in a ring."""

    def load(self, build: str) -> Library:
        """Loads one of the suite's `builds`. Raises the BuildError if it could not be made."""

    def batch(self, key: Hashable, make: Callable[[], Iterable[Case]]) -> Iterator[Case]:
        """Cases that are made once, for all devices that ask with an equal key in this part."""

    def run_cases(
        self, cases: Iterable[Case], lib: Library | None = None, job: Job | None = None
    ) -> Iterator[Outcome]:
        """Calls, judges and diagnoses. With another `lib`, `job` tells a replay how to build it."""

    def note(self, text: str) -> None:
        """Adds a line about this device to the report."""

    def trait(self, name: str, value: str | int | bool) -> None:
        """Records a measured fact about this device."""


class Suite:
    """Makes cases. Most subclasses set `name` and `exports`, and write only `cases`."""

    name: str
    needs = ""
    """What the user must give for it to have cases, such as a flag."""

    @property
    def exports(self) -> frozenset[str]:
        """The names that it tests in a subject."""
        return frozenset()

    def cases(self, job: Job, part: str) -> Iterable[Case]:
        """The same for one job and part every time. Called once for all devices."""
        raise NotImplementedError(f"the suite {self.name} has neither `cases` nor `run`")

    def parts(self, job: Job) -> Sequence[str]:
        """Names the units that workers take, each about a second of work. Empty if none applies.

        Called while the run is planned, where bad input should raise InputError.
        """
        return ["all"]

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        """Judges a part's cases on one device; none for a function that the subject lacks.

        It lets DeviceLost through. The part may then run again on a like device, and the first
        outcome of each case stands.
        """
        exports = frozenset(context.lib.exports)
        cases = context.batch(None, lambda: self.cases(context.job, part))
        return context.run_cases(case for case in cases if case.function in exports)

    def tests_subject(self, job: Job) -> bool:
        """Whether its cases say anything of the code under test."""
        return True

    def files(self, job: Job) -> Sequence[Path]:
        """The user's files that it reads. If there are any, the suite counts as asked for."""
        return ()

    def builds(self, job: Job, target: Target) -> Mapping[str, Callable[[], Artifact]]:
        """Further builds of the subject, by name, which the plan makes and pins with the first."""
        return {}


def all_suites() -> Mapping[str, Suite]:
    return plugins.registered("crossrig_suites", Suite)
