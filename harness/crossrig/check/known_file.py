"""A known-failures file: its entries, and how one is read. `known` says what they excuse."""

import functools
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossrig.core.errors import InputError
from crossrig.core.text import suggestion
from crossrig.core.toml_files import line_of, read_toml
from crossrig.lab.selectors import Selector

VERSION = 1
MAX_ENTRIES = 5000
LISTS = ("export", "dtype", "class", "case", "cause", "device")
_KEYS = ("reason", "suite", *LISTS, "seed", "profile", "sanitize", "build_for_cpu")
_MEANT = {"function": "export", "op": "export", "category": "class", "test": "case",
          "target": "device", "comment": "reason", "why": "reason", "type": "dtype"}  # fmt: skip
_HEADER = re.compile(r"""\s*\[\[\s*["']?failure["']?\s*\]\]\s*(#.*)?""")


@dataclass(frozen=True, eq=False)
class Entry:
    suite: str
    lists: Mapping[str, tuple[str, ...]]
    """By the keys of `LISTS`. One that is absent matches anything."""
    reason: str = ""
    seed: int | None = None
    profile: str = "default"
    sanitize: bool = False
    build_for_cpu: bool = False
    """This and the three above say which runs can show that it is fixed."""
    line: int = 0

    def allows(self, key: str, value: str) -> bool:
        return key not in self.lists or bool(pattern(self.lists[key]).fullmatch(value))


@dataclass(frozen=True)
class KnownFile:
    path: Path
    entries: Sequence[Entry] = ()
    text: str = ""
    update: bool = False
    """Whether the run is to rewrite it."""


@functools.cache
def pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    """Only * and ? are special, since the names of cases hold brackets. \\ escapes them."""
    return re.compile("|".join(map(_expression, globs)) if globs else "(?!)", re.DOTALL)


def _expression(glob: str) -> str:
    pieces = [""]
    for token in re.findall(r"\\[*?\\]|.", glob, re.DOTALL):
        if token == "*":
            pieces.append("")
        else:
            pieces[-1] += "." if token == "?" else re.escape(token[-1])
    # Atomic groups keep a pattern with many stars from backtracking for hours.
    middle = "".join(f"(?>.*?{piece})" for piece in pieces[1:-1])
    return pieces[0] + middle + (f".*{pieces[-1]}" if pieces[1:] else "")


def escaped(name: str) -> str:
    return re.sub(r"[*?\\]", r"\\\g<0>", name)


def is_literal(glob: str) -> bool:
    return not re.search(r"[*?]", re.sub(r"\\[*?\\]", "", glob))


def read_known(path: Path, update: bool = False) -> KnownFile:
    if not path.exists():
        if update:
            return KnownFile(path, update=True)
        raise InputError(f"there is no known-failures file {path}. --update-known writes one.")
    return KnownFile(path, parse(text := read_toml(path, str(path))[0], path), text, update)


def header_lines(text: str) -> list[int]:
    """The index of each `[[failure]]` line, leaving out any within a string."""
    lines, found = text.split("\n"), list[int]()
    for at, line in enumerate(lines):
        if _HEADER.fullmatch(line):
            try:
                tomllib.loads("\n".join(lines[found[-1] if found else 0 : at]))
            except tomllib.TOMLDecodeError:
                continue
            found.append(at)
    return found


def parse(text: str, path: Path) -> list[Entry]:
    document = tomllib.loads(text)

    def error(key: str, problem: str) -> InputError:
        return InputError(f"{path}, line {line_of(text, key)}: {problem}")

    for key in (key for key in document if key not in ("version", "failure")):
        hint = suggestion(key, ["version", "failure"]) or " Start each entry with [[failure]]."
        raise error(key, f"a known-failures file has no {key!r} at its top.{hint}")
    version, tables = document.get("version"), document.get("failure", [])
    if type(version) is int and version > VERSION:
        raise error("version", f"version {version} is for a later crossrig. Upgrade crossrig.")
    if document and (type(version) is not int or version != VERSION):
        quotes = ", with no quotes" * isinstance(version, str)
        raise error("version", f"the file must start with version = {VERSION}{quotes}")
    if isinstance(tables, list) and len(tables) > MAX_ENTRIES:
        raise InputError(f"{path} has over {MAX_ENTRIES:,} entries. Merge some, with lists or *.")
    starts, lines = header_lines(text), text.split("\n")
    if not isinstance(tables, list) or len(tables) != len(starts):
        raise error("failure", "start each entry with a line [[failure]], in double brackets")
    return [
        _entry(table, path, start + 1, "\n".join(lines[start:end]))
        for table, start, end in zip(tables, starts, [*starts[1:], len(lines)], strict=False)
    ]


def _entry(table: dict[str, Any], path: Path, line: int, text: str) -> Entry:
    def error(key: str, problem: str) -> InputError:
        return InputError(f"{path}, line {line + line_of(text, key) - 1}: {problem}")

    for key in (key for key in table if key not in _KEYS):
        lacking = [each for each in ("suite", "cause") if each not in table]
        meant = _MEANT.get(key, key)
        hint = (
            "" if meant in _KEYS or meant.removesuffix("s") in _KEYS else suggestion(key, lacking)
        )
        hint = hint or suggestion(meant, _KEYS) or f" The keys are {', '.join(_KEYS)}."
        raise error(key, f"an entry has no key {key!r}.{hint}")
    for key, example in (("suite", '"broadcast"'), ("cause", '"unknown", or "*" for any')):
        if key not in table:
            raise error(key, f"this entry needs a {key}, as in {key} = {example}")
    checks = {
        "suite": (lambda x: isinstance(x, str) and x, "one suite's name, in quotes"),
        "reason": (lambda x: isinstance(x, str), "text, in quotes"),
        "seed": (lambda x: type(x) is int and x >= 0, "a whole number from 0 up"),
        "profile": (lambda x: x in ("default", "long"), '"default" or "long"'),
        "sanitize": (lambda x: type(x) is bool, "true or false"),
        "build_for_cpu": (lambda x: type(x) is bool, "true or false"),
    }
    for key, (holds, wanted) in checks.items():
        if key in table and not holds(table[key]):  # type: ignore[no-untyped-call]
            raise error(key, f"{key} should be {wanted}")
    lists = {}
    for key in (key for key in LISTS if key in table):
        values = table[key] if isinstance(table[key], list) else [table[key]]
        if not values:
            raise error(key, f"{key} is empty, so the entry matches nothing. Remove the entry.")
        if not all(isinstance(each, str) for each in values):
            raise error(key, f"{key} should be text in quotes, or a list of texts")
        lists[key] = tuple(values)
    try:
        for selector in lists.get("device", ()):
            if "*" in selector:
                raise InputError("device takes selectors, with no *. Leave it out to match all.")
            Selector(selector)
    except InputError as problem:
        raise error("device", str(problem)) from None
    others = {key: table[key] for key in checks if key in table}
    return Entry(lists=lists, line=line, **others)


def check_suites(file: KnownFile, suites: Iterable[str]) -> None:
    """A near miss is an error. Any other name may be a plugin's, which this run did not load."""
    names = {*suites, "pytest"}
    for entry in file.entries:
        if entry.suite not in names and (hint := suggestion(entry.suite, names)):
            rest = "\n".join(file.text.split("\n")[entry.line - 1 :])
            line = entry.line + line_of(rest, "suite") - 1
            raise InputError(f"{file.path}, line {line}: there is no suite {entry.suite!r}.{hint}")
