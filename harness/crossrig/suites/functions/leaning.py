"""Finds errors in 16-bit floats that are within the rounding bound, and yet are no rounding.

That bound is wide for them, as it must cover a function that does every step in 16 bits. But a
rounding error changes with the inputs, and a fault does not. So both sides are asked about nearby
inputs. An element is wrong if the subject is off the same way for those, by more than it scatters.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from crossrig.cases.compare import float_limits, is_float
from crossrig.core.dtypes import Array
from crossrig.suites.functions.allowance import Difference, terms_of
from crossrig.suites.functions.inputs import EXTREME, Inputs
from crossrig.suites.functions.trial import Trial, TrialResult

_EVEN = ("signed", "positive", "negative", "small")
"""No term outweighs the others, so a sum in 16 bits does not lose them all in the same way."""
_DEVIATIONS = 4


def has_coarse_floats(inputs: Inputs) -> bool:
    return inputs.eps > 1e-4


def _stacked(results: Sequence[TrialResult], name: str) -> Array | None:
    found = [each.outputs[name] for each in results if each.outputs]
    return np.array(found, np.float64) if len(found) == len(results) else None


def with_halves_of(trial: Trial, other: Trial) -> list[Trial]:
    """Two trials: one with the other's even elements, and one with its odd ones."""

    def mixed(name: str, parity: int) -> Array:
        values = trial.values[name].copy()
        if values.size > 1:
            values.flat[parity::2] = other.values[name].flat[parity::2]
        return values

    return [replace(other, values={x: mixed(x, parity) for x in trial.values}) for parity in (0, 1)]


class Lean:
    """One output of one trial."""

    def __init__(self, inputs: Inputs, trial: Trial, difference: Difference) -> None:
        self.difference, self._eps = difference, inputs.eps
        self._wanted = np.array(difference.expected, np.float64)
        self._error = np.array(difference.actual, np.float64) - self._wanted
        # Each side's last rounding, constants in 16 bits, and a short polynomial.
        self._share = 1.5 * inputs.eps + 2**-9
        self._lost_terms = 0 if trial.category in _EVEN else terms_of(trial) - 1
        self._may_lean = trial.category not in EXTREME and difference.has_default_bound

    @property
    def is_possible(self) -> bool:
        """Only probes can tell."""
        if not self._may_lean or not is_float(self.difference.expected.dtype):
            return False
        return bool(self._beyond(self._share * np.abs(self._wanted)).any())

    def _beyond(self, bound: Array) -> Array:
        tiny = float_limits(self.difference.expected.dtype).tiny
        is_judged = np.isfinite(self.difference.allowed) & np.isfinite(self._error)
        return np.asarray(is_judged & (np.abs(self._error) > bound + tiny))

    def narrow(
        self,
        own: Sequence[TrialResult],
        judges: Sequence[TrialResult],
        usual: Sequence[TrialResult],
        halves: Sequence[TrialResult],
    ) -> None:
        """`own` and `judges` are both sides' answers to the same nearby inputs.

        The judge also had `usual` inputs, and two with either half of the elements as they were.
        """
        name = self.difference.name
        ours, theirs, others, mixed = (_stacked(x, name) for x in (own, judges, usual, halves))
        if ours is None or theirs is None or others is None or mixed is None:
            return
        is_elementwise = self._wanted.size > 1 and (mixed == self._wanted).any(axis=0).all()
        share = self._share + (0 if is_elementwise else self._lost_terms * self._eps / 2)
        # Terms may cancel inside the function, as in 1 + tanh(x), where no input shows it.
        unit = min(float(np.nan_to_num(np.abs(others), posinf=0).mean()), 8)
        errors, size = ours - theirs, np.sqrt(np.square(theirs).mean(axis=0))
        factor = (errors * theirs).mean(axis=0) / np.square(size)
        scatter = _DEVIATIONS * (errors - factor * theirs).std(axis=0)

        def bound_at(value: Array) -> Array:
            return np.asarray(share * np.maximum(np.abs(value), unit) + scatter)

        lasts = np.abs(factor) * size > bound_at(size)
        same_way = factor * self._wanted * self._error > 0
        bound = bound_at(self._wanted)
        self.difference.narrow_to(bound, lasts & same_way & self._beyond(bound))
