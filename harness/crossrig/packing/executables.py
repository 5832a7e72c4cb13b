"""What an ELF file is for, and what it loads."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from crossrig.toolchain.cache import file_digest
from crossrig_devices.elf import HEADER_BYTES, elf_cpu
from crossrig_devices.targets import Target

_DF_1_PIE = 0x8000000


def start_of(path: str | Path) -> bytes:
    """Empty for what is no file. Any word of a command may come here."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113
        return b""
    with Path(path).open("rb") as file:
        return file.read(HEADER_BYTES)


def target_of(path: str | Path) -> Target | None:
    cpu = elf_cpu(start_of(path))
    return cpu.target if cpu else None


def is_compiled(path: Path) -> bool:
    """An object, a library or a program."""
    return start_of(path).startswith((b"\x7fELF", b"!<arch>\n", b"!<thin>\n"))


def hidden(path: str) -> str:
    """Where a program goes when a script takes its place. $ORIGIN stays the same."""
    return str(PurePosixPath(path).with_name(f".{PurePosixPath(path).name}.elf"))


@dataclass(frozen=True)
class Linking:
    is_program: bool = False
    loader: str = ""
    needed: Sequence[str] = ()
    search: Sequence[Path] = ()


def linking_of(path: Path) -> Linking:
    return _linking_of(path, file_digest(path))


@functools.lru_cache(256)
def _linking_of(path: Path, _digest: str) -> Linking:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            loader = "".join(each.get_interp_name() for each in elf.iter_segments("PT_INTERP"))
            tags = [tag for each in elf.iter_segments("PT_DYNAMIC") for tag in each.iter_tags()]
            pie = any(t.entry.d_tag == "DT_FLAGS_1" and t.entry.d_val & _DF_1_PIE for t in tags)
            lists = [getattr(tag, key, "") for tag in tags for key in ("rpath", "runpath")]
            folders = [each for text in lists for each in text.split(":") if each]
            return Linking(
                elf["e_type"] == "ET_EXEC" or pie or bool(loader and ".so" not in path.name),
                PurePosixPath(loader).name,
                [tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"],
                [Path(each.replace("$ORIGIN", str(path.parent))) for each in folders],
            )
    except ELFError:  # A test's data may be a damaged executable.
        return Linking()
