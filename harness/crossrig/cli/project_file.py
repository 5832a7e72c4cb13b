"""Finds and reads `[tool.crossrig]` and `[tool.crossrig.test]` in pyproject.toml."""

import difflib
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from crossrig.cli.schema import settings_of
from crossrig.core.errors import InputError
from crossrig.core.text import printable
from crossrig_devices.typed_files import Table, plain_key, read_toml

_DEEPEST = 4
_WHAT_TO_TEST = {"subject", "model", "params"}


def _keys(command: str) -> list[str]:
    """Those of the command's own table."""
    settings = [setting for setting in settings_of(command) if setting.has_key]
    if command == "test":
        return [setting.key for setting in settings if not setting.shared]
    return [*(setting.key for setting in settings), "test"]


def _project_files(folder: Path) -> Iterator[Path]:
    files = (each / "pyproject.toml" for each in (folder, *folder.parents))
    return (file for file in files if file.is_file())


def find_settings(folder: Path | None = None) -> Path | None:
    """The nearest pyproject.toml, in the folder or above. By default that is the current one."""
    return next(_project_files(folder or Path.cwd()), None)


def _misnamed(table: dict[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The names of tables that were surely meant as [tool.crossrig]."""
    ours = {*_keys("check"), *_keys("test")}
    for key, value in table.items():
        name = (*above, key)
        if name in (("tool", "crossrig"), ("project", "entry-points")) or len(name) > _DEEPEST:
            continue
        whole, last = (re.sub("[^a-z]", "", text.lower()) for text in ("".join(name), key))
        alike = "crossrig" in last or difflib.get_close_matches(last, ["crossrig"], cutoff=0.8)
        for inner in value if isinstance(value, list) else [value]:
            if not isinstance(inner, dict):
                continue
            has_our_keys = not ours.isdisjoint(map(plain_key, inner))
            if re.fullmatch("(tools?)?crossrig", whole) or (alike and has_our_keys):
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
        if (written := _table(outer, document)) is None:
            continue
        hidden = [plain_key(key) for key in written]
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


def read_settings(
    path: Path, given: frozenset[str] = frozenset(), command: str = "check"
) -> dict[str, Any]:
    """The values as the flags would give them, but for the keys that are `given` already.

    An unknown key is an error also in the other command's table, since it may be meant for this.
    """
    try:
        file = Table.read(path)
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}. --no-settings passes the file over.") from None
    written = _table(path, dict(file.values))
    top = file.inner(("tool", "crossrig"), written or {}, "in [tool.crossrig], ")
    top = top.with_keys(_keys("check"), _belongs_in("[tool.crossrig.test]", _keys("test")))
    if not isinstance(for_test := top.values.get("test", {}), dict):
        top.fail("test", "test should be a table")
    test = file.inner(("tool", "crossrig", "test"), for_test, "in [tool.crossrig.test], ")
    test = test.with_keys(_keys("test"), _belongs_in("[tool.crossrig]", _keys("check")))
    settings = {setting.key: setting for setting in settings_of(command)}
    if command == "test":
        tables = {key: top for key in top.values if key in settings and settings[key].shared}
        tables |= dict.fromkeys(test.values, test)
    else:
        tables = {key: top for key in top.values if key != "test"}
        is_empty_table = written is not None and not written
        _check_not_hiding(path, tables if tables or is_empty_table else None, given)
    folder = path.parent.absolute()
    if "function" in top.values and (command == "test" or "function" in given):
        (functions,) = (each for each in settings_of("check") if each.key == "function")
        functions.read(top, folder)  # Its tables have keys too, which may be unknown.
    return {
        key: settings[key].read(table, folder) for key, table in tables.items() if key not in given
    }


def _belongs_in(table: str, keys: list[str]) -> Callable[[str], str]:
    return lambda key: f" It belongs in {table}." if key in keys else ""
