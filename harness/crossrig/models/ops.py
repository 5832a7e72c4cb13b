"""The table of ops. Names, operands and attributes are those of ONNX's newest opset."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from crossrig.core.dtypes import DType, native
from crossrig.models import inference
from crossrig.models.shapes import Shape

BOOL = frozenset({np.dtype(bool)})
SIGNED = frozenset(np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
INTEGERS = SIGNED | {np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)}
FLOATS = frozenset(map(native, ("float16", "bfloat16", "float32", "float64")))
NUMBERS = INTEGERS | FLOATS
DTYPES = BOOL | NUMBERS


class OperandKind(Enum):
    """Which dtypes an operand may have."""

    DATA = "the op's own, which all such operands share"
    CONDITION = BOOL
    INDICES = frozenset({np.dtype("int32"), np.dtype("int64")})
    EXPONENT = NUMBERS


@dataclass(frozen=True)
class Op:
    operation: str
    """The C function that runs it, after "crm_"."""
    shape: Callable[..., Shape]
    operands: Mapping[str, OperandKind]
    dtypes: frozenset[DType] = DTYPES
    required: int | None = None
    """How many operands must be given, if not all."""
    variadic: bool = False
    """The one operand may come any number of times."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Defaults, or for an attribute that must be given its type."""
    result: DType | None = None
    """If it is not that of the DATA operands."""


_X = {"X": OperandKind.DATA}
_AB = {"A": OperandKind.DATA, "B": OperandKind.DATA}
_DATA = {"data": OperandKind.DATA}
_AXES = {**_DATA, "axes": OperandKind.INDICES}
_SHAPE = {**_DATA, "shape": OperandKind.INDICES}


def _each(operands: Mapping[str, OperandKind], dtypes: frozenset[DType], **rest: Any) -> Op:
    return Op("elementwise", inference.elementwise, operands, dtypes, **rest)


def _alike(names: str, op: Op) -> dict[str, Op]:
    return dict.fromkeys(names.split(), op)


OPS: dict[str, Op] = {
    **_alike("Add Sub Mul Div", _each(_AB, NUMBERS)),
    "Pow": _each({"X": OperandKind.DATA, "Y": OperandKind.EXPONENT}, SIGNED | FLOATS),
    "Mod": _each(_AB, NUMBERS, attributes={"fmod": 0}),
    **_alike("Max Min Sum", _each(_DATA, NUMBERS, variadic=True)),
    "Mean": _each(_DATA, FLOATS, variadic=True),
    "Equal": _each(_AB, DTYPES, result=np.dtype(bool)),
    **_alike("Less LessOrEqual Greater GreaterOrEqual", _each(_AB, NUMBERS, result=np.dtype(bool))),
    **_alike("And Or Xor", _each(_AB, BOOL)),
    "Not": _each(_X, BOOL),
    **_alike("BitwiseAnd BitwiseOr BitwiseXor", _each(_AB, INTEGERS)),
    "BitShift": _each(
        {"X": OperandKind.DATA, "Y": OperandKind.DATA}, INTEGERS, attributes={"direction": str}
    ),
    "Where": _each(
        {"condition": OperandKind.CONDITION, "X": OperandKind.DATA, "Y": OperandKind.DATA}, DTYPES
    ),
    "PRelu": Op("elementwise", inference.like_first, {**_X, "slope": OperandKind.DATA}, NUMBERS),
    "Clip": Op(
        "elementwise",
        inference.like_first,
        {**_X, "min": OperandKind.DATA, "max": OperandKind.DATA},
        NUMBERS,
        1,
    ),
    **_alike("Neg Abs Relu Erf", _each(_X, NUMBERS)),
    **_alike("Exp Log Sqrt Tanh Sigmoid", _each(_X, FLOATS)),
    "Cast": _each(_X, DTYPES, attributes={"to": np.dtype}),
    "Identity": Op("identity", inference.like_first, _DATA),
    "Shape": Op(
        "shape",
        inference.shape,
        _DATA,
        attributes={"start": 0, "end": 2**63 - 1},
        result=np.dtype("int64"),
    ),
    "Expand": Op("expand", inference.expand, _SHAPE),
    "Reshape": Op("reshape", inference.reshape, _SHAPE, attributes={"allowzero": False}),
    "Flatten": Op("flatten", inference.flatten, _DATA, attributes={"axis": 1}),
    "Squeeze": Op("squeeze", inference.squeeze, _AXES, required=1),
    "Unsqueeze": Op("unsqueeze", inference.unsqueeze, _AXES),
    "Transpose": Op(
        "transpose", inference.transpose, {**_DATA, "perm": OperandKind.INDICES}, required=1
    ),
    "Gather": Op(
        "gather",
        inference.gather,
        {**_DATA, "indices": OperandKind.INDICES},
        attributes={"axis": 0},
    ),
    "Slice": Op(
        "slice",
        inference.slice_,
        _DATA | dict.fromkeys(("starts", "ends", "axes", "steps"), OperandKind.INDICES),
        required=3,
    ),
    "Concat": Op("concat", inference.concat, _DATA, variadic=True, attributes={"axis": int}),
    "MatMul": Op("matmul", inference.matmul, _AB, NUMBERS),
    "Gemm": Op(
        "matmul",
        inference.gemm,
        {**_AB, "C": OperandKind.DATA},
        NUMBERS,
        required=2,
        attributes={"alpha": 1.0, "beta": 1.0, "transA": False, "transB": False},
    ),
    "Softmax": Op(
        "softmax", inference.softmax, _X, FLOATS, attributes={"axis": -1, "flatten": False}
    ),
    **_alike(
        "ReduceSum ReduceMean",
        Op(
            "reduce",
            inference.reduce,
            _AXES,
            NUMBERS,
            required=1,
            attributes={"keepdims": True, "noop_with_empty_axes": False},
        ),
    ),
}
