"""GGUF, in either byte order.

The `gguf` package writes headers, and knows the quantised types. Headers are read here because
its reader never checks a count against the file's size, so a damaged one fills the memory.
"""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

from crossrig.core import dtypes
from crossrig.params.base import Options, ParamFile, ParamsFormat
from crossrig.params.quants import all_quants, has_big_endian_form
from crossrig.params.source import Cursor, FileSource
from crossrig.params.tensor import MAX_RANK, Tensor, Unread, quoted, shape_problem
from crossrig_devices.targets import ByteOrder

DTYPES = {
    code: dtypes.native(name)
    for code, name in {
        0: "float32", 1: "float16", 24: "int8", 25: "int16", 26: "int32", 27: "int64",
        28: "float64", 30: "bfloat16",
    }.items()
}  # fmt: skip
SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
UINT32, STRING, ARRAY = 4, 8, 9
ALIGNMENT_KEY = "general.alignment"
DEFAULT_ALIGNMENT = 32
MAX_ARRAY_DEPTH = 16

_CODES = {dtype: code for code, dtype in DTYPES.items()}


class MetadataValue(NamedTuple):
    """A metadata value with its type. Strings are bytes, as tokens need not be UTF-8."""

    kind: int
    value: Any
    item_kind: int | None = None

    def __str__(self) -> str:
        if self.kind == ARRAY:
            return f"[{len(self.value):,} values]"
        return self.value.decode(errors="replace") if self.kind == STRING else str(self.value)


def writable(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The package's writer takes no empty array, and guesses the types in a nested one."""
    kept = dict(metadata)
    for key, stored in metadata.items():
        is_array = isinstance(stored, MetadataValue) and stored.kind == ARRAY
        if is_array and (len(stored.value) == 0 or stored.item_kind == ARRAY):
            del kept[key]
    return kept


class _Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    code: int
    offset: int


def _read(source: FileSource, options: Options) -> ParamFile:
    order: ByteOrder = "big" if source.head(6)[4:] == b"\0\0" else "little"
    cursor = Cursor(source, ">" if order == "big" else "<")
    magic, version = cursor.unpack("4sI", "its header")
    if magic != b"GGUF":
        raise source.error(f"it starts with {magic!r}, not with the magic number of GGUF")
    if version not in (2, 3):
        raise source.error(f"it is GGUF version {version}, and crossrig reads 2 and 3")
    count, keys = cursor.count(24, "tensors"), cursor.count(13, "metadata keys")
    metadata = {}
    for _ in range(keys):
        key = cursor.text("a metadata key")
        what = f"the metadata {quoted(key)}"
        metadata[key] = _read_value(cursor, cursor.unpack("I", what)[0], what)
    kind, alignment, _ = metadata.get(ALIGNMENT_KEY, MetadataValue(UINT32, DEFAULT_ALIGNMENT))
    if kind != UINT32 or alignment.bit_count() != 1:
        raise source.error(f"{ALIGNMENT_KEY} is not a uint32 power of two")
    entries = [_read_entry(cursor) for _ in range(count)]
    start = cursor.at + -cursor.at % alignment

    weights = [_tensor(source, entry, start, order) for entry in entries]
    end = 0
    for offset, size, name in sorted(
        (entry.offset, weight.stored_bytes if isinstance(weight, Tensor) else 0, weight.name)
        for entry, weight in zip(entries, weights, strict=True)
    ):
        what = f"tensor {quoted(name)}"
        source.require(start + offset + size, what)
        if offset % alignment:
            raise source.error(f"{what} is at offset {offset}, which is not aligned to {alignment}")
        if size and offset < end:
            raise source.error(f"{what} overlaps another")
        end = max(end, offset + size)
    # Nothing else shows a count of tensors that is too low.
    ends_unread = any(
        isinstance(weight, Unread) and entry.offset >= end
        for entry, weight in zip(entries, weights, strict=True)
    )
    if not ends_unread and (spare := source.size - start - end - -end % alignment) > 0:
        raise source.error(f"{spare:,} trailing bytes follow the last tensor")
    return ParamFile.of_weights("gguf", weights, source.path, byteorder=order, metadata=metadata)


def _tensor(source: FileSource, entry: _Entry, start: int, order: ByteOrder) -> Tensor | Unread:
    name, shape, code, offset = entry
    what = f"tensor {quoted(name)}"
    quant = None if code in DTYPES else all_quants().get(code)
    if not quant and code not in DTYPES:
        return Unread(name, f"has the unknown type {code}")
    dtype = DTYPES[0 if quant else code]
    if problem := shape_problem(shape, dtype):
        raise source.error(f"{what} {problem}")
    if quant and (not shape or shape[-1] % quant.values):
        raise source.error(f"{what} has shape {shape}: its rows are not whole {quant.name} blocks")
    return Tensor(name, dtype, shape, source.reader(start + offset), order, quant)


def _read_entry(cursor: Cursor) -> _Entry:
    name = cursor.text("a tensor's name")
    what = f"tensor {quoted(name)}"
    (rank,) = cursor.unpack("I", what)
    if rank > MAX_RANK:
        raise cursor.source.error(f"{what} has rank {rank}; the limit is {MAX_RANK}")
    *dimensions, code, offset = cursor.unpack(f"{rank}qIQ", what)
    return _Entry(name, tuple(reversed(dimensions)), code, offset)


def _read_value(cursor: Cursor, kind: int, what: str, depth: int = 0) -> MetadataValue:
    if kind in SCALARS:
        return MetadataValue(kind, cursor.unpack(SCALARS[kind], what)[0])
    if kind == STRING:
        return MetadataValue(kind, cursor.string(what))
    if kind != ARRAY:
        raise cursor.source.error(f"{what} has the unknown type {kind}")
    if depth == MAX_ARRAY_DEPTH:
        raise cursor.source.error(f"{what} nests arrays more than {MAX_ARRAY_DEPTH} deep")
    item_kind, count = cursor.unpack("IQ", what)
    if item_kind in SCALARS:
        dtype = np.dtype(cursor.order + SCALARS[item_kind])
        data = cursor.take(count * dtype.itemsize, what)
        return MetadataValue(kind, np.frombuffer(data, dtype), item_kind)
    cursor.require(count * 8, what)
    items = [_read_value(cursor, item_kind, what, depth + 1).value for _ in range(count)]
    return MetadataValue(kind, items, item_kind)


def _why_unwritable(tensor: Tensor, options: Options) -> str | None:
    if not tensor.quant:
        return None if tensor.dtype in _CODES else "the format has no such dtype"
    if tensor.byteorder != options.byteorder and not has_big_endian_form(tensor.quant.name):
        return "the type has no big-endian form"
    return None


def _write(tensors: Sequence[Tensor], out: BinaryIO, options: Options) -> None:
    import gguf

    writer = gguf.GGUFWriter(None, "unknown", endianess=gguf.GGUFEndian[options.byteorder.upper()])
    if options.metadata:
        writer.kv_data[0].clear()
    for key, (kind, value, item_kind) in options.metadata.items():
        if key == ALIGNMENT_KEY:
            writer.add_custom_alignment(value)
            continue
        plain = value.tolist() if isinstance(value, np.ndarray) else value
        item_type = None if item_kind is None else gguf.GGUFValueType(item_kind)
        writer.add_key_value(key, plain, gguf.GGUFValueType(kind), item_type)
    for tensor in tensors:
        # The package only writes the number, so it may be one that its enum lacks.
        code: Any = tensor.quant.code if tensor.quant else _CODES[tensor.dtype]
        writer.add_tensor_info(tensor.name, tensor.shape, tensor.dtype, tensor.stored_bytes, code)
    writer.fout, writer.state = [cast(Any, out)], gguf.WriterState.EMPTY
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.write_padding(out, out.tell())
    for tensor in tensors:
        out.writelines(tensor.chunks(options.byteorder))
        writer.write_padding(out, tensor.stored_bytes)


FORMAT = ParamsFormat(
    "gguf",
    ".gguf",
    lambda head: head.startswith(b"GGUF"),
    _read,
    _why_unwritable,
    _write,
    byteorders=("little", "big"),
    quantised=True,
)
