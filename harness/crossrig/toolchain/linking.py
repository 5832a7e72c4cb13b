"""Links objects with the runner, and the flags that crossrig's own C is compiled with."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from crossrig.core.errors import BuildError, InputError
from crossrig.toolchain import compiler
from crossrig.toolchain.artifact import Artifact, read_artifact
from crossrig.toolchain.compiler import C_DIR, Source
from crossrig.toolchain.toolchains import Toolchain

Link = Literal["static", "dynamic"]

INCLUDE = f"-I{C_DIR / 'include'}"
RUNTIME_FLAGS = ("-O2", "-std=c99", "-ffp-contract=off", INCLUDE, f"-I{C_DIR / 'runtime'}")
# Debug information and unwind tables change no instruction, and let a crash name its line.
SUBJECT_FLAGS = ("-O2", "-g", "-funwind-tables", INCLUDE)
RUNNER_FLAGS = ("-O2", "-std=c99", "-funwind-tables", INCLUDE)


def runtime_sources(flags: Sequence[str] = ()) -> list[Source]:
    paths = sorted((C_DIR / "runtime").rglob("*.c"))
    return [Source(path, (*RUNTIME_FLAGS, *flags)) for path in paths]


def runner_sources() -> list[Source]:
    """They never get a subject's flags: the runner must be right whatever those are."""
    paths = sorted((C_DIR / "runner").glob("*.c"), key=lambda p: (p.name != "boundary.c", p))
    return [Source(path, RUNNER_FLAGS) for path in paths]


def sanitize_flags(tools: Toolchain) -> tuple[str, ...]:
    # The checks that are left out need the compiler's own runtime library.
    left_out = "vptr" if tools.kind == "gcc" else "vptr,function"
    return "-fsanitize=undefined", f"-fno-sanitize={left_out}", "-fno-sanitize-recover=undefined"


def link_artifact(
    toolchain: Toolchain,
    objects: Sequence[Path],
    *,
    flags: Sequence[str] = (),
    link: Link = "static",
    cxx: bool = False,
    sanitize: bool = False,
    program: bool = False,
) -> Artifact:
    """Adds the runner to objects and static libraries. It goes last: see c/runner/boundary.c.

    A `program` has its own main, and gets no runner.
    """
    handlers = [Source(C_DIR / "sanitizer/handlers.c", RUNNER_FLAGS)] if sanitize else []
    stand_in = [Source(C_DIR / "sanitizer/plain_program.c", RUNNER_FLAGS)] if sanitize else []
    own = stand_in if program else runner_sources()
    runner = compiler.compile_all(toolchain, [*own, *handlers])
    if toolchain.for_android:
        # Newer phones have 16 KiB pages, and none has the NDK's shared C++ library.
        own_cxx = ["-static-libstdc++"] if cxx and link == "dynamic" else []
        flags = ["-Wl,-z,max-page-size=16384", *own_cxx, *flags]
    flags = [*(["-static"] if link == "static" else []), *flags, "-lm"]
    path = compiler.link(toolchain, [*objects, *runner], flags, cxx=cxx)
    artifact = read_artifact(path, toolchain.version)
    if artifact.target != toolchain.target:
        raise BuildError(
            f"{toolchain.cc[0]} builds for {artifact.target}, not for {toolchain.target}. "
            f"Name a compiler for {toolchain.target}."
        )
    return artifact


def split_flags(cflags: str | Sequence[str]) -> tuple[str, ...]:
    try:
        flags = tuple(shlex.split(cflags) if isinstance(cflags, str) else map(os.fspath, cflags))
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot read the flags {cflags!r}: {error}") from None
    for flag in flags:
        # Text pasted from a web page. Unchecked, -Iinc would silently swallow the next flag.
        if re.search(r"[^\S\x00-\x7f]-", flag):
            raise InputError(f"{flag!r} is two flags with a no-break space between. Retype it.")
    return flags
