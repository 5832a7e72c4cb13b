"""NumPy's .npz: a zip archive of .npy files, compressed or not."""

import functools
import zipfile
import zlib
from collections.abc import Sequence
from typing import IO, BinaryIO

import numpy as np

from crossrig.core.dtypes import Array
from crossrig.params import npy
from crossrig.params.base import Options, ParamFile, ParamsFormat
from crossrig.params.source import Source
from crossrig.params.tensor import Tensor, quoted
from crossrig.params.wrong_file_types import PICKLE_ADVICE

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
"""The methods that NumPy uses, and how many times each can multiply its input."""


class _Members:
    """Keeps the last member open, since a compressed one can only be read from its start."""

    def __init__(self, source: Source, archive: zipfile.ZipFile) -> None:
        self._source = source
        self._archive = archive
        self._open: tuple[zipfile.ZipInfo, IO[bytes]] | None = None

    def close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None

    def read(self, member: zipfile.ZipInfo, offset: int, size: int) -> Array:
        try:
            if not self._open or self._open[0] is not member or self._open[1].tell() > offset:
                self.close()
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


def _read(source: Source, options: Options) -> ParamFile:
    try:
        archive = source.stack.enter_context(zipfile.ZipFile(source.file))
    except _DAMAGE:
        if b"data.pkl" in source.head(1024):
            raise source.error(f"it is part of a PyTorch pickle. {PICKLE_ADVICE}") from None
        raise source.cut_short("its zip directory") from None
    if any(name.endswith(".pkl") for name in archive.namelist()):
        raise source.error(f"it is a PyTorch checkpoint, which is a pickle. {PICKLE_ADVICE}")
    members = _Members(source, archive)
    source.stack.callback(members.close)
    if sum(member.compress_size for member in archive.infolist()) > source.size:
        raise source.error("the zip directory claims more bytes than the file has")
    tensors = []
    for member in archive.infolist():
        what = quoted(member.filename)
        if not member.filename.endswith(".npy"):
            raise source.error(f"it is a zip archive, but not an .npz file: it holds {what}")
        if member.compress_type not in _MOST_GROWTH:
            raise source.error(f"{what} is compressed by a method that NumPy does not use")
        if member.file_size > member.compress_size * _MOST_GROWTH[member.compress_type]:
            raise source.error(f"{what} claims {member.file_size:,} bytes, which it cannot hold")
        read = functools.partial(members.read, member)
        name = member.filename.removesuffix(".npy")
        tensors.append(npy.read_array(source, name, member.file_size, read))
    big = any(tensor.byteorder == "big" for tensor in tensors)
    return ParamFile("npz", tensors, source.path, "big" if big else "little")


def _why_unwritable(tensor: Tensor, options: Options) -> str | None:
    if "\0" in tensor.name or len(tensor.name.encode()) > 65_531:
        return "a name in a zip archive has no NUL, and at most 65,531 bytes"
    return npy.why_unwritable(tensor, options)


def _write(tensors: Sequence[Tensor], out: BinaryIO, options: Options) -> None:
    with zipfile.ZipFile(out, "w") as archive:
        for tensor in tensors:
            # A bare ZipInfo has a fixed date, so equal tensors give equal files.
            member = zipfile.ZipInfo(f"{tensor.name}.npy")
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(tensor, stream, options)


FORMAT = ParamsFormat(
    "npz",
    ".npz",
    lambda head: head.startswith((b"PK\3\4", b"PK\5\6")),
    _read,
    _why_unwritable,
    _write,
    byteorders=("little", "big"),
)
