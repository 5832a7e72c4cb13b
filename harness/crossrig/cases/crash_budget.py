"""Keeps a subject that crashes or hangs on thousands of cases from taking hours.

Each crash costs a new runner, and each hang a timeout. The budget adds those costs up for one
artifact on one device. As the sum passes each of `_LIMITS`, a wider set of cases like the one that
just died is skipped: first its op, dtype and class, and in the end its whole class. Skipped cases
are reported as not run. Once a subject has hung anywhere, small cases get a short timeout.
A death that is a known failure costs nothing, so that it hides no other case.
"""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from crossrig.calls.device import Library
from crossrig.cases.case import Answer, Case
from crossrig.cases.suite import Job
from crossrig.core.errors import Crashed, MemoryFault, Timeout, UnusableReply

_SHORT_TIMEOUT = 0.5
"""For a small case, once the subject has shown that it hangs."""
_MEDIUM_TIMEOUT = 2.0
"""The same, if it has shown that only on another device, which may be faster."""
_SMALL = 16384
"""Elements of output, or else bytes of input."""
_CRASH_COST = 0.02
_FUNCTION_CRASH_COST = 0.25
_PYTHON_CRASH_COST = 0.5
_LIMITS = (8.0, 12.0, 16.0, 30.0)
"""The cost, roughly in seconds, from which ever wider sets of cases are given up."""
_MOST_HANG_SECONDS = 20.0
"""Seconds of hanging, after which a device that has hung a few times gets no more cases."""
_FEW_HANGS = 3
_PROBE_CRASHES = 60

KnownDeath = Callable[[Case, bool], bool]
"""Given a case that killed the runner, and whether it hung: is that accepted?"""


def is_small(case: Case) -> bool:
    if operands := case.operands:
        axes = itertools.zip_longest(*[each.shape[::-1] for each in operands], fillvalue=1)
        return math.prod(map(max, axes)) <= _SMALL
    arguments = case.args.values() if isinstance(case.args, Mapping) else case.args
    # A stored file has no size here, and is large.
    sizes = [len(x) if isinstance(x, bytes) else getattr(x, "nbytes", math.inf) for x in arguments]
    return sum(sizes) <= _SMALL


@dataclass
class _Hangs:
    """A subject's, on all devices, so that a run pays once to learn that it hangs."""

    seen: bool = False
    seconds: float = 0.0
    """Lost since the first."""


class CrashBudget:
    """Counts what one artifact has cost on one device. At first it gives up on nothing."""

    def __init__(self, timeout: float, everywhere: _Hangs, each: float = _CRASH_COST) -> None:
        self.full_timeout, self._everywhere, self._each = timeout, everywhere, each
        self.is_known: KnownDeath = lambda case, hung: False
        """The worker sets it before each batch of cases."""
        self._crash_cost = 0.0
        self._hung = False
        self._judged_hangs = 0
        self._probe_deaths = 0
        self._last_probe_death: Answer | None = None
        self._streak = 0
        """Deaths in a row."""
        self._given_up: set[tuple[str | None, ...]] = set()

    @property
    def exhausted(self) -> bool:
        """If so, the cases that failed are not all of those that would have."""
        return bool(self._given_up)

    @property
    def intact(self) -> bool:
        """If so, every case is sent, with its full timeout, until one kills the runner."""
        return not (self._given_up or self._everywhere.seen or self._streak)

    def timeout(self, case: Case) -> float:
        if self._everywhere.seen and is_small(case):
            return min(self.full_timeout, _SHORT_TIMEOUT if self._hung else _MEDIUM_TIMEOUT)
        return self.full_timeout * (1 if self._hung else case.timeouts)

    def _gave_up(self, case: Case) -> bool:
        keys = itertools.product([case.kernel, None], [case.dtype, None], [case.category, None])
        return not self._given_up.isdisjoint(keys)

    def _charge(self, case: Case, error: Exception | None, timeout: float) -> None:
        hung = isinstance(error, Timeout)
        if hung:
            self._everywhere.seconds += timeout * self._everywhere.seen
            self._hung = self._everywhere.seen = True
            self._judged_hangs += 1
            if self._everywhere.seconds >= _MOST_HANG_SECONDS and self._judged_hangs >= _FEW_HANGS:
                self._given_up.add((None, None, None))
        else:
            # Where every case dies, there is little more to learn from the next.
            self._crash_cost += self._each * min(self._streak, 10)
        cost = self._crash_cost + self._everywhere.seconds * hung
        name, dtype, category = case.kernel, case.dtype, case.category
        keys = [
            (name, dtype, category),
            (name, None, category),
            (name, None if hung else dtype, None),
            (None, None, category),
        ]
        for limit, key in zip(_LIMITS, keys, strict=True):
            if cost >= limit:
                self._given_up.add(key)

    def probe(self, lib: Library, cases: Sequence[Case]) -> list[Answer]:
        """Answers to calls that only ask what the subject offers.

        Crashes during probing never skip cases, so a real case still reports the crash. After
        many, the last crash is taken as the answer to every further probe.
        """
        found: list[Answer] = []
        while rest := cases[len(found) :]:
            if self._last_probe_death and self._probe_deaths >= _PROBE_CRASHES:
                return found + [self._last_probe_death] * len(rest)
            limited = lib.options(timeout=self.timeout(rest[0]))
            for reply in limited.replies(case.call for case in rest):
                found.append(reply)
                if _killed_runner(reply.error):
                    hung = isinstance(reply.error, Timeout)
                    self._hung |= hung
                    self._everywhere.seen |= hung
                    self._probe_deaths += _PROBE_CRASHES // _FEW_HANGS if hung else 1
                    self._last_probe_death = reply
                    break
        return found

    def answers(self, lib: Library, cases: Iterable[Case]) -> Iterator[tuple[Case, Answer | None]]:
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
                if self.timeout(case) != seconds:
                    returned.appendleft(case)
                    return
                sent.append(case)
                yield case

        while first := upcoming():
            returned.appendleft(first)
            seconds, sent = self.timeout(first), deque[Case]()
            stream = (case.call for case in calls(seconds, sent))
            for reply in lib.options(timeout=seconds).replies(stream):
                case = sent.popleft()
                yield case, reply
                if self.died(case, reply, seconds):
                    # The calls behind it had not started. They go again, with the new timeouts.
                    returned.extendleft(reversed(sent))
                    break
        yield from ((case, None) for case in skipped)

    def died(self, case: Case, answer: Answer, timeout: float) -> bool:
        """Whether the case killed the runner. If so, that is charged."""
        if not _killed_runner(answer.error):
            self._streak = 0
            return False
        hung = isinstance(answer.error, Timeout)
        if self.is_known(case, hung):
            self._hung |= hung
            self._everywhere.seen |= hung
            self._streak = 0
        else:
            self._streak += 1
            self._charge(case, answer.error, timeout)
        return True


def _killed_runner(error: Exception | None) -> bool:
    if error is None:
        return False
    if isinstance(error, MemoryFault | UnusableReply):
        return bool(error.signal)
    return isinstance(error, Crashed | Timeout)


@functools.cache
def _hangs_of(job: Job) -> _Hangs:
    return _Hangs()


@functools.cache
def _crash_budget(job: Job, digest: str, device: str, each: float) -> CrashBudget:
    return CrashBudget(job.timeout, _hangs_of(job), each)


def small_crash_budget(job: Job) -> CrashBudget:
    """For a few hundred cases of one function, which must not use up that of the others."""
    return CrashBudget(job.timeout, _Hangs(_hangs_of(job).seen), _FUNCTION_CRASH_COST)


def probed(job: Job, lib: Library, cases: Sequence[Case]) -> list[tuple[Case, Answer]]:
    """Each case with its answer, as `CrashBudget.probe` gives those."""
    return list(zip(cases, crash_budget_for(job, lib).probe(lib, cases), strict=True))


def crash_budget_for(job: Job, lib: Library) -> CrashBudget:
    """A worker keeps it from one part to the next, or each part would pay the whole cost again."""
    each = _PYTHON_CRASH_COST if lib.artifact.files else _CRASH_COST
    return _crash_budget(job, lib.artifact.digest, lib.device.name, each)
