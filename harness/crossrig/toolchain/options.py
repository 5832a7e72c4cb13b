"""Reads a compiler's command line."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")

_TAKE_A_WORD = (
    *("-o", "-x", "-MF", "-MT", "-MQ", "-include", "-imacros"),
    *("-l", "-L", "-Xassembler", "-Xlinker"),
)
_COMPILED = re.compile(r"\.(o|a|so(\.\d+)*)$")
_FOR_THE_LINKER = ("-l", "-L", "-Wl,", "-Xlinker", "-fuse-ld=")


def options_in(words: Iterable[str]) -> list[list[str]]:
    """Each option, with the word that belongs to it. Any other word stands alone."""
    remaining = iter(words)
    return [[word, next(remaining, "")] if word in _TAKE_A_WORD else [word] for word in remaining]


def link_flags(flags: Iterable[str]) -> list[str]:
    options = (each for each in options_in(flags) if each[0].startswith(_FOR_THE_LINKER))
    return [word for option in options for word in option]


def compile_flags(flags: Iterable[str], cxx: bool) -> list[str]:
    """One set of flags serves both languages and the linker. Clang objects to the others' flags."""
    options = (each for each in options_in(flags) if not each[0].startswith(_FOR_THE_LINKER))
    words = (word for option in options for word in option)
    return [word for word in words if not word.startswith("-std=") or ("++" in word) == cxx]


def libraries_in(words: Iterable[str], folder: Path) -> list[Path]:
    """The compiled files that a command in `folder` names, by a path or by -l with a -L."""
    options = [
        "".join(x) if x[0] in ("-l", "-L") else x[-1] for x in options_in(words) if x[0] != "-o"
    ]
    parts = [part for option in options for part in option.removeprefix("-Wl,").split(",")]
    paths = [folder / part for part in parts if _COMPILED.search(part) and part[0] != "-"]
    for name in (part[2:] for part in parts if part.startswith("-l")):
        files = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
        paths += [folder / x[2:] / file for x in parts if x.startswith("-L") for file in files]
    return [Path(os.path.normpath(path)) for path in paths if path.is_file()]
