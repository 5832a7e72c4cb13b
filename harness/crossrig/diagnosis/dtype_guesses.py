"""Faults in going from one dtype to another: in `astype`, and where operands are promoted."""

from collections.abc import Callable, Iterator

import numpy as np

from crossrig.cases.compare import bits, float_limits, is_float
from crossrig.core.dtypes import Array, DType
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Guess, Observation
from crossrig.diagnosis.operand_guesses import toward_zero


def _c_type(first: DType, second: DType) -> DType:
    """What C's usual arithmetic conversions give."""
    if floats := [dtype for dtype in (first, second) if is_float(dtype)]:
        return max(floats, key=lambda dtype: dtype.itemsize)
    return max(np.dtype("int32"), first, second, key=lambda dtype: (dtype.itemsize, dtype.kind))


_MEETING_PLACES: dict[str, Callable[[DType, DType], DType]] = {
    "Both are converted to the first one's dtype.": lambda first, _: first,
    "Both are converted to the second one's dtype.": lambda _, second: second,
    "Both are converted as C would.": _c_type,
    "Both are converted to the wider one's dtype.": lambda first, second: max(
        first, second, key=lambda dtype: dtype.itemsize
    ),
}


def _promotions(seen: Observation) -> Iterator[Guess]:
    assert seen.compute
    *conditions, first, second = (np.asarray(operand) for operand in seen.given)
    if "c" in (first.dtype.kind, second.dtype.kind):
        return
    for detail, choose in _MEETING_PLACES.items():
        dtype = choose(first.dtype, second.dtype)
        met = first.astype(dtype), second.astype(dtype)
        promoted_late = tuple(operand.astype(seen.operands[-1].dtype) for operand in met)
        for more, operands in ("", met), (" They are promoted only after that.", promoted_late):
            try:
                result = seen.compute([*conditions, *operands])
            except (TypeError, ValueError):  # The op does not take that dtype, or those values.
                continue
            yield Guess(causes.WRONG_PROMOTION, detail + more, result.astype(seen.expected.dtype))
    if first.itemsize <= second.itemsize:
        start = np.frombuffer(second.tobytes(), first.dtype, second.size).reshape(second.shape)
        misread = start.astype(seen.operands[-1].dtype)
        yield Guess(causes.DTYPE_IGNORED, "", seen.compute([*seen.operands[:-1], misread]))


def _ties_away(exact: Array, nearest: Array) -> Array:
    """As `nearest`, but a value halfway between two floats goes to the larger in magnitude."""
    further = np.asarray(bits(nearest) + 1, bits(nearest).dtype).view(nearest.dtype)
    is_tie = (nearest.astype(np.float64) + further.astype(np.float64)) / 2 == exact
    return np.where(is_tie, further, nearest)


def _conversions(seen: Observation) -> Iterator[Guess]:
    (source,), wanted = seen.operands, seen.expected.dtype
    if source.dtype.kind in "bc":
        return
    if wanted.kind == "b":
        whole = np.trunc(source.astype(np.float64)) if is_float(source.dtype) else source
        yield Guess(causes.TRUTH_TRUNCATED, "It loses its fraction.", whole != 0)
        yield Guess(causes.TRUTH_TRUNCATED, "Only its low byte counts.", whole.astype("u1") != 0)
    elif wanted.kind in "iu" and is_float(source.dtype):
        exact = source.astype(np.float64)
        for detail, rounded in {
            "It rounds down.": np.floor(exact),
            "It rounds to nearest.": np.rint(exact),
            "It rounds to nearest, with ties away from zero.": np.trunc(exact + np.sign(exact) / 2),
        }.items():
            yield Guess(causes.WRONG_ROUNDING, detail, rounded.astype(wanted))
        # CPUs differ in what they give for a float that is out of an int's range.
        beyond = np.where(np.abs(exact) >= 2.0**31, seen.actual, seen.expected)
        yield Guess(causes.TRUNCATED_32, "Only values that an int cannot hold are wrong.", beyond)
    elif wanted.kind in "iu":
        ours, theirs = np.iinfo(source.dtype), np.iinfo(wanted)
        clamped = np.clip(source, max(ours.min, theirs.min), min(ours.max, theirs.max))
        yield Guess(causes.SATURATED, "", np.asarray(clamped).astype(wanted))
    elif is_float(wanted):
        exact = source.astype(np.float64)
        overflows = np.abs(exact) > float_limits(wanted).most
        cut = np.where(overflows, seen.actual, toward_zero(exact, wanted))
        yield Guess(causes.ROUNDED_TO_ZERO, "", cut)
        away = _ties_away(exact, seen.expected)
        yield Guess(causes.WRONG_ROUNDING, "Ties go away from zero.", away)


def dtype_guesses(seen: Observation) -> Iterator[Guess]:
    if seen.op == "astype":
        yield from _conversions(seen)
    elif len({operand.dtype for operand in seen.given[-2:]}) == 2 and all(
        given.shape == operand.shape
        for given, operand in zip(seen.given, seen.operands, strict=True)
    ):
        yield from _promotions(seen)
