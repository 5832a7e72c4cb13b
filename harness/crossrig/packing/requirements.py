"""What a Python project declares that it and its tests need."""

import configparser
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from crossrig_devices.typed_files import read_source, read_toml

TEST_GROUPS = "test", "tests", "testing"


def read_pyproject(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    return read_toml(path, str(path))[1] if path.is_file() else {}


def at(table: Any, *keys: str) -> Any:
    """None if any of the keys is missing."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def for_tests(folder: Path, document: Mapping[str, Any]) -> list[str]:
    """From the test extra, the test group and the files of test requirements."""
    lines = [line for group in TEST_GROUPS for line in _group(document, group, set())]
    for path in sorted(
        [*folder.glob("*requirements*.txt"), *folder.glob("test*/requirements.txt")]
    ):
        if path.parent != folder or re.fullmatch(r"tests?[-_]\w+|\w+[-_]tests?", path.stem):
            lines += read_source(path).splitlines()
    lines = lines or _tox_dependencies(folder)
    if not lines:  # Of a group for all development, only pytest's own are taken.
        lines = [line for line in _group(document, "dev", set()) if line.startswith("pytest")]
    return [str(wanted) for wanted in map(_parsed, lines) if wanted]


def _tox_dependencies(folder: Path) -> list[str]:
    """Those for only some of its environments, such as `lint: ruff`, do not parse."""
    if not (folder / "tox.ini").is_file():
        return []
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        settings.read_string(read_source(folder / "tox.ini"))
    except configparser.Error:
        return []
    return list(filter(_parsed, settings.get("testenv", "deps", fallback="").splitlines()))


def extras(document: Mapping[str, Any]) -> dict[str, list[str]]:
    """Each extra and each dependency group."""
    tables = at(document, "project", "optional-dependencies"), at(document, "dependency-groups")
    names = [name for table in tables for name in table or ()]
    return {name: list(filter(_parsed, _group(document, name, set()))) for name in names}


def in_files(folder: Path) -> list[str]:
    """What all its files of requirements name."""
    paths = sorted([*folder.glob("*requirements*.txt"), *folder.glob("requirements/*.txt")])
    lines = (line for path in paths for line in read_source(path).splitlines())
    # The files may pin one package to several versions, and only the first is taken.
    found: dict[str, str] = {}
    for wanted in filter(None, map(_parsed, lines)):
        found.setdefault(canonicalize_name(wanted.name), str(wanted))
    return list(found.values())


def _group(document: Mapping[str, Any], name: str, seen: set[str]) -> Iterator[str]:
    """An extra or a dependency group, with the others that it includes."""
    if name in seen:
        return
    seen.add(name)
    own = canonicalize_name(str(at(document, "project", "name")))
    extra = at(document, "project", "optional-dependencies", name) or ()
    for entry in (*extra, *(at(document, "dependency-groups", name) or ())):
        if isinstance(entry, dict):
            yield from _group(document, str(entry.get("include-group")), seen)
        elif (wanted := _parsed(str(entry))) and canonicalize_name(wanted.name) == own:
            for inner in sorted(wanted.extras):
                yield from _group(document, inner, seen)
        else:
            yield str(entry)


def _parsed(line: str) -> Requirement | None:
    """None for a comment, or one of pip's options."""
    try:
        return Requirement(line.partition(" #")[0].partition(" --")[0].strip(" \\"))
    except InvalidRequirement:
        return None


def of_pytest(document: Mapping[str, Any]) -> str:
    """pytest before 9 passes over the settings in [tool.pytest], in silence."""
    table = at(document, "tool", "pytest") or {}
    return "pytest>=9" if set(table) - {"ini_options"} else "pytest"
