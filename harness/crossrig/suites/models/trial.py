"""One run of a model, and how near its outputs must come."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from crossrig.cases.compare import Mismatch, compare, compare_layout, is_float, wrong_values
from crossrig.core.dtypes import Array, DType


@dataclass(frozen=True)
class Tolerance:
    """Floats may be off by `atol + rtol * |expected|`. Integers and bools must be equal."""

    rtol: float
    atol: float
    typical: bool = False
    """Adds the tensor's median magnitude to |expected|, for sums whose terms cancel."""

    def compare(self, actual: Array, expected: Array, name: str) -> Mismatch | None:
        if not is_float(expected.dtype):
            return compare(actual, expected, name=name)
        if mismatch := compare_layout(actual, expected, name):
            return mismatch
        with np.errstate(all="ignore"):
            got, wanted = actual.astype(np.float64), expected.astype(np.float64)
            finite = np.abs(wanted[np.isfinite(wanted)])
            floor = self.rtol * np.median(finite) if self.typical and finite.size else 0
            # ONNX's own runner allows bfloat16 two steps, whatever the test asks for.
            rtol = max(self.rtol, 2**-6) if expected.dtype.name == "bfloat16" else self.rtol
            close = np.isclose(got, wanted, rtol, self.atol + floor, equal_nan=True)
        return wrong_values(actual, expected, np.asarray(~close), name)

    def __str__(self) -> str:
        size = "(|expected| + its median)" if self.typical else "|expected|"
        return f"{self.atol:g} + {self.rtol:g} × {size}"


ONNX_DEFAULT = Tolerance(1e-3, 1e-7)

_COARSEST_FIRST = {
    "bfloat16": Tolerance(5e-2, 1e-2, typical=True),
    "float16": Tolerance(1e-2, 1e-3, typical=True),
    "float32": Tolerance(1e-4, 1e-6, typical=True),
    "float64": Tolerance(1e-7, 1e-9, typical=True),
}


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
