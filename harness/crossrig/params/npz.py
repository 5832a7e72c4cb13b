"""NumPy's .npz: a zip archive of .npy files, compressed or not."""

import functools
import zipfile
from collections.abc import Sequence
from typing import BinaryIO

from crossrig.params import npy
from crossrig.params.base import Options, ParamFile, ParamsFormat
from crossrig.params.source import FileSource
from crossrig.params.tensor import Tensor, quoted
from crossrig.params.zips import Members


def _read(source: FileSource, options: Options) -> ParamFile:
    members, tensors = Members(source), []
    for member in members.all:
        if not member.filename.endswith(".npy"):
            what = quoted(member.filename)
            raise source.error(f"it is a zip archive, but not an .npz file: it holds {what}")
        read = functools.partial(members.read, member)
        name = member.filename.removesuffix(".npy")
        tensors.append(npy.read_array(source, name, member.file_size, read))
    big = any(isinstance(tensor, Tensor) and tensor.byteorder == "big" for tensor in tensors)
    return ParamFile.of_weights("npz", tensors, source.path, byteorder="big" if big else "little")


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
