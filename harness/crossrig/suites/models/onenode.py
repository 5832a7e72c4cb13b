"""Writes ONNX models of one node, and knows which of crossrig's operators ONNX has."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import helper

from crossrig.core.dtypes import Array, DType

_OPSETS = (18, 21, 13, 11, 9, 7)
"""In the order in which they are offered to a runtime."""


class Elementwise(NamedTuple):
    op_type: str
    operator: str
    kinds: str = "biuf"
    """The dtypes for which the two agree, where that is fewer than ONNX allows."""
    attributes: tuple[tuple[str, Any], ...] = ()


def _same(pairs: str) -> dict[str, Elementwise]:
    return {op: Elementwise(op, name) for op, name in (each.split("=") for each in pairs.split())}


ELEMENTWISE = {
    **_same(
        "Sub=subtract Add=add Mul=multiply Div=truncate_divide Max=maximum Min=minimum Equal=equal "
        "Less=less LessOrEqual=less_equal Greater=greater GreaterOrEqual=greater_equal "
        "And=logical_and Or=logical_or Xor=logical_xor Not=logical_not BitwiseAnd=bitwise_and "
        "BitwiseOr=bitwise_or BitwiseXor=bitwise_xor BitwiseNot=invert Where=where Neg=negative "
        "Abs=absolute Floor=floor Ceil=ceil Round=rint Sqrt=sqrt IsNaN=isnan"
    ),
    "Pow": Elementwise("Pow", "power", "f"),
    "Mod": Elementwise("Mod", "remainder", "iu", (("fmod", 0),)),
    "Mod, fmod": Elementwise("Mod", "fmod", "iuf", (("fmod", 1),)),
    "BitShift, left": Elementwise("BitShift", "left_shift", "u", (("direction", "LEFT"),)),
    "BitShift, right": Elementwise("BitShift", "right_shift", "u", (("direction", "RIGHT"),)),
}


@functools.cache
def type_code(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


@functools.cache
def opsets_for(op_type: str, dtype: DType, operand: int = 0) -> list[int]:
    """Those in which the op takes this dtype. An operand of -1 is the last."""
    wanted, found = f"tensor({onnx.TensorProto.DataType.Name(type_code(dtype)).lower()})", []
    for opset in _OPSETS:
        try:
            schema = onnx.defs.get_schema(op_type, opset)
        except onnx.defs.SchemaError:
            continue
        broadcasts = schema.since_version >= 8 or op_type not in ("Max", "Min")
        if wanted in schema.inputs[operand].types and broadcasts:
            found.append(opset)
    return found


def declare(name: str, array: Array, dynamic: bool = False) -> onnx.ValueInfoProto:
    return declare_shape(name, array.dtype, array.shape, dynamic)


@functools.lru_cache(maxsize=4096)
def declare_shape(
    name: str, dtype: DType, shape: tuple[int, ...], dynamic: bool = False
) -> onnx.ValueInfoProto:
    dims = [f"{name}_{axis}" for axis in range(len(shape))] if dynamic else shape
    return helper.make_tensor_value_info(name, type_code(dtype), dims)


@functools.cache
def _header(opset: int) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    # Before version 4, every weight had to be listed as an input too.
    version = max(helper.find_min_ir_version_for(imports), 4)
    return onnx.ModelProto(ir_version=version, opset_import=imports)


def make_node(
    op_type: str, inputs: Collection[str], attributes: Mapping[str, Any]
) -> onnx.NodeProto:
    return helper.make_node(op_type, list(inputs), ["y"], "node", **attributes)


def write(
    opset: int,
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    output: onnx.ValueInfoProto,
    weights: Sequence[onnx.TensorProto] = (),
    padding: int = 1,
) -> bytes:
    """Each byte of `padding` moves the whole graph one byte further into the file."""
    model = onnx.ModelProto(producer_name="c" * padding)
    model.MergeFrom(_header(opset))
    model.graph.name = "g"
    model.graph.node.extend(nodes)
    model.graph.input.extend(inputs)
    model.graph.output.append(output)
    model.graph.initializer.extend(weights)
    return model.SerializeToString()
