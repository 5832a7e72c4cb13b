"""Turns the values of keys into what their flags would give. Paths start from the file's folder.

Each function is some setting's `in_file`. The imports are late, since `--help` loads this module.
"""

import glob
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PATH_OPTIONS = ("-I", "-L", "-iquote", "-isystem", "-idirafter", "--sysroot=", "@")
_FILE_OPTIONS = ("-include", "-imacros")


def path(name: str, folder: Path) -> Path:
    return folder / name


def paths(names: list[str], folder: Path) -> list[str]:
    return [str(folder / name) for name in names]


def matching_paths(patterns: list[str], folder: Path) -> list[str]:
    paths = []
    for pattern in patterns:
        literal = [pattern] if (folder / pattern).exists() else []
        found = literal or glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        if not found:
            raise ValueError(f"has {pattern!r}, which matches no file")
        paths += [str(folder / name) for name in sorted(found)]
    if not paths:
        raise ValueError("is empty. Name a file, or leave the key out")
    return paths


def compiler_flags(value: Any, folder: Path) -> list[str]:
    """One text is split as a shell would. In a list, each item is one flag."""
    from crossrig.toolchain.linking import split_flags

    return [shlex.join(_anchored(list(split_flags(value)), folder))]


def _anchored(flags: list[str], folder: Path) -> Iterator[str]:
    for before, flag in zip(["", *flags], flags, strict=False):
        option = next((option for option in _PATH_OPTIONS if flag.startswith(option)), "")
        if before in _PATH_OPTIONS or (before in _FILE_OPTIONS and (folder / flag).exists()):
            yield str(folder / flag)
        elif option and flag != option:
            yield f"{option}{folder / flag.removeprefix(option)}"
        else:
            yield flag


def toolchain(name: str, folder: Path) -> str:
    from crossrig.toolchain.toolchains import anchored

    return anchored(name, folder)


def file_or_name(text: str, folder: Path) -> str:
    is_file = (os.sep in text or text.endswith(".toml")) and (folder / text).exists()
    return str(folder / text) if is_file else text


def plugins(names: list[str], folder: Path) -> list[str]:
    return [str(folder / name) if name.endswith(".py") else name for name in names]


def dialect(rules: list[Any], folder: Path) -> list[Any]:
    """A table is only read later, since it may name the ops of plugins that are not yet loaded."""
    from crossrig.check.dialect_settings import ProjectTable

    if len(rules) == 1 and isinstance(rules[0], dict):
        return [ProjectTable(rules[0], folder / "pyproject.toml")]
    if not all(isinstance(rule, str) for rule in rules):
        raise ValueError("should be a table, text in quotes, or a list of texts")
    return [str(folder / rule) if rule.endswith(".toml") else rule for rule in rules]


def functions(tables: list[Any], folder: Path) -> list[Any]:
    from crossrig.subjects.functions.spec import function_spec

    return [function_spec(table, folder) for table in tables]
