"""Where two arrays differ: bit for bit, or by the one rule of `Tolerance`."""

import itertools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import ml_dtypes
import numpy as np

from crossrig.core.dtypes import Array, DType
from crossrig.core.errors import InputError

Symptom = Literal[
    "values", "shape", "dtype", "outputs", "accepted", "refused", "crash", "memory", "timeout",
    "misordered",
]  # fmt: skip


@dataclass(frozen=True, eq=False)
class Mismatch:
    """How an answer differs from what was expected."""

    symptom: Symptom
    message: str
    name: str | None = None
    """The output that differs, if outputs have names."""
    expected: Array | None = None
    actual: Array | None = None
    wrong: Array | None = None
    """For "values": a bool for each element."""
    cause: tuple[str, str, str, str] | None = None
    """A `Cause`, if the expectation knows more of it than a diagnosis could find."""


def is_float(dtype: DType) -> bool:
    """True for NumPy's real floats and for those of ml_dtypes, whose kind letter varies."""
    return dtype.kind not in "biuc"


class FloatLimits(NamedTuple):
    eps: float
    tiny: float
    """The least normal number."""
    most: float


def float_limits(dtype: DType) -> FloatLimits:
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return FloatLimits(float(info.eps), float(info.smallest_normal), float(info.max))


def bits(array: Array) -> Array:
    """Each element's bit pattern, as a value that compares with ==."""
    size = array.dtype.itemsize
    return array.view(f"u{size}" if size <= 8 else f"V{size}")


def is_nan(array: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN raises the flag
        return np.asarray(np.isnan(array))


def ulp_distance(first: Array, second: Array) -> Array:
    """How many steps from one float to the next lie between them. The two zeros are one value."""
    sign = np.uint64(1 << (8 * first.dtype.itemsize - 1))

    def rank(array: Array) -> Array:
        raw = bits(array).astype(np.uint64).reshape(-1)
        magnitude = raw & (sign - np.uint64(1))
        return np.where(raw & sign, sign - magnitude, sign + magnitude)

    a, b = rank(first), rank(second)
    return np.asarray(np.maximum(a, b) - np.minimum(a, b)).reshape(first.shape)


@dataclass(frozen=True)
class Tolerance:
    """How far a value may lie from the expected one. With no bound, only NaNs' bits may differ.

    A value is right if it is within `ulps` steps, or within `atol + rtol * abs(expected)`.
    An infinity matches only itself, and a NaN only a NaN.
    """

    ulps: int = 0
    rtol: float = 0.0
    atol: float = 0.0
    typical: bool = False
    """Adds the median magnitude of the tensor's nonzero values to `abs(expected)`.

    That allows for sums whose terms cancel. Zeros are left out, since after a Relu most values are
    zero, and they say nothing of the size of the terms.
    """

    def __post_init__(self) -> None:
        for name in ("ulps", "rtol", "atol"):
            value = getattr(self, name)
            if not isinstance(value, int | float | np.number) or not value >= 0:
                raise InputError(f"{name} is a number from 0 up, not {value!r}")

    def for_tensor(self, expected: Array) -> "Tolerance":
        """The same bound for this one tensor, with what `typical` adds as a part of `atol`."""
        if not self.typical:
            return self
        sizes = np.abs(widened(expected))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        median = float(np.median(sizes)) if sizes.size else 0.0
        return Tolerance(self.ulps, self.rtol, self.atol + self.rtol * median)

    def __str__(self) -> str:
        size = "(|expected| + its median)" if self.typical else "|expected|"
        bounds = [f"{self.ulps} ULP"] if self.ulps else []
        bounds += [f"{self.atol:g} + {self.rtol:g} × {size}"] if self.rtol or self.atol else []
        return " or ".join(bounds) or "0 ULP"


EXACT = Tolerance()


def check_tolerance(tolerance: object, user: str) -> None:
    if not isinstance(tolerance, Tolerance):
        raise InputError(f"{user} needs a crossrig.Tolerance, such as Tolerance(rtol=1e-5)")
    if np.inf in (tolerance.ulps, tolerance.rtol, tolerance.atol):
        raise InputError(f"{user} has an infinite tolerance, with which a pass proves nothing")


def libm_tolerance(dtype: DType) -> Tolerance:
    """For functions such as exp(), whose last bits no standard defines."""
    return Tolerance(ulps=1 if dtype.itemsize <= 2 else 4)


def differing(actual: Array, expected: Array, tolerance: Tolerance | None = None) -> Array:
    """A bool for each element of two arrays of one shape and dtype.

    With no tolerance every bit counts, even of a NaN.
    """
    wrong = np.asarray(bits(actual) != bits(expected))
    if tolerance is None or not wrong.any():
        return wrong
    with np.errstate(all="ignore"):
        if expected.dtype.kind == "c":
            steps = Tolerance(tolerance.ulps)
            wrong = np.asarray(
                differing(actual.real.copy(), expected.real.copy(), steps)
                | differing(actual.imag.copy(), expected.imag.copy(), steps)
            )
        elif is_float(expected.dtype):
            wrong &= ~(is_nan(actual) & is_nan(expected))
            if tolerance.ulps:
                finite = np.isfinite(actual) & np.isfinite(expected)
                wrong &= ~(finite & (ulp_distance(actual, expected) <= tolerance.ulps))
        if tolerance.rtol or tolerance.atol:
            wrong &= ~_within_bound(actual, expected, tolerance.for_tensor(expected))
    return wrong


def widened(array: Array) -> Array:
    with np.errstate(invalid="ignore"):  # A signalling NaN raises that flag, and stays a NaN.
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _within_bound(actual: Array, expected: Array, tolerance: Tolerance) -> Array:
    got, wanted = widened(actual), widened(expected)
    size, finite = np.abs(wanted), np.isfinite(wanted)
    if expected.dtype.kind in "iu":  # float64 cannot tell large integers apart.
        low, high = (pick(actual, expected) for pick in (np.minimum, np.maximum))
        distance = (high.astype(np.uint64) - low.astype(np.uint64)).astype(np.float64)
    else:
        distance = np.abs(got - wanted)
    bound = tolerance.atol + tolerance.rtol * size
    return np.asarray(finite & np.isfinite(got) & (distance <= bound))


def identical(actual: Array, expected: Array) -> bool:
    """The quick test that nearly every passing case ends on."""
    return (
        actual.shape == expected.shape
        and actual.dtype == expected.dtype
        and actual.tobytes() == expected.tobytes()
    )


def without_leading_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(itertools.dropwhile(lambda extent: extent == 1, shape))


def with_rank_of(actual: Array, expected: Array) -> Array:
    """`actual` in the expected shape, if the two differ only in leading 1s."""
    is_alike = without_leading_ones(actual.shape) == without_leading_ones(expected.shape)
    return actual.reshape(expected.shape) if is_alike else actual


def compare_layout(actual: Array, expected: Array, name: str | None = None) -> Mismatch | None:
    """Compares all but the values."""
    if actual.dtype != expected.dtype:
        text = f"{_subject(name)} has dtype {actual.dtype}, expected {expected.dtype}"
        return Mismatch("dtype", text, name, expected, actual)
    if actual.shape != expected.shape:
        text = f"{_subject(name)} has shape {actual.shape}, expected {expected.shape}"
        return Mismatch("shape", text, name, expected, actual)
    return None


def wrong_values(
    actual: Array, expected: Array, wrong: Array, name: str | None = None
) -> Mismatch | None:
    """Describes the elements that `wrong` marks, if there are any."""
    count = int(np.count_nonzero(wrong))
    if not count:
        return None
    index = tuple(int(each) for each in np.unravel_index(int(wrong.argmax()), wrong.shape))
    got, wanted = show(actual, index), show(expected, index)
    if got == wanted:
        got, wanted = (
            f"{show(each, index)} (0x{_hex(each, index)})" for each in (actual, expected)
        )
    text = f"{_subject(name)} is {got}, expected {wanted}"
    if index:
        text = (
            f"{_subject(name)} is wrong in {count} of {wrong.size} {expected.dtype} values: "
            f"at {list(index)} it has {got}, expected {wanted}"
        )
    return Mismatch("values", text, name, expected, actual, wrong)


def compare(
    actual: Array, expected: Array, tolerance: Tolerance | None = None, name: str | None = None
) -> Mismatch | None:
    """None if they match."""
    if identical(actual, expected):
        return None
    return compare_layout(actual, expected, name) or wrong_values(
        actual, expected, differing(actual, expected, tolerance), name
    )


def show(array: Array, index: tuple[int, ...]) -> str:
    """One element, as text."""
    if array.dtype.kind == "b" and (byte := int(bits(array)[index])) > 1:
        return f"the byte {byte}"
    return str(array[index])


def _hex(array: Array, index: tuple[int, ...]) -> str:
    raw = bits(array)[index]
    return f"{int(raw):0{2 * array.itemsize}x}" if array.itemsize <= 8 else raw.tobytes().hex()


def _subject(name: str | None) -> str:
    if name is None:
        return "the output"
    return f"tensor {name[:60]!r}" + ("..." if len(name) > 60 else "")
