"""Facts about each failure that need no hypothesis: what its input was, and how wrong it is.

Known failures are held to these figures, and findings keep damaged input apart by them.
"""

import cmath
import statistics
import zlib
from typing import TypedDict

import numpy as np

from crossrig.cases.case import FailedCall, Refuses, Survives
from crossrig.cases.compare import is_float
from crossrig.core.dtypes import Array
from crossrig.core.sequences import evenly_spaced

_ELEMENTS_SAMPLED = 8


class Measures(TypedDict, total=False):
    """`Evidence.measures`. Each figure has a key of the same name in a known-failures file."""

    bad_input: bool
    """True if the input is damaged or invalid, so that the subject only had to refuse it."""
    wrong_share: float
    """Of the elements of the output that is wrong."""
    relative_error: float
    """For floats: the median difference, as a share of the larger value. It is at most 2."""
    absolute_error: float
    """For integers: the median difference."""
    checksum: int
    """Of the wrong elements, to tell whether two devices gave the same ones. Floats' last digits
    do not count."""
    slowdown: float
    """For a function that is slower than its saved time: by what factor."""


def measure(failed: FailedCall) -> Measures:
    if isinstance(failed.case.expect, Refuses | Survives):
        return Measures(bad_input=True)
    mismatch = failed.mismatch
    actual, expected, wrong = mismatch.actual, mismatch.expected, mismatch.wrong
    if actual is None or expected is None or wrong is None:
        return Measures()
    places = np.flatnonzero(wrong)
    if not places.size or not actual.shape == expected.shape == wrong.shape:
        return Measures()
    measures = Measures(wrong_share=places.size / wrong.size)
    sample = evenly_spaced(places, _ELEMENTS_SAMPLED)
    pairs = zip(actual.flat[sample].tolist(), expected.flat[sample].tolist(), strict=True)
    if actual.dtype.kind in "biu" and expected.dtype.kind in "biu":
        measures["absolute_error"] = statistics.median(abs(a - e) for a, e in pairs)
        measures["checksum"] = zlib.crc32(actual.flat[places].astype("<i8").tobytes())
    elif is_float(expected.dtype):
        measures["relative_error"] = statistics.median(_relative(a, e) for a, e in pairs)
        measures["checksum"] = _rough_checksum(actual.flat[places], places)
    return measures


def _rough_checksum(values: Array, places: Array) -> int:
    with np.errstate(all="ignore"):
        wide = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
        finite = wide[np.isfinite(wide)]
        # Logarithms, so that a large value does not drown the rest.
        sizes = np.log1p(np.abs(finite)).sum()
    summary = f"{finite.size} {np.count_nonzero(finite.real < 0)} {sizes:.4g}"
    return zlib.crc32(places.astype("<i8").tobytes() + summary.encode())


def _relative(actual: complex, expected: complex) -> float:
    if not (cmath.isfinite(actual) and cmath.isfinite(expected)):
        return 2.0
    parts = actual.real, actual.imag, expected.real, expected.imag
    scale = max(map(abs, parts))
    return min(abs(actual / scale - expected / scale), 2.0) if scale else 0.0
