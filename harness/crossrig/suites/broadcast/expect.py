"""Which answers to an op are right: NumPy's, and any other that NumPy gives on some platform."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from crossrig.calls.views import View
from crossrig.cases.case import Answer, Expectation, Operation, check_one_output
from crossrig.cases.compare import (
    EXACT,
    Mismatch,
    Tolerance,
    compare_layout,
    differing,
    float_limits,
    identical,
    is_float,
    is_nan,
    libm_tolerance,
    with_rank_of,
    wrong_values,
)
from crossrig.cases.dialect import aligned_at_first_axis
from crossrig.cases.operator import Operator, all_operators
from crossrig.core.dtypes import Array
from crossrig.suites.broadcast.fitting import tile
from crossrig.suites.broadcast.ops import FLOAT8
from crossrig_devices.targets import get_target

X87 = "x87"
"""float64 results are rounded twice: to 64 bits of precision in a register, then to 53."""
LEGACY_NAN = "legacy-nan"
"""The quiet bit is inverted, so libm takes NumPy's NaN for a signalling one."""

_ROUNDED = {"add", "subtract", "multiply", "divide", "remainder", "square", "sqrt", "reciprocal"}
_EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin", "sign"}
_QUIET_NAN_ONLY = {"power", "fmax", "fmin", "hypot", "copysign", "signbit"}
_SEVERAL_STEPS = {"multiply", "divide", "square", "absolute"}
"""For complex numbers. Each library has its own formula."""
_COMPLEX_EPSILONS = 8


def _near_in_magnitude(
    op: Operator, operands: Sequence[Array], actual: Array, expected: Array
) -> Array:
    """Formulas differ in rounding, and wholly where an operand's square leaves the range."""
    eps, _, most = float_limits(operands[0].dtype)
    right = np.asarray(np.abs(actual - expected) <= _COMPLEX_EPSILONS * eps * np.abs(expected))
    for size in map(np.abs, operands):
        right |= ~((size == 0) | ((most**-0.25 < size) & (size < most**0.25)))
    return right | (operands[-1] == 0) if op.ufunc == "divide" else right


@dataclass(eq=False)
class Computes(Expectation, kind="computes"):
    """The op's result for these operands."""

    op: str
    operands: tuple[Array, ...]
    quirks: tuple[str, ...] = ()
    tiled: bool = False
    """Whether the later operands are repeated to the first one's shape."""
    keeps_rank: bool = True
    judges_nan: bool = True
    """If not, anything may stand where the result is NaN."""
    outer: bool = False
    """Whether the shapes are aligned at their first axis."""
    given: tuple[Array | View, ...] = ()
    """The arguments, if some are views, or if `operands` are what they are promoted to."""
    _kept: Array | None = field(default=None, init=False, repr=False)
    bounded = True

    @property
    def _operands(self) -> tuple[Array, ...]:
        """Such that they broadcast."""
        if self.outer:
            shapes = aligned_at_first_axis([operand.shape for operand in self.operands])
            return tuple(map(np.reshape, self.operands, shapes))
        if not self.tiled:
            return self.operands
        return tuple(tile(each, self.operands[0].shape) for each in self.operands)

    def _expected(self) -> Array:
        if self._kept is None:  # It serves every device that gets this case.
            self._kept = all_operators()[self.op].compute(self._operands)
        return self._kept

    def operation(self) -> Operation:
        op = all_operators()[self.op]
        return Operation(op.ufunc, self._operands, op.compute, self.given)

    def exact_output(self) -> Array:
        return self._expected()

    def on(self, target: str) -> "Computes":
        return replace(self, quirks=get_target(target).float_quirks)

    def check(self, answer: Answer) -> Mismatch | None:
        if mismatch := check_one_output(answer):
            return mismatch
        actual, expected = answer.arrays[0], self._expected()
        if not self.keeps_rank:
            actual = with_rank_of(actual, expected)
        if identical(actual, expected):
            return None
        return compare_layout(actual, expected) or wrong_values(
            actual, expected, self.wrong(actual, expected)
        )

    def wrong(self, actual: Array, expected: Array) -> Array:
        """Marks the elements that no platform's NumPy would give."""
        op = all_operators()[self.op]
        wrong = differing(actual, expected, self._tolerance(op, expected))
        dtype = self.operands[-1].dtype
        with np.errstate(all="ignore"):
            if wrong.any() and is_float(dtype):
                wrong &= ~self._also_right(op, actual, expected)
            elif dtype.kind == "c" and op.ufunc in _SEVERAL_STEPS:
                wrong &= ~_near_in_magnitude(op, self._operands, actual, expected)
            if not self.judges_nan and expected.dtype.kind not in "biu":
                wrong &= ~is_nan(expected)
        return wrong

    def _tolerance(self, op: Operator, expected: Array) -> Tolerance:
        if op.tolerance and expected.dtype.kind not in "biu":
            return op.tolerance
        if op.approximate:
            return libm_tolerance(expected.dtype)
        if X87 in self.quirks and op.ufunc in _ROUNDED and expected.real.dtype == np.float64:
            # A 64-bit integer may also stay unrounded in the register.
            return Tolerance(3 if self.operands[0].dtype.kind in "biu" else 1)
        return EXACT

    def _also_right(self, op: Operator, actual: Array, expected: Array) -> Array:
        first, last = self._operands[0], self._operands[-1]
        right = np.zeros(expected.shape, bool)
        if op.ufunc in _EITHER_ZERO:
            right |= (first == 0) & (last == 0) & (actual == 0)
        if op.ufunc == "floor_divide":
            # So large a quotient keeps the rounding errors of NumPy's intermediate steps.
            limit = 2.0**50 if expected.itemsize == 8 else 2.0**21
            close = ~differing(actual, expected, libm_tolerance(expected.dtype))
            right |= close & (np.abs(expected.astype(np.float64)) >= limit)
        if op.ufunc == "power":
            # NumPy may take a square root for this exponent, where pow() gives infinity.
            right |= (first == -np.inf) & (last == 0.5) & (is_nan(actual) | (actual == np.inf))
        if expected.dtype in FLOAT8 and op.arity < 3:
            # Narrowing to float8 may saturate, as ONNX's does by default.
            exact = op.compute([each.astype(np.float32) for each in self._operands])
            most = float_limits(expected.dtype).most
            right |= (np.abs(exact) > most) & (actual.astype(np.float32) == np.sign(exact) * most)
        if LEGACY_NAN in self.quirks and op.ufunc in _QUIET_NAN_ONLY:
            right |= is_nan(first) | is_nan(last)
        return right
