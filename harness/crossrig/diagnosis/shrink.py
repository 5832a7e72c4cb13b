"""The one shrinker. It makes a failing case plainer for as long as it still fails the same way.

A suite says which simpler cases there are, as a list of steps. The shrinker runs each step's
candidates in order, and keeps the first that fails. Every try is a call to the device, so tries,
time, bytes, crashes and hangs all have a budget. When one runs out, the smallest case so far is
the example.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from crossrig.cases.case import Case, FailedCall

MOST_SECONDS = 15.0
_MOST_TRIES = 600
_MOST_BYTES = 64 << 20
"""Of the arrays in all tries together."""
_MOST_CRASHES = 40
_MOST_HANGS = 4

_now = time.monotonic

RunAgain = Callable[[Iterator[Case]], Iterable[FailedCall | None]]
"""Gives the failures among some cases, in order. It may take several cases at a time."""


class Step(NamedTuple):
    """One way to make a case simpler."""

    candidates: Callable[[FailedCall], Iterable[Case]]
    """Takes the smallest failure so far, and gives the simplest case first."""
    repeats: bool = False
    """True if the step is tried again after each success, as a cut is."""


def shorter_lengths(extent: int) -> list[int]:
    """Least first: the lengths around vector widths, and then ever closer to `extent`."""
    lengths = {3}
    for power in range(extent.bit_length()):
        lengths |= {2**power, 2**power + 1, extent - 2**power}
    return sorted(length for length in lengths if 0 < length < extent)


class _Budget:
    def __init__(self) -> None:
        self._deadline = _now() + MOST_SECONDS
        self._tries = self._bytes = self._crashes = self._hangs = 0

    @property
    def spent(self) -> bool:
        return (
            self._tries >= _MOST_TRIES
            or self._bytes > _MOST_BYTES
            or self._crashes >= _MOST_CRASHES
            or self._hangs >= _MOST_HANGS
            or _now() > self._deadline
        )

    def affordable(self, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            if self.spent:
                return
            self._tries += 1
            self._bytes += sum(array.nbytes for array in (case.source or {}).values())
            yield case

    def charge(self, failed: FailedCall) -> None:
        if failed.mismatch.symptom == "timeout":
            self._hangs += 1
        elif _signal(failed):
            self._crashes += 1


def _signal(failed: FailedCall) -> str:
    return getattr(failed.error, "signal", "")


def shrink(
    failed: FailedCall,
    steps: Iterable[Step],
    run_again: RunAgain,
    has_cause: Callable[[FailedCall], bool],
) -> FailedCall:
    """`has_cause` says whether a failure with the same symptom may have the same cause too."""
    budget = _Budget()

    def first_alike(cases: Iterable[Case]) -> FailedCall | None:
        for again in filter(None, run_again(budget.affordable(cases))):
            budget.charge(again)
            same_symptom = again.mismatch.symptom == failed.mismatch.symptom
            same_death = _signal(again) == _signal(failed)
            if same_symptom and same_death and again.confirmed and has_cause(again):
                return again
        return None

    smallest = failed
    for step in steps:
        while smaller := first_alike(step.candidates(smallest)):
            smallest = smaller
            if not step.repeats:
                break
    return smallest
