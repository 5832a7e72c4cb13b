"""Runs a toolchain's compiler and linker, through the cache.

Each object and each link is one cache entry, keyed by the compiler and its command line. The entry
also lists the files that the result depends on: those that the compiler reports with -MD, those
that flags name, and the paths where a new header would hide one that was read. A change to any of
them causes a rebuild.
"""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from crossrig.core.errors import BuildError, ToolchainMissing
from crossrig.toolchain import cache
from crossrig.toolchain.diagnostics import describe_failure
from crossrig.toolchain.toolchains import Toolchain
from crossrig_devices.cache import cache_dir

C_DIR = Path(__file__).parent.parent / "c"
CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")
_COMPILER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
_BUILD_SECONDS = 1800


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...] = ()


def c_string(text: str) -> str:
    """Quotes any text as a string literal that is safe in generated C and assembly."""
    data = text.encode(errors="surrogateescape")
    plain = re.sub(rb"[^\w ./:#+-]", lambda found: b"\\%03o" % found[0][0], data)
    return f'"{plain.decode()}"'


def generated(name: str, content: bytes) -> Path:
    """A file in the cache whose path follows from its content."""
    with cache.scratch() as folder:
        Path(folder, name).write_bytes(content)
        return cache.keep(Path(folder, name), name)


def compile_all(toolchain: Toolchain, sources: Sequence[Source]) -> list[Path]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda source: _compile(toolchain, source), sources))


def link(toolchain: Toolchain, files: Sequence[Path], flags: Sequence[str], *, cxx: bool) -> Path:
    """Links objects and static libraries. A library goes in whole, or its exports would be lost."""
    argv = [*(toolchain.cxx if cxx else toolchain.cc)]
    for file in files:
        whole = _is_archive(file)
        argv += (
            ["-Wl,--whole-archive", str(file), "-Wl,--no-whole-archive"] if whole else [str(file)]
        )
    argv += flags

    def make(output: Path) -> list[Path]:
        run_tool(toolchain, [*argv, "-o", str(output)], "linking")
        return [*files, *_files_in_flags(flags)]

    return cache.cached(_key(toolchain, argv, flags), "artifact", make)


def run_tool(toolchain: Toolchain, argv: Sequence[str], doing: str) -> None:
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_BUILD_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise ToolchainMissing(
            f"{doing} for {toolchain.target} needs {argv[0]}, which is missing. Install it, or "
            "name another toolchain."
        ) from None
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"{doing} for {toolchain.target} failed: {error}") from None
    if done.returncode != 0:
        said = done.stdout.decode(errors="replace")
        raise BuildError(
            describe_failure(f"{doing} for {toolchain.target}", toolchain.version, said)
        )


def _is_archive(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(2) == b"!<"


def _relocated(source: Source) -> Source:
    """Uses the cache's copy of crossrig's own C, so a new checkout or venv rebuilds nothing."""
    home, copy = f"{C_DIR}/", f"{cache.keep_folder(C_DIR, cache_dir('build', 'c'))}/"
    path, *flags = (text.replace(home, copy) for text in (str(source.path), *source.flags))
    return Source(Path(path), tuple(flags))


def _compile(toolchain: Toolchain, source: Source) -> Path:
    source = _relocated(source)
    path = source.path.absolute()
    driver = toolchain.cxx if path.suffix in CXX_SUFFIXES else toolchain.cc
    # One set of flags serves both languages, and Clang refuses the other's standard.
    flags = [
        flag
        for flag in source.flags
        if not flag.startswith("-std=") or ("++" in flag) == (path.suffix in CXX_SUFFIXES)
    ]
    argv = [*driver, *_without_link_flags(flags), "-c", str(path)]

    def make(output: Path) -> list[Path]:
        listing = output.with_suffix(".d")
        argv_out = [*argv, "-MD", "-MF", str(listing), "-o", str(output)]
        run_tool(toolchain, argv_out, f"compiling {source.path.name}")
        read = [path, *_dependencies(listing)]
        return [*read, *_would_shadow(read, source.flags), *_response_files(source.flags)]

    return cache.cached(_key(toolchain, argv, source.flags), f"{path.stem}.o", make)


def _without_link_flags(flags: Sequence[str]) -> Iterator[str]:
    """Clang warns of them when it only compiles, which -Werror makes fatal."""
    words = iter(flags)
    for flag in words:
        if flag in ("-l", "-L", "-Xlinker"):
            next(words, None)
        elif not flag.startswith(("-l", "-L", "-Wl,", "-fuse-ld=")):
            yield flag


def _key(toolchain: Toolchain, argv: Sequence[str], flags: Sequence[str]) -> object:
    relative = any(not path.is_absolute() for path in _paths_in_flags(flags))
    variables = [os.environ.get(name) for name in _COMPILER_VARIABLES]
    return toolchain.identity, argv, variables, Path.cwd() if relative else None


def _dependencies(listing: Path) -> list[Path]:
    """The prerequisites in a make rule, as compilers write it."""
    if not listing.exists():
        return []
    rule = os.fsdecode(listing.read_bytes()).replace("\\\n", " ").partition(": ")[2]
    words = re.findall(r"(?:\\[ #]|\S)+", rule)
    return [Path(re.sub(r"\\([ #])", r"\1", w).replace("$$", "$")).absolute() for w in words]


def _values(flags: Sequence[str], *options: str) -> Iterator[str]:
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        for option in options:
            if flag.startswith(option):
                yield flag.removeprefix(option) or following


def _paths_in_flags(flags: Sequence[str]) -> list[Path]:
    options = "-I", "-L", "-iquote", "-isystem", "-idirafter", "-include", "-imacros", "--sysroot"
    bare = [flag.removeprefix("@") for flag in flags if not flag.startswith("-")]
    return [Path(value) for value in (*_values(flags, *options), *bare)]


def _would_shadow(read: Sequence[Path], flags: Sequence[str]) -> set[Path]:
    """Where a new header would be found ahead of one that was read."""
    folders = [Path(value).absolute() for value in _values(flags, "-I", "-iquote", "-isystem")]
    names = {p.relative_to(f) for p in read for f in folders if p.is_relative_to(f)}
    return {folder / name for folder in (read[0].parent, *folders) for name in names}


def _response_files(flags: Sequence[str]) -> list[Path]:
    return [Path(flag[1:]).absolute() for flag in flags if flag.startswith("@")]


def _files_in_flags(flags: Sequence[str]) -> list[Path]:
    """Libraries, objects and scripts that the flags bring to a link."""
    words = [word for flag in flags for word in re.split("[,=@]", flag)]
    named = [Path(word) for word in words if word and os.path.isfile(word)]  # noqa: PTH113
    searched = [
        Path(folder, f"lib{name}{suffix}")
        for folder in _values(flags, "-L")
        for name in _values(flags, "-l")
        for suffix in (".a", ".so")
    ]
    return [path.absolute() for path in (*named, *searched)]
