"""Makes a failing trial as small and plain as it can be while it still fails the same way.

Sizes come first, since each cut makes every later try cheaper. Tries go in batches, least first,
and the first of a batch that fails is kept.
"""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from crossrig.core.dtypes import Array
from crossrig.diagnosis.shrink import MOST_SECONDS
from crossrig.suites.functions.calling import AT_END, AT_START, Trial
from crossrig.suites.functions.inputs import FLOAT_LIMITS, Inputs
from crossrig.suites.functions.judging import Judge, Wrong

_BATCH = 12
_MOST_BATCHES = 60
_MOST_DEATHS = 30
_LEAVES = 6
_MOST_PLAINER = 5000
"""Nobody reads the values of a larger trial."""


def smallest(wrongs: Sequence[Wrong]) -> Wrong:
    def size(wrong: Wrong) -> tuple[bool, bool, int, int]:
        trial = wrong.trial
        odd = trial.category == FLOAT_LIMITS or not all(trial.sizes.values())
        return not wrong.confirmed, odd, trial.elements, sum(trial.sizes.values())

    return min(wrongs, key=size)


def _resized(values: Array, shape: tuple[int, ...], end: bool) -> Array:
    """Keeps the start or the end of each axis. One that grows repeats itself."""
    for axis, (old, new) in enumerate(zip(values.shape, shape, strict=True)):
        if old != new:
            if not old:
                return np.zeros(shape, values.dtype)
            values = values.take(np.arange(new) + (old - new) * end, axis, mode="wrap")
    return values


def _smaller(inputs: Inputs, trial: Trial) -> Iterator[Trial]:
    for name, size in trial.sizes.items():
        unit = inputs.rules.unit(name, trial.sizes)
        count = size // unit
        powers = [2**power for power in range(count.bit_length())]
        counts = {*range(1, 10), *powers, *(n + 1 for n in powers), *(count - n for n in powers)}
        # A cut at either end of a long array seldom matters, and costs the most to try.
        ends = (False, True) if trial.elements <= _MOST_PLAINER else (False,)
        for less in sorted(n * unit for n in counts if 0 < n < count):
            together = {x: less if n == size else n for x, n in trial.sizes.items()}
            for sizes in ({**trial.sizes, name: less}, together):
                if inputs.rules.allows(sizes):
                    shapes = inputs.shapes(sizes)
                    for end in ends:
                        values = {k: _resized(v, shapes[k], end) for k, v in trial.values.items()}
                        yield replace(trial, sizes=sizes, values=values)
                    break


def _plainer(trial: Trial, name: str) -> Iterator[Array]:
    """The plainest first."""
    values = trial.values[name]
    counting = (np.arange(values.size) % 100 + 1).reshape(values.shape)
    signs = [1] if values.dtype.kind == "u" else [1, -1]
    for numbers in (np.ones(values.shape), counting):
        yield from (np.asarray(sign * numbers).astype(values.dtype) for sign in signs)
    if values.dtype.kind not in "iu":
        with np.errstate(all="ignore"):
            yield from (np.asarray(np.rint(values * n) / n).astype(values.dtype) for n in (1, 4))


class _Shrinker:
    def __init__(self, judge: Judge, wrong: Wrong) -> None:
        self._judge, self.wrong = judge, wrong
        self._batches, self._deaths, self._deadline = 0, 0, time.monotonic() + MOST_SECONDS

    def _is_valid(self, trial: Trial) -> bool:
        inputs, overlap = self._judge.inputs, trial.overlap
        if overlap:
            extents = inputs.signature.variable(overlap.input).leaves()
            name, field = next(extents)
            if abs(overlap.shift) * np.prod(field.shape) >= trial.values[name].size:
                return False
        return all(inputs.leaf(k, trial.sizes).allows(v) for k, v in trial.values.items())

    def adopts(self, trials: Iterable[Trial]) -> bool:
        left, before = filter(self._is_valid, trials), self.wrong
        # A death costs a new runner, so nothing is sent after one that may be enough.
        while batch := list(itertools.islice(left, 1 if before.error else _BATCH)):
            self._batches += not before.error
            spent = self._batches > _MOST_BATCHES or self._deaths > _MOST_DEATHS
            if spent or time.monotonic() > self._deadline:
                return False
            found = self._judge.check(batch)
            self._deaths += sum(bool(each.error) for each in found)
            if same := [x for x in found if x.confirmed and _kind(x) == _kind(before)]:
                self.wrong = same[0]
                return True
        return False

    def with_values(self, name: str, choices: Iterable[Array]) -> bool:
        trial = self.wrong.trial
        now = trial.values[name].tobytes()
        plainer = itertools.takewhile(lambda each: each.tobytes() != now, choices)
        return self.adopts(replace(trial, values={**trial.values, name: x}) for x in plainer)

    def zero_most_of(self, name: str) -> None:
        """Leaves the part of an array that matters."""
        start, end = 0, self.wrong.trial.values[name].size
        while end - start > 1:
            middle, values = (start + end) // 2, self.wrong.trial.values[name]
            for zeroed, kept in (
                ((middle, end), (start, middle)),
                ((start, middle), (middle, end)),
            ):
                changed = values.copy()
                changed.flat[slice(*zeroed)] = 0
                if changed.tobytes() == values.tobytes() or self.with_values(name, [changed]):
                    start, end = kept
                    break
            else:
                return


def _kind(wrong: Wrong) -> tuple[str, str]:
    return wrong.mismatch.symptom, getattr(wrong.error, "signal", "")


def shrink(judge: Judge, wrong: Wrong) -> Wrong:
    if wrong.mismatch.symptom == "timeout":  # Trials go smallest first, and each try is dear.
        return wrong
    shrinker = _Shrinker(judge, wrong)
    if wrong.trial.placement not in (AT_START, AT_END):
        shrinker.adopts(replace(wrong.trial, placement=each) for each in (AT_START, AT_END))
    while shrinker.adopts(_smaller(judge.inputs, shrinker.wrong.trial)):
        pass
    for name in list(wrong.trial.values)[
        : _LEAVES * (shrinker.wrong.trial.elements <= _MOST_PLAINER)
    ]:
        if not shrinker.with_values(name, _plainer(shrinker.wrong.trial, name)):
            shrinker.zero_most_of(name)
    return shrinker.wrong
