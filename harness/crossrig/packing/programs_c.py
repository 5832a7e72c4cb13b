"""crossrig's own C programs and libraries, as a project's tests need them."""

import contextlib
from dataclasses import replace
from pathlib import Path

from crossrig.core.errors import ToolchainMissing
from crossrig.toolchain import compiler
from crossrig.toolchain.compiler import C_DIR, Source
from crossrig.toolchain.toolchains import Toolchain, find_toolchain
from crossrig_devices.probe import own_target


def driver(toolchain: Toolchain, *more_sources: Path) -> Path:
    paths = *sorted((C_DIR / "driver").glob("*.c")), *more_sources
    sources = [Source(path, ("-O1",)) for path in paths]
    return compiler.link(
        toolchain, compiler.compile_own(toolchain, sources), ["-static"], cxx=False
    )


def host_driver() -> str:
    """The driver for this machine's own CPU. Empty if there is no compiler for that."""
    try:
        toolchain = host_toolchain()
    except ToolchainMissing:
        return ""
    sources = [Source(path, ("-O1",)) for path in sorted((C_DIR / "driver").glob("*.c"))]
    return str(compiler.link(toolchain, compiler.compile_own(toolchain, sources), [], cxx=False))


def preload(toolchain: Toolchain, *, sent: bool = False) -> Path:
    """`sent` is for a device that gets the project at another path."""
    flags = ("-O1", "-fPIC", "-fno-builtin", "-U_FORTIFY_SOURCE", *["-DCROSSRIG_SENT"] * sent)
    sources = [Source(path, flags) for path in sorted((C_DIR / "preload").glob("*.c"))]
    # Binding a symbol at its first call takes more stack than a death test may have.
    linking = ["-shared", "-Wl,-z,now", "-ldl"]
    return compiler.link(toolchain, compiler.compile_all(toolchain, sources), linking, cxx=False)


def sanitizer_handlers(toolchain: Toolchain) -> list[Path]:
    flags = "-O1", "-fPIC", "-fvisibility=hidden", f"-I{C_DIR / 'include'}"
    names = "handlers.c", "abort.c"
    return compiler.compile_all(toolchain, [Source(C_DIR / "sanitizer" / n, flags) for n in names])


def host_toolchain() -> Toolchain:
    """One whose libraries load into this machine's own tools, whatever the user chose."""
    if (host := own_target()) is None:
        raise ToolchainMissing("this machine's CPU is none of the targets, so it builds no project")
    for name in ("gcc", "clang", "zig"):
        with contextlib.suppress(ToolchainMissing):
            found = find_toolchain(host, name)
            words = [word.replace("-linux-musl", "-linux-gnu") for word in found.cc]
            return replace(found, cc=tuple(words))
    raise ToolchainMissing(
        "building a project needs a C compiler for this machine too. Install one with: "
        "sudo apt-get install gcc libc6-dev (or, with no root: pip install ziglang)"
    )
