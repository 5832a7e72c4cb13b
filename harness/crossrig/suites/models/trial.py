"""One run of a model, and how near its outputs must come."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from crossrig.cases.compare import (
    Mismatch,
    Tolerance,
    compare,
    is_float,
)
from crossrig.core.dtypes import Array, DType

ONNX_DEFAULT = Tolerance(rtol=1e-3, atol=1e-7)

_COARSEST_FIRST = {
    "bfloat16": Tolerance(rtol=5e-2, atol=1e-2, typical=True),
    "float16": Tolerance(rtol=1e-2, atol=1e-3, typical=True),
    "float32": Tolerance(rtol=1e-4, atol=1e-6, typical=True),
    "float64": Tolerance(rtol=1e-7, atol=1e-9, typical=True),
}


def compare_output(
    actual: Array, expected: Array, tolerance: Tolerance, name: str
) -> Mismatch | None:
    """As ONNX's own runner compares: integers exactly, and the two zeros as equal."""
    if not is_float(expected.dtype):
        return compare(actual, expected, name=name)
    # It allows bfloat16 two steps, whatever the test asks for.
    rtol = max(tolerance.rtol, 2**-6) if expected.dtype.name == "bfloat16" else tolerance.rtol
    allowed = replace(tolerance, rtol=rtol, atol=tolerance.atol or math.ulp(0))
    return compare(actual, expected, allowed, name)


def tolerance_for(dtypes: Iterable[DType]) -> Tolerance:
    """A model is only as exact as the coarsest floats that it computes."""
    names = {dtype.name for dtype in dtypes} | {"float64"}
    return next(tolerance for name, tolerance in _COARSEST_FIRST.items() if name in names)


@dataclass(frozen=True)
class Trial:
    name: str
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]
    tolerance: Tolerance
    judge: str
    """Where `expected` comes from."""
