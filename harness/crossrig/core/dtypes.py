"""NumPy dtypes as DLPack codes, and arrays as bytes in either order."""

import functools
import sys
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from crossrig.core.errors import InputError
from crossrig_devices.targets import ByteOrder

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")

BY_CODE: dict[tuple[int, int], DType] = {
    **{(0, bits): np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{(1, bits): np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{(2, bits): np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    (4, 16): np.dtype(ml_dtypes.bfloat16),
    **{(5, bits): np.dtype(f"complex{bits}") for bits in (64, 128)},
    (6, 8): np.dtype(bool),
    **{
        (code, 8): np.dtype(getattr(ml_dtypes, f"float8_{name}"))
        for code, name in enumerate(_FLOAT8, start=7)
    },
}
"""Every dtype that crossrig moves, by DLPack's (code, bits)."""

_CODES = {dtype: code for code, dtype in BY_CODE.items()}


def native(dtype: DTypeLike) -> DType:
    """The dtype in this host's byte order. Names such as "bfloat16" work."""
    try:
        found = np.dtype(dtype)
    except TypeError:
        raise InputError(f"{dtype!r} is not a dtype") from None
    return found if found.isnative else found.newbyteorder("=")


def dlpack_code(dtype: DTypeLike) -> tuple[int, int]:
    """DLPack's (code, bits)."""
    found = native(dtype)
    if found not in _CODES:
        known = ", ".join(each.name for each in _CODES)
        raise InputError(f"dtype {found} is not supported. The dtypes are {known}.")
    return _CODES[found]


def swap_unit(dtype: DType) -> int:
    """How many bytes reverse together: each half of a complex number does so alone."""
    return dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize


@functools.cache
def holds_all_of(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide` too."""
    if narrow.itemsize > 2:
        # NumPy calls int64 to float64 safe, though it rounds.
        rounds = narrow.kind in "iu" and wide.kind in "fc" and swap_unit(wide) <= narrow.itemsize
        return bool(np.can_cast(narrow, wide)) and not rounds
    patterns = np.arange(2 if narrow.kind == "b" else 256**narrow.itemsize)
    with np.errstate(all="ignore"):
        values = patterns.astype(f"u{narrow.itemsize}").view(narrow).astype(np.float64)
        return np.array_equal(values.astype(wide).astype(np.complex128), values, equal_nan=True)


def widened(array: Array, wide: DType) -> Array:
    """The same values in a dtype that holds them all. Not every pair has a direct cast."""
    with np.errstate(invalid="ignore"):  # A signalling NaN raises the flag.
        return (array.astype(np.float64) if array.itemsize <= 2 else array).astype(wide)


def to_bytes(array: Array, order: ByteOrder) -> Array:
    """The values, row-major, as a flat uint8 array in `order`. It is a view where it can be.

    Bytes move as integers, so NaN payloads survive.
    """
    flat = np.ascontiguousarray(array).reshape(-1)
    if (order == sys.byteorder) != array.dtype.isnative:
        flat = flat.view(f"u{swap_unit(native(array.dtype))}").byteswap()
    return flat.view(np.uint8)


def from_bytes(data: Any, dtype: DType, shape: tuple[int, ...], order: ByteOrder) -> Array:
    """A new array in the host's order, from a buffer of row-major values in `order`."""
    units = np.frombuffer(data, f"u{swap_unit(dtype)}")
    units = units.copy() if order == sys.byteorder else units.byteswap()
    return units.view(dtype).reshape(shape)
