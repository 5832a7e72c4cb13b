"""The kinds of project. A new one is a module with `build` and `run`, and a row here."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossrig.cases.suite import Job
from crossrig.core.errors import InputError
from crossrig.lab.spec import BUILT_IN
from crossrig.suites.projects import (
    cargo,
    cmake,
    command,
    ctest,
    go,
    make,
    meson,
    other_kinds,
    programs,
    python,
)
from crossrig.suites.projects.building import Build, build_project
from crossrig.suites.projects.named_tests import TEST_FOLDERS, suggested_command
from crossrig.suites.projects.parts import Part
from crossrig.suites.projects.results import Result
from crossrig.suites.projects.session import ProjectSession
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import TARGETS, Target
from crossrig_devices.typed_files import read_source


@dataclass(frozen=True)
class ProjectKind:
    build: Callable[[Build], Any]
    run: Callable[[Part], Iterator[Result]]
    marks: tuple[str, ...]
    """Globs for the files by which a folder shows it."""
    flags: tuple[str, ...]
    """The keys of the flags that it reads, beside those that all kinds do."""
    suits: Callable[[Target], bool] = lambda _: True
    if_empty: str = ""
    """Advice for when it finds no test."""
    tools: tuple[str, ...] = ()
    """The Debian packages that its builds need, beside compilers."""

    def default_targets(self, with_packages: bool = False) -> list[Target]:
        """The built-in ones that suit it, always with a big-endian one."""
        suitable = [
            t for t in TARGETS.values() if self.suits(t) and (t.in_debian or not with_packages)
        ]
        found = [target for target in BUILT_IN if target in suitable]
        big = next(target for target in (*found, *suitable) if target.byteorder == "big")
        return list(dict.fromkeys([*found[:1], big, *found]))


def _in_one_session(
    run: Callable[[ProjectSession], Iterator[Result]],
) -> Callable[[Part], Iterator[Result]]:
    return lambda part: part.each_result(run)


def _build_for_pytest(build: Build) -> Any:
    from crossrig.suites.projects import python_build  # Its imports would slow every other kind.

    return python_build.build(build)


_PYTEST_MARKS = "pytest.ini", "conftest.py", "test_*.py", "*_test.py", "test*/**/test_*.py"
_BUILT_IN_ANY_FOLDER = "cmake", "meson", "autotools", "make"
_HOLDS_NO_TESTS = re.compile(r"(?i)\..*|examples?|samples?|demos?|docs?|bench\w*|fuzz\w*")
_COMPILING = "with", "cflags", "build_for_cpu", "sanitize", "variant"
KINDS = {
    "cmake": ProjectKind(
        cmake.build,
        _in_one_session(ctest.run),
        ("CMakeLists.txt",),
        ("build_dir", "build_arg", "label", "exclude_label", "program", *_COMPILING),
        if_empty="An option may turn them on, as in --build-arg=-DBUILD_TESTING=ON.",
        tools=("cmake", "ninja-build", "googletest"),
    ),
    "cargo": ProjectKind(
        cargo.build,
        _in_one_session(cargo.run),
        ("Cargo.toml",),
        ("with", "build_arg", "args"),
        lambda target: target.in_debian,
    ),
    "go": ProjectKind(
        go.build,
        _in_one_session(go.run),
        ("go.mod", "go.work", "*_test.go"),
        ("with", "build_arg", "args"),
        lambda target: bool(target.go_arch),
    ),
    "meson": ProjectKind(
        meson.build,
        _in_one_session(meson.run),
        ("meson.build",),
        ("build_arg", "args", *_COMPILING),
        if_empty="They may lack a dependency, or need an option such as --build-arg=-Dtests=true.",
        tools=("meson", "ninja-build"),
    ),
    "autotools": ProjectKind(
        make.build_configured,
        _in_one_session(make.run),
        ("configure.ac", "configure.in", "configure"),
        ("build_arg", *_COMPILING),
        tools=("make", "autoconf", "automake", "libtool"),
    ),
    "pytest": ProjectKind(
        _build_for_pytest,
        _in_one_session(python.run),
        (*_PYTEST_MARKS, "setup.py", "*/tests/test_*.py", "src/*/tests/test_*.py"),
        ("args", *_COMPILING),
        lambda target: target.in_debian,
        tools=("cmake", "ninja-build"),
    ),
    "make": ProjectKind(
        make.build,
        _in_one_session(make.run),
        ("GNUmakefile", "makefile", "Makefile"),
        ("build_arg", *_COMPILING),
        tools=("make",),
    ),
    "programs": ProjectKind(
        programs.build, _in_one_session(programs.run), (), ("program", "build", "args", *_COMPILING)
    ),
    "command": ProjectKind(
        command.build,
        command.run,
        (),
        ("command", "compare", "tolerance", "then", "build", *_COMPILING),
        tools=("make",),
    ),
}


def build(job: Job, target: Target) -> Artifact:
    assert job.project
    if job.project.build_dirs:
        return cmake.users_build(job.project, target)
    return build_project(job, target, _build_its_kind)


def _build_its_kind(build: Build) -> Any:
    tests = KINDS[build.project.kind].build(build)
    build.manifest.unrun |= other_kinds.unrun_tests(build)
    return tests


def subfolder_to_build(folder: Path, kind: str | None = None) -> tuple[str, str]:
    """For a project whose top shows no kind, such as a header with a folder of tests.

    It is its folder of tests, or else the only one that Make, CMake or the like can build. Gives
    its name and its kind, which are empty if there is no such folder.
    """
    if _shown_by(folder):
        return "", ""
    wanted = [name for name in _BUILT_IN_ANY_FOLDER if not kind or name == kind]
    inner = (path for path in folder.iterdir() if not _HOLDS_NO_TESTS.fullmatch(path.name))
    names = [path.name for path in inner if set(_shown_by(path)).intersection(wanted)]
    names = [name for name in names if name in TEST_FOLDERS] or names
    if len(names) != 1:
        return "", ""
    likeliest = (name for name in kinds_in(folder / names[0]) if name in wanted)
    return names[0], next(likeliest, kind or "make")


def _shown_by(folder: Path) -> list[str]:
    return [name for name, kind in KINDS.items() if any(any(folder.glob(m)) for m in kind.marks)]


def kinds_in(folder: Path) -> list[str]:
    """The likeliest first."""
    found = _shown_by(folder)
    if not found:
        raise InputError(
            f"{folder} has no CMakeLists.txt, meson.build, configure.ac, Makefile, Cargo.toml, "
            "go.mod or pytest's tests. Name the project's folder, its test programs with "
            f"--program GLOB, or what runs its tests, as in {suggested_command(folder)}."
        )
    # The other tool's files then only serve the build of a Python package.
    if "pytest" in found and _holds(folder / "pyproject.toml", r"scikit.build|mesonpy|maturin"):
        found.insert(0, found.pop(found.index("pytest")))
    if "make" in found[1:] and not _holds(folder / "Makefile", r"(?m)^(check|tests?)\b.*:"):
        found.remove("make")
    # A file that only builds a library comes after one that has tests.
    for kind, file in (("meson", "meson.build"), ("cmake", "CMakeLists.txt")):
        if kind in found and not _holds(folder / file, r"(?i)test|subdir"):
            found.append(found.pop(found.index(kind)))
    return found


def _holds(file: Path, pattern: str) -> bool:
    return file.is_file() and bool(re.search(pattern, read_source(file)))
