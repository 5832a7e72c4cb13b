"""The weights of an ONNX model: its initialisers and constants, in every subgraph."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from crossrig.core import dtypes
from crossrig.core.errors import InputError
from crossrig.params.base import Options, ParamFile, ParamsReader, distinct_names
from crossrig.params.source import Source
from crossrig.params.tensor import Tensor, quoted, shape_problem

_MOST_BYTES = 2**31
"""Of any protobuf message. Larger weights lie in files of their own."""


def _protos(graph: Any) -> Iterator[tuple[str, Any]]:
    """Of a graph or a function. A sparse tensor gives its values and its indices."""
    yield from ((each.name, each) for each in getattr(graph, "initializer", ()))
    sparse = [(each.values.name, each) for each in getattr(graph, "sparse_initializer", ())]
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Constant" and node.output and attribute.HasField("t"):
                yield node.output[0], attribute.t
            if node.output and attribute.HasField("sparse_tensor"):
                sparse.append((node.output[0], attribute.sparse_tensor))
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _protos(inner)
    for name, each in sparse:
        yield from ((f"{name}.values", each.values), (f"{name}.indices", each.indices))


def _external(source: Source, name: str, proto: Any, files: dict[str, Source]) -> Tensor:
    from onnx import helper

    fields = {entry.key: entry.value for entry in proto.external_data}
    what, file = f"tensor {quoted(name)}", fields.get("location", "")
    if source.path is None:
        raise source.error(f"{what} lies in another file. Pass the model's path instead.")
    # Symlinks are followed, as the Hugging Face cache is made of them.
    if Path(file).is_absolute() or ".." in Path(file).parts or not file.isprintable():
        raise source.error(f"{what} lies in {quoted(file)}, outside the model's folder")
    if file not in files:
        try:
            files[file] = Source(source.path.parent / file, source.stack)
        except InputError as error:
            raise source.error(f"its external data is missing: {error}") from None
    dtype, shape = np.dtype(helper.tensor_dtype_to_np_dtype(proto.data_type)), tuple(proto.dims)
    offset = int(fields.get("offset", 0))
    length = int(fields.get("length", files[file].size - offset))
    if dtype not in dtypes.BY_CODE.values():
        dtype, shape = np.dtype(np.uint8), (length,)
    if problem := shape_problem(shape, dtype):
        raise source.error(f"{what} {problem}")
    tensor = Tensor(name, dtype, shape, files[file].reader(offset))
    if offset < 0 or ("length" in fields and length != tensor.stored_bytes):
        raise source.error(f"{what} has an offset or a length that disagrees with its shape")
    files[file].require(offset + tensor.stored_bytes, what)
    return tensor


def _inline(name: str, proto: Any) -> Tensor:
    from onnx import helper, numpy_helper

    if np.dtype(helper.tensor_dtype_to_np_dtype(proto.data_type)) in dtypes.BY_CODE.values():
        return Tensor.of(name, numpy_helper.to_array(proto))
    packed = proto.raw_data or numpy_helper.from_array(numpy_helper.to_array(proto)).raw_data
    return Tensor.of(name, np.frombuffer(packed, np.uint8))


def _read(source: Source, options: Options) -> ParamFile:
    from google.protobuf.message import DecodeError

    try:
        import onnx
    except ImportError:
        raise source.error("reading an ONNX model needs: pip install 'crossrig[onnx]'") from None
    files: dict[str, Source] = {}
    try:
        model = onnx.ModelProto.FromString(source.head(min(source.size, _MOST_BYTES)))
        if not model.HasField("graph"):
            raise ValueError("it has no graph")
        tensors = [
            _external(source, name, proto, files)
            if proto.data_location == proto.EXTERNAL
            else _inline(name, proto)
            for graph in (model.graph, *model.functions)
            for name, proto in _protos(graph)
            if proto.data_type != proto.STRING
        ]
    except InputError:
        raise
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        text = f"it starts like an ONNX model, but is cut short or damaged: {error!s:.200}"
        raise source.error(text) from None
    beside = [each.path for each in files.values() if each.path]
    return ParamFile("onnx", distinct_names(tensors), source.path, beside=beside)


def _recognises(source: Source) -> bool:
    """There is no magic number. It starts with the IR's version, and then another known field."""
    return bool(re.match(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", source.head(3)))


READER = ParamsReader("onnx", (".onnx",), _recognises, _read)
