"""Turns an ONNX model into a Graph."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from crossrig.core.dtypes import Array, DType, native
from crossrig.models import shapes
from crossrig.models.graph import Graph
from crossrig.models.ops import DTYPES, FLOATS, OPS
from crossrig.models.shapes import Dim, ModelError
from crossrig.models.values import Value

try:
    import onnx
    from google.protobuf.message import DecodeError
    from onnx import helper, numpy_helper
except ImportError as error:
    raise ModelError(f"ONNX models need an extra: pip install 'crossrig[onnx]' ({error})") from None

_DOMAINS = ("", "ai.onnx")
# What onnx raises for a file or tensor that is not as it says.
UNREADABLE = (OSError, ValueError, TypeError, KeyError, DecodeError, onnx.checker.ValidationError)
_PLAIN_CONSTANTS = {
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}


class UnsupportedModel(ModelError):
    """The model may be sound, but uses ops or types that crossrig lacks."""


def load(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """With its external data."""
    return load_folded(Path(path))[0]


def load_folded(path: Path, most_bytes: float = math.inf) -> tuple[onnx.ModelProto, bool]:
    """The model, and whether external data was folded into it. None is, past `most_bytes`."""
    try:
        model = onnx.load(os.fspath(path), format="protobuf", load_external_data=False)
        if not model.HasField("graph"):
            raise ValueError("it has no graph")
        external = [(t, *_extent(t, path)) for t in all_tensors(model) if is_external(t)]
        if path.stat().st_size + sum(length for *_, length in external) > most_bytes:
            return model, False
        for each in external:
            _fold_in(*each)
    except UNREADABLE as error:
        raise ModelError(f"cannot read {path} as an ONNX model: {error}") from None
    return model, bool(external)


def is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def external_files(path: Path) -> list[Path]:
    """Nothing for a model that cannot be read: loading it says why."""
    try:
        model = onnx.load(os.fspath(path), format="protobuf", load_external_data=False)
        found = (_extent(each, path)[0] for each in all_tensors(model) if is_external(each))
        return list(dict.fromkeys(found))
    except UNREADABLE:
        return []


def _extent(tensor: onnx.TensorProto, model: Path) -> tuple[Path, int, int]:
    """The file, offset and length of its external data."""
    keys = {entry.key: entry.value for entry in tensor.external_data}
    file = _data_file(model, keys.get("location", ""))
    size, offset = file.stat().st_size, int(keys.get("offset") or 0)
    length = int(keys.get("length") or size - offset)
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"tensor {tensor.name!r} lies outside {file}, which has {size:,} bytes")
    return file, offset, length


def _fold_in(tensor: onnx.TensorProto, file: Path, offset: int, length: int) -> None:
    with file.open("rb") as opened:
        opened.seek(offset)
        tensor.raw_data = opened.read(length)
    tensor.ClearField("data_location")
    del tensor.external_data[:]


def _data_file(model: Path, location: str) -> Path:
    """A model must not make crossrig read just any file, and send it to a device.

    In a Hugging Face cache the model and its data are both links into one folder of blobs. So a
    link may lead to where the model's own leads, and nowhere else outside the model's folder.
    """

    def linked_folder(path: Path) -> Path:
        return (path.parent / path.readlink()).parent.resolve()

    file = model.parent / location
    if not location or Path(location).is_absolute() or ".." in Path(location).parts:
        raise ValueError(f"its external data, {location!r}, is outside the model's folder")
    if not file.is_file():
        raise ValueError(f"its external data, {file}, is missing or is no file")
    both_links = model.is_symlink() and file.is_symlink()
    if not file.resolve().is_relative_to(model.parent.resolve()) and not (
        both_links and linked_folder(file) == linked_folder(model)
    ):
        raise ValueError(f"its external data, {file}, links to outside the model's folder")
    return file


def inner_graphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    single = [each.g for each in node.attribute if each.HasField("g")]
    return single + [graph for each in node.attribute for graph in each.graphs]


def _all_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for inner in inner_graphs(node):
            yield from _all_nodes(inner)


def all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """With those of its subgraphs and functions."""
    in_functions = [node for each in model.functions for node in _all_nodes(each)]
    return [*_all_nodes(model.graph), *in_functions]


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    nodes = all_nodes(model)
    for graph in (model.graph, *(inner for node in nodes for inner in inner_graphs(node))):
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for attribute in (each for node in nodes for each in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def _check_ops(model: onnx.ModelProto) -> None:
    others = {
        str(node.op_type) if node.domain in _DOMAINS else f"{node.domain}.{node.op_type}"
        for node in _all_nodes(model.graph)
        if node.domain not in _DOMAINS or node.op_type not in (*OPS, "Constant")
    }
    if others:
        raise UnsupportedModel(f"it uses ops that crossrig lacks: {', '.join(sorted(others))}")


def _opset(model: onnx.ModelProto) -> int:
    versions = [each.version for each in model.opset_import if each.domain in _DOMAINS]
    # Models from before opsets were listed use the first.
    if not versions and model.ir_version >= 3 and model.graph.node:
        raise ModelError("it does not say which opset it uses")
    version = max(versions, default=1)
    if version > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedModel(
            f"it uses opset {version}, and onnx {onnx.__version__} ends at {newest}. Upgrade onnx."
        )
    return version


def _dtype(code: int, owner: str) -> DType:
    types = onnx.TensorProto.DataType
    if code not in types.values() or code == onnx.TensorProto.UNDEFINED:
        raise ModelError(f"{owner} has no valid element type")
    if code == onnx.TensorProto.BFLOAT16:
        return native("bfloat16")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if dtype not in DTYPES or "FLOAT8" in types.Name(code):
        raise UnsupportedModel(f"{owner} has type {types.Name(code)}, which crossrig's models lack")
    return native(dtype)


def to_array(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices = to_array(tensor.values), to_array(tensor.indices)
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            at = tuple(indices.T) if indices.ndim > 1 else np.unravel_index(indices, dense.shape)
            dense[at] = values
        except (ValueError, IndexError, TypeError, MemoryError) as error:
            raise ModelError(f"sparse tensor {tensor.values.name!r} is damaged: {error}") from None
        return dense
    dtype = _dtype(tensor.data_type, f"tensor {tensor.name!r}")
    try:
        return numpy_helper.to_array(tensor).view(dtype)
    except UNREADABLE as error:
        raise ModelError(f"tensor {tensor.name!r} cannot be read: {error}") from None


def declared_dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    # Exporters write these for "unknown", and do not mean two of them to be equal.
    return shapes.Any if dim.dim_param in ("", "?", "None", "-1") else dim.dim_param


def _drop_old_broadcast(operands: list[Value | None], attributes: dict[str, Any]) -> None:
    """Before opset 7, `axis` said where the second operand lines up."""
    broadcast, axis = attributes.pop("broadcast", 0), attributes.pop("axis", None)
    if broadcast and axis is not None:
        ranks = [len(each.dims) for each in operands if each is not None and each.dims is not None]
        if len(ranks) != 2 or axis not in (ranks[0] - ranks[1], -ranks[1]):
            raise UnsupportedModel(
                f"it broadcasts from axis {axis}, as no opset since 7 does. Convert the model."
            )


class Importer:
    """Imports on construction."""

    def __init__(self, model: onnx.ModelProto) -> None:
        _check_ops(model)
        self._opset = _opset(model)
        self.graph = Graph()
        self.values: dict[str, Value] = {}
        """By the names that the ONNX model gives its tensors."""
        source = model.graph
        for tensor in source.initializer:
            self._define(tensor.name, self.graph.param(tensor.name, value=to_array(tensor)))
        for sparse in source.sparse_initializer:
            name = sparse.values.name
            self._define(name, self.graph.param(name, value=to_array(sparse)))
        for declared in source.input:
            # An input that has an initializer is how older models list their weights.
            if declared.name not in self.graph.params:
                self._define(declared.name, self._input(declared))
        for index, node in enumerate(source.node):
            self._node(node, self.graph.unused_name(node.name or f"{node.op_type}_{index}"))
        for name in dict.fromkeys(output.name for output in source.output):
            self.graph.output(name, self._find(name, "an output"))

    def _define(self, name: str, value: Value) -> None:
        if self.values.setdefault(name, value) is not value:
            raise ModelError(f"tensor {name!r} is defined twice")

    def _find(self, name: str, user: str) -> Value:
        if name not in self.values:
            raise ModelError(f"{user} needs tensor {name!r}, which nothing before it defines")
        return self.values[name]

    def _input(self, declared: onnx.ValueInfoProto) -> Value:
        owner = f"input {declared.name!r}"
        if not declared.type.HasField("tensor_type"):
            raise UnsupportedModel(f"{owner} is not a tensor")
        tensor = declared.type.tensor_type
        shape = (
            [declared_dim(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None
        )
        return self.graph.input(declared.name, shape, _dtype(tensor.elem_type, owner))

    def _node(self, node: onnx.NodeProto, name: str) -> None:
        owner = f"node {name!r} ({node.op_type})"
        operands = [self._find(each, owner) if each else None for each in node.input]
        try:
            if len(node.output) != 1:
                raise ModelError(f"it has {len(node.output)} outputs, but must have one")
            attributes = {str(each.name): _attribute(each) for each in node.attribute}
            if node.op_type == "Constant":
                self._define(node.output[0], self._constant(attributes))
                return
            self._modernise(node.op_type, operands, attributes)
        except ModelError as error:
            raise type(error)(f"{owner}: {error}") from None
        self._define(
            node.output[0], self.graph.op(node.op_type, *operands, name=name, **attributes)
        )

    def _constant(self, attributes: dict[str, Any]) -> Value:
        if len(attributes) != 1:
            raise ModelError("it must have exactly one attribute")
        ((kind, value),) = attributes.items()
        if kind not in ("value", "sparse_value", *_PLAIN_CONSTANTS):
            raise UnsupportedModel(f"crossrig's models cannot hold its {kind}")
        return self.graph.constant(value, _PLAIN_CONSTANTS.get(kind))

    def _modernise(self, op: str, operands: list[Value | None], attributes: dict[str, Any]) -> None:
        """Attributes that later became operands, such as `axes`, need nothing: Graph takes both."""
        first = operands[0] if operands else None
        attributes.pop("consumed_inputs", None)
        if "name" in attributes:
            raise ModelError("it has no attribute 'name'")
        if self._opset < 7 and op not in ("Concat", "Flatten", "Gather", "Softmax"):
            _drop_old_broadcast(operands, attributes)
        if op == "Cast":
            # These two matter only for float8.
            attributes.pop("saturate", None)
            attributes.pop("round_mode", None)
            to = attributes.get("to", 0)
            code = dict(onnx.TensorProto.DataType.items()).get(to, 0) if type(to) is str else to
            attributes["to"] = _dtype(code, "its result")
        elif op == "Softmax" and self._opset < 13:
            attributes.update({"axis": attributes.get("axis", 1), "flatten": True})
        elif op == "Concat" and self._opset < 4:
            attributes.setdefault("axis", 1)
        elif op == "Clip" and first is not None and first.dtype in FLOATS:
            limits = ml_dtypes.finfo(first.dtype)  # type: ignore[no-untyped-call]
            for index, (bound, limit) in enumerate((("min", limits.min), ("max", limits.max)), 1):
                if index >= len(operands) or operands[index] is None:
                    attributes.setdefault(bound, limit)
        elif op == "PRelu" and self._opset < 7 and first is not None and operands[-1] is not None:
            slope = operands[-1].dims
            lines_up = first.dims is not None and len(first.dims) in (1, 2, len(slope or ()))
            if slope is None or not (lines_up or shapes.product(slope) == 1):
                raise UnsupportedModel("before opset 7 its slope is by channel. Convert the model.")


def _attribute(attribute: onnx.AttributeProto) -> Any:
    try:
        value = helper.get_attribute_value(attribute)
    except UNREADABLE as error:
        raise ModelError(f"attribute {attribute.name!r} cannot be read: {error}") from None
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
