"""Faults that are predicted by computing the answer again, wrongly."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from crossrig.cases.compare import bits, float_limits, is_float, is_nan
from crossrig.core.dtypes import Array, DType, from_bytes, to_bytes
from crossrig.diagnosis import causes
from crossrig.diagnosis.byte_guesses import flush
from crossrig.diagnosis.causes import Cause, Guess, Observation

_Recipe = tuple[Cause, str, Callable[[], Array]]

_SIBLINGS = [
    "add subtract multiply divide floor_divide remainder maximum minimum",
    "equal not_equal less less_equal greater greater_equal",
    "logical_and logical_or logical_xor",
    "bitwise_and bitwise_or bitwise_xor",
    "left_shift right_shift",
]
_FIRST_STEPS = [(causes.FUSED, "*", operator.mul), (causes.EXCESS_PRECISION, "+", operator.add)]
_MOST_FRACTIONS = 64


def _misreadings(dtype: DType) -> Iterator[tuple[Cause, str]]:
    """Each C type that values of `dtype` are mistaken for."""
    width = 8 * dtype.itemsize
    if dtype.kind == "i":
        yield causes.UNSIGNED_CHAR if width == 8 else causes.AS_UNSIGNED, f"uint{width}"
    if dtype.kind == "u":
        yield causes.AS_SIGNED, f"int{width}"
    if dtype.kind in "iu" and width > 8:
        yield causes.TRUNCATED_8, "uint8"
    if dtype.kind in "iu" and width == 64:
        yield from [(causes.TRUNCATED_32, "int32"), (causes.TRUNCATED_32, "uint32")]
        yield causes.THROUGH_FLOAT, "float64"
    if (dtype.kind in "iu" and width >= 32) or dtype == np.float64:
        yield causes.THROUGH_FLOAT, "float32"
    if dtype.kind in "iu" and width > 16:
        yield from [(causes.NARROW, "int16"), (causes.NARROW, "uint16")]
    if dtype.kind == "i" and width > 8:
        yield causes.NARROW, "int8"
    if is_float(dtype) and width > 16:
        yield from [(causes.THROUGH_FLOAT, "float16"), (causes.THROUGH_FLOAT, "bfloat16")]


def _recast(seen: Observation, compute: Callable[[Sequence[Array]], Array]) -> Iterator[_Recipe]:
    dtype = seen.operands[-1].dtype

    def through(narrow: str, which: Sequence[int], back: bool) -> Callable[[], Array]:
        def cast(index: int, operand: Array) -> Array:
            if index not in which:
                return operand
            return operand.astype(narrow).astype(dtype) if back else operand.astype(narrow)

        return lambda: compute([cast(*each) for each in enumerate(seen.operands)])

    def result_through(narrow: str) -> Callable[[], Array]:
        return lambda: compute(seen.operands).astype(narrow)

    typed = [index for index, each in enumerate(seen.operands) if each.dtype == dtype]
    for cause, narrow in _misreadings(dtype):
        yield cause, f"The op is computed in {narrow}.", through(narrow, typed, False)
        yield cause, f"The operands pass through {narrow}.", through(narrow, typed, True)
        for index in typed if len(typed) > 1 else ():
            back = narrow[-2:] == "32" and dtype.itemsize == 8
            yield cause, f"Operand {index} is read as {narrow}.", through(narrow, [index], back)
        if seen.expected.dtype == dtype and np.dtype(narrow).itemsize < dtype.itemsize:
            yield cause, f"The result passes through {narrow}.", result_through(narrow)


def _reversed_operands(
    operands: Sequence[Array], compute: Callable[[Sequence[Array]], Array]
) -> Iterator[_Recipe]:
    def reverse(array: Array) -> Array:
        array = np.asarray(array)
        return from_bytes(to_bytes(array, "little"), array.dtype, array.shape, "big")

    every, cause = [reverse(each) for each in operands], causes.NOT_SWAPPED
    yield cause, "Operands and results are reversed.", lambda: reverse(compute(every))
    yield cause, "The operands are reversed.", partial(compute, every)
    for index in range(len(operands)):
        one = [*operands[:index], every[index], *operands[index + 1 :]]
        yield cause, f"Operand {index} is reversed.", partial(compute, one)


def _any_op(seen: Observation, compute: Callable[[Sequence[Array]], Array]) -> Iterator[_Recipe]:
    operands, shape = seen.operands, seen.expected.shape
    if len(operands) > 1:
        turned = [*operands[:-2], operands[-1], operands[-2]]
        yield causes.EXCHANGED, "", lambda: compute(turned)
    yield from _recast(seen, compute)
    if operands[-1].itemsize > 1:
        yield from _reversed_operands(operands, compute)
    if is_float(operands[-1].dtype):
        flushed = [flush(each) for each in operands]
        yield causes.FLUSHED, "The operands are flushed.", lambda: compute(flushed)
        yield causes.FLUSHED, "Operands and results are flushed.", lambda: flush(compute(flushed))
    if is_float(operands[-1].dtype) and seen.expected.itemsize in (2, 4):
        wide = [each.astype(np.float64) if is_float(each.dtype) else each for each in operands]
        yield (
            causes.FLUSHED,
            "The results are flushed, before rounding.",
            lambda: _flushed(compute(wide), seen),
        )
        yield causes.ROUNDED_TO_ZERO, "", lambda: toward_zero(compute(wide), seen.expected.dtype)
        yield (
            causes.ROUNDED_TO_ZERO,
            "The results are cut down from float32.",
            lambda: toward_zero(compute(wide).astype(np.float32), seen.expected.dtype),
        )
    yield causes.TILED, "", lambda: compute([np.resize(each, shape) for each in operands])


def _flushed(exact: Array, seen: Observation) -> Array:
    return np.where(np.abs(exact) < float_limits(seen.expected.dtype).tiny, exact * 0, exact)


def toward_zero(exact: Array, dtype: DType) -> Array:
    nearest = exact.astype(dtype)
    too_far = np.abs(nearest.astype(exact.dtype)) > np.abs(exact)
    return np.asarray(bits(nearest) - too_far.astype(bits(nearest).dtype)).view(dtype)


def _known_op(seen: Observation) -> Iterator[_Recipe]:
    (a, b), op, expected = seen.operands, seen.op, seen.expected
    integers = a.dtype.kind in "iu"
    if op in ("maximum", "minimum") and is_float(a.dtype):
        first = np.where(is_nan(a), b, expected)
        yield causes.NAN_LOST, "The first operand's NaN is lost.", lambda: first
        second = np.where(is_nan(b), a, expected)
        yield causes.NAN_LOST, "The second operand's NaN is lost.", lambda: second
        yield (
            causes.NAN_LOST,
            "Either operand's NaN is lost.",
            lambda: np.where(is_nan(a), b, second),
        )
        tied = (flush(a) == flush(b)) & ((seen.actual == a) | (seen.actual == b))
        chosen = np.where(tied, seen.actual, expected)
        yield causes.FLUSHED, "Operands are flushed where they are compared.", lambda: chosen
    if op == "divide" and is_float(a.dtype):
        work = np.float64 if a.itemsize == 8 else np.float32
        yield causes.RECIPROCAL, "", lambda: a.astype(work) * np.reciprocal(b.astype(work))
    if op == "hypot" and is_float(a.dtype):
        detail = "The squares are summed in the operands' own type."
        yield causes.THROUGH_FLOAT, detail, lambda: np.sqrt(a * a + b * b)
    if op == "remainder":
        yield causes.TRUNCATED_DIVISION, "", lambda: np.fmod(a, b)
    if op == "floor_divide" and integers:
        yield causes.TRUNCATED_DIVISION, "", lambda: (a - np.fmod(a, b)) // b
        yield causes.THROUGH_FLOAT, "A float64 quotient is floored.", lambda: np.floor(a / b)
    if op in ("floor_divide", "remainder") and is_float(a.dtype):
        for wide in ("float32", "float64"):
            x, y = a.astype(wide), b.astype(wide)
            whole = np.floor(x / y)
            naive = whole if op == "floor_divide" else x - whole * y
            yield causes.ROUNDED_QUOTIENT, f"The quotient is a {wide}.", naive.copy
    # float64 is exact wherever a narrower result fits its dtype. Python's integers are slow.
    exact_type = np.float64 if a.itemsize < 8 else object
    affordable = a.itemsize < 8 or expected.size < 10_000
    if op in ("add", "subtract", "multiply") and integers and affordable:
        limits = np.iinfo(a.dtype)
        exact = np.array(getattr(np, op)(a.astype(exact_type), b.astype(exact_type)), exact_type)
        yield (
            causes.SATURATED,
            "",
            lambda: np.array(np.clip(exact, limits.min, limits.max), a.dtype),
        )
    for family in map(str.split, _SIBLINGS):
        for other in family if op in family else ():
            if other != op:
                yield causes.other_op(other), "", partial(getattr(np, other), a, b)


def _contractions(seen: Observation) -> Iterator[Guess]:
    """Tries a·b ± c and (a + b) - c over the operands, where stepwise rounding gives `expected`."""
    expected, dtype = seen.expected, seen.expected.dtype
    named = [
        (f"inputs[{index}]", x) for index, x in enumerate(seen.operands[:4]) if x.dtype == dtype
    ]
    places = np.flatnonzero(seen.wrong)[:_MOST_FRACTIONS]
    for (first, a), (second, b) in itertools.combinations_with_replacement(named, 2):
        for (third, c), p, q in itertools.product(named, (1, -1), (1, -1)):
            for cause, sign, step in _FIRST_STEPS:
                if not np.array_equal(p * step(a, b) + q * c, expected, equal_nan=True):
                    continue
                # Exact arithmetic is slow, so beyond the first few places the answer is trusted.
                predicted = seen.actual.copy()
                x, y, z = (np.broadcast_to(each, expected.shape).flat for each in (a, b, c))
                with contextlib.suppress(ValueError, OverflowError):
                    for at in places:
                        u, v, w = (Fraction(float(each[at])) for each in (x, y, z))
                        predicted.flat[at] = float(p * step(u, v) + q * w)
                    formula = f"{'-' * (p < 0)}({first} {sign} {second}) {'+-'[q < 0]} {third}"
                    yield Guess(cause, f"{formula} is rounded only once.", predicted)


def operand_guesses(seen: Observation) -> Iterator[Guess]:
    if seen.operands and not seen.op and is_float(seen.expected.dtype):
        yield from _contractions(seen)
    if seen.compute is None:
        return
    known = _known_op(seen) if seen.op and len(seen.operands) == 2 else ()
    # A sibling op comes last: `greater` for `less` is better told as operands exchanged.
    for cause, detail, predict in itertools.chain(_any_op(seen, seen.compute), known):
        try:
            predicted = np.asarray(predict()).astype(seen.expected.dtype)
        except Exception:  # `compute` may be the user's, and these operands are not what it takes.
            continue
        if predicted.shape == seen.expected.shape:
            yield Guess(cause, detail, predicted)
