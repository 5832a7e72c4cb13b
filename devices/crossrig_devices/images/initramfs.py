"""The parts of a guest's root file system, which lives in its memory."""

import gzip
import lzma
import re
import stat
import zlib
from pathlib import Path, PurePosixPath

from crossrig_devices.errors import InputError

_DRIVERS = ("virtio_pci", "virtio_net", "virtio_rng")
_MODULE = re.compile(r"(.+)\.ko(\.\w+)?")


class Archive:
    """In the "newc" format of cpio. Linux unpacks several in a row, each over the one before."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._folders = {PurePosixPath()}

    def add(self, name: str, content: bytes, *, executable: bool = False) -> None:
        self._entry(name, stat.S_IFREG | (0o755 if executable else 0o644), content)

    def link(self, name: str, destination: str) -> None:
        self._entry(name, stat.S_IFLNK | 0o777, destination.encode())

    def finish(self) -> bytes:
        self._entry("TRAILER!!!", 0, b"")
        return bytes(self._data)

    def _entry(self, name: str, mode: int, content: bytes) -> None:
        if (parent := PurePosixPath(name).parent) not in self._folders:
            self._folders.add(parent)
            self._entry(str(parent), stat.S_IFDIR | 0o755, b"")
        path = name.encode() + b"\0"
        # Inode, mode, user, group, links, time, size, four device numbers, name's size, checksum.
        numbers = 0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(path), 0
        for part in (b"070701" + b"%08x" * 13 % numbers + path, content):
            self._data += part + bytes(-len(part) % 4)


def module_files(folder: Path) -> list[Path]:
    """The modules under `folder` that a guest needs, in the order in which they load.

    A driver that is not there is taken to be built into the kernel.
    """
    files = {
        found[1].replace("-", "_"): path
        for path in sorted(folder.rglob("*.ko*"))
        if (found := _MODULE.fullmatch(path.name))
    }
    ordered: list[Path] = []

    def visit(name: str) -> None:
        if path := files.pop(name.replace("-", "_"), None):
            needs = re.search(rb"\0depends=([\w,-]*)\0", read_module(path))
            for other in needs[1].decode().split(",") if needs else ():
                visit(other)
            ordered.append(path)

    for driver in _DRIVERS:
        visit(driver)
    return ordered


def read_module(path: Path) -> bytes:
    unpackers = {".ko": bytes, ".xz": lzma.decompress, ".gz": gzip.decompress}
    if path.suffix not in unpackers:
        raise InputError(f"{path} is compressed with neither xz nor gzip. Unpack the modules.")
    try:
        return bytes(unpackers[path.suffix](path.read_bytes()))  # type: ignore[operator]
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot read the module {path}: {error}") from None
