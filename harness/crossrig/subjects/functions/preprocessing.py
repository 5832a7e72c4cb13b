"""Has the target's own compiler preprocess the files from which prototypes are read."""

import contextlib
import contextvars
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from crossrig.core.errors import BuildError
from crossrig.toolchain import cache, compiler
from crossrig.toolchain.options import compile_flags
from crossrig.toolchain.toolchains import Toolchain

MACRO_PREFIX = "crossrig_macro_"


class Reading(NamedTuple):
    """One run of the preprocessor."""

    files: Sequence[Path]
    cxx: bool
    flags: Sequence[str]
    macros: Sequence[str]


_recorded = contextvars.ContextVar[list[tuple[Reading, str]]]("recorded")


@contextlib.contextmanager
def recording() -> Iterator[list[tuple[Reading, str]]]:
    """Collects this thread's readings, each with a digest of its text, or "" if it failed."""
    token = _recorded.set([])
    try:
        yield _recorded.get()
    finally:
        _recorded.reset(token)


def include_line(path: Path | str) -> str:
    if re.search(r'["\\\x00-\x1f]|\?\?', str(path)):
        raise BuildError(f"{str(path)!r} cannot be named in an #include. Rename it.")
    return f'#include "{path}"'


def preprocess(tools: Toolchain, reading: Reading) -> str:
    digest = ""
    try:
        data = _run(tools, reading)
        digest = hashlib.sha256(data).hexdigest()
    finally:
        _recorded.get([]).append((reading, digest))
    # One character for each byte, so that libclang's offsets index the text.
    return re.sub(rb"[\x80-\xff]", b"_", data).decode()


def _run(tools: Toolchain, reading: Reading) -> bytes:
    files, cxx, flags, macros = reading
    lines = [include_line(file) for file in files]
    for name in filter(str.isidentifier, macros):
        lines += [f"#ifdef {name}", f"enum {{ {MACRO_PREFIX}{name} = ({name}) }};", "#endif"]
    argv = [*(tools.cxx if cxx else tools.cc), *compile_flags(flags, cxx), "-w"]
    doing = f"reading {', '.join(file.name for file in files)}"

    def ask(env: dict[str, str]) -> bytes:
        with cache.scratch() as folder:
            source, output = Path(folder, "unit.cc" if cxx else "unit.c"), Path(folder, "unit.i")
            source.write_text("\n".join(lines) + "\n", errors="surrogateescape")
            compiler.run_tool(tools, [*argv, "-E", str(source), "-o", str(output)], doing, env)
            return output.read_bytes().replace(Path(folder).name.encode(), b"scratch")

    return compiler.kept_answer(tools, argv, (lines, cxx), ask)
