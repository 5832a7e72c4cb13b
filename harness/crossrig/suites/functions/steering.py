"""Searches on this machine for inputs that reach code which a function's usual trials do not.

The subject is built with the compiler's hooks for blocks and comparisons (c/coverage/steering.c).
Where one side of a comparison is found among a trial's integers or sizes, the other side is put in
its place. A trial that then enters a new block is changed further in the same way. So a magic
number is found in one step, where random changes would need billions. A fuzzer's engine does not
fit here, since it knows nothing of extents and bounds.

The search has a budget of calls and no clock, so one seed always finds the same trials.
"""

import contextlib
import io
import random
import struct
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from crossrig.calls.device import Library
from crossrig.cases.suite import Job
from crossrig.core.errors import Timeout, ToolchainMissing
from crossrig.lab.api import Lab
from crossrig.lab.inventory import Inventory
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.subjects.settings import subject_artifact
from crossrig.subjects.variants import STEERING
from crossrig.suites.functions.calling import callers_in
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.samples import sample_trials
from crossrig.suites.functions.trial import Trial
from crossrig_devices.probe import own_target

_CALLS = {"default": 600, "long": 20_000}
_MOST_FOUND = {"default": 100, "long": 1000}
_MOST_CRASHES = 3
_MOST_SAMPLES = 50
_START_LENGTHS = (8, 64, 300)
_LARGEST_BUFFER = 1 << 16
_PLACES_TRIED = 4
_COMPARISON = struct.Struct("=IBB32s32s")
_VARIABLES, _CONSTANT, _BYTES = range(3)
_FLAGS = (STEERING, "-O0", "-w", *(f"-fno-builtin-{x}" for x in ("memcmp", "strcmp", "strncmp")))

_Comparison = tuple[int, int, int, bytes, bytes]
"""Its place, its kind, its size and its operands."""


def search(job: Job) -> dict[str, list[Trial]]:
    """By function. Raises an Error if the subject cannot be built or started here."""
    if (target := own_target()) is None:
        raise ToolchainMissing("this machine's CPU is none of the targets")
    artifact = subject_artifact(replace(job, cflags=(*job.cflags, *_FLAGS)), target)
    with (
        contextlib.redirect_stderr(io.StringIO()),  # What the subject prints.
        Lab(Inventory.open(None, None)) as lab,
        lab.lease(target.name) as device,
    ):
        lib = device.load(artifact).options(timeout=job.timeout)
        return {spec.name: _Search(job, spec, lib).trials() for spec in job.functions}


class _Search:
    def __init__(self, job: Job, spec: FunctionSpec, lib: Library) -> None:
        self._job, self._lib = job, lib
        self._caller, _ = callers_in(lambda: lib, spec)
        self._inputs = Inputs(spec, self._caller.signature, job.seed, portable=True)
        self._tried: set[Hashable] = set()

    def trials(self) -> list[Trial]:
        inputs, profile = self._inputs, self._job.profile
        self._trace()
        usual = [*inputs.trials(), *(samples := sample_trials(inputs)[0])]
        if not all(result.outputs is not None for result in self._caller(usual, most_deaths=1)):
            return []  # It fails as it is.
        reached, seen = self._trace()[0], set[int]()
        waiting = deque((trial, True) for trial in (*self._starts(), *samples[:_MOST_SAMPLES]))
        found, crashes = list[Trial](), 0
        for _ in range(_CALLS[profile]):
            if not waiting or crashes == _MOST_CRASHES or len(found) == _MOST_FOUND[profile]:
                break
            trial, is_start = waiting.popleft()
            (result,) = self._caller([trial])
            blocks, comparisons = self._trace()
            if result.error or blocks - reached:
                found.append(trial)
            if result.error:
                crashes = _MOST_CRASHES if isinstance(result.error, Timeout) else crashes + 1
            elif is_start or blocks - seen:
                changed = [(each, False) for each in self._changes(trial, comparisons)]
                # What follows from new code goes first, so that a chain of checks is followed.
                if blocks - reached:
                    waiting.extendleft(reversed(changed))
                else:
                    waiting.extend(changed)
            reached |= blocks
            seen |= blocks
        return found

    def _trace(self) -> tuple[set[int], list[_Comparison]]:
        blocks, comparisons = self._lib.call("crossrig.trace")
        return set(blocks.tolist()), list(_COMPARISON.iter_unpack(comparisons.tobytes()))

    def _starts(self) -> Iterator[Trial]:
        inputs = self._inputs
        chosen = inputs.rules.chosen(random.Random(inputs.seed), False)
        for length in _START_LENGTHS:
            sizes = min(chosen, key=lambda each: abs(inputs.rules.largest_buffer(each) - length))
            yield inputs.trial(sizes, "signed")

    def _changes(self, trial: Trial, comparisons: list[_Comparison]) -> Iterator[Trial]:
        for place, kind, size, first, second in comparisons:
            for has, wanted in _replacements(kind, first[:size], second[:size]):
                yield from self._with_bytes(trial, place, has, wanted)
            if kind == _CONSTANT:
                constant, value = (int.from_bytes(x[:size], "little") for x in (first, second))
                yield from self._with_size(trial, value, constant)

    def _is_new(self, *change: Hashable) -> bool:
        is_new = change not in self._tried
        self._tried.add(change)
        return is_new

    def _with_bytes(self, trial: Trial, place: int, has: bytes, wanted: bytes) -> Iterator[Trial]:
        for name, values in trial.values.items():
            leaf, data, at = self._inputs.leaf(name, trial.sizes), values.tobytes(), -1
            for _ in range(0 if leaf.is_float else _PLACES_TRIED):
                if (at := data.find(has, at + 1)) < 0:
                    break
                changed = data[:at] + wanted + data[at + len(has) :]
                array = np.frombuffer(changed, values.dtype).reshape(values.shape).copy()
                if leaf.allows(array) and self._is_new(place, name, at, wanted, len(data)):
                    yield replace(trial, values={**trial.values, name: array})

    def _with_size(self, trial: Trial, has: int, constant: int) -> Iterator[Trial]:
        inputs = self._inputs
        for name in (name for name, size in trial.sizes.items() if size == has):
            for wanted in (constant, constant + 1):
                sizes = {**trial.sizes, name: wanted}
                fits = wanted <= _LARGEST_BUFFER and inputs.rules.allows(sizes)
                fits = fits and inputs.rules.largest_buffer(sizes) <= _LARGEST_BUFFER
                if fits and self._is_new(name, wanted):
                    yield self._resized(trial, sizes)

    def _resized(self, trial: Trial, sizes: dict[str, int]) -> Trial:
        """Each buffer begins as it did, since that is what brought it this far."""
        fresh = self._inputs.trial(sizes, "signed")
        values = dict(fresh.values)
        for name, old in trial.values.items():
            kept, count = values[name].copy(), min(old.size, values[name].size)
            kept.reshape(-1)[:count] = old.reshape(-1)[:count]
            if self._inputs.leaf(name, sizes).allows(kept):
                values[name] = kept
        return replace(fresh, values=values)


def _replacements(kind: int, first: bytes, second: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Bytes to look for in an input, and those to put in their place."""
    if first == second:
        return
    if kind == _BYTES:
        yield from ((first, second), (second, first))
        return
    a, b = (int.from_bytes(each, "little", signed=True) for each in (first, second))
    pairs = [(b, a), (b, a + 1), (b, a - 1)] if kind == _CONSTANT else [(a, b), (b, a)]
    for has, wanted in pairs:
        # C widens a narrow number before it compares it. Two small variables are mostly counters.
        widths = [w for w in (1, 2, 4, 8) if w <= len(first) and _fit(w, has, wanted)]
        if kind == _VARIABLES and _fit(1, has, wanted):
            continue
        for width in dict.fromkeys([*widths[:1], *widths[-1:]]):
            old, new = ((x % 256**width).to_bytes(width, "little") for x in (has, wanted))
            yield from dict.fromkeys([(old, new), (old[::-1], new[::-1])])


def _fit(width: int, *numbers: int) -> bool:
    return all(-(256**width) // 2 <= number < 256**width for number in numbers)
