"""Simpler forms of a failing trial. Sizes come first, since each cut makes later tries cheaper."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from crossrig.cases.case import Case, FailedCall
from crossrig.core.dtypes import Array
from crossrig.diagnosis.shrink import Step, shorter_lengths
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.judging import FunctionJudge
from crossrig.suites.functions.saved import trial_of
from crossrig.suites.functions.trial import AT_END, AT_START, Trial

_LEAVES = 6
_MOST_PLAINER = 5000
"""Nobody reads the values of a larger trial."""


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
        counts = {*range(1, 10), *shorter_lengths(count)}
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


def _aligned(trial: Trial) -> Iterator[Trial]:
    if trial.placement not in (AT_START, AT_END):
        yield replace(trial, placement=AT_START)
        yield replace(trial, placement=AT_END)


def _plain_arrays(values: Array) -> Iterator[Array]:
    """Ones, and then numbers that count up."""
    counting = (np.arange(values.size) % 100 + 1).reshape(values.shape)
    signs = [1] if values.dtype.kind == "u" else [1, -1]
    for numbers, sign in itertools.product([np.ones(values.shape), counting], signs):
        yield np.asarray(sign * numbers).astype(values.dtype)


def _plainer(name: str, trial: Trial) -> Iterator[Trial]:
    values = trial.values[name]
    choices = list(_plain_arrays(values))
    if values.dtype.kind not in "iu":
        with np.errstate(all="ignore"):
            choices += [np.asarray(np.rint(values * n) / n).astype(values.dtype) for n in (1, 4)]
    for choice in choices:
        if trial.elements > _MOST_PLAINER or choice.tobytes() == values.tobytes():
            return
        yield replace(trial, values={**trial.values, name: choice})


def _half_zeroed(name: str, trial: Trial) -> Iterator[Trial]:
    """Leaves the part of an array that matters, unless the array is plain already."""
    values = trial.values[name]
    is_plain = any(plain.tobytes() == values.tobytes() for plain in _plain_arrays(values))
    places = np.flatnonzero(values != 0)
    if is_plain or places.size < 2 or trial.elements > _MOST_PLAINER:
        return
    middle = places.size // 2
    for half in (places[middle:], places[:middle]):
        zeroed = values.copy()
        zeroed.flat[half] = 0
        yield replace(trial, values={**trial.values, name: zeroed})


def _is_valid(inputs: Inputs, trial: Trial) -> bool:
    if overlap := trial.overlap:
        name, field = next(inputs.signature.variable(overlap.input).leaves())
        if abs(overlap.shift) * np.prod(field.shape) >= trial.values[name].size:
            return False
    return all(inputs.leaf(name, trial.sizes).allows(each) for name, each in trial.values.items())


def trial_steps(judge: FunctionJudge, failed: FailedCall) -> Iterator[Step]:
    def step(trials: Callable[[Trial], Iterable[Trial]], *, repeats: bool = False) -> Step:
        def candidates(smallest: FailedCall) -> Iterator[Case]:
            for trial in trials(trial_of(smallest)):
                if _is_valid(judge.inputs, trial):
                    yield judge.case(trial)

        return Step(candidates, repeats)

    if failed.mismatch.symptom == "timeout":  # Trials go smallest first, and each try is dear.
        return
    yield step(_aligned)
    yield step(functools.partial(_smaller, judge.inputs), repeats=True)
    for name in list(trial_of(failed).values)[:_LEAVES]:
        yield step(functools.partial(_plainer, name))
        yield step(functools.partial(_half_zeroed, name), repeats=True)
