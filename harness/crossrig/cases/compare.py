"""Where two arrays differ, bit for bit or within a bound."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import ml_dtypes
import numpy as np

from crossrig.core.dtypes import Array, DType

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


def differing(actual: Array, expected: Array, ulps: int | None = None) -> Array:
    """A bool for each element of two arrays of one shape and dtype.

    With `ulps` None every bit counts. With 0, any NaN also matches any other. Above 0, finite
    floats may lie that many steps apart.
    """
    wrong = np.asarray(bits(actual) != bits(expected))
    if ulps is None or not wrong.any():
        return wrong
    if expected.dtype.kind == "c":
        return np.asarray(
            differing(actual.real.copy(), expected.real.copy(), ulps)
            | differing(actual.imag.copy(), expected.imag.copy(), ulps)
        )
    if not is_float(expected.dtype):
        return wrong
    wrong &= ~(is_nan(actual) & is_nan(expected))
    if ulps:
        with np.errstate(invalid="ignore"):
            finite = np.isfinite(actual) & np.isfinite(expected)
        wrong &= ~(finite & (ulp_distance(actual, expected) <= ulps))
    return wrong


def identical(actual: Array, expected: Array) -> bool:
    """The quick test that nearly every passing case ends on."""
    return (
        actual.shape == expected.shape
        and actual.dtype == expected.dtype
        and actual.tobytes() == expected.tobytes()
    )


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
    actual: Array, expected: Array, ulps: int | None = None, name: str | None = None
) -> Mismatch | None:
    """None if they match. `ulps` is as for `differing`."""
    if identical(actual, expected):
        return None
    return compare_layout(actual, expected, name) or wrong_values(
        actual, expected, differing(actual, expected, ulps), name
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
