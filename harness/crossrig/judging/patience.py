"""Keeps a subject that crashes or hangs on thousands of cases from taking hours."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from crossrig.errors import Crashed, MemoryFault, Timeout, UnusableReply
from crossrig.judging.case import Answer, Case

if TYPE_CHECKING:
    from crossrig.library import Library

_SHORT_TIMEOUT = 0.5
"""For a small case, once the subject has shown that it hangs."""
_SMALL = 16384
"""Elements of output, or else bytes of input."""
_CRASH_COST = 0.02
_LIMITS = (8.0, 12.0, 16.0, 30.0)
"""The cost, roughly in seconds, from which ever wider sets of cases are given up."""


def _is_small(case: Case) -> bool:
    if operands := case.operands:
        axes = itertools.zip_longest(*[each.shape[::-1] for each in operands], fillvalue=1)
        return math.prod(map(max, axes)) <= _SMALL
    arguments = case.args.values() if isinstance(case.args, Mapping) else case.args
    # A stored file has no size here, and is large.
    sizes = [len(x) if isinstance(x, bytes) else getattr(x, "nbytes", math.inf) for x in arguments]
    return sum(sizes) <= _SMALL


class Patience:
    """Counts what one artifact has cost on one device. At first it gives up on nothing."""

    def __init__(self) -> None:
        self._cost = 0.0
        self._hung = False
        self._streak = 0
        """Deaths in a row."""
        self._given_up: set[tuple[str | None, ...]] = set()

    @property
    def worn_out(self) -> bool:
        """If so, the cases that failed are not all of those that would have."""
        return bool(self._given_up)

    def timeout(self, case: Case, full: float) -> float:
        return min(full, _SHORT_TIMEOUT) if self._hung and _is_small(case) else full * case.timeouts

    def _gave_up(self, case: Case) -> bool:
        keys = itertools.product([case.function, None], [case.dtype, None], [case.group, None])
        return not self._given_up.isdisjoint(keys)

    def _charge(self, case: Case, error: Exception | None, timeout: float) -> None:
        hung = isinstance(error, Timeout)
        # Where every case dies, there is little more to learn from the next.
        self._cost += timeout * self._hung if hung else _CRASH_COST * min(self._streak, 10)
        self._hung |= hung
        name, dtype, group = case.function, case.dtype, case.group
        keys = [
            (name, dtype, group),
            (name, None, group),
            (name, None if hung else dtype, None),
            (None, None, group),
        ]
        for limit, key in zip(_LIMITS, keys, strict=True):
            if self._cost >= limit:
                self._given_up.add(key)

    def answers(
        self, lib: "Library", cases: Iterable[Case], timeout: float
    ) -> Iterator[tuple[Case, Answer | None]]:
        """Each case with its answer, or with None if it is like too many that killed the runner."""
        source, returned = iter(cases), deque[Case]()
        skipped: list[Case] = []

        def upcoming() -> Case | None:
            while case := returned.popleft() if returned else next(source, None):
                if not (self._given_up and self._gave_up(case)):
                    return case
                skipped.append(case)
            return None

        def calls(seconds: float, sent: deque[Case]) -> Iterator[Case]:
            while case := upcoming():
                if self.timeout(case, timeout) != seconds:
                    returned.appendleft(case)
                    return
                sent.append(case)
                yield case

        while first := upcoming():
            returned.appendleft(first)
            seconds, sent = self.timeout(first, timeout), deque[Case]()
            stream = ((case.function, case.args) for case in calls(seconds, sent))
            for reply in lib.options(timeout=seconds).replies(stream):
                case = sent.popleft()
                yield case, reply
                self._streak = self._streak + 1 if _killed_runner(reply.error) else 0
                if self._streak:
                    # The calls behind it had not started. They go again, on the new terms.
                    self._charge(case, reply.error, seconds)
                    returned.extendleft(reversed(sent))
                    break
        yield from ((case, None) for case in skipped)


def _killed_runner(error: Exception | None) -> bool:
    if error is None:
        return False
    if isinstance(error, MemoryFault | UnusableReply):
        return bool(error.signal)
    return isinstance(error, Crashed | Timeout)


@functools.cache
def patience_for(digest: str, device: str) -> Patience:
    """A worker keeps it from one part to the next, or each part would pay the whole cost again."""
    return Patience()
