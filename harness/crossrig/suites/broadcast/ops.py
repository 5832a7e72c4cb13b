"""The ops that the suite knows, and NumPy's answer for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from crossrig.cases.compare import is_float
from crossrig.core.dtypes import Array, DType, native

INTEGERS = tuple(native(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = tuple(native(name) for name in ("float32", "float64", "float16", "bfloat16"))
REFERENCE_DTYPES = (*FLOATS, *INTEGERS, native(bool))
COMPLEX = (native("complex64"), native("complex128"))
FLOAT8 = (native("float8_e4m3fn"), native("float8_e5m2"))
DTYPES = (*FLOATS, *COMPLEX, *FLOAT8, *INTEGERS, native(bool))
"""All that crossrig.h names."""

_THROUGH_FLOAT32 = (native("bfloat16"), *FLOAT8)

Style = Literal["plain", "divisor", "power", "shift", "compare", "truth"]


@dataclass(frozen=True)
class Op:
    """One export. A new one is a row of the table below."""

    name: str
    kinds: str = "bif"
    """What it takes: b for bool, i for integers, f for floats, c for complex numbers."""
    style: Style = "plain"
    """Which values make a wrong answer show. See `values`."""
    approximate: bool = False
    """True if no standard defines the last bits of its float results."""
    arity: int = 2
    ufunc: str = ""
    """NumPy's own name for it, of which `name` may be an alias."""

    def takes(self, dtype: DType) -> bool:
        return ("f" if is_float(dtype) else dtype.kind.replace("u", "i")) in self.kinds

    def compute(self, operands: Sequence[Array]) -> Array:
        """NumPy's answer. Approximate ops are computed in float64 and rounded once."""
        dtype = operands[-1].dtype
        function = getattr(np, self.ufunc)
        with np.errstate(all="ignore"):
            if self.approximate and is_float(dtype):
                result = function(*[each.astype(np.float64) for each in operands]).astype(dtype)
            elif dtype in _THROUGH_FLOAT32 and self.arity < 3:
                # As NumPy does float16, and not as whichever version of ml_dtypes is installed.
                result = function(*[each.astype(np.float32) for each in operands])
                result = result.astype(dtype) if result.dtype == np.float32 else result
            else:
                result = function(*operands)
        return np.asarray(result)


def _rows(
    names: str, kinds: str = "bif", style: Style = "plain", arity: int = 2, close: bool = False
) -> dict[str, Op]:
    return {name: Op(name, kinds, style, close, arity, name) for name in names.split()}


REFERENCE_OPS = {
    **_rows("subtract", "ifc"),
    **_rows("add multiply", "bifc"),
    **_rows("maximum minimum"),
    **_rows("divide", "bifc", "divisor"),
    **_rows("floor_divide remainder", style="divisor"),
    **_rows("power", style="power", close=True),
    **_rows("equal not_equal", "bifc", "compare"),
    **_rows("less less_equal greater greater_equal", style="compare"),
    **_rows("logical_and logical_or logical_xor", "bifc", "truth"),
    **_rows("logical_not", "bifc", "truth", arity=1),
    **_rows("bitwise_and bitwise_or bitwise_xor", "bi"),
    **_rows("invert", "bi", arity=1),
    **_rows("left_shift right_shift", "bi", "shift"),
    **_rows("where", "bifc", arity=3),
}
"""Those of the reference runtime."""

_KNOWN = {
    **REFERENCE_OPS,
    **_rows("fmax fmin"),
    **_rows("fmod", style="divisor"),
    **_rows("copysign", "f"),
    **_rows("hypot arctan2", "f", close=True),
    **_rows("negative positive square", "ifc", arity=1),
    **_rows("sign", "if", arity=1),
    **_rows("absolute", "bifc", arity=1),
    **_rows("fabs sqrt reciprocal floor ceil trunc rint", "f", arity=1),
    **_rows("isnan isinf isfinite", "fc", arity=1),
    **_rows("signbit", "f", arity=1),
    **_rows("exp exp2 expm1 log log2 log1p sin cos tan tanh", "f", arity=1, close=True),
}

_ALIASES = {
    "true_divide": "divide",
    "mod": "remainder",
    "pow": "power",
    "abs": "absolute",
    "atan2": "arctan2",
    "bitwise_not": "invert",
    "bitwise_invert": "invert",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
}

OPS = _KNOWN | {alias: replace(_KNOWN[name], name=alias) for alias, name in _ALIASES.items()}
"""Every export that the suite tests."""
