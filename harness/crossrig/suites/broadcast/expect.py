"""Which answers to an op are right: NumPy's, and any other that NumPy gives on some platform."""

from dataclasses import dataclass

import numpy as np

from crossrig.dtypes import Array
from crossrig.judging.case import Answer, Expectation, Operation, check_one_output
from crossrig.judging.compare import (
    Mismatch,
    compare_layout,
    differing,
    identical,
    is_float,
    is_nan,
    wrong_values,
)
from crossrig.suites.broadcast.ops import OPS, Op

X87 = "x87"
"""float64 results are rounded twice: to 64 bits of precision in a register, then to 53."""
LEGACY_NAN = "legacy-nan"
"""The quiet bit is inverted, so libm takes NumPy's NaN for a signalling one."""

_QUIRKS = {"i686": (X87,), "mips": (LEGACY_NAN,)}
_ROUNDED = {"add", "subtract", "multiply", "divide", "remainder", "square", "sqrt", "reciprocal"}
_EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin", "sign"}
_QUIET_NAN_ONLY = {"power", "fmax", "fmin", "hypot", "copysign", "signbit"}


def quirks_of(target: str) -> tuple[str, ...]:
    return _QUIRKS.get(target, ())


@dataclass(eq=False)
class Computes(Expectation, kind="computes"):
    """The op's result for these operands."""

    op: str
    operands: tuple[Array, ...]
    quirks: tuple[str, ...] = ()

    def operation(self) -> Operation:
        return Operation(OPS[self.op].ufunc, self.operands, OPS[self.op].compute)

    def on(self, target: str) -> "Computes":
        return Computes(self.op, self.operands, quirks_of(target))

    def check(self, answer: Answer) -> Mismatch | None:
        if mismatch := check_one_output(answer):
            return mismatch
        actual, expected = answer.arrays[0], OPS[self.op].compute(self.operands)
        if identical(actual, expected):
            return None
        return compare_layout(actual, expected) or wrong_values(
            actual, expected, self.wrong(actual, expected)
        )

    def wrong(self, actual: Array, expected: Array) -> Array:
        """Marks the elements that no platform's NumPy would give."""
        op = OPS[self.op]
        wrong = differing(actual, expected, self._ulps(op, expected))
        if wrong.any() and is_float(self.operands[-1].dtype):
            with np.errstate(all="ignore"):
                wrong &= ~self._also_right(op, actual, expected)
        return wrong

    def _ulps(self, op: Op, expected: Array) -> int:
        if op.approximate:
            return 1 if expected.itemsize == 2 else 4
        if X87 in self.quirks and op.ufunc in _ROUNDED and expected.dtype == np.float64:
            # A 64-bit integer may also stay unrounded in the register.
            return 1 if is_float(self.operands[0].dtype) else 3
        return 0

    def _also_right(self, op: Op, actual: Array, expected: Array) -> Array:
        first, last = self.operands[0], self.operands[-1]
        right = np.zeros(expected.shape, bool)
        if op.ufunc in _EITHER_ZERO:
            right |= (first == 0) & (last == 0) & (actual == 0)
        if op.ufunc == "floor_divide":
            # So large a quotient keeps the rounding errors of NumPy's intermediate steps.
            limit = 2.0**50 if expected.itemsize == 8 else 2.0**21
            close = ~differing(actual, expected, 1 if expected.itemsize == 2 else 4)
            right |= close & (np.abs(expected.astype(np.float64)) >= limit)
        if op.ufunc == "power":
            # NumPy may take a square root for this exponent, where pow() gives infinity.
            right |= (first == -np.inf) & (last == 0.5) & (is_nan(actual) | (actual == np.inf))
        if LEGACY_NAN in self.quirks and op.ufunc in _QUIET_NAN_ONLY:
            right |= is_nan(first) | is_nan(last)
        return right
