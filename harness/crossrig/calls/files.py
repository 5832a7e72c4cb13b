"""Arguments that reach a function as a file on the device, and files that are mostly holes.

The runner makes the file just before the call, and removes it afterwards. Their payloads:

    path    u8 source, u8 name length, name, and then pieces, a stored file's digest, or nothing
            or u8 3, and for the file and each that lies beside it: u64 length, path
    pieces  u64 size, and for each piece: u64 offset, u64 length, bytes
"""

import math
import re
import struct
from dataclasses import dataclass

from crossrig.core.errors import InputError

BUILT_IN = "crossrig.files"
"""A runner that exports this takes these arguments."""
TAKES_BESIDE = "crossrig.beside"
"""A runner that exports this takes `OnDisk.beside` too."""
PATH_SUFFIX = "_path"
"""Ends the name of an export that wants a file's path where its sibling wants the bytes."""
FILLER = "filler."
FILLER_BYTES = 32 << 20
"""While an input has holes, outputs that are so named and no larger are thrown away."""

_PIECES, _STORED, _TO_BE_WRITTEN, _SEVERAL = range(4)


@dataclass(frozen=True)
class StoredFile:
    """A file from `Device.put`, which reaches the function as bytes do."""

    digest: str

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{64}", self.digest):
            raise InputError(f"{self.digest!r} is not a digest from Device.put")

    @property
    def digests(self) -> list[str]:
        return [self.digest]


@dataclass(frozen=True, repr=False)
class Sparse:
    """`size` bytes that are zero but for some (offset, bytes). The zeros are never sent or stored.

    It reaches the function as bytes do.
    """

    size: int
    pieces: tuple[tuple[int, bytes], ...] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.size < 2**63:
            raise InputError(f"{self.size} is not a possible size for a file")
        for offset, data in self.pieces:
            if not 0 <= offset <= self.size - len(data):
                raise InputError(f"{len(data)} bytes at {offset} lie outside a size of {self.size}")

    def __repr__(self) -> str:
        return f"{self.size:,} bytes, most of them holes"

    def payload(self) -> bytes:
        parts = [struct.pack("<Q", self.size)]
        for offset, data in self.pieces:
            parts += [struct.pack("<QQ", offset, len(data)), data]
        return b"".join(parts)


@dataclass(frozen=True, repr=False)
class OnDisk:
    """A file on the device. The function gets its path, as text that a NUL follows.

    With `content` None the function is to write the file, which comes back as its last output.
    A call's files lie in one folder, each under its `name`.
    """

    content: bytes | StoredFile | Sparse | None
    name: str = "file"
    beside: tuple["OnDisk", ...] = ()
    """Further files in that folder. The function is not told of them."""

    def __post_init__(self) -> None:
        if not all(
            isinstance(each, OnDisk) and each.content is not None and not each.beside
            for each in self.beside
        ):
            raise InputError("each file in `beside` is an OnDisk with content, and none beside it")
        if not isinstance(self.content, bytes | StoredFile | Sparse | None):
            raise InputError(f"a file holds bytes or a StoredFile, not {self.content!r:.60}")
        if not re.fullmatch(r"[^./\0][^/\0]*", self.name) or len(self._encoded_name) > 255:
            raise InputError(
                f"{self.name!r:.80} cannot name a file on a device: a name has 1 to 255 bytes, "
                "no slash, and no dot in front"
            )

    @property
    def _encoded_name(self) -> bytes:
        return self.name.encode(errors="replace")

    @property
    def nbytes(self) -> float:
        """A stored file has no size here, and counts as large."""
        if isinstance(self.content, Sparse | StoredFile):
            return math.inf
        return len(self.content or b"") + sum(each.nbytes for each in self.beside)

    @property
    def digests(self) -> list[str]:
        """The stored files that the runner needs for it."""
        contents = (each.content for each in (self, *self.beside))
        return list(dict.fromkeys(each.digest for each in contents if isinstance(each, StoredFile)))

    def __repr__(self) -> str:
        match self.content:
            case None:
                return "a path to write"
            case bytes():
                return f"the path of {len(self.content)} bytes"
        return f"the path of {self.content!r}"

    def payload(self) -> bytes:
        if not self.beside:
            return self._own_payload()
        payloads = (each._own_payload() for each in (self, *self.beside))
        return bytes([_SEVERAL]) + b"".join(struct.pack("<Q", len(x)) + x for x in payloads)

    def _own_payload(self) -> bytes:
        match self.content:
            case None:
                source, rest = _TO_BE_WRITTEN, b""
            case StoredFile():
                source, rest = _STORED, self.content.digest.encode()
            case Sparse():
                source, rest = _PIECES, self.content.payload()
            case data:
                source, rest = _PIECES, Sparse(len(data), ((0, data),)).payload()
        return bytes([source, len(self._encoded_name)]) + self._encoded_name + rest
