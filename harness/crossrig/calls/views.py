"""An argument that reaches a function with strides and an offset, as a part of a larger buffer.

Its payload is: u64 byte offset, i64 strides[rank] in elements, and then the whole base.
"""

import math
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.core.errors import InputError
from crossrig_devices.targets import ByteOrder

TAKES_VIEWS = "crossrig.views"
"""A runner that exports this takes these arguments."""


@dataclass(frozen=True, eq=False)
class View:
    base: Array
    """Flat. The runner's guards go round all of it."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements. They may be 0 or negative."""
    offset: int
    """Of the first element, in elements."""

    def __post_init__(self) -> None:
        if self.base.ndim != 1 or len(self.shape) != len(self.strides):
            raise InputError("a view needs a flat base, and a stride for each axis")
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        high = self.offset + sum(reach for reach in reaches if reach > 0)
        if math.prod(self.shape) and not 0 <= low <= high < self.base.size:
            raise InputError(f"a view of shape {self.shape} reaches outside its base")

    @property
    def dtype(self) -> DType:
        return self.base.dtype

    @cached_property
    def values(self) -> Array:
        """Its elements, as an array of their own."""
        return np.asarray(self.base[places(self.shape, self.strides, self.offset)])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.values, dtype)

    def payload(self, order: ByteOrder) -> bytes:
        start = self.offset * self.base.itemsize
        head = struct.pack(f"<Q{len(self.strides)}q", start, *self.strides)
        return head + dtypes.to_bytes(self.base, order).tobytes()


def places(shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Array:
    """For each element, its index in the base."""
    found = np.full(shape, offset, np.int64)
    for index, stride in zip(np.indices(shape, sparse=True), strides, strict=True):
        found += index * stride
    return found


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Those of a row-major array."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
