"""How far one output may lie from the judge's, when the user gives no tolerance.

Integers that come from integers must be equal. For the rest, the allowance starts at the rounding
error of a sum as long as the largest input, relative to the result. That settles most trials. If it
does not, the judge is asked about nearby inputs, which shows how large the terms were that
cancelled (`widen_for_cancellation`). If a difference still remains, both sides are asked about
inputs a few roundings away, which shows a step that either may fall on, or an algorithm's own noise
(`widen_for_steps`). A fault is a difference that none of these accounts for. Against a reference,
so is the loss of most digits where the inputs settle them (`narrow_where_well_conditioned`).
With 16-bit floats, so is an error that nearby inputs leave as it is: see `leaning`.
docs/guides/functions.md gives the method to users.
"""

import math
from collections.abc import Sequence

import numpy as np

from crossrig.cases.compare import EXACT, Tolerance, differing, float_limits, is_float
from crossrig.core.dtypes import Array
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions.inputs import (
    EXTREME,
    FLOAT_LIMITS,
    REPETITIVE,
    SUBNORMAL,
    TINY,
    Inputs,
)
from crossrig.suites.functions.trial import Trial, TrialResult, distance

MOST_RELATIVE = 1 / 16
"""No rounding excuses more of a result than this."""
_MOST_BESIDE_OTHERS = 1e-3
"""Of the largest element, for one that should always be 0."""
_WELL_CONDITIONED = 3.5
"""The most by which a result may magnify a relative change of its inputs. The tail of a sigmoid,
where small absolute errors are customary, magnifies it far more before it loses its digits."""
_FEW_ELEMENTS = 8
"""So few that no order of summing or multiplying the "wide" values overflows."""


def terms_of(trial: Trial) -> int:
    """The most terms that a sum in it may have."""
    return max([each.size for each in trial.values.values()] + [*trial.sizes.values()], default=1)


def rounding(inputs: Inputs, trial: Trial, *, leaning: bool = False) -> float:
    """The relative error allowed to a sum of as many terms as the largest input has."""
    terms = terms_of(trial)
    steps = 32 + 4 * math.sqrt(terms) + terms / 2 * leaning
    return min(steps * inputs.eps, MOST_RELATIVE)


def stated_tolerance(spec: FunctionSpec) -> Tolerance | None:
    if spec.exact:
        return EXACT
    return Tolerance(**dict(spec.tolerance)) if spec.tolerance else None  # type: ignore[arg-type]


def wrong_elements(
    actual: Array, expected: Array, allowed: Array, stated: Tolerance | None
) -> Array:
    """The one judgement of an output, in a run and in its replay.

    `allowed` is infinite for an element that is not judged. A `stated` tolerance decides the rest.
    """
    with np.errstate(all="ignore"):
        if stated and actual.dtype == expected.dtype:
            return np.asarray(differing(actual, expected, stated) & np.isfinite(allowed))
        return np.asarray(distance(actual, expected) > allowed)


def _wide(array: Array) -> Array:
    return np.array(array, np.float64)


def _is_whole(array: Array) -> Array:
    return np.asarray(array == np.rint(array))


def _samples(results: Sequence[TrialResult], name: str) -> Array | None:
    found = [each.outputs[name] for each in results if each.outputs]
    return _wide(np.stack(found)) if found else None


def _spread(samples: Array, centre: Array) -> Array:
    """How far any sample lies from the centre."""
    return np.asarray(distance(samples, np.broadcast_to(centre, samples.shape)).max(axis=0))


def _own_error(pairs: Array, centre: Array) -> Array:
    """The centre's rounding error, from pairs of answers to inputs moved one way and the other.

    The function's slope cancels in each pair. A long sum needs these wider moves, since a few ULP
    leave nearly all its roundings as they were.
    """
    return _spread(pairs[0::2] / 2 + pairs[1::2] / 2, centre)


def _finite_size(values: Array) -> Array:
    """0 for a NaN or an infinity."""
    return np.where(np.isfinite(values), np.abs(values), 0)


def _typical(samples: Array) -> Array:
    return np.asarray(_finite_size(samples).max(axis=0))


class Difference:
    """One output of one trial, from the subject and from the judge."""

    def __init__(
        self, inputs: Inputs, trial: Trial, name: str, actual: TrialResult, expected: TrialResult
    ) -> None:
        assert actual.outputs
        assert expected.outputs
        self._inputs, self._trial, self.name = inputs, trial, name
        self.actual, self.expected = actual.outputs[name], expected.outputs[name]
        self._got, self._wanted = _wide(self.actual), _wide(self.expected)
        self._floats = is_float(self.expected.dtype)
        self._out_of_range = actual.out_of_range or expected.out_of_range
        self.gap = distance(self.actual, self.expected)
        self._allowed = np.zeros(self.gap.shape)
        self._scale = _finite_size(self._wanted)
        self._most = self._scale * MOST_RELATIVE
        self._no_excuse = np.zeros(self.gap.shape, bool)
        self._exact_sum = np.zeros(self.gap.shape, bool)
        self._unjudged = np.zeros(self.gap.shape, bool) | (expected.undefined or {}).get(
            name, False
        )
        self._stated = stated_tolerance(inputs.spec)
        self._slope = np.zeros(self.gap.shape)
        """How far the result moves, for each part by which the inputs do."""
        self.is_unstable = False
        """Whether it is wrong only for losing digits that the inputs settle."""
        self.platform_difference = False
        """Whether it differs where C or the order of operations leaves the result open."""

    @property
    def allowed(self) -> Array:
        """Infinite for an element that is not judged."""
        strict = self._no_excuse | self._exact_sum
        return np.where(self._unjudged, np.inf, np.where(strict, 0, self._allowed))

    @property
    def wrong(self) -> Array:
        return wrong_elements(self.actual, self.expected, self.allowed, self._stated)

    @property
    def may_be_rounding(self) -> bool:
        """Whether probes could excuse all that is wrong."""
        wrong = self.wrong
        rounds = self._floats or self._inputs.has_floats
        settled = self._stated is not None or (wrong & self._no_excuse).any()
        return bool(rounds and not settled and wrong.any())

    @property
    def has_default_bound(self) -> bool:
        return self._stated is None

    def narrow_to(self, bound: Array, where: Array) -> None:
        self._allowed = np.where(where, np.minimum(bound, self._allowed), self._allowed)

    def apply_rules(self, *, same_source: bool, converts: bool) -> None:
        """`same_source` is whether the judge is C too. `converts`, whether it is a conversion."""
        trial = self._trial
        if self._inputs.spec.exact or converts:
            self._stated = EXACT
            self._no_excuse = np.ones(self.gap.shape, bool)
            return
        if self._stated:
            self._allowed = self._as_distance(self._stated)
        elif self._floats:
            self._allowed = self._rounding() * self._scale + float_limits(self.expected.dtype).tiny
            if trial.category in ("exact", "ones"):
                self._exact_sum = _is_whole(self._got) & _is_whole(self._wanted) & self._is_small()
        if trial.category == "ties" and self._stated is None:
            self._no_excuse |= self._only_rounds()
        open_ = self._left_open(same_source) & ~self._unjudged
        self.platform_difference = bool(open_.any() and (open_ & self.wrong).any())
        self._unjudged = self._unjudged | open_

    def _as_distance(self, stated: Tolerance) -> Array:
        """A bound that judges this answer as `stated` does, for repro.c, which counts no ULPs."""
        steps = stated.ulps * float_limits(self.expected.dtype).eps if self._floats else 0
        bound = stated.atol + max(stated.rtol, steps) * self._scale
        bound = np.minimum(bound, np.finfo(np.float64).max)
        wrong = wrong_elements(self.actual, self.expected, bound, stated)
        below = np.minimum(bound, np.nextafter(self.gap, 0))
        return np.asarray(np.where(wrong, below, np.maximum(bound, self.gap)))

    def _rounding(self) -> float:
        return rounding(self._inputs, self._trial, leaning=self._trial.category in REPETITIVE)

    def _is_small(self) -> Array:
        """Where rounding could not turn one whole number into another."""
        return np.asarray(8 * self._inputs.eps * self._scale < 1)

    def _aligned_inputs(self) -> list[Array]:
        """The float inputs that have an element for each of this output's."""
        return [
            _wide(each).reshape(self.gap.shape)
            for each in self._trial.values.values()
            if each.size == self.gap.size and is_float(each.dtype)
        ]

    def _only_rounds(self) -> Array:
        """Where both sides give a whole number, if the function is like floor() or a cast."""
        for given in self._aligned_inputs():
            if (np.abs(self._wanted - given) <= 1).all() and (np.abs(self._got - given) <= 1).all():
                return _is_whole(self._got) & _is_whole(self._wanted)
        return np.zeros(self.gap.shape, bool)

    def _left_open(self, same_source: bool) -> Array:
        everywhere, trial = np.ones(self.gap.shape, bool), self._trial
        if self._inputs.spec.extremes:
            return ~everywhere
        if trial.category == FLOAT_LIMITS:
            return ~self._defined_at_limits(same_source)
        if trial.category == SUBNORMAL:
            # What underflows on the way to a sum or a search depends on the order and precision.
            settled = self._aligned_inputs() or not self._out_of_range
            return everywhere if self._floats or not settled else ~everywhere
        long = max((each.size for each in trial.values.values()), default=0) > _FEW_ELEMENTS
        if self._floats and self._out_of_range and long:
            # Partial results overflow in one order and not in another.
            tiny = float_limits(self.expected.dtype).tiny
            ends = [~np.isfinite(x) | (np.abs(x) <= tiny) for x in (self._got, self._wanted)]
            return everywhere if trial.category == "wide" else np.asarray(ends[0] | ends[1])
        # Outside its domain, as in log(-1), a fast function may give anything.
        return ~everywhere if same_source else np.asarray(~np.isfinite(self._wanted))

    def _defined_at_limits(self, same_source: bool) -> Array:
        """The few results that are beyond doubt when the inputs hold NaN, inf and the like."""
        defined, aligned = np.zeros(self.gap.shape, bool), self._aligned_inputs()
        if not self._floats:  # A cast of a large value that fits.
            for given, result in ((x, y) for x in aligned for y in (self._got, self._wanted)):
                defined |= (np.abs(given) >= 256) & (np.abs(result - given) < 1)
            return defined
        floats = [_wide(x).ravel() for x in self._trial.values.values() if is_float(x.dtype)]
        every = np.concatenate(floats)
        if not self._out_of_range and len(set(every.tolist())) == 1:  # As in a maximum.
            defined |= (self._wanted == every[0]) & (abs(every[0]) > 6e4)
        if same_source and aligned:  # An elementwise minimum or maximum that loses a NaN.
            has_nan = np.any([np.isnan(each) for each in aligned], axis=0)
            other = np.where(np.isnan(self._got), self._wanted, self._got)
            chosen = np.any([other == each for each in (*aligned, 0 * self._scale)], axis=0)
            if self.gap.size > _FEW_ELEMENTS and not self.gap[~has_nan].any():
                defined |= has_nan & chosen
        return defined

    def widen_for_cancellation(
        self,
        step: float,
        nearby: Sequence[TrialResult],
        redrawn: Sequence[TrialResult],
        usual: Sequence[TrialResult],
        reduced: float,
    ) -> None:
        """`nearby` are the judge's answers with each input moved by about `step` of itself.

        `reduced` is the usual size of this output if it sums up many integers, and otherwise 0.
        """
        if not self._floats:
            return
        if (samples := _samples(redrawn, self.name)) is not None:
            self._scale = np.maximum(self._scale, _typical(samples))
        # For tiny inputs, whether small absolute errors will do is settled by their conditioning.
        largest = 1.0 if self._trial.category == TINY else self._largest_input()
        floor = min(8 * math.sqrt(self._inputs.eps), MOST_RELATIVE) * min(largest, 8)
        self._most = self._scale * MOST_RELATIVE + floor
        if (samples := _samples(nearby, self.name)) is not None:
            self._slope = _typical(samples - self._wanted) / step
            self._scale = self._scale + self._slope
        self._allowed = np.maximum(
            self._allowed, np.minimum(self._rounding() * self._scale, self._most)
        )
        if (samples := _samples(usual, self.name)) is not None:
            # Terms may cancel inside the function, as in 1 + tanh(x), where no input shows it.
            unit = min(max(min(float(_typical(samples).mean()), largest), reduced), 8)
            self._allowed = np.maximum(self._allowed, min(16 * self._inputs.eps, 1 / 64) * unit)
        if (samples := _samples([*nearby, *redrawn, *usual], self.name)) is not None:
            self._widen_where_always_zero(np.stack([self._wanted, *samples]))
        self._exact_sum = self._exact_sum & self._is_small()

    def _largest_input(self) -> float:
        floats = [_wide(x) for x in self._trial.values.values() if is_float(x.dtype) and x.size]
        return max((float(_typical(each.reshape(-1))) for each in floats), default=0)

    def _widen_where_always_zero(self, samples: Array) -> None:
        """Terms cancel there whatever the input, as in the imaginary ends of a real FFT.

        No probe shows how large they were, so the other elements stand for them.
        """
        sizes = np.nan_to_num(np.abs(samples), nan=0, posinf=0).reshape(len(samples), -1)
        largest = sizes.max(axis=1, keepdims=True, initial=0)
        small = np.abs(samples).reshape(sizes.shape) <= self._inputs.eps * largest
        zero = small.all(axis=0).reshape(self.gap.shape)
        bound = min(self._rounding(), _MOST_BESIDE_OTHERS) * largest[0, 0]
        self._allowed = np.maximum(self._allowed, zero * bound)

    def widen_for_steps(
        self, own: Sequence[TrialResult], judges: Sequence[TrialResult], close: int
    ) -> None:
        """Both sides' answers to the same nearby inputs, which come in opposite pairs.

        The first `close` are a few ULP away.
        """
        samples = [_samples(each, self.name) for each in (own, judges)]
        if samples[0] is None or samples[1] is None:
            return
        pairs = [(samples[0], self._got), (samples[1], self._wanted)]
        spreads = [_spread(*pair) for pair in pairs]
        step = np.minimum(*spreads)
        # A side that reads garbage is noisy too, so noise on one side alone excuses little.
        if self._floats:
            noise = np.maximum(*(_spread(each[:close], centre) for each, centre in pairs))
            if len(samples[0]) == len(samples[1]) == len(own):
                quiet, loud = np.sort([_own_error(*pair) for pair in pairs], axis=0)
                # A sum's noise grows as the root of its length, unless it is split into lanes.
                ratio = math.sqrt(terms_of(self._trial))
                noise = np.maximum(noise, np.minimum(loud, quiet * ratio / 4))
            noise = np.minimum(4 * np.minimum(noise, self._most), self._most)
            # x * x - x * x is 0, or with a fused multiply-add the rounding error of one product.
            zero = np.any([(x == 0).all(axis=0) & (centre == 0) for x, centre in pairs], axis=0)
            product = self._inputs.eps * np.square(self._largest_input())
            noise = np.maximum(noise, np.where(zero, np.fmin(4 * np.maximum(*spreads), product), 0))
            is_step = _is_whole(samples[1]).all(axis=0) & (step > 0)
            self._exact_sum = self._exact_sum & ~is_step
        else:
            noise = np.minimum(np.maximum(*spreads), 1)
        self._allowed = self._allowed + np.maximum(np.minimum(step, 8e307) * 2, noise)

    def _digits_kept(self) -> Array:
        """A result that is further off than this has lost two thirds of its digits."""
        return np.asarray(np.cbrt(self._inputs.eps) * np.abs(self._wanted))

    @property
    def lost_digits(self) -> Array:
        """Where it may have lost digits needlessly. Only more probes can tell."""
        if not self._floats or self._stated or self._trial.category in EXTREME:
            return np.zeros(self.gap.shape, bool)
        eps, tiny, _ = float_limits(self.expected.dtype)
        size = np.abs(self._wanted)
        normal = np.isfinite(size) & (size > tiny / eps)
        gentle = self._slope <= 2 * _WELL_CONDITIONED * size
        return np.asarray((self.gap > self._digits_kept()) & normal & gentle & ~self._unjudged)

    def narrow_where_well_conditioned(
        self, steps: Sequence[float], own: Sequence[TrialResult], judges: Sequence[TrialResult]
    ) -> None:
        """Both sides' answers with every input moved up or down by exactly a step of itself.

        A reference that has lost the digits itself stands still for a small step, and then jumps.
        """
        ours, theirs = _samples(own, self.name), _samples(judges, self.name)
        if ours is None or theirs is None or not len(ours) == len(theirs) == len(steps):
            return
        lost, sizes = self.lost_digits, np.array(steps)
        for step in set(steps):
            most = ((1 + step) ** _WELL_CONDITIONED - 1) * np.abs(self._wanted)
            lost = lost & (_spread(theirs[sizes == step], self._wanted) <= most)
        least = sizes == sizes.min()
        reference_moves = _spread(theirs[least], self._wanted) > 0
        subject_jumps = _spread(ours[least], self._got) > self._digits_kept()
        lost = lost & (reference_moves | subject_jumps)
        self._allowed = np.where(lost, self._digits_kept(), self._allowed)
        self.is_unstable = bool(lost.any())
