"""The values that tell a right conversion from a wrong one, and which conversions are defined."""

import warnings

import numpy as np

from crossrig.cases.compare import bits, float_limits, is_float
from crossrig.core.dtypes import Array, DType
from crossrig.suites.broadcast import values

_MANTISSAS = (0, 1, 2, 3, 0x155555, 0x400000, 0x7FFFFE, 0x7FFFFF)
"""Of the float32 values round which a wider source is tried, at every exponent."""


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


def _landmarks(target: DType) -> Array:
    """Where the result changes: the ties of a float type, or whole numbers near powers of two."""
    if target.kind == "c":
        target = np.dtype(f"f{target.itemsize // 2}")
    powers = np.longdouble(2) ** np.arange(65)
    marks = [powers, powers - 1, powers + 1, powers - 0.5, powers + 0.5, np.arange(0, 10, 0.25)]
    if is_float(target) and target.itemsize <= 4:
        patterns = (
            bits(_every_value(target))[: 256**target.itemsize // 2]
            if target.itemsize <= 2
            else ((np.arange(255)[:, None] << 23 | np.array(_MANTISSAS)).astype(np.uint32).ravel())
        )
        lower = _extended(patterns.view(target))
        upper = _extended((patterns + patterns.dtype.type(1)).view(target))
        # Past the greatest value, the tie lies as far on as the one before it lay back.
        upper = np.where(np.isfinite(upper), upper, 2 * lower - np.roll(lower, 1))
        marks += [(lower + upper) / 2, lower[:: 1 + lower.size // 2048]]
    elif is_float(target):
        marks += [powers * (1 + odd * np.longdouble(2) ** -53) for odd in (1, 3)]
    found = np.concatenate(marks)
    found = found[np.isfinite(found)]
    return np.concatenate([found, -found[:: 1 + found.size // 4096]])


def _nans(dtype: DType) -> Array:
    """With each bit of payload alone, and with all. Dropping or rounding those can lose the NaN."""
    fraction_bits = np.finfo(dtype).nmant
    infinities = bits(np.array([np.inf, -np.inf], dtype))
    payloads = [*(1 << at for at in range(fraction_bits)), 2**fraction_bits - 1]
    patterns: Array = infinities[:, None] | np.array(payloads, infinities.dtype)
    return patterns.ravel().view(dtype)


@np.errstate(all="ignore")
def telling_values(source: DType, target: DType) -> Array:
    """Every value of a source of up to 16 bits. Otherwise each landmark, and its two neighbours."""
    if source.itemsize <= 2:
        return _every_value(source)
    if source.kind == "c":
        parts = telling_values(np.dtype(f"f{source.itemsize // 2}"), target)
        parts = parts[:: 1 + parts.size // 8192]
        pairs = np.stack([parts, np.roll(parts, 7)], axis=1).ravel().view(source)
        return np.concatenate([values.specials(source, "plain", 0), pairs])
    marks = _landmarks(target)
    if source.kind in "iu":
        marks = marks[(np.iinfo(source).min <= marks) & (marks <= np.iinfo(source).max)]
    patterns = np.unique(bits(marks.astype(source)))
    one = patterns.dtype.type(1)
    near = np.concatenate([patterns - one, patterns, patterns + one]).view(source)
    arbitrary = values.random_bits(np.random.default_rng(0), source, 1024)
    nans = [_nans(source)] if source.kind == "f" else []
    return np.concatenate([values.specials(source, "plain", 0), *nans, near, arbitrary])
