"""Cases that are made once, and what is learnt of them, while they go from device to device.

Every device runs every call, but most give the very bytes that were foreseen, or that another
gave. So the calls are encoded once for each byte order, as are the replies that are known to be
right, and each other reply that was no failure is kept with its outcome. A device's replies are
compared with those, a whole batch at a time, and only one that differs is decoded and judged.
A failure is never kept, and nothing is kept beyond one part of one run.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic

from crossrig.calls.device import Library
from crossrig.calls.frames import Forecaster, is_refusal
from crossrig.calls.raw import Encoded, RawCalls
from crossrig.calls.wire import Reply
from crossrig.cases.case import Answer, Case
from crossrig.cases.crash_budget import CrashBudget
from crossrig.cases.suite import Outcome, T
from crossrig_devices.targets import ByteOrder

Settle = Callable[[Case, Answer, Case | None], Outcome | None]
"""Judges an answer, given also the case before. None for a failure, which it holds back."""


class KnownReplies:
    """For one byte order: each case's call, its first reply that was no failure, and any others."""

    def __init__(self, calls: list[Encoded], other: "KnownReplies | None") -> None:
        self.calls = calls
        self.functions = {function for function, _ in calls}
        self.frames: list[bytes | None] = [None] * len(calls)
        self.outcomes: list[Outcome | None] = [None] * len(calls)
        self.further: dict[tuple[int, bytes], Outcome] = {}
        if other:  # A refusal reads the same in either order.
            self.frames = [each if each and is_refusal(each) else None for each in other.frames]
            self.outcomes = list(other.outcomes)

    def foresee(self, cases: Sequence[Case], order: ByteOrder) -> None:
        frame_of = Forecaster(order).frame
        # If a reference raises, it does so again when its case is judged.
        with contextlib.suppress(Exception):
            for at, case in enumerate(cases):
                if (output := case.expect.exact_output()) is not None:
                    self.frames[at], known = frame_of(output), self.outcomes[at]
                    if not (known and known.answered):
                        self.outcomes[at] = Outcome.of(case, "passed", "", None, True)

    def keep(self, at: int, frame: bytes, outcome: Outcome) -> None:
        if self.frames[at] is None:
            self.frames[at], self.outcomes[at] = frame, outcome
        else:
            self.further[at, frame] = outcome


class CaseBatch(Generic[T]):
    def __init__(self, make: Callable[[], Iterable[T]]) -> None:
        self.items: list[T] = []
        self.error: Exception | None = None
        """What stopped the making. The items before it still count."""
        self.seen: dict[ByteOrder, KnownReplies] = {}
        try:
            self.items.extend(make())
        except Exception as error:
            self.error = error


class BatchCursor(Iterator[T]):
    """One device's way through kept items."""

    def __init__(self, kept: CaseBatch[T]) -> None:
        self._kept, self._at = kept, 0
        self._outcomes: list[Outcome | None] = []

    def __next__(self) -> T:
        if self._at < len(self._kept.items):
            self._at += 1
            return self._kept.items[self._at - 1]
        raise self._kept.error or StopIteration

    @property
    def last(self) -> T | None:
        return self._kept.items[self._at - 1] if self._at else None

    @property
    def finished(self) -> bool:
        return self._at == len(self._kept.items) and not self._kept.error

    def passed(self) -> list[T]:
        """Of those that `run` took."""
        pairs = zip(self._kept.items, self._outcomes, strict=False)
        return [case for case, outcome in pairs if outcome and outcome.status == "passed"]

    def run(
        self: "BatchCursor[Case]", lib: Library, budget: CrashBudget, settle: Settle
    ) -> Iterator[Outcome]:
        """Takes cases until one kills the runner. The rest are left to be taken one by one."""
        seen = None if self._at or not budget.intact else self._seen_by(lib.raw)
        if seen is None:
            return
        for _, alike in itertools.groupby(self._kept.items, lambda case: case.timeouts):
            cases = list(alike)
            seconds = budget.timeout(cases[0])
            raw = lib.options(timeout=seconds).raw
            calls = seen.calls[self._at : self._at + len(cases)]
            with contextlib.closing(raw.send(calls)) as arrivals:
                for replies in arrivals:
                    outcomes = self._judge(seen, raw, replies, settle)
                    self._at += len(replies)
                    self._outcomes += outcomes
                    yield from filter(None, outcomes)
                    case, reply = self._kept.items[self._at - 1], replies[-1]
                    if isinstance(reply, Reply) and budget.died(case, reply, seconds):
                        return

    def _seen_by(self: "BatchCursor[Case]", raw: RawCalls) -> KnownReplies | None:
        """None if some case cannot be sent. Taking them one by one says which, and why."""
        seen = self._kept.seen
        if raw.order not in seen:
            try:
                calls = [(case.function, raw.encode(*case.call)) for case in self._kept.items]
            except Exception:
                return None
            seen[raw.order] = KnownReplies(calls, next(iter(seen.values()), None))
            seen[raw.order].foresee(self._kept.items, raw.order)
        return seen[raw.order] if seen[raw.order].functions.issubset(raw.exports) else None

    def _judge(
        self: "BatchCursor[Case]",
        seen: KnownReplies,
        raw: RawCalls,
        replies: Sequence[Any],
        settle: Settle,
    ) -> list[Outcome | None]:
        cases, start = self._kept.items, self._at
        span = slice(start, start + len(replies))
        known, outcomes = seen.frames[span], seen.outcomes[span]
        if replies == known:
            return outcomes
        new: list[int] = []
        for at, (reply, frame) in enumerate(zip(replies, known, strict=True)):
            if reply == frame:
                continue
            if frame and type(reply) is bytes and (start + at, reply) in seen.further:
                outcomes[at] = seen.further[start + at, reply]
            else:
                new.append(at)
        encoded = [at for at in new if type(replies[at]) is bytes]
        functions = [cases[start + at].function for at in encoded]
        decoded = iter(raw.decode([replies[at] for at in encoded], functions))
        for at in new:
            index, reply = start + at, replies[at]
            answer = next(decoded) if type(reply) is bytes else reply
            outcome = settle(cases[index], answer, cases[index - 1] if index else None)
            outcomes[at] = outcome
            if outcome and type(reply) is bytes:
                seen.keep(index, reply, outcome)
        return outcomes


class ChainedCursors(Iterator[Case]):
    """Batches that are kept apart, since not every device takes them all, but judged together."""

    def __init__(self, *batches: Iterable[Case]) -> None:
        self._batches = batches
        self._cases = itertools.chain(*batches)
        self._taken: list[BatchCursor[Case]] = []

    def __next__(self) -> Case:
        return next(self._cases)

    @property
    def last(self) -> Case | None:
        return next((cursor.last for cursor in reversed(self._taken) if cursor.last), None)

    def passed(self) -> list[Case]:
        return [case for cursor in self._taken for case in cursor.passed()]

    def run(self, lib: Library, budget: CrashBudget, settle: Settle) -> Iterator[Outcome]:
        """As `BatchCursor.run`, for as long as the batches are kept ones."""
        for cursor in self._batches:
            if not isinstance(cursor, BatchCursor):
                return
            self._taken.append(cursor)
            yield from cursor.run(lib, budget, settle)
            if not cursor.finished:
                return
