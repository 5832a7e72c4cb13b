"""Reads a dialect from `--dialect`, from a file of its own, or from pyproject.toml."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from crossrig.cases.dialect import KEYS, Dialect
from crossrig.core.errors import InputError
from crossrig.core.text import suggestion
from crossrig_devices.typed_files import Table, line_of, plain_key

VERSION = 1


class ProjectTable(NamedTuple):
    """[tool.crossrig.dialect], and the file that has it."""

    values: Mapping[str, Any]
    path: Path


def apply_flags(dialect: Dialect, flags: Iterable[str | ProjectTable]) -> Dialect:
    """Each is a preset's name, FILE.toml, KEY=VALUE or EXPORT.KEY=VALUE."""
    for flag in flags:
        if isinstance(flag, ProjectTable):
            dialect = apply_table(dialect, flag.values, flag.path, Table.read(flag.path).text)
            continue
        name, equals, text = (each.strip() for each in flag.partition("="))
        if flag.lower().endswith(".toml"):
            dialect = apply_file(dialect, Path(flag))
            continue
        export, _, key = name.rpartition(".") if equals else ("", "", "preset")
        try:
            if not equals and plain_key(name) in KEYS:
                raise InputError(f"write it as {name}=VALUE")
            dialect = dialect.with_setting(plain_key(key), _value(text) if equals else name, export)
        except InputError as error:
            raise InputError(f"--dialect {flag}: {error}") from None
    return dialect


def apply_file(dialect: Dialect, path: Path) -> Dialect:
    """The keys may stand at the top, or under the heading that they have in pyproject.toml."""
    file = Table.read(path, f"the dialect {path}")
    file.check_version(VERSION, "dialects")
    table = {key: value for key, value in file.values.items() if key != "version"}
    for heading in ("tool", "crossrig", "dialect"):
        if isinstance(table.get(heading), dict) and (heading != "dialect" or len(table) == 1):
            for key in (key for key in table if plain_key(key) in (*KEYS, "preset", "exports")):
                advice = "Move it under [tool.crossrig.dialect]."
                file.fail(key, f"{key} stands outside the dialect's table. {advice}")
            table = table[heading]
    return apply_table(dialect, table, path, file.text)


def apply_table(dialect: Dialect, table: Mapping[str, Any], path: Path, text: str) -> Dialect:
    """`text` is the whole file's, in which an error's line is looked up."""
    for place, export, key, value in _settings(table):
        try:
            if isinstance(value, dict) and suggestion(export, ["exports"]):
                raise InputError(f"a dialect has no table {export!r}. Write exports.{place[1]}.")
            if plain_key(place[0]) == "exports" and plain_key(export) in KEYS:
                raise InputError(f"{export} needs an export. Put it under exports.NAME.")
            dialect = dialect.with_setting(key, value, export)
        except InputError as error:
            raise InputError(f"{path}, line {line_of(text, 'dialect', *place)}: {error}") from None
    return dialect


def _settings(table: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], str, str, Any]]:
    """The keys as they are written, then the export, the key and the value."""
    for written, value in table.items():
        if not isinstance(value, dict) or plain_key(written) in KEYS:
            yield (written,), "", plain_key(written), value
            continue
        # A table is an export's, whether or not it stands under `exports`.
        for export, settings in (
            value if plain_key(written) == "exports" else {written: value}
        ).items():
            if not isinstance(settings, dict):
                yield (written, export), export, "op", settings
                continue
            for key, each in settings.items():
                yield (export, key), export, plain_key(key), each


def _value(text: str) -> Any:
    """As in TOML, but text needs no quotes."""
    try:
        return tomllib.loads(f"v = {re.sub('^(True|False)$', lambda m: m[0].lower(), text)}")["v"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text.strip("[]")
