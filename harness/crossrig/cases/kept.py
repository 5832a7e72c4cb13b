"""Cases that are made once, and what is learnt of them, while they go from device to device.

Every device runs every call, but most give the very bytes that were foreseen, or that another
gave. So the calls are encoded once for each byte order, as are the replies that are known to be
right, and each other reply that was no failure is kept with its outcome. A device's replies are
compared with those, a whole batch at a time, and only one that differs is decoded and judged.

What devices replied is kept only for one part of one run, and a failure is never kept. A batch
that has a shelf takes its calls from there, and makes its cases only as far as the last reply
that is unforeseen.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic

from crossrig.calls.device import Library
from crossrig.calls.frames import Forecaster, is_error_with, is_refusal
from crossrig.calls.raw import RawCalls
from crossrig.calls.wire import Reply
from crossrig.cases.case import Answer, Case
from crossrig.cases.crash_budget import CrashBudget
from crossrig.cases.stored import PreparedCalls, Shelf
from crossrig.cases.suite import Outcome, T
from crossrig_devices.targets import ByteOrder

Settle = Callable[[Case, Answer, Case | None], Outcome | None]
"""Judges an answer, given also the case before. None for a failure, which it holds back."""


def _prepare(cases: Sequence[Case], raw: RawCalls, other: PreparedCalls | None) -> PreparedCalls:
    """`other` is for the other byte order, with which it shares what it can."""
    calls = [(case.function, raw.encode(*case.call)) for case in cases]
    frames: list[bytes | None] = [None] * len(cases)
    frame_of = Forecaster(raw.order).frame
    # If a reference raises, it does so again when its case is judged.
    with contextlib.suppress(Exception):
        for at, case in enumerate(cases):
            if (output := case.expect.exact_output()) is not None:
                frames[at] = frame_of(output)
    if other:
        return other._replace(calls=calls, frames=frames)
    texts = [case.expect.exact_refusal() for case in cases]
    refusals = [None if each is None else tuple(map(str.encode, each)) for each in texts]
    outcomes = [
        Outcome.of(case, "passed", answered=refusal is None)
        for case, refusal in zip(cases, refusals, strict=True)
    ]
    return PreparedCalls(calls, frames, [case.timeouts for case in cases], refusals, outcomes)


class KnownReplies:
    """For one byte order: each case's first reply that was no failure, and any others."""

    def __init__(self, prepared: PreparedCalls, other: "KnownReplies | None") -> None:
        self.prepared = prepared
        self.functions = {function for function, _ in prepared.calls}
        self.frames = list(prepared.frames)
        self.outcomes: list[Outcome | None] = list(prepared.outcomes)
        self.further: dict[tuple[int, bytes], Outcome] = {}
        for at, frame in enumerate(other.frames if other else ()):
            # A refusal reads the same in either order.
            if other and frame and self.frames[at] is None and is_refusal(frame):
                self.frames[at], self.outcomes[at] = frame, other.outcomes[at]

    def outcome_of(self, at: int, frame: bytes) -> Outcome | None:
        """For a reply that is not the case's first. None if it has yet to be judged."""
        texts = self.prepared.refusals[at]
        if texts is not None and is_error_with(frame, texts):
            self.keep(at, frame, self.prepared.outcomes[at])
            return self.prepared.outcomes[at]
        return self.further.get((at, frame)) if self.further else None

    def keep(self, at: int, frame: bytes, outcome: Outcome) -> None:
        if self.frames[at] is None:
            self.frames[at], self.outcomes[at] = frame, outcome
        else:
            self.further[at, frame] = outcome


class CaseBatch(Generic[T]):
    def __init__(self, make: Callable[[], Iterable[T]], shelf: Shelf | None = None) -> None:
        self.error: Exception | None = None
        """What stopped the making. The items before it still count."""
        self._make, self._shelf = make, shelf
        self._made: list[T] = []
        self._rest: Iterator[T] | None = None
        self._is_whole = False
        self._known: dict[ByteOrder, KnownReplies] = {}
        if not shelf:
            self.made()  # `make` may use a device that the caller holds only now.

    def made(self, count: int | None = None) -> list[T]:
        """At least the first `count` items, or else all."""
        start = len(self._made)
        if self._is_whole or (count is not None and count <= start):
            return self._made
        try:
            self._rest = self._rest or iter(self._make())
            self._made.extend(itertools.islice(self._rest, count and count - start))
        except Exception as error:
            self.error = error
        self._is_whole = count is None or len(self._made) < count
        self._match_recalled(start)
        return self._made

    def _match_recalled(self, start: int) -> None:
        end = None if self._is_whole else len(self._made)
        cases: list[Any] = self._made[start:]
        for known in self._known.values():
            if [case.id for case in cases] != [x.case for x in known.prepared.outcomes[start:end]]:
                raise self.error or RuntimeError(
                    "the cached cases are not this run's. Run `crossrig cache --clear`."
                )

    def known_replies(self: "CaseBatch[Case]", raw: RawCalls) -> KnownReplies | None:
        """None if some case cannot be sent. Taking them one by one says which, and why."""
        if raw.order not in self._known:
            other = next(iter(self._known.values()), None)
            shared = other.prepared if other else None
            prepared = self._shelf.recall(raw.order, shared) if self._shelf else None
            if prepared is None:
                cases = self.made()
                try:
                    prepared = _prepare(cases, raw, shared)
                except Exception:
                    return None
                if self._shelf and not self.error:
                    self._shelf.store(raw.order, prepared)
            self._known[raw.order] = KnownReplies(prepared, other)
        known = self._known[raw.order]
        return known if known.functions.issubset(raw.exports) else None


class BatchCursor(Iterator[T]):
    """One device's way through a batch."""

    def __init__(self, batch: CaseBatch[T]) -> None:
        self._batch, self._at = batch, 0
        self._outcomes: list[Outcome | None] = []
        self.finished = False
        """True once `run` has taken every case."""

    def __next__(self) -> T:
        if not self.finished and self._at < len(self._batch.made()):
            self._at += 1
            return self._batch.made()[self._at - 1]
        raise self._batch.error or StopIteration

    @property
    def last(self) -> T | None:
        return self._batch.made()[self._at - 1] if self._at else None

    def passed(self) -> list[T]:
        """Of those that `run` took."""
        pairs = zip(self._batch.made(len(self._outcomes)), self._outcomes, strict=False)
        return [case for case, outcome in pairs if outcome and outcome.status == "passed"]

    def run(
        self: "BatchCursor[Case]", lib: Library, budget: CrashBudget, settle: Settle
    ) -> Iterator[Outcome]:
        """Takes cases until one kills the runner. The rest are left to be taken one by one."""
        known = None if self._at or not budget.intact else self._batch.known_replies(lib.raw)
        if known is None:
            return
        for timeouts, alike in itertools.groupby(known.prepared.timeouts):
            seconds = budget.full_timeout * timeouts
            raw = lib.options(timeout=seconds).raw
            calls = known.prepared.calls[self._at : self._at + len(list(alike))]
            with contextlib.closing(raw.send(calls)) as arrivals:
                for replies in arrivals:
                    outcomes = self._judge(known, raw, replies, settle)
                    self._at += len(replies)
                    self._outcomes += outcomes
                    yield from filter(None, outcomes)
                    if isinstance(reply := replies[-1], Reply):
                        case = self._batch.made()[self._at - 1]
                        if budget.died(case, reply, seconds):
                            return
        self.finished = not self._batch.error

    def _judge(
        self: "BatchCursor[Case]",
        known: KnownReplies,
        raw: RawCalls,
        replies: Sequence[Any],
        settle: Settle,
    ) -> list[Outcome | None]:
        start = self._at
        span = slice(start, start + len(replies))
        frames, outcomes = known.frames[span], known.outcomes[span]
        if replies == frames:
            return outcomes
        new: list[int] = []
        for at, (reply, frame) in enumerate(zip(replies, frames, strict=True)):
            if reply != frame:
                outcomes[at] = known.outcome_of(start + at, reply) if type(reply) is bytes else None
                if outcomes[at] is None:
                    new.append(at)
        if not new:
            return outcomes
        cases = self._batch.made(start + new[-1] + 1)
        encoded = [at for at in new if type(replies[at]) is bytes]
        functions = [cases[start + at].function for at in encoded]
        decoded = iter(raw.decode([replies[at] for at in encoded], functions))
        for at in new:
            index, reply = start + at, replies[at]
            answer = next(decoded) if type(reply) is bytes else reply
            outcome = settle(cases[index], answer, cases[index - 1] if index else None)
            outcomes[at] = outcome
            if outcome and type(reply) is bytes:
                known.keep(index, reply, outcome)
        return outcomes
