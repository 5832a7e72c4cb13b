"""The weights of a TFLite model: each tensor that has data, in every subgraph.

A tensor's scales and zero points are weights too, as are the indices of a sparse one and the data
of a custom op, in which an accelerator's compiler leaves a whole model.

The file is a FlatBuffer. Only the few fields that lead to the weights are read, each within the
file's bounds, so a model of any size opens without being loaded.
"""

import math
import struct
from collections.abc import Iterator

from crossrig.core import dtypes
from crossrig.core.errors import InputError
from crossrig.params.base import Options, ParamFile, ParamsReader, distinct_names
from crossrig.params.source import MAX_HEADER_BYTES, MAX_TENSORS, FileSource
from crossrig.params.tensor import MAX_RANK, Packed, Tensor, Unread, quoted, shape_problem

_DTYPES = {
    code: dtypes.native(name)
    for code, name in {
        0: "float32", 1: "float16", 2: "int32", 3: "uint8", 4: "int64", 6: "bool", 7: "int16",
        8: "complex64", 9: "int8", 10: "float64", 11: "complex128", 12: "uint64", 15: "uint32",
        16: "uint16", 18: "bfloat16", 21: "float8_e4m3fn", 22: "float8_e5m2",
    }.items()
}  # fmt: skip
_PACKED = {5: "STRING", 17: "INT4", 19: "INT2", 20: "UINT4"}
_INDEX_DTYPES = {1: "int32", 2: "uint16", 3: "uint8"}

# The fields' numbers in TFLite's schema, a line for each table.
_SUBGRAPHS, _BUFFERS, _GROUPS, _EXTERNAL_BUFFERS = 2, 4, 8, 9
_TENSORS, _OPERATORS = 0, 3
_SHAPE, _TYPE, _BUFFER, _NAME, _QUANTISATION, _SPARSITY, _EXTERNAL_BUFFER = 0, 1, 2, 3, 4, 6, 10
_DATA, _OFFSET, _SIZE = 0, 1, 2
_ID, _GROUP, _EXTERNAL_OFFSET, _LENGTH, _PACKING = 0, 1, 2, 3, 4
_GROUP_NAME = 0
_SCALE, _ZERO_POINT, _DETAILS_KIND, _DETAILS = 2, 3, 4, 5
_CUSTOM_DETAILS, _CUSTOM_BYTES = 1, 0
_DIMENSIONS = 2
_SEGMENTS_KIND, _INDICES_KIND, _VALUES = 2, 4, 0
_CUSTOM_OPTIONS, _LARGE_OPTIONS_OFFSET, _LARGE_OPTIONS_SIZE = 5, 9, 10


class _Table:
    def __init__(self, source: FileSource, pointer: int) -> None:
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

    def table(self, field: int) -> "_Table | None":
        return _Table(self._source, at) if (at := self.place(field)) else None

    def text(self, field: int) -> str:
        return self.contents(field, 1, 1 << 20).decode(errors="replace")

    def numbers(self, field: int, name: str, dtype_name: str) -> Iterator[Tensor]:
        """A vector as a tensor, unless it is empty."""
        (start, count), dtype = self.vector(field), dtypes.native(dtype_name)
        if count:
            self._source.require(start + count * dtype.itemsize, f"tensor {quoted(name)}")
            yield Tensor(name, dtype, (count,), self._source.reader(start))

    def tables(self, field: int) -> Iterator["_Table"]:
        start, count = self.vector(field)[0], len(self.contents(field, 4, MAX_TENSORS)) // 4
        return (_Table(self._source, start + 4 * at) for at in range(count))


def _data(buffer: _Table) -> tuple[int, int]:
    """In a model of over 2 GiB, the data follows the FlatBuffer."""
    offset = buffer.number(_OFFSET, "Q")
    return (offset, buffer.number(_SIZE, "Q")) if offset > 1 else buffer.vector(_DATA)


def _tensor(source: FileSource, table: _Table, start: int, size: int, packing: str = "") -> Tensor:
    """`source` is the file that holds the data."""
    name, extents = table.text(_NAME), table.contents(_SHAPE, 4, MAX_RANK)
    what, code = f"tensor {quoted(name)}", table.number(_TYPE, "b")
    source.require(start + size, what)
    dtype, shape = _DTYPES.get(code), struct.unpack(f"<{len(extents) // 4}i", extents)
    if table.place(_SPARSITY):
        packing = "sparse"
    if dtype is None or packing:
        kind = dtype.name if dtype else _PACKED.get(code, f"type {code}")
        packed = Packed(f"{kind} ({packing})" if packing else kind, shape)
        return Tensor.of_bytes(name, size, source.reader(start), packed)
    if problem := shape_problem(shape, dtype):
        raise source.error(f"{what} {problem}")
    if math.prod(shape) * dtype.itemsize > size:
        raise source.error(f"{what} has {size:,} bytes, too few for {dtype} of shape {shape}")
    return Tensor(name, dtype, shape, source.reader(start))


def _scales_and_indices(table: _Table) -> Iterator[Tensor]:
    if quantisation := table.table(_QUANTISATION):
        name = table.text(_NAME)
        yield from quantisation.numbers(_SCALE, f"{name}.scale", "float32")
        yield from quantisation.numbers(_ZERO_POINT, f"{name}.zero_point", "int64")
        details = quantisation.table(_DETAILS)
        if details and quantisation.number(_DETAILS_KIND, "B") == _CUSTOM_DETAILS:
            yield from details.numbers(_CUSTOM_BYTES, f"{name}.quantization", "uint8")
    sparsity = table.table(_SPARSITY)
    for axis, dimension in enumerate(sparsity.tables(_DIMENSIONS) if sparsity else ()):
        for label, kind_field in {"segments": _SEGMENTS_KIND, "indices": _INDICES_KIND}.items():
            dtype_name = _INDEX_DTYPES.get(dimension.number(kind_field, "B"))
            if dtype_name and (vector := dimension.table(kind_field + 1)):
                name = f"{table.text(_NAME)}.{label}.{axis}"
                yield from vector.numbers(_VALUES, name, dtype_name)


class _Model:
    def __init__(self, source: FileSource) -> None:
        self._source, self._root = source, _Table(source, 0)
        if not self._root.vector(_SUBGRAPHS)[1]:
            raise source.error("it starts like a TFLite model, but has no graph. It is damaged.")
        self._buffers = [_data(buffer) for buffer in self._root.tables(_BUFFERS)]
        self._groups = list(self._root.tables(_GROUPS))
        self._external = {
            buffer.number(_ID, "I"): buffer for buffer in self._root.tables(_EXTERNAL_BUFFERS)
        }

    def weights(self) -> Iterator[Tensor | Unread]:
        tables = 0
        for graph_number, graph in enumerate(self._root.tables(_SUBGRAPHS)):
            tables += graph.vector(_TENSORS)[1] + graph.vector(_OPERATORS)[1]
            if tables > MAX_TENSORS:
                raise self._source.error(f"it has over {MAX_TENSORS:,} tensors and operators")
            for table in graph.tables(_TENSORS):
                yield from self._values(table)
                yield from _scales_and_indices(table)
            for number, operator in enumerate(graph.tables(_OPERATORS)):
                yield from self._custom_options(operator, f"operator.{graph_number}.{number}")

    def _values(self, table: _Table) -> Iterator[Tensor | Unread]:
        if (index := table.number(_BUFFER, "I")) >= max(len(self._buffers), 1):
            count = len(self._buffers)
            raise self._source.error(f"a tensor has buffer {index}, and there are {count}")
        if external_id := table.number(_EXTERNAL_BUFFER, "I"):
            yield self._in_another_file(table, external_id)
        elif index and self._buffers[index][1]:
            yield _tensor(self._source, table, *self._buffers[index])

    def _in_another_file(self, table: _Table, external_id: int) -> Tensor | Unread:
        """A group's name is a file's, or one that only the application can resolve."""
        buffer = self._external.get(external_id)
        if buffer is None or (group := buffer.number(_GROUP, "I")) >= len(self._groups):
            return Unread(table.text(_NAME), "lies in an external buffer that the model lacks")
        file_name = self._groups[group].text(_GROUP_NAME)
        try:
            file = self._source.sibling(file_name)
        except InputError as error:
            return Unread(table.text(_NAME), f"lies in {error}")
        start, size = buffer.number(_EXTERNAL_OFFSET, "Q"), buffer.number(_LENGTH, "Q")
        return _tensor(file, table, start, size, buffer.text(_PACKING))

    def _custom_options(self, operator: _Table, owner: str) -> Iterator[Tensor]:
        name = f"{owner}.custom_options"
        yield from operator.numbers(_CUSTOM_OPTIONS, name, "uint8")
        if (start := operator.number(_LARGE_OPTIONS_OFFSET, "Q")) > 1:
            size = operator.number(_LARGE_OPTIONS_SIZE, "Q")
            self._source.require(start + size, f"tensor {quoted(name)}")
            yield Tensor.of_bytes(name, size, self._source.reader(start))


def _read(source: FileSource, options: Options) -> ParamFile:
    weights: list[Tensor | Unread] = []
    named = 0
    for weight in _Model(source).weights():
        weights.append(weight)
        named += len(weight.name)
        if len(weights) > MAX_TENSORS or named > MAX_HEADER_BYTES:
            raise source.error(f"it has over {MAX_TENSORS:,} tensors, or their names are too long")
    return ParamFile.of_weights(
        "tflite", distinct_names(weights), source.path, beside=source.sibling_paths
    )


READER = ParamsReader("tflite", (".tflite",), lambda source: source.head(8)[4:] == b"TFL3", _read)
