"""TVM's params format."""

import math
import struct
from collections.abc import Sequence
from typing import BinaryIO

from crossrig.core import dtypes
from crossrig.core.dtypes import DType
from crossrig.params.base import Options, ParamFile, ParamsFormat
from crossrig.params.source import Cursor, FileSource
from crossrig.params.tensor import MAX_RANK, Tensor, Unread, quoted, shape_problem

FILE_MAGIC = 0xF7E58D4F05049CB7
TENSOR_MAGIC = 0xDD5E40F096B4A13F
CPU = 1
OLD_BOOL = (1, 1)

_TENSOR_HEAD = "QQiiiBBH"
_LEAST_BYTES_A_TENSOR = 48
_PREFIXES = {"little": "<", "big": ">"}
_BOOL = dtypes.BY_CODE[6, 8]
_BEFORE_0_21 = {
    **{code: dtype for code, dtype in dtypes.BY_CODE.items() if code[0] < 6},
    (6, 8): dtypes.native("float8_e4m3fn"),
    (7, 8): dtypes.native("float8_e5m2"),
}


def _dtypes(options: Options) -> dict[tuple[int, int], DType]:
    """Both bools can be read. The one to write comes first."""
    table = _BEFORE_0_21 if options.tvm_before(0, 21) else dtypes.BY_CODE
    old = {OLD_BOOL: _BOOL}
    return old | table if options.tvm_before(0, 23) else table | old


def _read(source: FileSource, options: Options) -> ParamFile:
    cursor = Cursor(source, _PREFIXES[options.fixed_order])
    if cursor.unpack("QQ", "its header")[0] != FILE_MAGIC:
        raise source.error("it does not start with the magic number of TVM params")
    count = cursor.count(_LEAST_BYTES_A_TENSOR, "tensors")
    names = [cursor.text("a tensor's name") for _ in range(count)]
    (again,) = cursor.unpack("Q", "its header")
    if again != count:
        raise source.error(f"the counts disagree: it has {count:,} names but {again:,} tensors")
    known = _dtypes(options)
    tensors = [_read_tensor(cursor, name, known) for name in names]
    if cursor.at != source.size:
        raise source.error(f"{source.size - cursor.at:,} trailing bytes follow the last tensor")
    return ParamFile.of_weights("tvm", tensors, source.path, byteorder=options.fixed_order)


def _read_tensor(cursor: Cursor, name: str, known: dict[tuple[int, int], DType]) -> Tensor | Unread:
    source, what = cursor.source, f"tensor {quoted(name)}"
    magic, _, device, _, rank, code, bits, lanes = cursor.unpack(_TENSOR_HEAD, what)
    if magic != TENSOR_MAGIC:
        raise source.error(f"{what} has the wrong magic number: {magic:#018x}")
    if device != CPU:
        raise source.error(f"{what} is on device type {device}, but TVM saves only CPU tensors")
    if not 0 <= rank <= MAX_RANK:
        raise source.error(f"{what} has rank {rank}; the limit is {MAX_RANK}")
    dtype = known.get((code, bits))
    if dtype is None or not lanes:
        cursor.skip(cursor.unpack(f"{rank}qQ", what)[-1], what)
        kind = f"code {code}, {bits} bits, {lanes} lanes"
        return Unread(name, f"has a dtype that crossrig lacks: {kind}")
    shape = cursor.unpack(f"{rank}q", what) + ((lanes,) if lanes > 1 else ())
    if problem := shape_problem(shape, dtype):
        raise source.error(f"{what} {problem}")
    (size,) = cursor.unpack("q", what)
    needed = math.prod(shape) * dtype.itemsize
    if size != needed and size * lanes == needed:
        raise source.error(
            f"{what} has lost data: it has {lanes} lanes, and the TVM that saved it wrote only "
            f"{size:,} of its {needed:,} bytes. Save it again with the lanes as a last dimension."
        )
    if size != needed:
        raise source.error(
            f"{what} has a size of {size:,} bytes, but {dtype} of shape {shape} needs {needed:,}"
        )
    tensor = Tensor(
        name, dtype, shape, source.reader(cursor.at), "big" if cursor.order == ">" else "little"
    )
    cursor.skip(size, what)
    if (code, bits) != OLD_BOOL and tensor.has_odd_bools():
        raise source.error(
            f"{what} is a bool, but has bytes other than 0 and 1. Up to TVM 0.20 its dtype code "
            "meant float8_e4m3fn. If such a TVM wrote it, pass tvm_version='0.20' to "
            "load_param_dict, or --tvm-version 0.20 to `crossrig params`."
        )
    return tensor


def _code(dtype: DType, options: Options) -> tuple[int, int] | None:
    return next((code for code, each in _dtypes(options).items() if each == dtype), None)


def _why_unwritable(tensor: Tensor, options: Options) -> str | None:
    return None if _code(tensor.dtype, options) else f"TVM {options.tvm_version} has no such dtype"


def _write(tensors: Sequence[Tensor], out: BinaryIO, options: Options) -> None:
    order = _PREFIXES[options.fixed_order]
    out.write(struct.pack(f"{order}QQQ", FILE_MAGIC, 0, len(tensors)))
    for tensor in tensors:
        name = tensor.name.encode()
        out.write(struct.pack(f"{order}Q", len(name)) + name)
    out.write(struct.pack(f"{order}Q", len(tensors)))
    for tensor in tensors:
        rank, code = len(tensor.shape), _code(tensor.dtype, options)
        assert code
        out.write(struct.pack(order + _TENSOR_HEAD, TENSOR_MAGIC, 0, CPU, 0, rank, *code, 1))
        out.write(struct.pack(f"{order}{rank}qq", *tensor.shape, tensor.stored_bytes))
        out.writelines(tensor.chunks(options.fixed_order))


def _recognises(head: bytes) -> bool:
    return head.startswith(struct.pack("<Q", FILE_MAGIC))


FORMAT = ParamsFormat("tvm", ".params", _recognises, _read, _why_unwritable, _write)
