"""`[tool.crossrig]` in pyproject.toml. Each key gives way to `check`'s flag of that name."""

import difflib
import glob
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from crossrig.cases.dialect import Dialect
from crossrig.check.dialect_settings import apply_flags, apply_table
from crossrig.core.errors import InputError
from crossrig.core.text import printable, suggestion
from crossrig.core.toml_files import read_toml
from crossrig.subjects.functions.spec import FunctionSpec, function_spec
from crossrig.toolchain.linking import split_flags
from crossrig.toolchain.toolchains import anchored

_PATH_OPTIONS = ("-I", "-L", "-iquote", "-isystem", "-idirafter", "--sysroot=", "@")
_FILE_OPTIONS = ("-include", "-imacros")


def _text(value: Any, _: Path) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("should be text")
    return value


def _texts(value: Any, folder: Path) -> list[str]:
    try:
        return [_text(each, folder) for each in (value if isinstance(value, list) else [value])]
    except ValueError:
        raise ValueError("should be text, or a list of texts") from None


def _paths(value: Any, folder: Path) -> list[str]:
    paths = []
    for pattern in _texts(value, folder):
        literal = [pattern] if (folder / pattern).exists() else []
        found = literal or glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        if not found:
            raise ValueError(f"has {pattern!r}, which matches no file")
        paths += [str(folder / each) for each in sorted(found)]
    if not paths:
        raise ValueError("is empty. Name a file, or leave the key out")
    return paths


def _anchored(flags: list[str], folder: Path) -> Iterator[str]:
    for before, flag in zip(["", *flags], flags, strict=False):
        option = next((each for each in _PATH_OPTIONS if flag.startswith(each)), "")
        if before in _PATH_OPTIONS or (before in _FILE_OPTIONS and (folder / flag).exists()):
            yield str(folder / flag)
        elif option and flag != option:
            yield f"{option}{folder / flag.removeprefix(option)}"
        else:
            yield flag


def _flags(value: Any, folder: Path) -> list[str]:
    flags = list(split_flags(value if isinstance(value, str) else _texts(value, folder)))
    return [shlex.join(_anchored(flags, folder))]


def _file_or_name(value: Any, folder: Path) -> str:
    text = _text(value, folder)
    is_file = (os.sep in text or text.endswith(".toml")) and (folder / text).exists()
    return str(folder / text) if is_file else text


def _plugins(value: Any, folder: Path) -> list[str]:
    return [str(folder / name) if name.endswith(".py") else name for name in _texts(value, folder)]


def _dialect(value: Any, folder: Path) -> Callable[[], Dialect]:
    """It is read later, since it may name the ops of plugins that are not yet loaded."""
    if isinstance(value, dict):
        path = folder / "pyproject.toml"
        return lambda: apply_table(Dialect(), value, path, read_toml(path, str(path))[0])
    flags = [str(folder / x) if x.endswith(".toml") else x for x in _texts(value, folder)]
    return lambda: apply_flags(Dialect(), flags)


def _functions(value: Any, folder: Path) -> list[FunctionSpec]:
    try:
        return [function_spec(x, folder) for x in (value if isinstance(value, list) else [value])]
    except InputError as error:
        raise ValueError(f"is wrong: {error}") from None


def _one_of(*choices: object) -> Callable[[Any, Path], Any]:
    def read(value: Any, _: Path) -> Any:
        if not any(type(value) is type(choice) and value == choice for choice in choices):
            raise ValueError(f"should be {' or '.join(str(each).lower() for each in choices)}")
        return value

    return read


def _seed(value: Any, _: Path) -> int:
    if type(value) is not int or value < 0:
        raise ValueError("should be a whole number from 0 up")
    return value


def _seconds(value: Any, _: Path) -> float:
    if type(value) not in (int, float) or not 0 < value < 1e9:
        raise ValueError("should be a number of seconds above 0")
    return float(value)


def _path(value: Any, folder: Path) -> Path:
    return folder / _text(value, folder)


def _whole(least: int) -> Callable[[Any, Path], int]:
    def read(value: Any, _: Path) -> int:
        if type(value) is not int or not least <= value < 10**9:
            floor = f" from {least} up" if least >= 0 else ""
            raise ValueError(f"should be a whole number{floor}, of up to nine digits")
        return value

    return read


def _wait(value: Any, folder: Path) -> float:
    return 0.0 if type(value) in (int, float) and value == 0 else _seconds(value, folder)


_READERS: dict[str, Callable[[Any, Path], Any]] = {
    "subject": _paths,
    "cflags": _flags,
    "toolchain": lambda value, folder: anchored(_text(value, folder), folder),
    "link": _one_of("static", "dynamic"),
    "sanitize": _one_of(True, False),
    "build_for_cpu": _one_of(True, False),
    "function": _functions,
    "speeds": _path,
    "update_speeds": _one_of(True, False),
    "require": _texts,
    "suite": _texts,
    "model": _paths,
    "against": _text,
    "params": _paths,
    "lab": _file_or_name,
    "device": _texts,
    "seed": _seed,
    "profile": _one_of("default", "long"),
    "timeout": _seconds,
    "plugin": _plugins,
    "dialect": _dialect,
    "agent": _one_of("host", "device"),
    "queue_timeout": _wait,
    "priority": _whole(1 - 10**9),
    "allow_missing": _one_of(True, False),
    "allow_unsupported": _one_of(True, False),
    "jobs": _whole(1),
    "tx": _texts,
    "send": lambda value, folder: value if isinstance(value, bool) else _text(value, folder),
    "known": _path,
    "update_known": _one_of(True, False),
    "case": _texts,
    "rerun": _path,
    "only_differences": _one_of(True, False),
    **dict.fromkeys(("json", "junit", "html", "markdown", "cases", "findings"), _path),
}
KEYS = tuple(_READERS)
_TEST_TABLE = "test"
_TEST_READERS: dict[str, Callable[[Any, Path], Any]] = {
    **{key: _READERS[key] for key in ("cflags", "toolchain", "build_for_cpu", "timeout", "jobs")},
    **{key: _READERS[key] for key in ("lab", "device", "agent", "queue_timeout", "priority")},
    **{key: _READERS[key] for key in ("known", "update_known", "case", "rerun", "allow_missing")},
    **{key: _READERS[key] for key in ("json", "junit", "html", "markdown", "cases", "send")},
    **dict.fromkeys(("with", "build_arg", "program", "label", "exclude_label"), _texts),
    **dict.fromkeys(("exclude", "env", "args"), _texts),
    "only_differences": _READERS["only_differences"],
    "kind": _text,
    "build": _text,
    "build_dir": _paths,
    "retries": _whole(0),
    "parallel": _whole(1),
}
TEST_KEYS = tuple(_TEST_READERS)
_DEEPEST = 4
_WHAT_TO_TEST = {key for key, reader in _READERS.items() if reader is _paths}


def _project_files(folder: Path) -> Iterator[Path]:
    files = (each / "pyproject.toml" for each in (folder, *folder.parents))
    return (file for file in files if file.is_file())


def find_settings() -> Path | None:
    """The nearest pyproject.toml, in this folder or above."""
    return next(_project_files(Path.cwd()), None)


def _misnamed(table: dict[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The names of tables that were surely meant as [tool.crossrig]."""
    for key, value in table.items():
        name = (*above, key)
        if name in (("tool", "crossrig"), ("project", "entry-points")) or len(name) > _DEEPEST:
            continue
        whole, last = (re.sub("[^a-z]", "", text.lower()) for text in ("".join(name), key))
        alike = "crossrig" in last or difflib.get_close_matches(last, ["crossrig"], cutoff=0.8)
        for inner in value if isinstance(value, list) else [value]:
            if not isinstance(inner, dict):
                continue
            if re.fullmatch("(tools?)?crossrig", whole) or (alike and inner.keys() & set(KEYS)):
                yield name
            yield from _misnamed(inner, name)


def _table(path: Path, document: dict[str, Any]) -> dict[str, Any] | None:
    for name in _misnamed(document):
        written = ".".join(f'"{key}"' if "." in key else key for key in name)
        raise InputError(f"{path}: crossrig does not read [{written}]. Rename it [tool.crossrig].")
    tools = document.get("tool")
    table = tools.get("crossrig") if isinstance(tools, dict) else None
    if table is not None and not isinstance(table, dict):
        raise InputError(f"{path}: tool.crossrig should be a table")
    return table


def _check_not_hiding(path: Path, table: dict[str, Any] | None, given: frozenset[str]) -> None:
    """Settings further up that go unread are an error if the reference runtime would stand in."""
    if table is not None and (not table or table.keys() & _WHAT_TO_TEST):
        return  # A project of its own.
    for outer in _project_files(path.absolute().parent.parent):
        try:
            document = read_toml(outer, str(outer))[1]
        except InputError:
            continue
        if (hidden := _table(outer, document)) is None:
            continue
        if keys := [key for key in hidden if key not in given and key not in (table or ())]:
            message = f"{path} hides [tool.crossrig] in {outer}, which sets {', '.join(keys)}."
            if "subject" in keys:
                raise InputError(
                    f"{message} Run from {outer.parent}, or give --subject. To test the reference "
                    "runtime, give --no-settings, or add an empty [tool.crossrig] here."
                )
            print(printable(f"{message} Run from {outer.parent} to use it."), file=sys.stderr)
        if not hidden or "subject" in hidden:
            return


def read_settings(path: Path, given: frozenset[str] = frozenset()) -> dict[str, Any]:
    """The values as the flags would give them, but for those keys that are `given` already."""
    table = _table(path, _document(path))
    if table and isinstance(table.get(_TEST_TABLE), dict):
        table = {key: value for key, value in table.items() if key != _TEST_TABLE} or None
    _check_not_hiding(path, table, given)
    return _read(path, "[tool.crossrig]", table or {}, _READERS, given)


def read_test_settings(path: Path, given: frozenset[str] = frozenset()) -> dict[str, Any]:
    """The same for `crossrig test`, which has a table of its own."""
    table = (_table(path, _document(path)) or {}).get(_TEST_TABLE, {})
    if not isinstance(table, dict):
        raise InputError(f"{path}: tool.crossrig.test should be a table")
    return _read(path, "[tool.crossrig.test]", table, _TEST_READERS, given)


def _document(path: Path) -> dict[str, Any]:
    try:
        return read_toml(path, str(path))[1]
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}. --no-settings passes the file over.") from None


def _read(
    path: Path,
    title: str,
    table: dict[str, Any],
    readers: dict[str, Callable[[Any, Path], Any]],
    given: frozenset[str],
) -> dict[str, Any]:
    settings = {}
    for written, value in table.items():
        if (key := written.replace("-", "_")) != written and key in table:
            raise InputError(f"{path}: {title} has both {written} and {key}. Keep one.")
        if key not in readers:
            raise InputError(
                f"{path}: {title} has no key {written!r}.{suggestion(key, readers)} "
                f"The keys are {', '.join(readers)}."
            )
        try:
            if key not in given:
                settings[key] = readers[key](value, path.parent.absolute())
        except ValueError as error:
            raise InputError(f"{path}: in {title}, {written} {error}") from None
    return settings
