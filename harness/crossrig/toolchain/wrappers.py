"""Tells a toolchain's own programs from wrappers, and says which wrappers can be watched.

What a compiler, an assembler or a linker reads can be asked (reads.py), however it is linked. What
a wrapper reads must be watched by a preloaded library (opened_files.py). That sees nothing of a
program that is linked statically, or that makes its own system calls, as Go's do.

A program is known by a text in it that no wrapper has a use for. One that is not recognised counts
as a wrapper, which can cost time, but never gives a stale build.
"""

import functools
import mmap
import os
import re
from pathlib import Path
from typing import Literal

from crossrig.toolchain.cache import signature
from crossrig.toolchain.toolchains import SYSTEM_GCC

_Kind = Literal["tool", "wrapper", "unwatchable", "other"]

_IN_TOOLS = (
    b"spec file has no spec for linking",  # GCC's driver
    b"GGC heuristics",  # cc1, cc1plus and lto1
    b"collect2 version",
    b"GNU assembler version",
    b"ttempt to open %s",  # GNU ld and gold
    b"CCC_OVERRIDE_OPTIONS",  # Clang's driver, also inside zig
    b"LLVM ERROR",  # lld, where it holds LLVM
)
_IN_GO_PROGRAMS = b"\xff Go buildinf:"
_HEAD_BYTES = 256


def is_wrapper(program: Path | str) -> bool:
    return _kind_of(program) != "tool"


def is_unwatchable(file: Path | str) -> bool:
    """True for a program whose reads neither the library nor a question would show."""
    return _kind_of(file) == "unwatchable"


def _kind_of(file: Path | str) -> _Kind:
    path = os.path.realpath(file)
    if SYSTEM_GCC.fullmatch(path):  # Most runs need ask no more.
        return "tool"
    if not (os.access(path, os.X_OK) and Path(path).is_file()):
        return "other"
    return _examined(Path(path), signature(path))


@functools.cache
def _examined(path: Path, _signature: object) -> _Kind:
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            if interpreter := re.match(rb"#![ \t]*(\S+)", head):
                name = os.path.realpath(os.fsdecode(interpreter[1]))
                return "unwatchable" if name != str(path) and is_unwatchable(name) else "wrapper"
            if not head.startswith(b"\x7fELF"):
                return "other"
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if any(data.find(text) >= 0 for text in _IN_TOOLS):
                    return "tool"
                is_go = data.find(_IN_GO_PROGRAMS) >= 0
    except OSError:  # It may be run, but not read.
        return "unwatchable"
    return "unwatchable" if is_go or _is_static(path) else "wrapper"


def _is_static(path: Path) -> bool:
    """A shared library names no loader either, but is no program."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            has_loader = any(True for _ in elf.iter_segments("PT_INTERP"))
            return bool(elf["e_entry"]) and not has_loader and ".so" not in path.suffixes
    except ELFError:
        return True
