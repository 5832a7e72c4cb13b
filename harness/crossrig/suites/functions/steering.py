"""A function's trials, as inputs that reach/steering.py can change within their bounds."""

import itertools
import random
import sys
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from crossrig.cases.suite import Job
from crossrig.reach.comparisons import Resize, Swap, overwritten, random_patch
from crossrig.reach.steered import SteeredCode
from crossrig.reach.steering import CallTrace, Search, Tracer, UsualCallDied, tracers
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions.calling import EXPORT, callers_in
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.samples import sample_trials
from crossrig.suites.functions.trial import Trial
from crossrig.suites.functions.values import WIDEST

_MOST_SAMPLES = {"default": 50, "long": 5000}
_START_LENGTHS = (8, 64, 300)
_LARGEST_BUFFER = 1 << 16
_PLACES_TRIED = 8
_MOST_GUESSES = 40
_LEAST_FIELD = 16
"""Random bits often hold a smaller number."""


def search(job: Job, code: SteeredCode) -> tuple[dict[str, list[Trial]], list[str]]:
    """The trials by function, and the functions that die of their usual ones.

    Raises an Error if the subject cannot be built or started here.
    """
    given_up: list[str] = []
    guesses: dict[str, list[Trial]] = {}
    found: dict[str, list[Trial]] = {spec.name: [] for spec in job.functions}
    for tracer in tracers(job, code, job.timeout):
        for spec in (spec for spec in job.functions if spec.name not in given_up):
            try:
                space = _TrialSpace(job, spec, tracer)
                found[spec.name] += space.search(found[spec.name])
                guesses.setdefault(spec.name, space.with_each(code.foreign_constants))
            except UsualCallDied:
                given_up.append(spec.name)
    for name, trials in guesses.items():
        found[name] += trials
    return found, given_up


class _TrialSpace:
    def __init__(self, job: Job, spec: FunctionSpec, tracer: Tracer) -> None:
        self._job, self._tracer = job, tracer
        self._caller, _ = callers_in(lambda: tracer.lib, spec)
        self._inputs = Inputs(spec, self._caller.signature, job.seed, portable=True)

    def search(self, earlier: Sequence[Trial]) -> list[Trial]:
        """`earlier` were found with another build."""
        job, samples = self._job, sample_trials(self._inputs)[0]
        usual = *self._inputs.trials(), *samples, *earlier
        reached = self._tracer.blocks_of((EXPORT, self._caller.encode(trial)) for trial in usual)
        short = [trial for trial in samples if trial.elements <= _LARGEST_BUFFER]
        starts = [*short[: _MOST_SAMPLES[job.profile]], *self._starts()]
        return Search(self, reached, job.profile, job.seed).run(starts)

    def with_each(self, constants: Sequence[int]) -> list[Trial]:
        """Each constant as every element of each integer input that can hold it."""
        start, found = next(self._starts()), []
        for constant, (name, values) in itertools.product(constants, start.values.items()):
            if values.dtype.kind in "iu" and constant < 256**values.itemsize and values.size:
                data = constant.to_bytes(values.itemsize, sys.byteorder) * values.size
                found.append(self._with_bytes(start, name, data))
        return [trial for trial in found if trial][:_MOST_GUESSES]

    def _starts(self) -> Iterator[Trial]:
        inputs = self._inputs
        chosen = inputs.rules.chosen(random.Random(inputs.seed), False)
        for length in _START_LENGTHS:
            sizes = min(chosen, key=lambda each: abs(inputs.rules.largest_buffer(each) - length))
            yield inputs.trial(sizes, "signed")

    def traces(self, inputs: Sequence[Trial], *, in_detail: bool) -> list[CallTrace]:
        calls = ((EXPORT, self._caller.encode(trial)) for trial in inputs)
        return self._tracer.traces(calls, in_detail=in_detail)

    def swapped(self, start: Trial, swap: Swap) -> Iterator[tuple[Hashable, Trial]]:
        for name, values in start.values.items():
            leaf, data = self._inputs.leaf(name, start.sizes), values.tobytes()
            if leaf.is_float and not (len(swap.has) == values.itemsize >= 4 and not leaf.coarse):
                continue
            for at in swap.places_in(data, _PLACES_TRIED):
                if leaf.is_float and (at % values.itemsize or not _is_ordinary_float(swap.wanted)):
                    continue
                if changed := self._with_bytes(start, name, swap.written_at(data, at)):
                    yield (name, at, len(data)), changed

    def _with_bytes(self, trial: Trial, name: str, data: bytes) -> Trial | None:
        """None if they are not within the leaf's bounds."""
        old = trial.values[name]
        array = np.frombuffer(data, old.dtype).reshape(old.shape).copy()
        is_bad_bool = array.dtype == bool and max(data) > 1
        if is_bad_bool or not self._inputs.leaf(name, trial.sizes).allows(array):
            return None
        return replace(trial, values={**trial.values, name: array})

    def resized(self, start: Trial, resize: Resize) -> Iterator[tuple[Hashable, Trial]]:
        rules = self._inputs.rules
        for name in (name for name, size in start.sizes.items() if size == resize.has):
            sizes = {**start.sizes, name: resize.wanted}
            fits = resize.wanted <= _LARGEST_BUFFER and rules.allows(sizes)
            if fits and rules.largest_buffer(sizes) <= _LARGEST_BUFFER:
                yield name, self._with_sizes(start, sizes)
        if resize.wanted >= _LEAST_FIELD and resize.has >= 0:
            yield from self._with_bit_field(start, resize.has, resize.wanted)

    def _with_bit_field(
        self, start: Trial, has: int, wanted: int
    ) -> Iterator[tuple[Hashable, Trial]]:
        """Code may have shifted and masked the first element of an input before it compared it."""
        width = max(has, wanted).bit_length()
        for name, values in start.values.items():
            if values.dtype.kind not in "iu" or not values.size:
                continue
            data, size = values.tobytes(), values.itemsize
            word = int.from_bytes(data[:size], sys.byteorder)
            for shift in range(8 * size - width + 1):
                if (word >> shift) % (1 << width) == has:
                    new = (word ^ (has ^ wanted) << shift).to_bytes(size, sys.byteorder)
                    if changed := self._with_bytes(start, name, new + data[size:]):
                        yield (name, "bits", shift), changed

    def _with_sizes(self, trial: Trial, sizes: dict[str, int]) -> Trial:
        """Each buffer begins as it did, since that is what brought it this far."""
        fresh = self._inputs.trial(sizes, "signed")
        values = dict(fresh.values)
        for name, old in trial.values.items():
            kept, count = values[name].copy(), min(old.size, values[name].size)
            kept.reshape(-1)[:count] = old.reshape(-1)[:count]
            if self._inputs.leaf(name, sizes).allows(kept):
                values[name] = kept
        return replace(fresh, values=values)

    def mutated(self, start: Trial, rng: random.Random) -> Trial:
        """Random bits would make extreme floats, which have cases and rules of their own."""
        names = [name for name, x in start.values.items() if x.size and x.dtype.kind in "iu"]
        if not names:
            return start
        data = start.values[name := rng.choice(names)].tobytes()
        return self._with_bytes(start, name, overwritten(data, *random_patch(data, rng))) or start


def _is_ordinary_float(data: bytes) -> bool:
    """True if it is within the range of the usual trials, whose sums and products stay finite."""
    size = abs(np.frombuffer(data, f"<f{len(data)}")[0].item()) if len(data) in (4, 8) else 0
    return bool(1 / WIDEST <= size <= WIDEST)
