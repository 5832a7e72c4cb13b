"""safetensors. Its library checks and writes the header; NumPy moves the data."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, BinaryIO

import safetensors

from crossrig.core import dtypes
from crossrig.core.errors import FormatError
from crossrig.params.base import Options, ParamFile, ParamsFormat
from crossrig.params.source import MAX_HEADER_BYTES, Source
from crossrig.params.tensor import Tensor, quoted, shape_problem

DTYPES = {
    **{f"F{bits}": dtypes.native(f"float{bits}") for bits in (32, 16, 64)},
    **{f"I{bits}": dtypes.native(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": dtypes.native(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "BF16": dtypes.native("bfloat16"),
    "BOOL": dtypes.native("bool"),
    "C64": dtypes.native("complex64"),
    "F8_E4M3": dtypes.native("float8_e4m3fn"),
    "F8_E5M2": dtypes.native("float8_e5m2"),
    "F8_E4M3FNUZ": dtypes.native("float8_e4m3fnuz"),
    "F8_E5M2FNUZ": dtypes.native("float8_e5m2fnuz"),
    "F8_E8M0": dtypes.native("float8_e8m0fnu"),
}


def _read(source: Source, options: Options) -> ParamFile:
    header_size = int.from_bytes(source.head(8), "little")
    if header_size > MAX_HEADER_BYTES:
        raise source.error(
            f"its safetensors header claims {header_size:,} bytes; "
            f"the limit is {MAX_HEADER_BYTES:,}"
        )
    start = 8 + header_size
    source.require(start, "its header")
    try:
        with safetensors.safe_open(source.on_disk(), "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            entries = [(name, s.get_dtype(), tuple(s.get_shape())) for name, s in slices.items()]
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        if "incomplete metadata" in str(error):
            raise _wrong_length(source, start) from None
        raise source.error(f"it is not a valid safetensors file: {error!s:.300}") from None
    _header(source, start)
    tensors = []
    # The library has checked that the tensors lie end to end, in this order.
    for name, kind, shape in entries:
        if kind not in DTYPES:
            raise source.error(f"tensor {quoted(name)} has a dtype that crossrig lacks: {kind}")
        if problem := shape_problem(shape, DTYPES[kind]):
            raise source.error(f"tensor {quoted(name)} {problem}")
        tensors.append(Tensor(name, DTYPES[kind], shape, source.reader(start)))
        start += tensors[-1].stored_bytes
    return ParamFile("safetensors", tensors, source.path, metadata=dict(sorted(metadata.items())))


def _header(source: Source, start: int) -> Any:
    """One that the library has accepted, which it does even if a key comes twice."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise source.error(f"its header has the duplicate key {quoted(key)}")
        return members

    return json.loads(source.head(start)[8:], object_pairs_hook=unique)


def _wrong_length(source: Source, start: int) -> FormatError:
    """The library accepted the header, and does not say whether the rest is too short or long."""
    header = _header(source, start)
    header.pop("__metadata__", None)
    end = start + max((entry["data_offsets"][1] for entry in header.values()), default=0)
    if end > source.size:
        return source.cut_short("its data", end)
    return source.error(f"{source.size - end:,} trailing bytes follow the last tensor")


def _why_unwritable(tensor: Tensor, options: Options) -> str | None:
    if tensor.name == "__metadata__":
        return "the format reserves that name"
    return None if tensor.dtype in DTYPES.values() else "the format has no such dtype"


def _write(tensors: Sequence[Tensor], out: BinaryIO, options: Options) -> None:
    # The library takes bare addresses, so `data` has to outlive the call.
    data = [tensor.stored(0, tensor.size, "little") for tensor in tensors]
    specs = {
        tensor.name: safetensors.TensorSpec(
            dtype=tensor.dtype.name,
            shape=tensor.shape,
            data_ptr=stored.ctypes.data,
            data_len=stored.size,
        )
        for tensor, stored in zip(tensors, data, strict=True)
    }
    try:
        out.write(safetensors.serialize(specs, dict(options.metadata) or None))
    except safetensors.SafetensorError as error:
        raise FormatError(f"cannot save as safetensors: {error}") from None


def _recognises(head: bytes) -> bool:
    """There is no magic number, but the length is never text, and the header is an object."""
    return not re.fullmatch(rb"[\s -~]*", head[3:8]) and head[8:].lstrip().startswith(b"{")


FORMAT = ParamsFormat("safetensors", ".safetensors", _recognises, _read, _why_unwritable, _write)
