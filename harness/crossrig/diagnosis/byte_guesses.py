"""Faults that can be predicted from the right answer alone."""

from collections.abc import Iterator

import numpy as np

from crossrig.calls.wire import POISON
from crossrig.cases.compare import bits, float_limits, is_float, is_nan
from crossrig.core.dtypes import Array, from_bytes, swap_unit, to_bytes
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Guess, Observation


def flush(array: Array) -> Array:
    """Subnormal numbers become zeros of their sign."""
    if not is_float(array.dtype):
        return array
    small = np.abs(array.astype(np.float64)) < float_limits(array.dtype).tiny
    sign = bits(array) & (1 << (8 * array.itemsize - 1))
    return np.where(small, sign, bits(array)).view(array.dtype)


def _reverse_groups(data: Array, unit: int) -> Array:
    whole = data.size - data.size % unit
    return np.concatenate([data[:whole].reshape(-1, unit)[:, ::-1].ravel(), data[whole:]])


def _swaps(expected: Array) -> Iterator[Guess]:
    data, unit = to_bytes(expected, "little"), swap_unit(expected.dtype)
    yield Guess(causes.NOT_SWAPPED, "", from_bytes(data, expected.dtype, expected.shape, "big"))
    for used in sorted({2, 4, 8, 16, data.size} - {0, 1, unit}):
        # A whole buffer is tried too, but only under one name, whatever its size.
        how = f"in groups of {used}" if used in (2, 4, 8, 16) else "all together"
        predicted = from_bytes(_reverse_groups(data, used), expected.dtype, expected.shape, "big")
        yield Guess(causes.WRONG_UNIT, f"The bytes were reversed {how}.", predicted)


def _shifts(seen: Observation) -> Iterator[Guess]:
    """Bytes from outside the tensor are unknown, so they are taken as seen."""
    expected, actual = to_bytes(seen.expected, "little"), to_bytes(seen.actual, "little")
    # Otherwise a fault near either end would lie wholly in those bytes, and fit.
    widespread = 2 * np.count_nonzero(seen.wrong) > seen.wrong.size
    for by in range(1, 9) if expected.size >= 32 and widespread else ():
        late = np.concatenate([expected[by:], actual[-by:]])
        early = np.concatenate([actual[:by], expected[:-by]])
        for word, data in (("late", late), ("early", early)):
            predicted = from_bytes(data, seen.expected.dtype, seen.expected.shape, "little")
            yield Guess(causes.SHIFTED, f"It starts {by} bytes too {word}.", predicted)


def _narrowed(seen: Observation) -> Iterator[Guess]:
    expected, dtype = seen.expected, seen.expected.dtype
    if dtype.kind in "iu" and dtype.itemsize == 8:
        for narrow, how in (("int32", "its sign spread"), ("uint32", "zeros above")):
            detail = f"Only the low half is left, with {how}."
            yield Guess(causes.TRUNCATED_32, detail, expected.astype(narrow).astype(dtype))
    if dtype == np.float64:
        rounded = expected.astype(np.float32).astype(dtype)
        yield Guess(causes.THROUGH_FLOAT, "Results are rounded to float32.", rounded)
    if dtype.kind in "if" and dtype.itemsize > 1 and seen.compute is None:
        negative_byte = (expected < 0) & (expected >= -128) & (expected == np.rint(expected))
        yield Guess(causes.UNSIGNED_CHAR, "", np.where(negative_byte, expected + 256, expected))


def byte_guesses(seen: Observation) -> Iterator[Guess]:
    expected = seen.expected
    poison = np.full(expected.nbytes, POISON, np.uint8).view(expected.dtype)
    yield Guess(causes.UNWRITTEN, "", poison.reshape(expected.shape))
    yield from _swaps(expected)
    yield from _narrowed(seen)
    if is_float(expected.dtype):
        yield Guess(causes.FLUSHED, "The results are flushed.", flush(expected))
        nans = is_nan(expected) & is_nan(seen.actual)
        yield Guess(causes.NAN_CHANGED, "", np.where(nans, seen.actual, expected))
    if seen.compute is None:
        yield from _shifts(seen)
        if expected.dtype.kind in "if":
            yield Guess(causes.NEGATED, "", np.asarray(-expected))
