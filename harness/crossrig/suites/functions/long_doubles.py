"""`long double` in its three wide formats, to and from the float64 that stands for it on the host.

The formats are known by their significant bits: 64 on x86, 106 for PowerPC's pair of doubles, and
113 for IEEE's binary128. Some targets have only a double, so no more than that can be compared.
"""

import numpy as np

from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig_devices.targets import ByteOrder

_X87, _PAIR = 64, 106
_BIAS, _TOP_EXPONENT = 16383, 0x7FFF
_LEADING_BIT = np.uint64(1 << 63)


def to_bytes(values: Array, size: int, bits: int, order: ByteOrder) -> Array:
    """A row of `size` bytes for each value."""
    if bits == _PAIR:
        return dtypes.to_bytes(np.stack([values, np.zeros_like(values)], 1), order).reshape(
            -1, size
        )
    finite = np.isfinite(values)
    fraction, exponent = np.frexp(np.where(finite, np.abs(values), 0.5))
    digits = np.ldexp(fraction, 64).astype(np.uint64) | np.isnan(values).astype(np.uint64) << 62
    exponent = np.where(finite, np.where(values == 0, 0, exponent - 1 + _BIAS), _TOP_EXPONENT)
    head = exponent.astype(np.uint64) | np.signbit(values).astype(np.uint64) << 15
    words = [digits, head] if bits == _X87 else [digits << 49, head << 48 | digits << 1 >> 16]
    rows = dtypes.to_bytes(np.stack(words, 1), "little").reshape(-1, 16)[:, :size]
    return rows if order == "little" else rows[:, ::-1]


def from_bytes(rows: Array, bits: int, order: ByteOrder) -> Array:
    """Each row, rounded to a float64. One that holds only a fill is a float64 of that fill."""
    with np.errstate(all="ignore"):
        if bits == _PAIR:
            pairs = dtypes.from_bytes(rows.tobytes(), np.dtype(np.float64), (len(rows), 2), order)
            alone = (pairs[:, 1] == 0) | ~np.isfinite(pairs[:, 0])
            values = np.where(alone, pairs[:, 0], pairs.sum(axis=1))
        else:
            values = _from_little(rows if order == "little" else rows[:, ::-1], bits)
    filled = (rows == rows[:, :1]).all(axis=1)
    return np.where(filled, rows[:, :8].copy().view(np.float64)[:, 0], values)


def _from_little(rows: Array, bits: int) -> Array:
    padded = np.pad(rows, [(0, 0), (0, 16 - rows.shape[1])]).tobytes()
    low, high = dtypes.from_bytes(padded, np.dtype(np.uint64), (len(rows), 2), "little").T
    if bits == _X87:
        digits, head = low, high & 0xFFFF
    else:  # The last bit stands for all those that are dropped, so that ties stay apart.
        digits, head = _LEADING_BIT | high << 16 >> 1 | low >> 49 | (low << 15 != 0), high >> 48
    exponent = (head & _TOP_EXPONENT).astype(np.int32)
    sizes = np.ldexp(digits.astype(np.float64), exponent - _BIAS - 63)
    sizes = np.where((exponent == _TOP_EXPONENT) & (digits << 1 != 0), np.nan, sizes)
    return np.where(head >> 15, -sizes, sizes)
