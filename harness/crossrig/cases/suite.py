"""What `crossrig check` needs of a suite."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from crossrig.calls.device import Device, Library

Status = Literal["passed", "failed", "unsupported", "not_run"]


@dataclass(frozen=True)
class Job:
    """What one `crossrig check` was asked to test. It travels to workers as JSON."""

    seed: int = 0
    profile: Literal["default", "long"] = "default"
    subjects: tuple[str, ...] = ()
    """Empty for the reference runtime."""
    cflags: tuple[str, ...] = ()
    toolchain: str | None = None
    link: Literal["static", "dynamic"] = "static"
    sanitize: bool = False
    models: tuple[str, ...] = ()
    params: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    timeout: float = 10.0
    """Seconds for one case."""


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


class SuiteContext(Protocol):
    """What a part of a suite runs on."""

    @property
    def job(self) -> Job: ...

    @property
    def device(self) -> "Device":
        """Leased on first use."""

    @property
    def lib(self) -> "Library":
        """The subject, or else the reference runtime, loaded on `device`."""

    @property
    def peers(self) -> Sequence[str]:
        """The run's other devices and pools."""

    def peer(self, name: str) -> AbstractContextManager["Library"]:
        """The subject on another device. Use it before `device`, so that no two wait in a ring."""

    def note(self, text: str) -> None:
        """Adds a line about this device to the report."""

    def trait(self, name: str, value: str | int | bool) -> None:
        """Records a measured fact about this device."""


class Suite(Protocol):
    """Generates cases and judges the answers.

    `check` finds each module or package in `crossrig.suites` that has a `SUITE`.
    """

    @property
    def name(self) -> str: ...

    @property
    def exports(self) -> frozenset[str]:
        """The names that it tests in a user's subject. Empty if it tests no user's code."""

    def parts(self, job: Job) -> Sequence[str]:
        """Names the units that workers take, each about a second of work, from the job alone.

        Empty if the suite does not apply. Called first on the controller, where bad input
        should raise InputError, then on each worker.
        """

    def size(self, job: Job, part: str) -> int:
        """How many cases a part has if the subject exports everything.

        Called only for a part that did not finish, to count the cases not run.
        """

    def run(self, bench: SuiteContext, part: str) -> Iterator[Outcome]:
        """Judges a part's cases; none for a function that the subject does not export.

        Lets DeviceLost through. `check` may then run the part again on a like device, where it
        keeps the first outcome of each case.
        """
