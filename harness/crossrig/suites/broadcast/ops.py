"""The built-in operators, which are NumPy's, and the dtypes that the suite tries."""

from dataclasses import replace

import numpy as np

from crossrig.cases.operator import Operator, Style
from crossrig.core.dtypes import Array, native

INTEGERS = tuple(native(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = tuple(native(name) for name in ("float32", "float64", "float16", "bfloat16"))
REFERENCE_DTYPES = (*FLOATS, *INTEGERS, native(bool))
COMPLEX = (native("complex64"), native("complex128"))
FLOAT8 = (native("float8_e4m3fn"), native("float8_e5m2"))
CAST = "astype"
"""The export that converts between dtypes."""
DTYPES = (*FLOATS, *COMPLEX, *FLOAT8, *INTEGERS, native(bool))
"""All that crossrig.h names."""


def _rows(
    names: str, kinds: str = "bif", style: Style = "plain", arity: int = 2, close: bool = False
) -> dict[str, Operator]:
    return {
        name: Operator(
            name, getattr(np, name), arity=arity, kinds=kinds, approximate=close, style=style
        )
        for name in names.split()
    }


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


def _truncate_divide(a: Array, b: Array) -> Array:
    """C's `/`, which is ONNX's Div. For integers, its undefined cases are as in `floor_divide`."""
    return np.asarray((a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b)


C_DIVISION = Operator("truncate_divide", _truncate_divide, kinds="if", style="divisor")
"""NumPy has no such op, so a subject has it only by this name or through a dialect."""

BUILT_IN = _KNOWN | {alias: replace(_KNOWN[name], name=alias) for alias, name in _ALIASES.items()}
