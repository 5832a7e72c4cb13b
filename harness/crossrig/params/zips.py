"""The members of a zip archive, read a part at a time."""

import functools
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import IO

import numpy as np

from crossrig.core.dtypes import Array
from crossrig.params.source import FileSource
from crossrig.params.tensor import quoted

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
"""The methods that NumPy and PyTorch use, and how many times each can multiply its input."""


class Members:
    """Keeps the last member open, since a compressed one can only be read from its start."""

    def __init__(self, source: FileSource) -> None:
        self._source = source
        self._open: tuple[zipfile.ZipInfo, IO[bytes]] | None = None
        try:
            self._archive = source.stack.enter_context(zipfile.ZipFile(source.file))
        except _DAMAGE:
            raise source.cut_short("its zip directory") from None
        source.stack.callback(self._close)
        self.all = self._archive.infolist()
        if sum(member.compress_size for member in self.all) > source.size:
            raise source.error("the zip directory claims more bytes than the file has")
        for member in self.all:
            what, size = quoted(member.filename), member.file_size
            if member.compress_type not in _MOST_GROWTH:
                raise source.error(f"{what} is compressed by a method that NumPy does not use")
            if size > member.compress_size * _MOST_GROWTH[member.compress_type]:
                raise source.error(f"{what} claims {size:,} bytes, which it cannot hold")

    def _close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None

    def reader(self, member: zipfile.ZipInfo) -> Callable[[int, int], Array]:
        """Reads a stored member at any offset at once, and so without checking its CRC."""
        if member.compress_type != zipfile.ZIP_STORED:
            return functools.partial(self.read, member)
        what, at = quoted(member.filename), member.header_offset
        self._source.require(at + 30, what)
        head = self._source.reader(at)(0, 30).tobytes() if at >= 0 else b""
        if not head.startswith(b"PK\3\4"):
            raise self._source.error(f"{what} is damaged: it has no header")
        start = at + 30 + sum(struct.unpack("<HH", head[26:]))
        self._source.require(start + member.file_size, what)
        return self._source.reader(start)

    def read(self, member: zipfile.ZipInfo, offset: int, size: int) -> Array:
        try:
            if not self._open or self._open[0] is not member or self._open[1].tell() > offset:
                self._close()
                self._open = member, self._archive.open(member)
            stream = self._open[1]
            # Reading, because seek() may turn off the CRC check.
            while (gap := offset - stream.tell()) and stream.read(min(gap, 1 << 20)):
                pass
            data = stream.read(size)
            if len(data) != size:
                raise EOFError("it ends early")
        except _DAMAGE as error:
            raise self._source.error(f"{quoted(member.filename)} is damaged: {error}") from None
        return np.frombuffer(data, np.uint8).copy()
