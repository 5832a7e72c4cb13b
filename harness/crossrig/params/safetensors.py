"""safetensors.

Its library maps a whole file to read the header, and builds a whole file in memory to write one.
So both are done here, and tests hold the results against the library's.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, BinaryIO, NoReturn

from crossrig.core import dtypes
from crossrig.core.errors import FormatError
from crossrig.params.base import Options, ParamFile, ParamsFormat
from crossrig.params.source import MAX_HEADER_BYTES, FileSource
from crossrig.params.tensor import Packed, Tensor, Unread, quoted, shape_problem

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
PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
"""The types narrower than a byte, which come as their bytes."""
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_WIDEST_FIRST = (
    "U64", "I64", "F64", "C64", "F32", "U32", "I32", "BF16", "F16", "U16", "I16", "F8_E5M2FNUZ",
    "F8_E4M3FNUZ", "F8_E8M0", "F8_E4M3", "F8_E5M2", "I8", "U8", "F6_E3M2", "F6_E2M3", "F4",
    "BOOL",
)  # fmt: skip
"""The library's order, which leaves every tensor aligned."""
_METADATA = "__metadata__"


def _invalid(source: FileSource, why: str) -> FormatError:
    return source.error(f"it is not a valid safetensors file: {why}")


def _read(source: FileSource, options: Options) -> ParamFile:
    source.require(8, "its header")
    order = options.fixed_order
    header_size = int.from_bytes(source.head(8), order)
    if header_size > MAX_HEADER_BYTES:
        raise source.error(
            f"its safetensors header claims {header_size:,} bytes; "
            f"the limit is {MAX_HEADER_BYTES:,}"
        )
    start = 8 + header_size
    source.require(start, "its header")
    header = _header(source, start)
    metadata = header.pop(_METADATA, None)
    metadata = {} if metadata is None else metadata
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise _invalid(source, f"{_METADATA} is not a map of text to text")
    weights, at = list[Tensor | Unread](), 0
    for begin, end, name, kind, shape in sorted(_entry(source, *each) for each in header.items()):
        if begin != at:
            raise _invalid(source, f"tensor {quoted(name)} overlaps another, or follows a hole")
        read = source.reader(start + begin)
        if kind in DTYPES:
            weights.append(Tensor(name, DTYPES[kind], shape, read, order))
        elif kind in PACKED_BITS:
            weights.append(Tensor.of_bytes(name, end - begin, read, Packed(kind, shape)))
        else:
            weights.append(Unread(name, f"has a dtype that crossrig lacks: {kind:.40}"))
        at = end
    source.require(start + at, "its data")
    if start + at < source.size:
        raise source.error(f"{source.size - start - at:,} trailing bytes follow the last tensor")
    return ParamFile.of_weights(
        "safetensors",
        weights,
        source.path,
        byteorder=order,
        metadata=dict(sorted(metadata.items())),
    )


def _header(source: FileSource, start: int) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise source.error(f"its header has the duplicate key {quoted(key)}")
        # Half of a surrogate pair is no text.
        "".join(each for pair in pairs for each in pair if isinstance(each, str)).encode()
        return members

    def no_constant(name: str) -> NoReturn:
        raise ValueError(f"{name} is not a number")

    try:
        text = source.head(start)[8:].decode()
        header = json.loads(text, object_pairs_hook=unique, parse_constant=no_constant)
    except FormatError:
        raise
    except RecursionError:
        raise _invalid(source, "its header nests too deep") from None
    except ValueError as error:
        raise _invalid(source, f"its header is not JSON ({error!s:.200})") from None
    if not isinstance(header, dict):
        raise _invalid(source, "its header is not a JSON object")
    return header


def _entry(source: FileSource, name: str, entry: Any) -> tuple[int, int, str, str, tuple[int, ...]]:
    what = f"tensor {quoted(name)}"
    match entry:
        case {"dtype": str(kind), "shape": list(extents), "data_offsets": [begin, end]} if all(
            type(each) is int for each in (*extents, begin, end)
        ):
            shape = tuple(extents)
        case _:
            raise _invalid(source, f"{what} lacks a dtype, a shape or two offsets")
    if problem := shape_problem(shape, DTYPES.get(kind, DTYPES["U8"])):
        raise source.error(f"{what} {problem}")
    bits = 8 * DTYPES[kind].itemsize if kind in DTYPES else PACKED_BITS.get(kind)
    if end < begin or (bits and 8 * (end - begin) != math.prod(shape) * bits):
        raise _invalid(source, f"the offsets of {what} disagree with its shape")
    return begin, end, name, kind, shape


def _as_written(tensor: Tensor) -> Packed:
    if tensor.packed and tensor.packed.type_name in PACKED_BITS:
        return tensor.packed
    return Packed(_NAMES[tensor.dtype], tensor.shape)


def _why_unwritable(tensor: Tensor, options: Options) -> str | None:
    if tensor.name == _METADATA:
        return "the format reserves that name"
    return None if tensor.dtype in DTYPES.values() else "the format has no such dtype"


def _write(tensors: Sequence[Tensor], out: BinaryIO, options: Options) -> None:
    tensors = sorted(tensors, key=lambda t: (_WIDEST_FIRST.index(_as_written(t).type_name), t.name))
    members: dict[str, Any] = {_METADATA: dict(options.metadata)} if options.metadata else {}
    at = 0
    for tensor in tensors:
        offsets = at, (at := at + tensor.stored_bytes)
        kind, shape = _as_written(tensor)
        members[tensor.name] = {"dtype": kind, "shape": shape, "data_offsets": offsets}
    header = json.dumps(members, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MAX_HEADER_BYTES:
        raise FormatError(
            f"cannot save as safetensors: the header passes {MAX_HEADER_BYTES:,} bytes"
        )
    out.write(len(header).to_bytes(8, options.fixed_order) + header)
    for tensor in tensors:
        out.writelines(tensor.chunks(options.fixed_order))


def _recognises(head: bytes) -> bool:
    """There is no magic number, but the length is never text, and the header is an object."""
    return not re.fullmatch(rb"[\s -~]*", head[3:8]) and head[8:].lstrip().startswith(b"{")


FORMAT = ParamsFormat("safetensors", ".safetensors", _recognises, _read, _why_unwritable, _write)
