"""Searches on this machine for inputs that reach code which a suite's usual cases do not.

The subject is built with the compiler's hooks for blocks and comparisons (c/coverage/steering.c).
Where one side of a comparison is found in an input, the other side is put in its place. An input
that then does something new is changed further in the same way. So a magic number is found in one
step, where random changes would need billions. Random changes follow when no comparison is left.

A fuzzer's engine does not fit here. It knows nothing of extents, bounds or valid tensors, and it
needs a runtime that GCC lacks. So a suite describes its inputs as an `InputSpace`.

The budget is of calls and of blocks entered, with no clock, so one seed always finds the same.
"""

import contextlib
import heapq
import io
import itertools
import random
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, Protocol, TypeVar

from crossrig.calls.device import Library
from crossrig.calls.wire import Arguments, Reply
from crossrig.core.errors import (
    BuildError,
    Crashed,
    MemoryFault,
    Timeout,
    UnusableReply,
)
from crossrig.lab.api import Lab
from crossrig.lab.inventory import Inventory
from crossrig.reach.comparisons import Change, Resize, Swap, changes_for
from crossrig.reach.steered import SteeredCode
from crossrig.subjects.cpu_flags import joined
from crossrig.subjects.settings import BuildSettings, subject_artifact
from crossrig.subjects.variants import COMPARING_FUNCTIONS, STEERING, WITH_INLINE_BODIES
from crossrig_devices.targets import get_target

T = TypeVar("T")
ExportCall = tuple[str, Arguments]


class SearchBudget(NamedTuple):
    """For one function, or one kind of input to a loader."""

    calls: int
    random_calls: int
    """Those of `calls` that may go to random changes."""
    steps: int
    found: int


_BUDGETS = {
    "default": SearchBudget(3000, 200, 200_000_000, 150),
    "long": SearchBudget(100_000, 20_000, 10_000_000_000, 1000),
}
_AT_ONCE = 32
_MOST_DEATHS = 3
_FEW_STEPS = 20_000_000
_SHARE_OF_A_PARENT = 20
"""A slower input is kept, but changed no further, or its children would use up the budget."""
_MOST_OUTPUT_BYTES = 4 << 20
_SECOND_TRY = 10
"""Added to the rank of a change that has been tried on another input."""
_REFUSED = 1 << 16
_TRACE = "crossrig.trace"
_FLAGS = (STEERING, "-O0", "-w", *(f"-fno-builtin-{name}" for name in COMPARING_FUNCTIONS))


class UsualCallDied(Exception):
    """A search would only find the same fault again."""


def is_death(reply: Reply) -> bool:
    died = isinstance(reply.error, Crashed | MemoryFault | Timeout)
    return died and not isinstance(reply.error, UnusableReply)


class CallTrace(NamedTuple):
    """What the subject did for one input."""

    reply: Reply
    marks: frozenset[int]
    """Each is a block's number in the high bits, and about how often it ran in the low byte."""
    steps: int
    comparisons: bytes

    @property
    def blocks(self) -> set[int]:
        """A refused input has numbers of its own, since it shows nothing of what a block gives."""
        offset = _REFUSED if self.reply.error else 0
        return {offset + (mark >> 8) for mark in self.marks}

    def then(self, later: "CallTrace") -> "CallTrace":
        """For an input that takes two calls."""
        marks, steps = self.marks | later.marks, self.steps + later.steps
        return CallTrace(later.reply, marks, steps, self.comparisons + later.comparisons)


class Tracer:
    """Calls the instrumented subject."""

    def __init__(self, lib: Library) -> None:
        self.lib = lib

    def traces(self, calls: Iterable[ExportCall], *, in_detail: bool = False) -> list[CallTrace]:
        """They end with the first call that dies. Only those `in_detail` have comparisons."""
        ask: ExportCall = _TRACE, (b"comparisons",) if in_detail else ()
        each_traced = (call for own in calls for call in (own, ask))
        replies = self.lib.replies(itertools.chain([(_TRACE, ())], each_traced))
        found: list[CallTrace] = []
        next(replies)
        for reply in replies:
            if is_death(reply):
                return [*found, CallTrace(reply, frozenset(), 0, b"")]
            traced = next(replies)
            if traced.error:  # The call has damaged the runner, and that showed only now.
                return [*found, CallTrace(traced, frozenset(), 0, b"")]
            marks, steps, comparisons = traced.arrays
            found.append(
                CallTrace(reply, frozenset(marks.tolist()), int(steps[0]), comparisons.tobytes())
            )
        return found

    def blocks_of(self, calls: Iterable[ExportCall]) -> set[int]:
        """Those that any of the usual calls enters. Raises UsualCallDied."""
        for reply in self.lib.replies(itertools.chain([(_TRACE, ())], calls, [(_TRACE, ())])):
            if is_death(reply):
                raise UsualCallDied(str(reply.error).partition("\n")[0])
        return {mark >> 8 for mark in reply.arrays[0].tolist()}


def tracers(settings: BuildSettings, code: SteeredCode, timeout: float) -> Iterator[Tracer]:
    """For the baseline, and then for each CPU. Raises an Error if one cannot be built here."""
    target, model = get_target(code.target), code.baseline_cpu
    with (
        contextlib.redirect_stderr(io.StringIO()),  # What the subject prints.
        Lab(Inventory.open(None, None)) as lab,
        lab.lease(f"{target}@{model}" if model else target.name) as device,
    ):
        for cpu_flags in (model.flags if model else (), *(cpu.flags for cpu in code.cpus)):
            flags = *joined(cpu_flags, settings.cflags), *_FLAGS
            try:
                artifact = subject_artifact(replace(settings, cflags=flags), target)
            except BuildError:
                # The user's flags and compiler may be for another target.
                plain = [flag for flag in settings.cflags if not flag.startswith("-m")]
                flags = *cpu_flags, *plain, *_FLAGS, *WITH_INLINE_BODIES
                lenient = replace(settings, cflags=flags, toolchain=None)
                artifact = subject_artifact(lenient, target)
            yield Tracer(device.load(artifact).options(timeout=timeout))


class InputSpace(Protocol[T]):
    """The inputs of one function or loader. A change also says where in the input it was made."""

    def traces(self, inputs: Sequence[T], *, in_detail: bool) -> list[CallTrace]:
        """As `Tracer.traces`."""

    def swapped(self, start: T, swap: Swap) -> Iterator[tuple[Hashable, T]]: ...

    def resized(self, start: T, resize: Resize) -> Iterator[tuple[Hashable, T]]: ...

    def mutated(self, start: T, rng: random.Random) -> T:
        """With some random change, if one is allowed."""


class Search(Generic[T]):
    """`reached` are the blocks that the usual cases enter. It adds those that it finds."""

    def __init__(self, space: InputSpace[T], reached: set[int], profile: str, seed: int) -> None:
        self._space, self._reached, self._rng = space, reached, random.Random(seed)
        self._budget = _BUDGETS[profile]
        self._calls = self._steps = self._deaths = 0
        self._most_steps = _FEW_STEPS
        """An input that takes more would be slow on every emulated device, so it is dropped."""
        self._seen: dict[bool, set[int]] = {False: set(), True: set()}
        self._tried: dict[bool, set[Hashable]] = {False: set(), True: set()}
        """The marks and the changes, by whether the input was refused."""
        self._waiting: list[tuple[int, bool, int, Iterator[T]]] = []
        """A heap. Of equal ranks the latest goes first, so that a chain of checks is followed."""
        self._order = itertools.count(step=-1)
        self._parents: list[T] = []
        self._found: list[T] = []

    def run(self, starts: Sequence[T], guesses: Sequence[T] = ()) -> list[T]:
        """The inputs that enter a new block, or that the subject dies of.

        `starts` are changed in any case, and `guesses` only if they do something new.
        """
        self._try(starts[::-1], are_starts=True)
        self._try(guesses)
        random_calls = self._budget.random_calls
        while self._parents and not self._is_spent():
            if inputs := self._next_changed():
                self._try(inputs)
            elif random_calls > 0:
                parents = self._rng.choices(self._parents, k=_AT_ONCE)
                self._try([self._space.mutated(parent, self._rng) for parent in parents])
                random_calls -= _AT_ONCE
            else:
                break
        return self._found

    def _is_spent(self) -> bool:
        return (
            self._calls >= self._budget.calls
            or self._steps >= self._budget.steps
            or len(self._found) >= self._budget.found
            or self._deaths >= _MOST_DEATHS
        )

    def _next_changed(self) -> list[T]:
        inputs: list[T] = []
        while self._waiting and len(inputs) < _AT_ONCE:
            if (changed := next(self._waiting[0][-1], None)) is None:
                heapq.heappop(self._waiting)
            else:
                inputs.append(changed)
        return inputs

    def _try(self, inputs: Sequence[T], *, are_starts: bool = False) -> None:
        while inputs and not self._is_spent():
            traces = self._space.traces(inputs, in_detail=False)
            for tried, trace in zip(inputs, traces, strict=False):
                self._learn(tried, trace, is_start=are_starts)
            inputs = inputs[len(traces) :]

    def _learn(self, tried: T, trace: CallTrace, *, is_start: bool) -> None:
        self._calls += 1
        self._steps += trace.steps
        if is_death(trace.reply):
            self._found.append(tried)
            self._deaths += _MOST_DEATHS if isinstance(trace.reply.error, Timeout) else 1
            return
        seen = self._seen[bool(trace.reply.error)]
        if is_start:
            self._most_steps = max(self._most_steps, _SHARE_OF_A_PARENT * 2 * trace.steps)
        elif trace.marks <= seen or self._is_dear(trace):
            return
        seen |= trace.marks
        is_found = not trace.blocks <= self._reached
        if is_found:
            self._found.append(tried)
            self._reached |= trace.blocks
        if is_start or trace.steps <= self._most_steps // _SHARE_OF_A_PARENT:
            self._parents.append(tried)
            self._plan_changes(tried, is_found)

    def _is_dear(self, trace: CallTrace) -> bool:
        size = sum(array.nbytes for array in trace.reply.arrays)
        return trace.steps > self._most_steps or size > _MOST_OUTPUT_BYTES

    def _plan_changes(self, parent: T, is_found: bool) -> None:
        (trace,) = self._space.traces([parent], in_detail=True)
        self._steps += trace.steps
        refused = bool(trace.reply.error)
        for rank, changes in changes_for(trace.comparisons).items():
            self._wait(rank, refused, self._changed(parent, changes, self._tried[refused]))
            # Two magic numbers may be compared apart, and matter only together.
            if is_found and rank == 0:
                self._wait(_SECOND_TRY, refused, self._changed(parent, changes, set()))

    def _wait(self, rank: int, refused: bool, inputs: Iterator[T]) -> None:
        heapq.heappush(self._waiting, (rank, refused, next(self._order), inputs))

    def _changed(self, parent: T, changes: Iterable[Change], tried: set[Hashable]) -> Iterator[T]:
        for change in changes:
            if isinstance(change, Swap):
                made = self._space.swapped(parent, change)
            else:
                made = self._space.resized(parent, change)
            for where, changed in made:
                if (key := (change.place, change.wanted, where)) not in tried:
                    tried.add(key)
                    yield changed
