"""The bytes between the host and the runner.

Numbers that describe data are little-endian. The data itself is in the device's order: the host
converts it with NumPy, and the runner never swaps, so a byte-order bug cannot cancel itself out.

    call    u16 name length, name, u32 argument count, arguments
    arg     u8 kind, u8 code, u8 bits, u8 rank, u32 name length, u64 payload length,
            u64 shape[rank], name, payload
    frame   u64 whole length, u32 kind, u32 head length, head, data
    output  u8 code, u8 bits, u16 lanes, u8 rank, u8 named, u32 name length, u64 shape[rank], name

A frame of outputs describes them all in its head. The head and each output's data are padded to
16 bytes. Every other frame's head is text, except the hello. `frames` reads them.

An error or unsupported frame has one byte of data if `crossrig_output` failed during the call,
which says why. Older runners never send it and older hosts skip it, so it needs no new version.
Nor do `Bounded`, `files` and `views`: a runner that takes them says so by exporting a built-in.
"""

import functools
import operator
import struct
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from crossrig.calls.files import OnDisk, Sparse
from crossrig.calls.files import StoredFile as StoredFile
from crossrig.calls.views import View
from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.core.errors import Error, InputError
from crossrig_devices.targets import ByteOrder

VERSION = 1
POISON = 0xA5
"""The byte that fills an output before the subject writes it."""
MAX_RANK = 64
MAX_NAME_BYTES = 1 << 20
LARGE = 1 << 18
"""From this many bytes on, data is passed by reference instead of being copied."""
CACHED_HEADS = 20_000

_BOUNDED = 1 << 31
"""Set in a call's count of arguments."""
_ARGUMENT = struct.Struct("<BBBBIQ")
_TENSOR, _BYTES, _STORED_FILE, _OUT, _PATH, _SPARSE, _VIEW = range(7)


class Out:
    """An argument that the function writes into. It comes back as an output."""

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike) -> None:
        try:
            self.shape = tuple(
                map(operator.index, shape if isinstance(shape, Iterable) else [shape])
            )
        except TypeError:
            raise InputError(f"an output's shape is whole numbers, not {shape!r}") from None
        if len(self.shape) > MAX_RANK or not all(0 <= extent < 2**63 for extent in self.shape):
            raise InputError(f"{self.shape} is not a possible shape for an output")
        self.dtype = dtypes.BY_CODE[dtypes.dlpack_code(dtype)]

    def __repr__(self) -> str:
        return f"Out({self.shape}, {self.dtype.name!r})"


Arguments: TypeAlias = Sequence[Any] | Mapping[str, Any]


class Bounded(tuple[Any, ...]):
    """Arguments whose outputs can only be them unpacked or broadcast.

    The runner refuses an output far larger than that, which would otherwise take so long to fill
    and send that the call would look like a hang.
    """

    __slots__ = ()


class Keyword(NamedTuple):
    """A named argument among positional ones."""

    name: str
    value: Any


class Reply(NamedTuple):
    """What came of one call."""

    error: Error | None
    arrays: list[Array]
    names: list[str | None]


class BulkCall(NamedTuple):
    """A call too large to copy, or one that needs stored files. It travels alone."""

    parts: list[bytes | memoryview]
    files: list[str]


def _bytes(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise InputError(f"{text[:80]!r} cannot be written as UTF-8") from None


def _head(kind: int, dtype: DType, shape: tuple[int, ...], name: str, payload: int) -> bytes:
    if not isinstance(name, str):
        raise InputError(f"a tensor's name is text, not {name!r}")
    encoded = _bytes(name)
    if len(encoded) > MAX_NAME_BYTES or b"\0" in encoded:
        raise InputError(f"the name {name[:80]!r} has a NUL or is over {MAX_NAME_BYTES} bytes")
    fixed = _ARGUMENT.pack(kind, *dtypes.dlpack_code(dtype), len(shape), len(encoded), payload)
    return fixed + struct.pack(f"<{len(shape)}Q", *shape) + encoded


@functools.lru_cache(CACHED_HEADS)
def _bytes_head(size: int) -> bytes:
    return _head(_BYTES, np.dtype(np.uint8), (size,), "", size)


class Encoder:
    """Turns calls into bytes for a device. It is the hot path of `Library.map`."""

    def __init__(self, order: ByteOrder) -> None:
        self.order = order
        self._openings: dict[tuple[str, int], bytes] = {}
        # (dtype, shape) -> the head, and the unsigned dtype to swap as, if any
        self._small: dict[tuple[DType, tuple[int, ...]], tuple[bytes, DType | None]] = {}

    def encode(self, function: str, arguments: Arguments) -> bytes | BulkCall:
        """A BulkCall refers to the arguments' own memory where it can."""
        bounded = type(arguments) is Bounded
        if not bounded and type(arguments) is not tuple and isinstance(arguments, Mapping):
            arguments = [Keyword(name, value) for name, value in arguments.items()]
        key = function, len(arguments) | (_BOUNDED if bounded else 0)
        parts: list[Any] = [self._openings.get(key) or self._opening(*key)]
        bulk: BulkCall | None = None
        for value in arguments:
            if type(value) is np.ndarray and (known := self._small.get((value.dtype, value.shape))):
                head, unit = known
                parts.append(head)
                parts.append((value if unit is None else value.view(unit).byteswap()).tobytes())
                continue
            if type(value) is bytes and len(value) < LARGE:
                parts += _bytes_head(len(value)), value
                continue
            name, value = value if type(value) is Keyword else ("", value)
            parts += self._argument(name, value)
            if isinstance(value, OnDisk | StoredFile) and value.digests:
                bulk = bulk or BulkCall(parts, [])
                bulk.files.extend(value.digests)
            elif len(parts[-1]) >= LARGE:
                bulk = bulk or BulkCall(parts, [])
        if bulk:
            return bulk
        call = b"".join(parts)
        return call if len(call) < 4 * LARGE else BulkCall([call], [])

    def _opening(self, function: str, count: int) -> bytes:
        name = _bytes(function)
        if len(name) > 1023:
            raise InputError(f"the function name {function[:40]!r}... is over 1023 bytes")
        opening = struct.pack("<H", len(name)) + name + struct.pack("<I", count)
        self._openings[function, count] = opening
        return opening

    def _argument(self, name: str, value: Any) -> tuple[bytes, bytes | memoryview]:
        uint8 = np.dtype(np.uint8)
        if isinstance(value, Out):
            return _head(_OUT, value.dtype, value.shape, name, 0), b""
        if isinstance(value, StoredFile):
            return _head(_STORED_FILE, uint8, (), name, 64), value.digest.encode()
        if isinstance(value, OnDisk | Sparse):
            kind, payload = _PATH if isinstance(value, OnDisk) else _SPARSE, value.payload()
            return _head(kind, uint8, (), name, len(payload)), payload
        if isinstance(value, View):
            payload = value.payload(self.order)
            return _head(_VIEW, value.dtype, value.shape, name, len(payload)), payload
        if isinstance(value, str | bytes | bytearray | memoryview):
            data = _bytes(value) if isinstance(value, str) else bytes(value)
            return _head(_BYTES, uint8, (len(data),), name, len(data)), data
        array = _as_array(value)
        head = _head(_TENSOR, array.dtype, array.shape, name, array.nbytes)
        if not name and array.nbytes < LARGE and array.dtype.kind != "c":
            if len(self._small) >= CACHED_HEADS:
                self._small.clear()
            swaps = array.itemsize > 1 and (self.order == sys.byteorder) != array.dtype.isnative
            unit = np.dtype(f"u{array.itemsize}") if swaps else None
            self._small[array.dtype, array.shape] = head, unit
        return head, dtypes.to_bytes(array, self.order).data


def _as_array(value: Any) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"an argument cannot be made an array: {error}") from None
    if array.dtype.kind in "OUS":
        raise InputError(
            f"cannot pass {value!r:.80}: an argument is an array, a number that fits 64 bits, "
            "bytes or text"
        )
    return array
