"""The dtype in which two operands of different dtypes meet, under each rule."""

import functools
from typing import Literal

import numpy as np

from crossrig.cases.compare import is_float
from crossrig.core.dtypes import DType, holds_all_of

Promotion = Literal["none", "numpy", "torch"]


def _category(dtype: DType) -> int:
    return 2 if is_float(dtype) else {"b": 0, "i": 1, "u": 1, "c": 3}[dtype.kind]


def _is_numpys_own(dtype: DType) -> bool:
    return dtype.type.__module__ == "numpy"


def _numpy(first: DType, second: DType) -> DType | None:
    if _is_numpys_own(first) and _is_numpys_own(second):
        return np.promote_types(first, second)
    # NumPy has no rule for bfloat16 and float8, so they go only where nothing could be lost.
    lower, higher = sorted((first, second), key=lambda dtype: (_category(dtype), dtype.itemsize))
    return higher if holds_all_of(higher, lower) else None


def _torch(first: DType, second: DType) -> DType | None:
    """An integer never widens a float. PyTorch does not promote float8, nor wide unsigned types."""
    names = {first.name, second.name}
    if any(name.startswith(("float8", "uint16", "uint32", "uint64")) for name in names):
        return None
    lower, higher = sorted((first, second), key=_category)
    if _category(lower) < 2 <= _category(higher):
        return higher
    if names == {"float16", "bfloat16"}:
        return np.dtype(np.float32)
    return _numpy(first, second)


@functools.cache
def promoted(rule: Promotion, first: DType, second: DType) -> DType | None:
    """None if the rule does not let them meet."""
    if rule == "none":
        return None
    return _numpy(first, second) if rule == "numpy" else _torch(first, second)
