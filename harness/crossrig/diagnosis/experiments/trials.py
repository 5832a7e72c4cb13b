"""What an inquiry needs of a failure: a way to run it again, somewhere, with some build."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job
from crossrig.diagnosis.location import Location
from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.search import Search
from crossrig.diagnosis.traces.trace import Trace
from crossrig.subjects.variants import Variant
from crossrig_devices.targets import Target

_MOST_STRETCH = 5.0
_SECONDS_BETWEEN_READINGS = 0.5


def stretch() -> float:
    """How many times longer work takes now than on an idle machine, by the load on each core."""
    return min(max(os.getloadavg()[0] / (os.cpu_count() or 1), 1.0), _MOST_STRETCH)


class OutOfTime(Exception):
    pass


class Budget:
    """Its seconds are those of an idle machine, so that other work does not cost a line."""

    def __init__(self, seconds: float) -> None:
        self._left, self._read_at, self._stretch = seconds, time.monotonic(), stretch()

    @property
    def seconds_left(self) -> float:
        """By the clock, if the load stays as it is."""
        passed = time.monotonic() - self._read_at
        if passed < _SECONDS_BETWEEN_READINGS:
            return self._left * self._stretch - passed
        earlier, self._stretch = self._stretch, stretch()
        self._left -= passed / max(earlier, self._stretch)
        self._read_at += passed
        return self._left * self._stretch

    def check(self) -> None:
        if self.seconds_left <= 0:
            raise OutOfTime


@dataclass(frozen=True)
class Setup:
    """A place to run, and the settings to build with."""

    name: str
    cell: Cell
    job: Job
    emulated: bool
    muted: str = ""
    """For a project's traced build, the functions that record nothing: see traces/muting.py."""

    @property
    def target(self) -> Target:
        return self.cell.target

    def changed(self, variant: Variant) -> "Setup":
        return replace(self, job=self.job.for_cell(variant, None))


@dataclass(frozen=True)
class Attempt:
    failed: bool
    answer: str = ""
    """Equal for two trials that are wrong in the same way."""
    crashed: bool = False
    build: str = ""
    """The artifact's digest."""
    undefined: str = ""
    """The kind of undefined behaviour at which the sanitizer stopped it."""
    stop: Location | None = None
    """Where it crashed, or was stopped."""
    backtrace: Sequence[str] = ()
    trace: Trace | None = None
    setup: Setup | None = None
    is_of_the_runs_build: bool = False
    seconds: float = 0.0
    """How long it ran, without its build."""
    details: object = None
    """The reproducer's own, for `symptoms`."""

    @property
    def patience(self) -> float:
        """The seconds to allow it with a forced value, which may keep a loop from ending."""
        return 5 * stretch() + 3 * self.seconds


class Reproducer(Protocol):
    sources: Sequence[str]
    """The C and C++ files that its builds compile. Empty if all is prebuilt."""
    is_project: bool
    """True if each trial builds a whole project, which may also not behave the same twice."""

    def run(self, setup: Setup, traced: bool = False) -> Attempt:
        """Raises an Error if the case cannot be built or judged there.

        With `traced`, the setup's flags ask for a traced build, and the trace is fetched.
        """

    def fails_with(self, attempt: Attempt, forcing: str) -> bool:
        """Runs a traced attempt again, with other values at one site: see traces/forcing.py.

        Raises an Error if the run does not end.
        """

    def symptoms(self, run: Run, wrong: Attempt, right: Attempt) -> Iterator[Search]:
        """The places from which to search the traces of these two trials, the likeliest first."""
