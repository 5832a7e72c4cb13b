"""Finds the tests that a project has in another language than that of its kind.

CMake, Meson and Make in one project are mostly several ways to build the same tests. But pytest's,
Cargo's or Go's beside them are further tests, and a run without them has not tested the project.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from crossrig.suites.projects.building import Build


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
        rb"\bpy\.?test\b|-m +unittest|\btest_[\w*${}]+\.py|_test\.py",
    ),
    _Language(("cargo",), r".*\.rs", rb"#\[test\]", r"build\.rs", rb"(?i)cargo\S* test"),
    _Language(("go",), r".*_test\.go", rb"(?m)^func Test", r"(?!)", rb"(?i)\bgo\S* test"),
)


def unrun_tests(build: Build) -> dict[str, str]:
    """As a manifest's `unrun`. It is empty if the user chose the kind."""
    project, unrun = build.project, {}
    for language in _LANGUAGES:
        kinds = [kind for kind in project.other_kinds if kind in language.kinds]
        if not kinds or project.kind in language.kinds:
            continue
        own = next(each for each in _LANGUAGES if project.kind in each.kinds)
        files = [path for path in build.sources.regular_files() if project.folder in path.parents]
        has_tests = _any_holds(files, language.test_files, language.has_a_test)
        if has_tests and not _any_holds(files, own.build_files, language.runner):
            unrun[f"its {kinds[0]} tests"] = (
                f"a run is of one kind. Test the project with --kind {project.kind}, and again "
                f"with --kind {kinds[0]}."
            )
    return unrun


def _any_holds(files: Iterable[Path], names: str, pattern: bytes) -> bool:
    named = (path for path in files if re.fullmatch(names, path.name))
    return any(re.search(pattern, path.read_bytes()) for path in named)
