"""Sorts a subject's files by what must be done with each."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from crossrig.core.errors import BuildError
from crossrig.toolchain.options import CXX_SUFFIXES
from crossrig.toolchain.prebuilt import Prebuilt, read_prebuilt
from crossrig.tvm.named import NamedModule

StrPath = str | os.PathLike[str]

_SOURCE_SUFFIXES = (".c", ".S", ".s", *CXX_SUFFIXES)
_HEADER_SUFFIXES = (".h", ".hh", ".hpp")
NOTHING_TO_BUILD = "sources is empty. Leave it out to build the reference runtime."


class SortedInputs(NamedTuple):
    sources: list[Path]
    prebuilt: list[Prebuilt]
    """For any target."""
    headers: list[Path]
    tvm: list[NamedModule]
    python: list[Path]


def is_source(path: Path) -> bool:
    return path.suffix in _SOURCE_SUFFIXES


def is_header(path: Path) -> bool:
    return path.suffix in _HEADER_SUFFIXES


def is_prebuilt(name: str) -> bool:
    """By a subject's name alone, since a worker may not have the file."""
    path = Path(name)
    return not (is_source(path) or is_header(path) or path.suffix.partition(":")[0] == ".py")


def needs_cxx(files: Iterable[Path]) -> bool:
    return any(file.suffix in (*CXX_SUFFIXES, ".hh", ".hpp") for file in files)


def sort_inputs(files: StrPath | Iterable[StrPath]) -> SortedInputs:
    """Headers are not compiled, so that a pattern such as src/* can name a subject."""
    listed = [files] if isinstance(files, str | os.PathLike) else files
    inputs, seen = SortedInputs([], [], [], [], []), set()
    for file in listed:
        if not isinstance(file, str | os.PathLike):
            raise BuildError(f"a source is a file's path, not {file!r:.80}")
        named = NamedModule.parse(os.fspath(file))
        path = named.file if named else Path(file)
        if path.is_dir():
            raise BuildError(f"{path} is a folder. Name the files in it.")
        if not path.is_file():
            raise BuildError(f"there is no file {path}")
        if (key := (path.resolve(), named and named.name)) in seen:
            continue
        seen.add(key)
        if named:
            inputs.tvm.append(named)
        elif path.suffix == ".py":
            inputs.python.append(path.resolve())
        elif is_header(path):
            inputs.headers.append(path)
        elif is_source(path):
            inputs.sources.append(path)
        elif prebuilt := read_prebuilt(path.absolute()):
            inputs.prebuilt.append(prebuilt)
        else:
            raise BuildError(
                f"cannot build {path}: it is no ELF object, library or executable, and its name "
                f"does not end in {', '.join(_SOURCE_SUFFIXES)} or .py"
            )
    if not seen:
        # An empty glob must not quietly test the reference runtime in the subject's place.
        raise BuildError(NOTHING_TO_BUILD)
    if inputs.python and (inputs.sources or inputs.prebuilt or inputs.tvm):
        raise BuildError(
            f"{inputs.python[0].name} is Python, so it cannot be linked with compiled code. "
            "Check them one at a time, or make that code an extension of a Python project."
        )
    return inputs
