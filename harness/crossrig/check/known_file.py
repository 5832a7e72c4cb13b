"""A known-failures file: its entries, and how one is read. `known` says what they excuse."""

import functools
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from crossrig.core.errors import InputError
from crossrig.core.kinds import (
    BOOLEAN,
    PROFILE,
    TEXT,
    TEXT_OR_EMPTY,
    ValueKind,
    list_of,
    whole_number,
)
from crossrig.core.text import suggestion
from crossrig.diagnosis.causes import keys_for
from crossrig.lab.selectors import Selector
from crossrig_devices.typed_files import Table, line_of, read_toml

VERSION = 2
"""Version 2 added the key `variant`, and the limits."""
MAX_ENTRIES = 5000
FLAKY = "test-flaky"
LISTS = ("export", "dtype", "class", "case", "cause", "device", "variant")
_SINGLE_VALUES = {
    "reason": TEXT_OR_EMPTY,
    "suite": TEXT,
    "seed": whole_number(0),
    "profile": PROFILE,
    "sanitize": BOOLEAN,
    "build_for_cpu": BOOLEAN,
}
_SHARE = ValueKind(Annotated[float, Meta(ge=0, le=1)], "a number from 0 to 1", float)
_SIZE = ValueKind(Annotated[float, Meta(ge=0)], "a number from 0 up", float)
FIGURES = {
    "failing_share": _SHARE,
    "wrong_share": _SHARE,
    "relative_error": _SIZE,
    "absolute_error": _SIZE,
    "slowdown": _SIZE,
}
_SEEN = ValueKind(
    Annotated[str, Meta(pattern=r"(?a)\A(\d+(-\w{8})+:([\w-]{4})+( [1-9]\d{0,8} .+)?)?\Z")],
    'as --update-known wrote it, or ""',
)
LIMITS = {**FIGURES, "says": list_of(TEXT_OR_EMPTY), "seen": list_of(_SEEN)}
"""What an entry holds of its failures. `known_limits` gives them their meaning."""
_KEYS = (*_SINGLE_VALUES, *LISTS, *LIMITS)
_MEANT = {"function": "export", "op": "export", "category": "class", "test": "case",
          "target": "device", "comment": "reason", "why": "reason", "type": "dtype"}  # fmt: skip
_HEADER = re.compile(r"""\s*\[\[\s*["']?failure["']?\s*\]\]\s*(#.*)?""", re.IGNORECASE)


class Globs:
    """Tells whether a text matches any of them. Thousands of plain names cost as much as one."""

    def __init__(self, globs: Sequence[str]) -> None:
        self.names = frozenset(unescaped(glob) for glob in globs if is_literal(glob))
        self._wild = tuple(glob for glob in globs if not is_literal(glob))
        self.is_literal = not self._wild

    def __contains__(self, text: str) -> bool:
        return text in self.names or bool(self._wild and pattern(self._wild).fullmatch(text))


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
    limits: Mapping[str, Any] = field(default_factory=dict)
    """By the keys of `LIMITS`."""

    @functools.cached_property
    def globs(self) -> Mapping[str, Globs]:
        return {key: Globs(values) for key, values in self.lists.items()}

    @property
    def named_cases(self) -> frozenset[str] | None:
        """None unless it names each of its cases in full."""
        cases = self.globs.get("case")
        return cases.names if cases and cases.is_literal else None

    @property
    def is_for_flaky_test(self) -> bool:
        return FLAKY in self.lists.get("cause", ())

    def allows(self, key: str, value: str) -> bool:
        return key not in self.lists or value in self.globs[key]

    def has_cause(self, cause: str) -> bool:
        """By its key, or by one that an earlier release gave the same bug."""
        if self.is_for_flaky_test:  # It never goes stale, so it must not hold once no retry passes.
            return cause == FLAKY
        return any(self.allows("cause", key) for key in keys_for(cause))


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


def unescaped(glob: str) -> str:
    return re.sub(r"\\([*?\\])", r"\1", glob)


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
    top = Table(tomllib.loads(text), path, text).with_keys(("version", "failure"), _top_hint)
    top.check_version(VERSION, "known-failures files", required=bool(top.values))
    tables = top.values.get("failure", [])
    if isinstance(tables, list) and len(tables) > MAX_ENTRIES:
        raise InputError(f"{path} has over {MAX_ENTRIES:,} entries. Merge some, with lists or *.")
    starts = header_lines(text)
    if not isinstance(tables, list) or len(tables) != len(starts):
        top.fail("failure", "start each entry with a line [[failure]], in double brackets")
    return [
        _entry(Table(values, path, text, line=start + 1))
        for values, start in zip(tables, starts, strict=True)
    ]


def _top_hint(key: str) -> str:
    return suggestion(key, ["version", "failure"]) or " Start each entry with [[failure]]."


def _entry(written: Table) -> Entry:
    def hint(key: str) -> str:
        meant = _MEANT.get(key, key.removesuffix("s"))
        lacking = [needed for needed in ("suite", "cause") if needed not in written.values]
        return suggestion(meant, _KEYS if meant in _KEYS else lacking)

    table = written.with_keys(_KEYS, hint)
    for key, example in (("suite", '"broadcast"'), ("cause", '"unknown", or "*" for any')):
        if key not in table.values:
            table.fail("", f"this entry needs a {key}, as in {key} = {example}")
    lists = {}
    for key in LISTS:
        if key in table.values:
            lists[key] = tuple(table.get(key, list_of(TEXT_OR_EMPTY)))
            if not lists[key]:
                table.fail(key, f"{key} is empty, so the entry matches nothing. Remove the entry.")
    with table.at("device"):
        for selector in lists.get("device", ()):
            if "*" in selector:
                raise InputError("device takes selectors, with no *. Leave it out to match all.")
            Selector(selector)
    others = {
        key: table.get(key, kind) for key, kind in _SINGLE_VALUES.items() if key in table.values
    }
    limits = {key: table.get(key, kind) for key, kind in LIMITS.items() if key in table.values}
    for key in limits.keys() - FIGURES.keys():
        limits[key] = tuple(limits[key]) or ("",)
    return Entry(lists=lists, line=table.line, limits=limits, **others)


def check_suites(file: KnownFile, suites: Iterable[str]) -> None:
    """A near miss is an error. Any other name may be a plugin's, which this run did not load."""
    names = {*suites, "pytest"}
    for entry in file.entries:
        if entry.suite not in names and (hint := suggestion(entry.suite, names)):
            line = line_of(file.text, "suite", start=entry.line)
            raise InputError(f"{file.path}, line {line}: there is no suite {entry.suite!r}.{hint}")
