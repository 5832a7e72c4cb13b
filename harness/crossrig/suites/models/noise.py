"""Measures how far rounding alone moves the outputs of a quantised model.

A network that rounds its activations has many small steps in it. When the last bit of one sum
differs, a value falls on the other side of a step, and every later layer sees that. So two right
runtimes differ by far more than floats do, and by how much depends on the model and its inputs.

The judge is run on the inputs nudged up, and nudged down by the same small amounts. Where a model
is smooth, the mean of the two results is the plain result, however steep the model is. Where the
mean misses the tolerance in most draws, steps lie all round these inputs. The distances of those
runs from the plain result are then what rounding does, and twice the largest is the floor.
"""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from crossrig.cases.compare import Tolerance, differing, float_limits, is_float, widened
from crossrig.core.dtypes import Array
from crossrig.suites.models.measures import holds_scores
from crossrig.suites.models.seeded import Arrays, Run
from crossrig.suites.models.trial import Floor, JudgeRefusal, ModelTrial, root_mean_square

_NUDGES = (2.0**-16, 2.0**-13, 2.0**-10)
"""Relative to each value. The least that shows the steps is used."""
_DRAWS = 8
_FURTHER_DRAWS = 24
"""For an output that is noisy. A rare step can move it far more than the usual ones do."""
_SCREENING_DRAWS = 2
_MARGIN = 2.0
_MOST_OF_THE_SIGNAL = 0.25


def noise_floors(trial: ModelTrial, run: Run, seed: int) -> dict[str, Floor]:
    """For each output that rounding moves by more than the tolerance."""
    names = [name for name, x in trial.expected.items() if holds_scores(x)]
    if not names or not any(is_float(x.dtype) and x.size for x in trial.inputs.values()):
        return {}
    rng = np.random.default_rng(seed % 2**64)
    # Most models are smooth, and a few runs with the largest nudge show that.
    screened = list(_nudged_runs(trial, run, _NUDGES[-1], _SCREENING_DRAWS, rng))
    names = [name for name in names if any(_jumps(trial, name, pair) for pair in screened)]
    floors: dict[str, Floor] = {}
    for nudge in _NUDGES:
        if not (left := [name for name in names if name not in floors]):
            break
        pairs = list(_nudged_runs(trial, run, nudge, _DRAWS, rng))
        noisy = [x for x in left if 2 * sum(_jumps(trial, x, pair) for pair in pairs) > _DRAWS]
        if noisy:
            further = _nudged_runs(trial, run, nudge, _FURTHER_DRAWS, rng)
            for outputs in itertools.chain(*pairs, itertools.chain.from_iterable(further)):
                for name in noisy:
                    floor = _floor(trial.expected[name], outputs[name])
                    floors[name] = Floor(*map(max, floor, floors.get(name, floor)))
    return floors


def drowned(trial: ModelTrial, floors: Mapping[str, Floor]) -> list[str]:
    """The outputs whose floor is so high that a wrong answer could hide under it."""
    names = []
    for name, floor in floors.items():
        values = _finite(widened(trial.expected[name]))
        # A few values have no spread to speak of. Among many, an offset says nothing.
        signal = root_mean_square(values - values.mean() if values.size >= 8 else values)
        if floor.typical > _MOST_OF_THE_SIGNAL * signal:
            names.append(name)
    return names


def _nudged_runs(
    trial: ModelTrial, run: Run, nudge: float, draws: int, rng: np.random.Generator
) -> Iterator[tuple[Arrays, Arrays]]:
    """A draw is left out if the judge refuses it, or if it changes the shape of an output."""
    for _ in range(draws):
        up, down = dict(trial.inputs), dict(trial.inputs)
        for name, array in trial.inputs.items():
            if is_float(array.dtype):
                up[name], down[name] = _nudged(array, nudge, rng)
        try:
            pair = run(up), run(down)
        except JudgeRefusal:
            continue
        if all(_alike(outputs, trial.expected) for outputs in pair):
            yield pair


def _nudged(array: Array, nudge: float, rng: np.random.Generator) -> tuple[Array, Array]:
    size = max(nudge, float_limits(array.dtype).eps)
    values = widened(array)
    with np.errstate(all="ignore"):
        up = np.asarray(values * (1 + size * rng.uniform(-1, 1, array.shape))).astype(array.dtype)
        down = np.asarray(2 * values - up.astype(np.float64)).astype(array.dtype)
    movable = np.isfinite(up) & np.isfinite(down)
    return np.where(movable, up, array), np.where(movable, down, array)


def _alike(outputs: Arrays, expected: Mapping[str, Array]) -> bool:
    return all(name in outputs and outputs[name].shape == x.shape for name, x in expected.items())


def _jumps(trial: ModelTrial, name: str, pair: tuple[Arrays, Arrays]) -> bool:
    expected = trial.expected[name]
    up, down = (widened(outputs[name]) for outputs in pair)
    tolerance = trial.tolerance if is_float(expected.dtype) else Tolerance()
    with np.errstate(all="ignore"):
        mean = np.asarray((up + down) / 2)
    return bool(differing(mean, widened(expected), tolerance).any())


def _floor(expected: Array, nudged: Array) -> Floor:
    with np.errstate(all="ignore"):
        errors = _finite(widened(nudged) - widened(expected))
    return Floor(_MARGIN * float(np.abs(errors).max(initial=0)), _MARGIN * root_mean_square(errors))


def _finite(values: Array) -> Array:
    return np.asarray(values)[np.isfinite(values)]
