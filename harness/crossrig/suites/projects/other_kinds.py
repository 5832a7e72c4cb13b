"""Finds the tests that a project has in another language than that of its kind.

CMake, Meson and Make in one project are mostly several ways to build the same tests. But pytest's,
Cargo's or Go's beside them are further tests, and a run without them has not tested the project.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from crossrig.suites.projects.building import Build, own_files
from crossrig.toolchain.options import CXX_SUFFIXES

_MARKS = {"cargo": "Cargo.toml", "go": "go.mod"}


@dataclass(frozen=True)
class _Language:
    kinds: tuple[str, ...]
    test_files: str
    has_a_test: bytes
    build_files: str
    """Those in which it may run the tests of another language."""
    runner: bytes
    """How such a file would run its tests."""


_LANGUAGES = (
    _Language(
        ("cmake", "meson", "autotools", "make"),
        r"CMakeLists\.txt|meson\.build|Makefile\.am",
        rb"(?m)^\s*((?i:add_test)\s*\(|test\(|TESTS *\+?=|\w+_discover_tests\s*\()",
        r"CMakeLists\.txt|.*\.(cmake|mk)|meson\.build|(GNUm|M|m)akefile(\.am|\.in)?",
        rb"\bctest\b|meson test",
    ),
    _Language(
        ("pytest",),
        r"test_.*\.py|.*_test\.py",
        rb"(?m)^\s*(async )?def test",
        r"conftest\.py",
        rb"(?i)\bpy\.?test\b|-m +unittest|\btest_[\w*${}]+\.py|_test\.py",
    ),
    _Language(("cargo",), r".*\.rs", rb"#\[test\]", r"build\.rs", rb"(?i)cargo\S* test"),
    _Language(("go",), r".*_test\.go", rb"(?m)^func Test", r"(?!)", rb"(?i)\bgo\S* test"),
)


def unrun_tests(build: Build) -> dict[str, str]:
    """As a manifest's `unrun`. It is empty if the user chose the kind."""
    project, unrun = build.project, {}
    if project.other_kinds is None:
        return {}
    files = own_files(build)
    own = next(language for language in _LANGUAGES if project.kind in language.kinds)
    for language in _LANGUAGES:
        if language is own or not (found := _tests_in(build, language, files)):
            continue
        if build.test_commands:
            is_run = bool(re.search(language.runner, os.fsencode(build.test_commands)))
        else:
            is_run = _any_holds(files, own.build_files, language.runner)
        if not is_run:
            kind, how = found
            unrun[f"its {kind} tests"] = (
                f"a run is of one kind. Give --kind {project.kind} here, and test those with {how}."
            )
    return unrun


def _tests_in(build: Build, language: _Language, files: list[Path]) -> tuple[str, str] | None:
    """Their kind and how to run them, if the project has tests in that language."""
    at_top = [kind for kind in build.project.other_kinds or () if kind in language.kinds]
    if not _any_holds(files, language.test_files, language.has_a_test):
        return ("make", "--kind make") if "make" in at_top and _tests_c(build, files) else None
    kind, *others = at_top or language.kinds
    if at_top or kind == "pytest":
        return kind, f"--kind {kind}"
    inner = [path.parent for path in files if path.name == _MARKS.get(kind)]
    if others or not inner:  # A C project further down is a library that this one uses.
        return None
    return kind, f"`crossrig test {os.path.relpath(inner[0], build.project.folder)}`"


def _tests_c(build: Build, files: list[Path]) -> bool:
    """Whether the test target of the top's Makefile does more than to start this kind's tool."""
    top = [path for path in files if path.parent == build.project.folder]
    starts_a_tool = _any_holds(top, "Makefile", rb"(?i)python|py\.?test|\b(tox|nox|go|cargo)\b")
    compiles = _any_holds(top, "Makefile", rb"\$[({]C(C|XX)[)}]|\b(gcc|g\+\+|clang)\s")
    has_sources = any(path.suffix in (".c", *CXX_SUFFIXES) for path in files)
    return has_sources and (compiles or not starts_a_tool)


def _any_holds(files: Iterable[Path], names: str, pattern: bytes) -> bool:
    named = (path for path in files if re.fullmatch(names, path.name))
    return any(re.search(pattern, path.read_bytes()) for path in named)
