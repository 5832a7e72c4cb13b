"""Fetches emulators, compilers and build tools into the cache, with no root.

They come from the distribution's own mirrors through apt, which checks their signatures, or from
their makers' packages on PyPI. crossrig_devices/fetched_tools.py has the layout.

Debian's cross compilers find their parts from where they lie, so they work unpacked, but for two
things. Some programs need a shared library that was unpacked beside them, and get a script that
points to it. And the C library's linker scripts name absolute paths, which are rewritten.
"""

import contextlib
import functools
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError

from crossrig.core.errors import ToolchainMissing
from crossrig.core.locks import holding
from crossrig.core.text import counted
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices import fetched_tools
from crossrig_devices.cache import lost_files, note_files
from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.images.apt import PrivateApt, system_mirrors
from crossrig_devices.images.layout import needed_libraries
from crossrig_devices.images.tools import ImageError, Progress, run
from crossrig_devices.probe import own_target
from crossrig_devices.targets import TARGETS, Target
from crossrig_devices.transports.folders import remove_tree
from crossrig_devices.transports.qemu import find_emulator

_FORMAT = 1
_QEMU = "qemu-user-static"
_RENAMED = {_QEMU: "qemu-user"}
"""Newer releases have only the second name, and its programs are static."""
_LINKER_SCRIPT_BYTES = 4096
_REAL = ".real"
"""Ends the name of a program that has a script in its place."""


@dataclass(frozen=True)
class Tool:
    name: str
    """In words, such as "a C compiler for s390x"."""
    is_there: Callable[[], bool]
    debian: tuple[str, ...] = ()
    programs: str = ""
    """A regular expression for the programs of those packages that go on the PATH."""
    wheel: str = ""
    """A requirement on PyPI, for a host whose distribution does not have it."""
    wheel_programs: tuple[str, ...] = ()


def emulator(target: Target) -> Tool:
    def is_there() -> bool:
        with contextlib.suppress(DeviceUnavailable):
            return bool(find_emulator(target))
        return False

    every = "|".join(each.qemu for each in TARGETS.values())
    return Tool(f"qemu for {target}", is_there, (_QEMU,), f"qemu-({every})(-static)?")


def compiler(target: Target, *, cxx: bool = False) -> Tool:
    def is_there() -> bool:
        with contextlib.suppress(ToolchainMissing):
            return bool(find_toolchain(target, cxx=cxx))
        return False

    packages: tuple[str, ...] = ()
    if target != own_target():  # The host's own GCC is built for /usr alone.
        gcc = f"{'g++' if cxx else 'gcc'}-{target.gnu_triple.replace('_', '-')}"
        packages = gcc, f"libc6-dev-{target.debian}-cross"
    name = f"a {'C++' if cxx else 'C'} compiler for {target}"
    programs = f"{re.escape(target.gnu_triple)}-.*"
    return Tool(name, is_there, packages, programs, "ziglang>=0.14", ("ziglang/zig",))


def _on_path(name: str) -> Callable[[], bool]:
    return lambda: bool(shutil.which(name))


BUILD_TOOLS = {
    "make": Tool("make", _on_path("make"), ("make",), "make"),
    "cmake": Tool(
        "cmake",
        _on_path("cmake"),
        wheel="cmake",
        wheel_programs=("cmake/data/bin/cmake", "cmake/data/bin/ctest"),
    ),
    "ninja": Tool("ninja", _on_path("ninja"), wheel="ninja", wheel_programs=("bin/ninja",)),
    "meson": Tool("meson", _on_path("meson"), wheel="meson", wheel_programs=("bin/meson",)),
}


@contextlib.contextmanager
def fetcher(progress: Progress) -> Iterator["Fetcher"]:
    """Only one runs at a time. It starts afresh if the cache was moved, or has lost files."""
    folder = fetched_tools.tools_dir()
    tell = functools.partial(progress, "waiting for another `crossrig setup`")
    with holding(folder.with_name("tools.lock"), tell, quiet_seconds=0):
        marker, place = folder / "FORMAT", os.fsencode(f"crossrig tools {_FORMAT} in {folder}\n")
        if marker.exists() and (marker.read_bytes() != place or lost_files(folder)):
            progress("the tools that were fetched before have moved or lost files: starting again")
            remove_tree(folder)
        elif folder.exists() and not marker.exists() and any(folder.iterdir()):
            raise ImageError(
                f"{folder} is not crossrig's, or has lost files. Remove it, or set "
                "CROSSRIG_CACHE_DIR to another folder."
            )
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        marker.write_bytes(place)
        note_files(folder)
        fetched_tools.add_to_path()
        with tempfile.TemporaryDirectory(prefix="setup-", dir=folder.parent) as work:
            yield Fetcher(folder, Path(work), progress)


class Fetcher:
    def __init__(self, folder: Path, work: Path, progress: Progress) -> None:
        self._folder, self._work, self._progress = folder, work, progress
        self._root = folder / "root"
        self._apt: PrivateApt | ImageError | None = None
        self._unpacked: set[str] = set()

    def fetch(self, tool: Tool) -> None:
        """Raises ImageError, with the reason."""
        why_not = self._why_not_from_apt(tool)
        if not why_not:
            self._fetch_packages(tool)
        elif tool.wheel:
            self._fetch_wheel(tool)
        else:
            raise ImageError(why_not)
        note_files(self._folder)
        if not tool.is_there():
            raise ImageError("it was fetched, but does not work on this machine")

    def _why_not_from_apt(self, tool: Tool) -> str:
        if not tool.debian:
            return "no package of the distribution works outside its place"
        if not shutil.which("apt-get"):
            return "it comes from Debian's or Ubuntu's packages. Install your distribution's own."
        if self._apt is None:
            self._progress("reading the distribution's list of packages")
            try:
                apt = PrivateApt(self._work / "apt", [m.entry("deb") for m in system_mirrors()])
                apt.update()
                self._apt = apt
            except ImageError as error:
                self._apt = error
        if isinstance(self._apt, ImageError):
            return str(self._apt)
        lacking = [name for name in self._packages(tool) if not self._apt.has_package(name)]
        return f"the distribution has no {' or '.join(lacking)}" if lacking else ""

    def _packages(self, tool: Tool) -> list[str]:
        """By this release's names."""
        assert isinstance(self._apt, PrivateApt)
        return [
            _RENAMED[name] if name in _RENAMED and not self._apt.has_package(name) else name
            for name in tool.debian
        ]

    def _fetch_packages(self, tool: Tool) -> None:
        assert isinstance(self._apt, PrivateApt)
        listing = run(["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n"])
        installed = set(re.findall(r"(?m)^installed (\S+)$", listing))
        # What the host has is used as it is. But a tool's own parts must lie together.
        sizes = {
            name: size
            for name, size in self._apt.sizes_with_dependencies(self._packages(tool)).items()
            if name not in self._unpacked
            and (name not in installed or name in tool.debian or _is_part_of_a_tool(name))
        }
        count, mebibytes = counted(len(sizes), "package"), sum(sizes.values()) >> 20
        self._progress(f"downloading {count}, {mebibytes} MiB")
        files = self._apt.download(list(sizes))
        self._progress("unpacking")
        self._root.mkdir(exist_ok=True)
        for file in files:
            run(["dpkg-deb", "--extract", file, self._root])
            file.unlink()
        self._unpacked |= sizes.keys()
        programs = sorted((self._root / "usr/bin").iterdir())
        wanted = [path for path in programs if re.fullmatch(tool.programs, path.name)]
        if _QEMU in tool.debian:
            for path in programs:
                if path.name.startswith("qemu-") and path not in wanted:  # Each takes 10 MiB.
                    path.unlink()
        self._point_programs_at_libraries()
        self._rewrite_linker_scripts()
        for path in wanted:
            if path.suffix != _REAL and path.exists():
                self._publish(path)

    def _point_programs_at_libraries(self) -> None:
        root = self._root
        folders = [*root.glob("usr/lib/*-linux-*"), *root.glob("lib/*-linux-*")]
        libraries = {file.name for folder in folders for file in folder.glob("*.so*")}
        search_path = shlex.quote(os.pathsep.join(map(str, folders)))
        setting = f'LD_LIBRARY_PATH={search_path}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
        for program in (*root.glob("usr/bin/*"), *root.glob("usr/lib*/gcc-cross/*/*/*")):
            if program.suffix not in (_REAL, ".so") and libraries & _needed_by(program):
                real = program.rename(f"{program}{_REAL}")
                _write_script(program, f'{setting} exec {shlex.quote(str(real))} "$@"')

    def _rewrite_linker_scripts(self) -> None:
        """Such as libc.so, which is text that names /usr/TRIPLE/lib/libc.so.6."""
        root = self._root
        for file in (
            *root.glob("usr/*-linux-*/lib*/*.so"),
            *root.glob("usr/*-linux-*/lib*/libm.a"),
        ):
            if file.is_symlink() or file.stat().st_size > _LINKER_SCRIPT_BYTES:
                continue
            if (text := file.read_bytes()).startswith(b"/* GNU ld script"):
                moved = re.sub(rb"(?<=\s)/usr/\S+", lambda m: b'"%s%s"' % (bytes(root), m[0]), text)
                file.write_bytes(moved)

    def _fetch_wheel(self, tool: Tool) -> None:
        self._progress(f"downloading {tool.wheel} from PyPI")
        folder = self._folder / "wheels" / re.split(r"\W", tool.wheel)[0]
        remove_tree(folder)
        options = "--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", "--target", folder
        run([*self._pip(), "install", *options, tool.wheel], env={"TMPDIR": str(self._work)})
        for program in (folder / name for name in tool.wheel_programs):
            program.chmod(0o755)
            with program.open("rb") as file:
                is_python = file.read(2) == b"#!"
            if is_python:  # Beside its package, a script finds that with no PYTHONPATH.
                script = program.rename(folder / f"{program.name}-main.py")
                _write_script(program, f'exec {shlex.join([sys.executable, str(script)])} "$@"')
            self._publish(program)

    def _pip(self) -> Sequence[str | Path]:
        """An environment that uv or pipx made has no pip of its own."""
        with contextlib.suppress(ImageError):
            run([sys.executable, "-m", "pip", "--version"])
            return sys.executable, "-m", "pip"
        if not (self._work / "venv/bin/pip").exists():
            run([sys.executable, "-m", "venv", self._work / "venv"])
        return self._work / "venv/bin/python", "-m", "pip"

    def _publish(self, program: Path) -> None:
        link = self._folder / "bin" / program.name
        link.unlink(missing_ok=True)
        link.symlink_to(program)


def _is_part_of_a_tool(package: str) -> bool:
    return bool(re.search(r"-cross\b|-linux-(gnu|musl)|^qemu-user", package))


def _needed_by(program: Path) -> set[str]:
    """The shared libraries that an executable names. Empty for any other file."""
    if program.is_symlink() or not program.is_file() or not program.stat().st_mode & 0o100:
        return set()
    with contextlib.suppress(ELFError):
        return needed_libraries(program)
    return set()


def _write_script(path: Path, body: str) -> None:
    path.write_bytes(os.fsencode(f"#!/bin/sh\n{body}\n"))
    path.chmod(0o755)
