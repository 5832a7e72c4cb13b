"""A tensor of a file, readable a part at a time."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.core.errors import FormatError, InputError
from crossrig.params.quants import Quant
from crossrig_devices.targets import ByteOrder

MAX_RANK = 64
CHUNK_VALUES = 1 << 20


def quoted(name: str) -> str:
    return repr(name[:80]) + ("..." if len(name) > 80 else "")


def shape_problem(shape: tuple[int, ...], dtype: DType) -> str | None:
    """Why no array can have this shape, if none can."""
    if len(shape) > MAX_RANK:
        return f"has rank {len(shape)}; the limit is {MAX_RANK}"
    if any(extent < 0 for extent in shape):
        return f"has a negative dimension: {shape}"
    if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        return f"has the impossible shape {shape}"
    return None


class Packed(NamedTuple):
    """What a tensor is in its file, where NumPy has no such dtype and it comes as its bytes."""

    type_name: str
    shape: tuple[int, ...]


class Unread(NamedTuple):
    """Weights that a file has, and that crossrig cannot give."""

    name: str
    why: str
    """Completes "tensor NAME ..."."""

    def __str__(self) -> str:
        return f"tensor {quoted(self.name)} {self.why}"


@dataclass(frozen=True)
class Tensor:
    """Ranges count values in row-major order. A quantised tensor's hold whole blocks."""

    name: str
    dtype: DType
    """In the host's order; float32 if quantised."""
    shape: tuple[int, ...]
    read: Callable[[int, int], Array]
    """(offset, size) -> a new uint8 array of that many stored bytes."""
    byteorder: ByteOrder = "little"
    quant: Quant | None = None
    packed: Packed | None = None

    @classmethod
    def of(cls, name: str, value: Any) -> "Tensor":
        if not isinstance(name, str):
            raise FormatError(f"a tensor's name is text, not {name!r:.80}")
        try:
            name.encode()
            # The tensors of TVM and PyTorch have numpy().
            array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
            dtype = dtypes.BY_CODE[dtypes.dlpack_code(array.dtype)]
        except (InputError, TypeError, ValueError) as error:
            raise FormatError(f"cannot save tensor {quoted(name)}: {error}") from None

        @functools.cache
        def stored() -> Array:
            # NumPy takes any byte but 0 as true, and no format does.
            values = array.view(np.uint8) != 0 if dtype.kind == "b" else array
            return dtypes.to_bytes(values, "little")

        return cls(name, dtype, array.shape, lambda at, size: stored()[at : at + size].copy())

    @classmethod
    def of_bytes(
        cls, name: str, size: int, read: Callable[[int, int], Array], packed: Packed | None = None
    ) -> "Tensor":
        return cls(name, np.dtype(np.uint8), (size,), read, packed=packed)

    @property
    def declared(self) -> Packed:
        """Its type and its shape, as its file states them."""
        return self.packed or Packed(self.type_name, self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type_name(self) -> str:
        return self.quant.name if self.quant else self.dtype.name

    @property
    def stored_bytes(self) -> int:
        return self._offset(self.size)

    def _offset(self, values: int) -> int:
        if self.quant:
            return values // self.quant.values * self.quant.bytes
        return values * self.dtype.itemsize

    def ranges(self, step: int = CHUNK_VALUES) -> Iterator[tuple[int, int]]:
        size = self.size
        return ((start, min(start + step, size)) for start in range(0, size, step))

    def stored(self, start: int, stop: int, order: ByteOrder) -> Array:
        """The bytes that a file of that order would hold."""
        data = self.read(self._offset(start), self._offset(stop - start))
        if order == self.byteorder:
            return data
        if self.quant:
            return self.quant.swap(data)
        data.view(f"u{dtypes.swap_unit(self.dtype)}").byteswap(inplace=True)
        return data

    def chunks(self, order: ByteOrder) -> Iterator[memoryview]:
        return (self.stored(start, stop, order).data for start, stop in self.ranges())

    def values(self, start: int, stop: int) -> Array:
        """Flat, in the host's order."""
        data = self.stored(start, stop, sys.byteorder)
        return self.quant.dequantise(data) if self.quant else data.view(self.dtype)

    def array(self) -> Array:
        if self.size <= CHUNK_VALUES:
            return self.values(0, self.size).reshape(self.shape)
        try:
            flat = np.empty(self.size, self.dtype)
        except MemoryError:
            raise FormatError(f"tensor {quoted(self.name)} does not fit in memory") from None
        for start, stop in self.ranges():
            flat[start:stop] = self.values(start, stop)
        return flat.reshape(self.shape)

    def has_odd_bools(self) -> bool:
        return self.dtype.kind == "b" and any(
            self.stored(start, stop, "little").max() > 1 for start, stop in self.ranges()
        )

    def part(self, start: int, shape: tuple[int, ...]) -> "Tensor":
        """The values from `start` on, read now, as a tensor of their own."""
        data = self.stored(start, start + math.prod(shape), self.byteorder)
        return dataclasses.replace(
            self, shape=shape, read=lambda at, n: data[at : at + n].copy(), packed=None
        )

    def widened(self, dtype: DType) -> "Tensor":
        def read(offset: int, size: int) -> Array:
            values = self.values(offset // dtype.itemsize, (offset + size) // dtype.itemsize)
            return dtypes.widened(values, dtype).view(np.uint8)

        return Tensor(self.name, dtype, self.shape, read, sys.byteorder)

    def dequantised(self) -> "Tensor":
        if not (quant := self.quant):
            return self

        def read(offset: int, size: int) -> Array:
            block = quant.values * self.dtype.itemsize
            first, last = offset // block, -(-(offset + size) // block)
            data = self.values(first * quant.values, last * quant.values).view(np.uint8)
            return data[offset % block :][:size]

        return Tensor(self.name, self.dtype, self.shape, read, sys.byteorder)
