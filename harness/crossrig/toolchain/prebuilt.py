"""Reads files that the user has built: which target each is for, and what it needs."""

import mmap
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from crossrig.core.errors import BuildError, ToolchainMissing
from crossrig_devices.elf import HEADER_BYTES, ElfCpu, elf_cpu
from crossrig_devices.targets import Target

Kind = Literal["object", "archive", "shared", "executable"]

_ARCHIVE, _THIN_ARCHIVE, _BITCODE = b"!<arch>\n", b"!<thin>\n", b"BC\xc0\xde"
_MEMBER_HEADER_BYTES = 60
_RELOCATABLE = 1
_CXX_RUNTIME = rb"_ZN?K?S[abdiost]|_Zn[aw]|_Zd[al]|_ZT[ISV]|__gxx_|__cxa_(?!atexit|finalize)"


class NotBuiltForTarget(ToolchainMissing):
    """Like a missing compiler, it leaves one target untested and the others usable."""


@dataclass(frozen=True)
class Prebuilt:
    path: Path
    kind: Kind
    cpu: ElfCpu | None
    """None where only the linker can tell, as for LLVM bitcode."""

    @property
    def needs_cxx(self) -> bool:
        return self.kind != "shared" and self.holds(_CXX_RUNTIME)

    def holds(self, pattern: bytes) -> bool:
        with (
            self.path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return re.search(pattern, data) is not None


def read_prebuilt(path: Path) -> Prebuilt | None:
    """None for a file that is not compiled code. Its name matters only for a shared library."""
    try:
        with path.open("rb") as file:
            head = file.read(HEADER_BYTES)
            if head.startswith(_ARCHIVE):
                found = (elf_cpu(file.read(HEADER_BYTES)) for _ in archive_members(file))
                cpus = set(filter(None, found))
                if len(cpus) > 1:
                    mixed = " and ".join(sorted(map(str, cpus)))
                    raise BuildError(
                        f"{path} mixes objects for {mixed}. Delete it and build again."
                    )
                return Prebuilt(path, "archive", next(iter(cpus), None))
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error.strerror}") from None
    if head.startswith((_THIN_ARCHIVE, _BITCODE)):
        return Prebuilt(path, "object" if head.startswith(_BITCODE) else "archive", None)
    if (cpu := elf_cpu(head)) is None:
        return None
    if cpu.target is None:
        raise BuildError(f"{path} is built for {cpu}, which is none of the targets")
    if int.from_bytes(head[16:18], cpu.byteorder) == _RELOCATABLE:
        return Prebuilt(path, "object", cpu)
    return Prebuilt(path, "shared" if ".so" in path.suffixes else "executable", cpu)


def for_target(files: Sequence[Prebuilt], target: Target) -> list[Prebuilt]:
    """Leaves out the files of other targets. It is an error if that leaves none."""
    known = [file for file in files if file.cpu]
    if known and not any(file.cpu and file.cpu.target == target for file in known):
        found = ", ".join(f"{file.path.name} is built for {file.cpu}" for file in known[:9])
        raise NotBuiltForTarget(
            f"nothing prebuilt is for {target}: {found}. Add a build for {target}, "
            "or choose other devices with --device."
        )
    return [file for file in files if file.cpu is None or file.cpu.target == target]


def archive_members(archive: BinaryIO) -> Iterator[int]:
    """Moves to the start of each member in turn, and gives its size."""
    at = len(_ARCHIVE)
    while True:
        archive.seek(at)
        size = archive.read(_MEMBER_HEADER_BYTES)[48:58].strip()
        if not size.isdigit():
            return
        yield int(size)
        at += _MEMBER_HEADER_BYTES + int(size) + int(size) % 2


def thin_members(path: Path) -> list[Path]:
    """The files that a thin archive stands for. None for any other file."""
    try:
        with path.open("rb") as file:
            if file.read(len(_THIN_ARCHIVE)) != _THIN_ARCHIVE:
                return []
            # Only the symbols and the names have content, and they come first.
            for size in archive_members(file):
                file.seek(-_MEMBER_HEADER_BYTES, os.SEEK_CUR)
                if file.read(_MEMBER_HEADER_BYTES).startswith(b"// "):
                    names = os.fsdecode(file.read(size)).split("/\n")
                    return [path.parent / name for name in names if name.strip()]
    except OSError:
        pass
    return []
