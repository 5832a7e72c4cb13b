"""The values that tell a right conversion from a wrong one, and which conversions are defined."""

import warnings

import numpy as np

from crossrig.cases.compare import bits, float_limits, is_float
from crossrig.cases.conversion_values import ties_and_edges
from crossrig.core.dtypes import Array, DType
from crossrig.core.sequences import evenly_spaced
from crossrig.suites.broadcast import values


def _goes_through_float32(dtype: DType) -> bool:
    """NumPy does not define bfloat16 and float8, and libraries convert them by way of float32."""
    return dtype.type.__module__ != "numpy"


def cast(array: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if array.dtype.kind == "c" and dtype.kind not in "bc":
            array = array.real
        if _goes_through_float32(array.dtype) or _goes_through_float32(dtype):
            array = array.astype(np.float32)
        return np.asarray(array.astype(dtype))


@np.errstate(all="ignore")
def is_defined(array: Array, dtype: DType) -> Array:
    """For each value, whether C and NumPy agree on what it becomes. Integers wrap in both."""
    real = array.real if array.dtype.kind == "c" else array
    defined = np.ones(array.shape, bool)
    if is_float(real.dtype) and dtype.kind in "iu":
        whole, limits = np.trunc(real.astype(np.float64)), np.iinfo(dtype)
        defined &= (float(limits.min) <= whole) & (whole < float(limits.max + 1))
    if _goes_through_float32(dtype):
        single = real.astype(np.float32)
        # To round once and to round twice differ only next to a tie.
        below, above = (
            cast(np.nextafter(single, np.float32(to)), dtype) for to in (-np.inf, np.inf)
        )
        is_exact = single.astype(np.longdouble) == _extended(real)
        defined &= is_exact | (bits(below) == bits(above)) | np.isnan(single)
        if dtype.itemsize == 1:  # Beyond its range, float8 may saturate or not.
            defined &= ~(np.abs(single) > float_limits(dtype).most)
    return defined


def _extended(array: Array) -> Array:
    """Exactly, on a host whose long double holds a 64-bit integer."""
    return (array.astype(np.float32) if array.itemsize <= 2 else array).astype(np.longdouble)


def _every_value(dtype: DType) -> Array:
    count = 2 if dtype.kind == "b" else 256**dtype.itemsize
    return np.arange(count).astype(f"u{dtype.itemsize}").view(dtype)


def _rounding_dtype(source: DType, target: DType) -> DType:
    """The one whose ties and edges to try. Where nothing is rounded, those of float32 serve."""
    if target.kind == "c":
        target = np.dtype(f"f{target.itemsize // 2}")
    if not is_float(source):
        return target if is_float(target) else np.dtype(np.float32)
    if is_float(target):
        return target if target.itemsize < source.itemsize else np.dtype(np.float32)
    return np.dtype(np.int64) if target.kind == "b" else target


@np.errstate(all="ignore")
def telling_values(source: DType, target: DType) -> Array:
    """Every value of a source of up to 16 bits. Otherwise the ties and edges, and some others."""
    if source.itemsize <= 2:
        return _every_value(source)
    if source.kind == "c":
        parts = telling_values(np.dtype(f"f{source.itemsize // 2}"), target)
        parts = evenly_spaced(parts, 8192)
        pairs = np.stack([parts, np.roll(parts, 7)], axis=1).ravel().view(source)
        return np.concatenate([values.specials(source, "plain", 0), pairs])
    rng = np.random.default_rng(0)
    telling = ties_and_edges(source, _rounding_dtype(source, target), rng)
    arbitrary = values.random_bits(rng, source, 1024)
    return np.concatenate([values.specials(source, "plain", 0), telling, arbitrary])
