"""NumPy's .npy: one array, with no name. Nothing is ever unpickled."""

import functools
import io
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import IO

import numpy as np
from numpy.lib import format as npy

from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.core.errors import FormatError
from crossrig.params.base import Options, ParamFile, ParamsFormat
from crossrig.params.source import FileSource
from crossrig.params.tensor import Tensor, Unread, quoted, shape_problem
from crossrig_devices.targets import ByteOrder

UNNAMED = "arr_0"
"""What `numpy.savez` calls its first array."""
MAX_HEADER_BYTES = 10_000
"""NumPy's own limit."""

_Read = Callable[[int, int], Array]


def read_array(source: FileSource, name: str, size: int, read: _Read) -> Tensor | Unread:
    """Describes the .npy file of `size` bytes that `read` gives."""
    what = f"array {quoted(name)}"
    head = io.BytesIO(read(0, min(size, 12 + MAX_HEADER_BYTES)).tobytes())
    try:
        shape, fortran, stored = _read_header(head)
    except Exception as error:  # The header is a Python literal, whose parser raises many kinds.
        if str(error).startswith("EOF") and size < MAX_HEADER_BYTES:
            raise source.cut_short(f"the header of {what}") from None
        raise source.error(f"{what} has a damaged header: {error!s:.200}") from None
    if stored.hasobject:
        return Unread(name, "is a pickle of Python objects, and crossrig never unpickles")
    dtype = dtypes.native(stored)
    if dtype not in dtypes.BY_CODE.values():
        hint = ". NumPy saves bfloat16 and float8 as such bare bytes" if dtype.kind == "V" else ""
        return Unread(name, f"has a dtype that crossrig lacks: {stored.str}{hint}")
    if problem := shape_problem(shape, dtype):
        raise source.error(f"{what} {problem}")
    start, length = head.tell(), math.prod(shape) * dtype.itemsize
    if start + length > size:
        raise source.cut_short(what, source.size - size + start + length)
    if start + length < size:
        raise source.error(f"{size - start - length:,} trailing bytes follow {what}")

    def read_data(offset: int, count: int) -> Array:
        if fortran:
            return _row_major(read, start, dtype, shape)[offset : offset + count].copy()
        return read(start + offset, count)

    source.stack.callback(_row_major.cache_clear)
    other: ByteOrder = "big" if sys.byteorder == "little" else "little"
    return Tensor(name, dtype, shape, read_data, sys.byteorder if stored.isnative else other)


def _read_header(head: IO[bytes]) -> tuple[tuple[int, ...], bool, DType]:
    major, minor = npy.read_magic(head)
    if major not in (1, 2, 3) or minor:
        raise ValueError(f"unknown version {major}.{minor}")
    with warnings.catch_warnings(action="ignore"):  # about headers from Python 2
        # Version 3 differs from 2 only in the field names of records.
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read(head)
    return tuple(map(int, shape)), fortran, dtype


@functools.lru_cache(maxsize=1)
def _row_major(read: _Read, start: int, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A row of a Fortran-order array is spread over all of it, so the last one read is kept."""
    items = read(start, math.prod(shape) * dtype.itemsize).view(f"V{dtype.itemsize}")
    return items.reshape(shape, order="F").ravel().view(np.uint8)


def _read(source: FileSource, options: Options) -> ParamFile:
    name = source.path.stem.encode(errors="replace").decode() if source.path else UNNAMED
    tensor = read_array(source, name, source.size, source.reader(0))
    if isinstance(tensor, Unread):  # It is all that the file holds.
        raise source.error(str(tensor))
    return ParamFile("npy", [tensor], source.path, tensor.byteorder)


def why_unwritable(tensor: Tensor, options: Options) -> str | None:
    if tensor.dtype.type.__module__ != "numpy":
        return "NumPy would store bare bytes and lose the dtype"
    return None


def write_array(tensor: Tensor, out: IO[bytes], options: Options) -> None:
    stored = tensor.dtype.newbyteorder(options.byteorder)
    header = {"descr": stored.str, "fortran_order": False, "shape": tensor.shape}
    npy.write_array_header_1_0(out, header)
    for chunk in tensor.chunks(options.byteorder):
        out.write(chunk)


def _write(tensors: Sequence[Tensor], out: IO[bytes], options: Options) -> None:
    if len(tensors) != 1:
        raise FormatError(f"an .npy file holds one tensor, not {len(tensors)}. Use npz.")
    write_array(tensors[0], out, options)


FORMAT = ParamsFormat(
    "npy",
    ".npy",
    lambda head: head.startswith(npy.MAGIC_PREFIX),
    _read,
    why_unwritable,
    _write,
    byteorders=("little", "big"),
)
