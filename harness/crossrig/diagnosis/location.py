"""Where in the user's source a failure comes from, and what was tried to find that out."""

import functools
import os
from pathlib import Path
from typing import TypedDict

from crossrig.core.folders import from_here
from crossrig_devices.typed_files import read_source

_LINES_AROUND = 2
_LONGEST_LINE = 160
_LARGEST_SOURCE = 32 << 20


class SourceLine(TypedDict):
    line: int
    text: str


class Location(TypedDict):
    file: str
    """From the current folder, if it lies in that."""
    line: int
    function: str
    evidence: str
    """Why this line is named, in one or two sentences."""
    source: list[SourceLine]
    """The line and its neighbours. Empty if the file cannot be read."""


class Experiment(TypedDict):
    """One run of a finding's case, with one thing changed."""

    change: str
    failure_went: bool | None
    """None if it could not be tried."""
    detail: str


@functools.lru_cache(maxsize=8)
def _lines(path: Path, state: object) -> list[str]:
    return read_source(path).split("\n")


def source_lines(file: str) -> list[str]:
    """Empty for a file that is gone, as a prebuilt library's sources are."""
    path = Path(file)
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_SOURCE:
            return []
        return _lines(path, path.stat().st_ctime_ns)
    except (OSError, ValueError):
        return []


def location_at(file: str, line: int, function: str, evidence: str) -> Location:
    lines = source_lines(file)
    numbers = range(max(line - _LINES_AROUND, 1), min(line + _LINES_AROUND, len(lines)) + 1)
    source = [
        SourceLine(line=number, text=lines[number - 1].expandtabs(4).rstrip()[:_LONGEST_LINE])
        for number in numbers
    ]
    file = from_here(os.path.normpath(file))
    return Location(file=file, line=line, function=function, evidence=evidence, source=source)


def describe_place(location: Location) -> str:
    function = f", in {location['function']}" if location["function"] else ""
    return f"{location['file']}:{location['line']}{function}"


def excerpt(location: Location) -> list[str]:
    """The source as text, with a mark on the line itself."""
    width = len(str(location["line"] + _LINES_AROUND))
    lines = []
    for row in location["source"]:
        mark = ">" if row["line"] == location["line"] else " "
        lines.append(f"{mark} {row['line']:{width}} | {row['text']}")
    return lines
