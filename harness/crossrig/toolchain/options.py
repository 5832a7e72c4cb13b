"""Reads a compiler's command line."""

from collections.abc import Iterable

CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")

_TAKE_A_WORD = (
    *("-o", "-x", "-MF", "-MT", "-MQ", "-include", "-imacros"),
    *("-l", "-L", "-Xassembler", "-Xlinker"),
)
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
