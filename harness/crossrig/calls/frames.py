"""Reads the frames that a runner writes, as `wire` describes them.

Output arrives in pieces that may end anywhere. Most calls in a batch return outputs of the same
dtypes and shapes, so their frames have equal heads. A head is parsed once into a layout, and a run
of frames that share it is converted by NumPy in one go. A large frame is gathered in a buffer of
its own, which its arrays then use.
"""

import contextlib
import math
import struct
import sys
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from crossrig.calls.wire import CACHED_HEADS, LARGE, Reply
from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig_devices.targets import ByteOrder

_PREFIX = struct.Struct("<QII")
_OUTPUT = struct.Struct("<BBHBBI")
_HELLO = struct.Struct("<QII8sHH4s")
_MAGIC = b"crossrig"
_ORDERS: dict[bytes, ByteOrder] = {b"\1\2\3\4": "big", b"\4\3\2\1": "little"}
_LEAST_RUN = 16
_OPAQUE = 3
_PLAIN_DTYPES = frozenset(each for each in dtypes.BY_CODE.values() if each.kind != "c")


class FrameKind(IntEnum):
    """crossrig_frame in c/runner/reply.h, followed by kinds that only the host detects."""

    OUTPUTS = 0
    ERROR = 1
    UNSUPPORTED = 2
    MEMORY_FAULT = 3
    CRASH = 4
    HELLO = 5
    NOT_CALLED = 6
    UNUSABLE = -1
    """The outputs cannot be made arrays."""
    CORRUPT = -2
    """Nothing after this can be read."""


_ERROR = int(FrameKind.ERROR)
_LAST_PLAIN = int(FrameKind.UNSUPPORTED)


class OutputFailure(IntEnum):
    """crossrig_output_failure in c/runner/call.h."""

    NONE = 0
    NO_MEMORY = 1
    IMPOSSIBLE_SHAPE = 2


class Notice(NamedTuple):
    """A frame that has no outputs to give."""

    kind: int
    text: str = ""
    output_failure: int = OutputFailure.NONE


class Hello(NamedTuple):
    version: int
    pointer_bits: int
    byteorder: ByteOrder | None
    exports: list[str]


def parse_hello(data: bytes) -> Hello | None:
    """None if `data` is incomplete. Output that is not from a runner gives version 0."""
    if len(data) < _HELLO.size:
        return None
    length, _, _, magic, version, pointer_bits, proof = _HELLO.unpack_from(data)
    if magic != _MAGIC:
        return Hello(0, 0, None, [])
    if len(data) < length:
        return None
    exports = [_text(name) for name in data[_HELLO.size :].split(b"\0")[:-1]]
    return Hello(version, pointer_bits, _ORDERS.get(proof), exports)


def is_refusal(frame: bytes) -> bool:
    """For a frame from `FrameReader.split`."""
    return frame[8] != FrameKind.OUTPUTS


def is_error_with(frame: bytes, texts: tuple[bytes, ...]) -> bool:
    """True for a CROSSRIG_ERROR that has all the texts, and follows no failure of an output."""
    length, kind, text_size = _PREFIX.unpack_from(frame)
    if kind != _ERROR or length != _PREFIX.size + text_size:
        return False
    return all(map(frame[_PREFIX.size :].__contains__, texts))


class Forecaster:
    """Writes the frame in which a runner of some byte order would send a lone, unnamed output."""

    def __init__(self, order: ByteOrder) -> None:
        self._swaps = order != sys.byteorder
        self._known: dict[tuple[DType, tuple[int, ...]], tuple[bytes, DType | None, bytes]] = {}

    def frame(self, output: Array) -> bytes | None:
        """None for one that `FrameReader.split` would not give."""
        if (known := self._known.get((output.dtype, output.shape))) is None:
            if output.nbytes >= LARGE or output.dtype not in _PLAIN_DTYPES:
                return None
            known = self._known[output.dtype, output.shape] = self._around(output)
        head, unit, padding = known
        return head + (output if unit is None else output.view(unit).byteswap()).tobytes() + padding

    def _around(self, output: Array) -> tuple[bytes, DType | None, bytes]:
        head = _OUTPUT.pack(*dtypes.dlpack_code(output.dtype), 1, output.ndim, 0, 0)
        head += struct.pack(f"<{output.ndim}Q", *output.shape)
        start, size = _padded(_PREFIX.size + len(head)), _padded(output.nbytes)
        opening = _PREFIX.pack(start + size, FrameKind.OUTPUTS, len(head)) + head
        unit = np.dtype(f"u{output.itemsize}") if self._swaps and output.itemsize > 1 else None
        return opening.ljust(start, b"\0"), unit, bytes(size - output.nbytes)


class _Place(NamedTuple):
    """Where an output lies in its frame."""

    dtype: DType
    shape: tuple[int, ...]
    offset: int
    unit: DType | None
    """The unsigned dtype to swap as, if the orders differ."""
    units: int


class _Layout(NamedTuple):
    places: list[_Place]
    names: list[str | None]


class FrameReader:
    """Takes one runner's output in any pieces. Arrays come out in the host's order."""

    def __init__(self, order: ByteOrder) -> None:
        self._swaps = order != sys.byteorder
        self._layouts: dict[bytes, _Layout] = {}
        self._tail = b""
        self._large: memoryview | None = None
        self._filled = 0
        self.largest_frame = 0
        """In bytes. Small frames do not count."""

    def split(self, data: bytes, most: int) -> tuple[list[bytes], bytes | None]:
        """Takes small outputs and refusals off the front, as they are. `read` takes the rest.

        The rest is None if it holds no whole frame, and so is kept for the next piece.
        """
        if self._large is not None:
            return [], data
        data, self._tail = self._tail + data, b""
        frames: list[bytes] = []
        at, size, unpack = 0, len(data), _PREFIX.unpack_from
        prefix_size = _PREFIX.size
        for _ in range(most):
            if at + prefix_size > size:
                break
            length, kind, head_size = unpack(data, at)
            if kind > _LAST_PLAIN or not prefix_size + head_size <= length < LARGE:
                return frames, data[at:]
            if (end := at + length) > size:
                break
            frames.append(data[at:end])
            at = end
        else:
            return frames, data[at:] or None
        self._tail = data[at:]
        return frames, None

    def read(self, data: bytes) -> list[Reply | Notice]:
        """The frames that end in `data`."""
        frames: list[Reply | Notice] = []
        if self._large is not None:
            data = self._fill(self._large, data, frames)
        elif self._tail:
            data = self._tail + data
        at, size = 0, len(data)
        while at + _PREFIX.size <= size:
            length, kind, head_size = _PREFIX.unpack_from(data, at)
            head_end = at + _PREFIX.size + head_size
            if at + length < head_end:
                return [*frames, Notice(FrameKind.CORRUPT)]
            if at + length > size:
                if length < LARGE:
                    break
                return [*frames, *self._begin_large(length, memoryview(data)[at:])]
            head, end = data[at:head_end], at + length
            while end + length <= size and data.startswith(head, end):
                end += length
            if not kind and end - at >= _LEAST_RUN * length:
                frames += self._run(head, data, range(at, end, length))
                at = end
            while at < end:
                frames.append(self._frame(kind, head, data, at, False))
                at += length
        self._tail = data[at:]
        return frames

    def _begin_large(self, length: int, start: memoryview) -> list[Notice]:
        """A large frame is gathered in a buffer of its own, which its arrays then take over."""
        self.largest_frame = max(self.largest_frame, length)
        try:
            self._large = np.empty(length, np.uint8).data
        except (MemoryError, ValueError):
            return [
                Notice(FrameKind.CORRUPT, f"this host has no memory for one of {length:,} bytes")
            ]
        self._large[: len(start)] = start
        self._filled, self._tail = len(start), b""
        return []

    def _fill(self, large: memoryview, data: bytes, frames: list[Reply | Notice]) -> bytes:
        """Returns what lies beyond the large frame."""
        taken = min(len(data), len(large) - self._filled)
        large[self._filled : self._filled + taken] = memoryview(data)[:taken]
        self._filled += taken
        if self._filled == len(large):
            self._large = None
            _, kind, head_size = _PREFIX.unpack_from(large)
            head = bytes(large[: _PREFIX.size + head_size])
            frames.append(self._frame(kind, head, large.obj, 0, True))
        return data[taken:]

    def _frame(self, kind: int, head: bytes, buffer: Any, at: int, adopt: bool) -> Reply | Notice:
        if kind:
            failure = int(buffer[at + len(head)]) if _PREFIX.unpack_from(head)[0] > len(head) else 0
            return Notice(kind, head[_PREFIX.size :].decode(errors="replace"), failure)
        try:
            places, names = self._layouts.get(head) or self._layout(head)
            arrays = []
            for dtype, shape, offset, unit, units in places:
                if unit is None:
                    array = np.ndarray(shape, dtype, buffer, at + offset)
                    arrays.append(array if adopt else array.copy())
                else:
                    swapped = np.ndarray(units, unit, buffer, at + offset).byteswap(adopt)
                    arrays.append(swapped.view(dtype).reshape(shape))
        except (ValueError, TypeError, struct.error) as error:
            return Notice(FrameKind.UNUSABLE, str(error))
        return Reply(None, arrays, names)

    def _run(self, head: bytes, data: bytes, starts: range) -> list[Reply | Notice]:
        """Frames of outputs that share a head, which NumPy can convert all at once."""
        with contextlib.suppress(ValueError, struct.error):
            places, names = self._layouts.get(head) or self._layout(head)
            if places and all(place.shape for place in places):
                rows = np.ndarray((len(starts), starts.step), np.uint8, data, starts.start)
                columns = [_column(rows, place) for place in places]
                return [Reply(None, list(each), names) for each in zip(*columns, strict=True)]
        return [self._frame(FrameKind.OUTPUTS, head, data, at, False) for at in starts]

    def _layout(self, head: bytes) -> _Layout:
        """Raises ValueError for an output that NumPy cannot hold."""
        layout = _Layout([], [])
        at, offset = _PREFIX.size, _padded(len(head))
        while at < len(head):
            code, bits, lanes, rank, named, length = _OUTPUT.unpack_from(head, at)
            shape = struct.unpack_from(f"<{rank}Q", head, at + _OUTPUT.size)
            at += _OUTPUT.size + 8 * rank + length
            dtype = dtypes.BY_CODE.get((code, bits))
            if code == _OPAQUE and named:  # A Python subject says so why it has no array to give.
                raise ValueError(_text(head[at - length : at]))
            if dtype is None or lanes == 0:
                raise ValueError(
                    f"output {len(layout.places)} has a dtype that NumPy lacks "
                    f"(code {code}, {bits} bits, {lanes} lanes)"
                )
            shape += (lanes,) if lanes > 1 else ()
            size, width = math.prod(shape) * dtype.itemsize, dtypes.swap_unit(dtype)
            unit = np.dtype(f"u{width}") if self._swaps and width > 1 else None
            layout.places.append(_Place(dtype, shape, offset, unit, size // width))
            layout.names.append(_text(head[at - length : at]) if named else None)
            offset += _padded(size)
        if len(self._layouts) >= CACHED_HEADS:
            self._layouts.clear()
        if len(head) <= 1024:
            self._layouts[head] = layout
        return layout


def _column(rows: Array, place: _Place) -> list[Array]:
    """One output of each frame. Each is a copy, so that keeping it keeps no others."""
    size = math.prod(place.shape) * place.dtype.itemsize
    block = rows[:, place.offset : place.offset + size].copy()
    if place.unit is not None:
        block.view(place.unit).byteswap(inplace=True)
    return list(map(np.ndarray.copy, block.view(place.dtype).reshape(len(rows), *place.shape)))


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _padded(size: int) -> int:
    return -(-size // 16) * 16
