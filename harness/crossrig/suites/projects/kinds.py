"""The kinds of project. A new one is a module with `build` and `run`, and a row here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig.lab.spec import BUILT_IN
from crossrig.suites.projects import cargo, cmake, ctest, go, programs, python
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.session import Result, Session
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import TARGETS, Target


@dataclass(frozen=True)
class Kind:
    build: Callable[[Build], Artifact]
    run: Callable[[Session], Iterator[Result]]
    marks: tuple[str, ...]
    """Globs for the files by which a folder shows it."""
    flags: tuple[str, ...]
    """The keys of the flags that it reads, beside those that all kinds do."""
    suits: Callable[[Target], bool] = lambda _: True
    if_empty: str = ""
    """Advice for when it finds no test."""
    tools: tuple[str, ...] = ()
    """The Debian packages that its builds need, beside compilers."""

    def default_targets(self) -> list[Target]:
        """The built-in ones that suit it, always with a big-endian one."""
        found = list(filter(self.suits, BUILT_IN))
        big = [
            row for row in (*found, *filter(self.suits, TARGETS.values())) if row.byteorder == "big"
        ]
        return list(dict.fromkeys([*found[:1], big[0], *found]))


_PYTEST_MARKS = "pytest.ini", "conftest.py", "test_*.py", "*_test.py", "test*/**/test_*.py"
_COMPILING = "cflags", "build_for_cpu"
KINDS = {
    "cmake": Kind(
        cmake.build,
        ctest.run,
        ("CMakeLists.txt",),
        (
            "with",
            "build_dir",
            "build_arg",
            "label",
            "exclude_label",
            "program",
            "parallel",
            *_COMPILING,
        ),
        if_empty="An option may turn them on, as in --build-arg=-DBUILD_TESTING=ON.",
        tools=("cmake", "ninja-build", "googletest"),
    ),
    "cargo": Kind(
        cargo.build,
        cargo.run,
        ("Cargo.toml",),
        ("build_arg", "args", "parallel"),
        lambda target: target.in_debian,
        tools=("cargo",),
    ),
    "go": Kind(
        go.build,
        go.run,
        ("go.mod",),
        ("build_arg", "args", "parallel"),
        lambda target: bool(target.go_arch),
        tools=("golang-go",),
    ),
    "pytest": Kind(
        python.build,
        python.run,
        (*_PYTEST_MARKS, "setup.py", "*/tests/test_*.py", "src/*/tests/test_*.py"),
        ("with", "args", *_COMPILING),
        lambda target: target.in_debian,
        tools=("python3-dev",),
    ),
    "programs": Kind(
        programs.build, programs.run, (), ("program", "build", "args", "parallel", *_COMPILING)
    ),
}


def kinds_in(folder: Path) -> list[str]:
    """The likeliest first."""
    found = [n for n, kind in KINDS.items() if any(any(folder.glob(mark)) for mark in kind.marks)]
    if not found:
        raise InputError(
            f"{folder} has no CMakeLists.txt, Cargo.toml, go.mod or pytest's tests. Name the "
            "project's folder, or its test programs with --program GLOB."
        )
    return found
