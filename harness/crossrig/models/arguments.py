"""Checks the operands and attributes that an op is given."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from crossrig.core.dtypes import Array, DType, native
from crossrig.core.errors import InputError
from crossrig.models.ops import DTYPES, FLOATS, Op, OperandKind
from crossrig.models.shapes import MAX_RANK, ModelError
from crossrig.models.values import Value

_CHOICES = {"direction": ("LEFT", "RIGHT"), "fmod": (0, 1)}


def _names(dtypes: frozenset[DType]) -> str:
    return ", ".join(each.name for each in sorted(dtypes, key=lambda d: (d.kind, d.itemsize)))


def model_dtype(dtype: Any) -> DType:
    try:
        found = None if dtype is None else native(dtype)
    except (InputError, ValueError):
        found = None
    if found is None or found not in DTYPES:
        raise ModelError(f"models cannot use dtype {dtype}. They use {_names(DTYPES)}.")
    return found


def _has_dtype(given: Any) -> bool:
    # np.float64 counts as a plain number: it is a Python float, and np.sqrt(2) gives one.
    return isinstance(given, Value | np.ndarray | np.generic) and not isinstance(given, float)


def as_array(given: Any, dtype: DType | None = None) -> Array:
    """A copy. Python numbers and lists take `dtype` if they fit it; arrays keep their own."""
    try:
        array = np.array(given, order="C")
    except (TypeError, ValueError):
        array = np.array(None)
    if array.dtype.kind in "OUS":
        raise ModelError(f"{given!r:.80} is not a value of this graph, an array or a number")
    if array.ndim > MAX_RANK:
        raise ModelError(f"an array has rank {array.ndim}; the limit is {MAX_RANK}")
    if dtype is None or _has_dtype(given):
        return array.astype(model_dtype(array.dtype), copy=False)
    model_dtype(array.dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if dtype not in FLOATS and converted.tolist() != array.tolist():
        raise ModelError(f"{given!r:.80} does not fit {dtype}")
    return converted


def arrange(
    op: Op, operands: Sequence[Any], keywords: dict[str, Any]
) -> list[tuple[OperandKind, Any]]:
    """Each operand in order, with None for one left out. Takes those given by name."""
    if op.variadic:
        if not operands or any(operand is None for operand in operands):
            raise ModelError("it takes one or more operands")
        return [(OperandKind.DATA, operand) for operand in operands]
    if len(operands) > len(op.operands):
        raise ModelError(f"it has {len(operands)} operands, but takes {', '.join(op.operands)}")
    arranged = []
    for i, (name, kind) in enumerate(op.operands.items()):
        given = operands[i] if i < len(operands) else None
        if given is not None and name in keywords:
            raise ModelError(f"operand {name} is given twice")
        given = keywords.pop(name, given)
        if given is None and i < (op.required or len(op.operands)):
            raise ModelError(f"operand {name} is missing")
        arranged.append((kind, given))
    return arranged


def data_dtype(op: Op, arranged: Sequence[tuple[OperandKind, Any]]) -> DType:
    """The dtype that the op's DATA operands share."""
    data = [given for kind, given in arranged if kind is OperandKind.DATA and given is not None]
    found = list(dict.fromkeys(model_dtype(each.dtype) for each in data if _has_dtype(each)))
    if len(found) > 1:
        raise ModelError(f"its operands are {found[0]} and {found[1]}. Cast one to the other.")
    others = [
        each.dtype for kind, each in arranged if kind is OperandKind.EXPONENT and _has_dtype(each)
    ]
    dtype: DType = (found or others or [as_array(data[0]).dtype])[0]
    if dtype not in op.dtypes:
        raise ModelError(f"it does not take {dtype}, only {_names(op.dtypes)}")
    return dtype


def literal_dtype(kind: OperandKind, data: DType) -> DType | None:
    """What a Python number or list becomes, as this kind of operand."""
    by_kind = {
        OperandKind.DATA: data,
        OperandKind.CONDITION: np.dtype(bool),
        OperandKind.INDICES: np.dtype("int64"),
    }
    return by_kind.get(kind)


def check_kind(kind: OperandKind, value: Value) -> None:
    if isinstance(kind.value, frozenset) and value.dtype not in kind.value:
        raise ModelError(
            f"the {kind.name.lower()} cannot be {value.dtype}: use {_names(kind.value)}"
        )


def _attribute(name: str, given: Any, kind: type) -> Any:
    if kind is np.dtype:
        return model_dtype(given)
    if name in _CHOICES:
        if isinstance(given, str | numbers.Integral) and given in _CHOICES[name]:
            return kind(given)
        raise ModelError(f"{name} is {given!r}, but must be one of {_CHOICES[name]}")
    if kind is float and isinstance(given, numbers.Real):
        with np.errstate(over="ignore"):
            return float(np.float32(float(given)))
    if isinstance(given, numbers.Integral) and abs(int(given)) <= 2**63:
        # C has no literal for the lowest int64, and no axis is near either end.
        return kind(max(-(2**63) + 1, min(int(given), 2**63 - 1)))
    raise ModelError(
        f"{name} is {given!r}, but must be {'a number' if kind is float else 'an integer'}"
    )


def attributes(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of the op's attributes, with defaults filled in."""
    if unknown := given.keys() - op.attributes.keys():
        known = ", ".join(op.attributes) or "none"
        raise ModelError(f"it has no attribute {min(unknown)!r}. Its attributes are {known}.")
    result = {}
    for name, default in op.attributes.items():
        required = isinstance(default, type)
        if name in given:
            result[name] = _attribute(name, given[name], default if required else type(default))
        elif required:
            raise ModelError(f"attribute {name} is missing")
        else:
            result[name] = default
    return result
