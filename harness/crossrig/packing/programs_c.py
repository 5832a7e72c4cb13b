"""crossrig's own C programs and libraries, as a project's tests need them."""

from pathlib import Path

from crossrig.core.errors import ToolchainMissing
from crossrig.toolchain import compiler
from crossrig.toolchain.compiler import C_DIR, Source
from crossrig.toolchain.toolchains import Toolchain, host_toolchain


def driver(toolchain: Toolchain, *more_sources: Path) -> Path:
    paths = *sorted((C_DIR / "driver").glob("*.c")), *more_sources
    sources = [Source(path, ("-O1",)) for path in paths]
    return compiler.link(
        toolchain, compiler.compile_all(toolchain, sources), ["-static"], cxx=False
    )


def host_driver() -> str:
    """The driver for this machine's own CPU. Empty if there is no compiler for that."""
    try:
        toolchain = host_toolchain()
    except ToolchainMissing:
        return ""
    sources = [Source(path, ("-O1",)) for path in sorted((C_DIR / "driver").glob("*.c"))]
    return str(compiler.link(toolchain, compiler.compile_all(toolchain, sources), [], cxx=False))


def sanitizer_handlers(toolchain: Toolchain) -> list[Path]:
    flags = "-O1", "-fPIC", "-fvisibility=hidden", f"-I{C_DIR / 'include'}"
    names = "handlers.c", "abort.c"
    return compiler.compile_all(toolchain, [Source(C_DIR / "sanitizer" / n, flags) for n in names])
