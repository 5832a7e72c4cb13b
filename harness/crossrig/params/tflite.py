"""The weights of a TFLite model: each tensor that has a buffer, in every subgraph.

The file is a FlatBuffer. Only the few fields that lead to the weights are read, each within the
file's bounds, so a model of any size opens without being loaded.
"""

import math
import struct
from collections.abc import Iterator

from crossrig.core import dtypes
from crossrig.params.base import Options, ParamFile, ParamsReader, distinct_names
from crossrig.params.source import MAX_HEADER_BYTES, MAX_TENSORS, Source
from crossrig.params.tensor import MAX_RANK, Tensor, quoted, shape_problem

_DTYPES = {
    code: dtypes.native(name)
    for code, name in {
        0: "float32", 1: "float16", 2: "int32", 3: "uint8", 4: "int64", 6: "bool", 7: "int16",
        8: "complex64", 9: "int8", 10: "float64", 11: "complex128", 12: "uint64", 15: "uint32",
        16: "uint16", 18: "bfloat16",
    }.items()
}  # fmt: skip
# The fields' numbers in TFLite's schema.
_SUBGRAPHS, _BUFFERS = 2, 4
_TENSORS = 0
_SHAPE, _TYPE, _BUFFER, _NAME, _SPARSITY = 0, 1, 2, 3, 6
_DATA, _OFFSET, _SIZE = 0, 1, 2


class _Table:
    def __init__(self, source: Source, pointer: int) -> None:
        """`pointer` is the place of the offset that leads to it."""
        self._source = source
        self._at = pointer + self._number(pointer, "I")
        self._slots = self._at - self._number(self._at, "i")

    def _bytes(self, at: int, size: int) -> bytes:
        if at < 0:
            raise self._source.error("it is a damaged TFLite model: an offset is negative")
        self._source.require(at + size, "its tables")
        self._source.file.seek(at)
        return self._source.file.read(size)

    def _number(self, at: int, code: str) -> int:
        return int(struct.unpack(f"<{code}", self._bytes(at, struct.calcsize(f"<{code}")))[0])

    def place(self, field: int) -> int:
        """0 if the field is absent."""
        slot = 4 + 2 * field
        offset = slot < self._number(self._slots, "H") and self._number(self._slots + slot, "H")
        return self._at + offset if offset else 0

    def number(self, field: int, code: str) -> int:
        return self._number(at, code) if (at := self.place(field)) else 0

    def vector(self, field: int) -> tuple[int, int]:
        """Its start and its count."""
        if not (at := self.place(field)):
            return 0, 0
        at += self._number(at, "I")
        return at + 4, self._number(at, "I")

    def contents(self, field: int, width: int, most: int) -> bytes:
        start, count = self.vector(field)
        if count > most:
            raise self._source.error(f"it has a list of {count:,} items; the limit is {most:,}")
        return self._bytes(start, count * width)

    def tables(self, field: int) -> Iterator["_Table"]:
        start, count = self.vector(field)[0], len(self.contents(field, 4, MAX_TENSORS)) // 4
        return (_Table(self._source, start + 4 * at) for at in range(count))


def _data(buffer: _Table) -> tuple[int, int]:
    """In a model of over 2 GiB, the data follows the FlatBuffer."""
    offset = buffer.number(_OFFSET, "Q")
    return (offset, buffer.number(_SIZE, "Q")) if offset > 1 else buffer.vector(_DATA)


def _tensor(source: Source, table: _Table, start: int, size: int) -> Tensor:
    name = table.contents(_NAME, 1, 1 << 20).decode(errors="replace")
    what, extents = f"tensor {quoted(name)}", table.contents(_SHAPE, 4, MAX_RANK)
    source.require(start + size, what)
    dtype, shape = (
        _DTYPES.get(table.number(_TYPE, "b")),
        struct.unpack(f"<{len(extents) // 4}i", extents),
    )
    if dtype is None or table.place(_SPARSITY):
        dtype, shape = dtypes.native("uint8"), (size,)
    if problem := shape_problem(shape, dtype):
        raise source.error(f"{what} {problem}")
    if math.prod(shape) * dtype.itemsize > size:
        raise source.error(f"{what} has {size:,} bytes, too few for {dtype} of shape {shape}")
    return Tensor(name, dtype, shape, source.reader(start))


def _read(source: Source, options: Options) -> ParamFile:
    model = _Table(source, 0)
    if not model.vector(_SUBGRAPHS)[1]:
        raise source.error("it starts like a TFLite model, but has no graph. It is damaged.")
    buffers = [_data(each) for each in model.tables(_BUFFERS)]
    tensors, named = [], 0
    every = (table for graph in model.tables(_SUBGRAPHS) for table in graph.tables(_TENSORS))
    for count, table in enumerate(every):
        if count >= MAX_TENSORS or named > MAX_HEADER_BYTES:
            raise source.error(f"it has over {MAX_TENSORS:,} tensors, or their names are too long")
        if (index := table.number(_BUFFER, "I")) >= max(len(buffers), 1):
            raise source.error(f"a tensor has buffer {index}, and there are {len(buffers)}")
        if index and buffers[index][1]:
            tensors.append(_tensor(source, table, *buffers[index]))
            named += len(tensors[-1].name)
    return ParamFile("tflite", distinct_names(tensors), source.path)


READER = ParamsReader("tflite", (".tflite",), lambda source: source.head(8)[4:] == b"TFL3", _read)
