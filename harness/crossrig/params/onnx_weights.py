"""The weights of an ONNX model: its initialisers and constants, in every subgraph.

Some nodes keep weights in their attributes, as the trees and linear models of ai.onnx.ml do. Those
are named OUTPUT.ATTRIBUTE.
"""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from crossrig.core import dtypes
from crossrig.core.dtypes import DType
from crossrig.core.errors import InputError
from crossrig.params.base import Options, ParamFile, ParamsReader, distinct_names
from crossrig.params.source import FileSource
from crossrig.params.tensor import Packed, Tensor, Unread, quoted, shape_problem

_MOST_BYTES = 2**31
"""Of any protobuf message. Larger weights lie in files of their own."""

_LONGEST_SETTING = 64
"""In bytes. A longer string in an attribute is data."""

_Named = Iterator[tuple[str, Any]]
"""TensorProtos, each with its name."""


def _sparse(name: str, tensor: Any) -> _Named:
    yield f"{name}.values", tensor.values
    yield f"{name}.indices", tensor.indices


def _listed(name: str, attribute: Any, *, scalars: bool) -> _Named:
    """The numbers or strings that an attribute holds with no tensor round them."""
    from onnx import TensorProto

    for one, many, kind, field in (
        ("f", "floats", TensorProto.FLOAT, "float_data"),
        ("i", "ints", TensorProto.INT64, "int64_data"),
        ("s", "strings", TensorProto.STRING, "string_data"),
    ):
        data: dict[str, Any] = {field: getattr(attribute, many)}
        if data[field] or attribute.type == getattr(attribute, many.upper()):
            yield name, TensorProto(data_type=kind, dims=[len(data[field])], **data)
        elif scalars and attribute.type == getattr(attribute, many[:-1].upper()):
            data[field] = [getattr(attribute, one)]
            yield name, TensorProto(data_type=kind, **data)


def _of_attribute(name: str, attribute: Any) -> _Named:
    if attribute.HasField("t"):
        yield name, attribute.t
    if attribute.HasField("sparse_tensor"):
        yield from _sparse(name, attribute.sparse_tensor)
    for number, tensor in enumerate(attribute.tensors):
        yield f"{name}.{number}", tensor
    for number, tensor in enumerate(attribute.sparse_tensors):
        yield from _sparse(f"{name}.{number}", tensor)
    for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
        yield from _of_graph(graph)


def _of_graph(graph: Any) -> _Named:
    """Or of a function."""
    for tensor in getattr(graph, "initializer", ()):
        yield tensor.name, tensor
    for tensor in getattr(graph, "sparse_initializer", ()):
        yield from _sparse(tensor.values.name, tensor)
    for default in getattr(graph, "attribute_proto", ()):
        yield from _of_attribute(f"{graph.name}.{default.name}", default)
        yield from _listed(f"{graph.name}.{default.name}", default, scalars=False)
    for node in graph.node:
        owner = node.output[0] if node.output else node.name
        is_constant = node.op_type == "Constant"
        # In ONNX's own ops, lists of integers are only settings, such as axes and pads.
        has_tables = is_constant or node.domain not in ("", "ai.onnx")
        for attribute in node.attribute:
            name = owner if is_constant else f"{owner}.{attribute.name}"
            yield from _of_attribute(name, attribute)
            if (has_tables or attribute.floats) and not attribute.ref_attr_name:
                # Such as the whole compiled model that an EPContext node holds.
                is_data = has_tables and len(attribute.s) > _LONGEST_SETTING
                yield from _listed(name, attribute, scalars=is_constant or is_data)


def _packed(proto: Any) -> Packed:
    return Packed(proto.DataType.Name(proto.data_type), tuple(proto.dims))


def _external(source: FileSource, name: str, proto: Any, dtype: DType) -> Tensor:
    fields = {entry.key: entry.value for entry in proto.external_data}
    what = f"tensor {quoted(name)}"
    try:
        file = source.sibling(fields.get("location", ""))
    except InputError as error:
        raise source.error(f"{what} lies in {error}") from None
    offset = int(fields.get("offset", 0))
    length = int(fields.get("length", file.size - offset))
    if dtype in dtypes.BY_CODE.values():
        tensor = Tensor(name, dtype, tuple(proto.dims), file.reader(offset))
    else:
        tensor = Tensor.of_bytes(name, length, file.reader(offset), _packed(proto))
    if problem := shape_problem(tensor.shape, tensor.dtype):
        raise source.error(f"{what} {problem}")
    if offset < 0 or ("length" in fields and length != tensor.stored_bytes):
        raise source.error(f"{what} has an offset or a length that disagrees with its shape")
    file.require(offset + tensor.stored_bytes, what)
    return tensor


def _weight(source: FileSource, name: str, proto: Any) -> Tensor | Unread:
    from onnx import helper, numpy_helper

    try:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(proto.data_type))
    except KeyError:
        return Unread(name, f"has a type that the onnx package lacks: {proto.data_type}")
    if proto.data_location == proto.EXTERNAL:
        return _external(source, name, proto, dtype)
    if dtype in dtypes.BY_CODE.values():
        return Tensor.of(name, numpy_helper.to_array(proto))
    if proto.data_type == proto.STRING:
        data = b"".join(len(text).to_bytes(4, "little") + text for text in proto.string_data)
    else:
        data = proto.raw_data or numpy_helper.from_array(numpy_helper.to_array(proto)).raw_data
    tensor = Tensor.of(name, np.frombuffer(data, np.uint8))
    return dataclasses.replace(tensor, packed=_packed(proto))


def _read(source: FileSource, options: Options) -> ParamFile:
    from google.protobuf.message import DecodeError

    try:
        import onnx
    except ImportError:
        raise source.error("reading an ONNX model needs: pip install 'crossrig[onnx]'") from None
    try:
        model = onnx.ModelProto.FromString(source.head(min(source.size, _MOST_BYTES)))
        if not model.HasField("graph"):
            raise ValueError("it has no graph")
        graphs = [model.graph, *model.functions]
        for training in model.training_info:
            graphs += [training.initialization, training.algorithm]
        weights = [_weight(source, *named) for graph in graphs for named in _of_graph(graph)]
    except InputError:
        raise
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        text = f"it starts like an ONNX model, but is cut short or damaged: {error!s:.200}"
        raise source.error(text) from None
    return ParamFile.of_weights(
        "onnx", distinct_names(weights), source.path, beside=source.sibling_paths
    )


def _recognises(source: FileSource) -> bool:
    """There is no magic number. It starts with the IR's version, and then another known field."""
    return bool(re.match(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", source.head(3)))


READER = ParamsReader("onnx", (".onnx",), _recognises, _read)
