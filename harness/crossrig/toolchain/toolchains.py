"""Finds a compiler for a target."""

import contextlib
import functools
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from crossrig.core.errors import ToolchainMissing
from crossrig.toolchain import cache
from crossrig_devices import fetched_tools, host_programs
from crossrig_devices.probe import own_target
from crossrig_devices.targets import TARGETS, Target

Kind = Literal["gcc", "clang", "zig"]

SEARCH_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH"),
    *("GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS", "ZIG_LIB_DIR", "ZIG_LIBC"),
)
SYSTEM_GCC = re.compile(r"/usr/bin/[\w-]+-gcc-\d+")
_LIBRARIES = ("libc.a", "libgcc.a")
_NDK_API = 24


@dataclass(frozen=True)
class Toolchain:
    target: Target
    kind: Kind
    cc: tuple[str, ...]
    cxx: tuple[str, ...]
    ar: tuple[str, ...]
    version: str
    """The first line of its --version."""
    installed: bool = False
    """crossrig found it and chose its flags, and it is no script."""
    watched: bool = True
    """False to build the library that watches what wrappers read, which cannot watch that build."""

    @property
    def for_android(self) -> bool:
        return any("-linux-android" in word for word in (Path(self.cc[0]).name, *self.cc[1:]))

    def spelled(self, flags: tuple[str, ...]) -> tuple[str, ...]:
        """Flags that begin with a `Cpu.flags`, as this compiler wants them. Zig's differ."""
        cpus = *self.target.cpus, *self.target.other_cpus
        for cpu in cpus if self.kind == "zig" else ():
            if flags[: len(cpu.flags)] == cpu.flags:
                return f"-mcpu={cpu.zig}", *flags[len(cpu.flags) :]
        return flags

    def library(self, name: str) -> Path | None:
        """The file of that name which it would link."""
        return _library(self.cc, name)


def find_toolchain(
    target: Target, name: str | os.PathLike[str] | None = None, *, cxx: bool = False
) -> Toolchain:
    """`name` is "gcc", "clang", "zig", an Android NDK's folder, or a compiler's command line.

    Without it, $CROSSRIG_CC_<TARGET> or $CROSSRIG_TOOLCHAIN names one, or else the first of GCC,
    Clang and Zig that can link for the target is taken. With `cxx`, it must link C++ too.
    """
    name = name or os.environ.get(f"CROSSRIG_CC_{target.name.upper()}")
    name = name or os.environ.get("CROSSRIG_TOOLCHAIN")
    fetched_tools.add_to_path()
    return _find(target, anchored(name) if name else None, cxx, os.environ.get("PATH", ""))


def gcc_package(target: Target, *, cxx: bool) -> str:
    """The Debian package that gives this machine GCC for the target."""
    name = "g++" if cxx else "gcc"
    return name if target == own_target() else f"{name}-{target.gnu_triple.replace('_', '-')}"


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


def anchored(name: str | os.PathLike[str], folder: str | os.PathLike[str] = ".") -> str:
    """A toolchain's name that means in any folder what `name` means in `folder`."""
    text = os.fspath(name)
    if isinstance(name, str) and (text in _FINDERS or (os.sep not in text and shutil.which(text))):
        return text
    whole = Path(folder, os.path.expanduser(text)).absolute()  # noqa: PTH111
    if os.path.exists(whole):  # noqa: PTH110
        return str(whole)
    try:
        program, *flags = shlex.split(text)
    except ValueError:
        return text
    if os.sep not in program:
        return text
    program = os.path.expanduser(program)  # noqa: PTH111
    return shlex.join([str(Path(folder, program).absolute()), *flags])


@functools.cache
def _find(target: Target, name: str | None, cxx: bool, search_path: str) -> Toolchain:
    if name and name not in _FINDERS:
        return _named(target, name)
    for finder in [_FINDERS[name]] if name else _FINDERS.values():
        if (toolchain := finder(target)) and (not cxx or _has_cxx(toolchain)):
            with Path(toolchain.cc[0]).open("rb") as program:
                return replace(toolchain, installed=program.read(2) != b"#!")
    native = target == own_target()
    libc = "libc6-dev" if native else f"libc6-dev-{target.debian}-cross"
    gcc, language = gcc_package(target, cxx=cxx), "C++" if cxx else "C"
    remedies = {
        "gcc": f"sudo apt-get install {gcc} {libc}",
        "clang": f"sudo apt-get install clang {gcc} {libc}",
        "zig": "pip install ziglang",
    }
    remedy = remedies[name or "gcc"]
    if not name:
        remedy += f" (or, with no root: crossrig setup --device {target})"
    wanted = f"{name} {language}" if name and cxx else name or language
    raise ToolchainMissing(f"no {wanted} compiler for {target}. Install one with: {remedy}")


def _ask(argv: tuple[str, ...], question: str) -> str:
    """The first line that a compiler answers, or nothing if it does not work."""
    key = _key_of_answer(argv, question)
    kept = os.fsdecode(bytes(cache.recall(key) or b"")) if key else ""
    if _is_worth_keeping(question, kept):
        return kept
    try:
        done = host_programs.run([*argv, question], timeout=120, check=True)
    except (OSError, ValueError, subprocess.SubprocessError):
        return ""
    answer = os.fsdecode(done.stdout).partition("\n")[0].strip()
    if key and _is_worth_keeping(question, answer):
        cache.remember(key, os.fsencode(answer))
    return answer


def _key_of_answer(argv: tuple[str, ...], question: str) -> object:
    """None unless the program is a system's own GCC. A wrapper's answer may change unseen."""
    program = os.path.realpath(argv[0])
    if len(argv) > 1 or not SYSTEM_GCC.fullmatch(program):
        return None
    variables = [os.environ.get(name) for name in SEARCH_VARIABLES]
    return "answer", argv, question, program, cache.signature(program), variables


def _is_worth_keeping(question: str, answer: str) -> bool:
    """A library that is missing may be installed at any time, and one that is there removed."""
    if question.startswith("-print-file-name="):
        return Path(answer).is_absolute() and Path(answer).is_file()
    return bool(answer)


def _library(compiler: tuple[str, ...], name: str) -> Path | None:
    # A driver that cannot find a file repeats its bare name.
    found = Path(_ask(compiler, f"-print-file-name={name}"))
    return found if found.is_absolute() else None


def _has_static_libc(cc: tuple[str, ...]) -> bool:
    return all(_library(cc, name) for name in _LIBRARIES)


def _has_cxx(toolchain: Toolchain) -> bool:
    return toolchain.kind == "zig" or bool(_library(toolchain.cxx, "libstdc++.a"))


def _sibling(cc: tuple[str, ...], kind: Kind, tool: str) -> tuple[str, ...]:
    """The same installation's C++ driver or archiver."""
    program = Path(cc[0])
    stem, found, suffix = program.name.rpartition(kind)
    if tool == "c++":
        name = f"{stem}{'g++' if kind == 'gcc' else 'clang++'}{suffix}" if found else program.name
        return (str(program.with_name(name)), *cc[1:])
    beside = program.with_name(f"{stem}ar" if kind == "gcc" and found else "llvm-ar")
    return (str(beside) if beside.exists() else shutil.which("ar") or "ar",)


def _from_command(target: Target, cc: tuple[str, ...]) -> Toolchain | None:
    if not (version := _ask(cc, "--version")):
        return None
    kind: Kind = "clang" if "clang" in version else "gcc"
    return Toolchain(target, kind, cc, _sibling(cc, kind, "c++"), _sibling(cc, kind, "ar"), version)


def _gcc(target: Target) -> Toolchain | None:
    path = shutil.which(f"{target.gnu_triple}-gcc")
    if not path and target == own_target():
        path = shutil.which("gcc")
    return _from_command(target, (path,)) if path and _has_static_libc((path,)) else None


def _clang(target: Target) -> Toolchain | None:
    if not (path := shutil.which("clang")):
        return None
    cc = (path, f"--target={target.gnu_triple}", *target.clang_flags)
    # Clang borrows the C library and the linker that come with the cross GCC.
    linker = shutil.which(f"{target.gnu_triple}-ld") or (
        target == own_target() and shutil.which("ld")
    )
    return _from_command(target, cc) if linker and _has_static_libc(cc) else None


def _zig(target: Target) -> Toolchain | None:
    package = importlib.util.find_spec("ziglang")
    zig = str(Path(package.origin).with_name("zig")) if package and package.origin else None
    if not (zig := zig or shutil.which("zig")) or not (version := _ask((zig,), "version")):
        return None
    # Zig defaults to this machine's CPU model, to trapping undefined behaviour, and to no asserts.
    flags = "-target", target.zig_triple, "-mcpu=baseline", "-fno-sanitize=undefined", "-UNDEBUG"
    return Toolchain(
        target, "zig", (zig, "cc", *flags), (zig, "c++", *flags), (zig, "ar"), f"zig {version}"
    )


_FINDERS: dict[str, Callable[[Target], Toolchain | None]] = {
    "gcc": _gcc,
    "clang": _clang,
    "zig": _zig,
}


def _named(target: Target, name: str) -> Toolchain:
    path = Path(name)
    if path.is_absolute() and path.is_dir():
        cc = _ndk_command(target, path)
    else:
        try:
            program, *flags = [str(path)] if path.is_file() else shlex.split(name)
        except ValueError:
            program, flags = name, []
        cc = (os.path.abspath(shutil.which(program) or program), *flags)  # noqa: PTH100
    if toolchain := _from_command(target, cc):
        return toolchain
    raise ToolchainMissing(
        f"the toolchain {name!r} does not run. Name gcc, clang, zig, an Android NDK's folder, "
        "or a C compiler's command."
    )


def _ndk_command(target: Target, folder: Path) -> tuple[str, ...]:
    clang = next(folder.absolute().glob("toolchains/llvm/prebuilt/*/bin/clang"), None)
    if clang is None:
        raise ToolchainMissing(
            f"{folder} is not an Android NDK: it has no toolchains/llvm/prebuilt/*/bin/clang"
        )
    if not target.ndk_triple:
        supported = sorted(name for name, row in TARGETS.items() if row.ndk_triple)
        raise ToolchainMissing(f"the NDK builds for {', '.join(supported)}, not for {target}")
    return str(clang), f"--target={target.ndk_triple}{_NDK_API}"
