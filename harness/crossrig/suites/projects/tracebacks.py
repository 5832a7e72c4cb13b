"""The line that a failed test's own output names: a traceback, a panic or the sanitizer's message.

C's `assert` and its like are not among these. They tell where a wrong value was noticed, and a
trace can tell where it came from.
"""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from crossrig.diagnosis.location import Location, location_at

_LAST_CHARACTERS = 200_000
_PYTHON = re.compile(
    r'^(?:E? *File "(?P<quoted>[^"\n]+\.py)", line (?P<number>\d+), in (?P<name>\S+)'
    r"|(?P<file>[^\s:]+\.py):(?P<line>\d+): (?:in (?P<function>\S+)|[\w.]*)$)",
    re.MULTILINE,
)
_OTHERS = {
    "The sanitizer stops here: {kind}.": (
        r"^(?P<file>[^\s:]+):(?P<line>\d+)(:\d+)?: runtime error: (?P<kind>[^:\n]+)"
    ),
    "The test panics here.": r"panicked at (?:'(?s:.*?)', )?(?P<file>[^\s:']+\.rs):(?P<line>\d+)",
    "This is the innermost of the project's lines in the panic's trace.": (
        r"^\S*?\.?(?P<function>\w+)\(.*\)\n\s+(?P<file>\S+\.go):(?P<line>\d+)"
    ),
    "The test reports its failure here.": r"^\s+(?P<file>\w[\w.-]*\.go):(?P<line>\d+): ",
}


class _Frame(NamedTuple):
    file: str
    line: int
    function: str
    evidence: str


def location_in(output: str, project: Path, test: str = "") -> Location | None:
    """`test` is its name, which for Go starts with its package."""
    for frame in _frames(output[-_LAST_CHARACTERS:]):
        if file := _in_project(frame.file, project, test.partition("::")[0]):
            return location_at(str(file), *frame[1:])
    return None


def _frames(output: str) -> Iterator[_Frame]:
    """The likeliest first."""
    for evidence, pattern in _OTHERS.items():
        matches = list(re.finditer(pattern, output, re.MULTILINE))
        # Go prints t.Log as it does t.Error, so with several lines it is not known which failed.
        if "reports" in evidence and len({found.group("file", "line") for found in matches}) > 1:
            continue
        for fields in (found.groupdict() for found in matches):
            function = fields.get("function", "")
            yield _Frame(fields["file"], int(fields["line"]), function, evidence.format(**fields))
    evidence = "This is the innermost of the project's lines in the traceback."
    frames = list(_PYTHON.finditer(output))
    for found in frames if "most recent call first" in output else reversed(frames):
        file, line = found["file"] or found["quoted"], found["line"] or found["number"]
        yield _Frame(file, int(line), found["function"] or found["name"] or "", evidence)


def _in_project(name: str, project: Path, package: str) -> Path | None:
    """A tool may give a path from a folder of its own choice. Only one file may end in it."""
    # Go gives only a file's own name. The package's folder ends the package's name.
    folders = Path(package).parts[1:] if name.endswith(".go") and "/" not in name else ()
    for start in range(len(folders) + 1):
        path = Path(os.path.normpath(project.joinpath(*folders[start:], name)))
        if path.is_relative_to(project) and path.is_file():
            return path
    if Path(name).is_absolute() or ".." in Path(name).parts:
        return None
    fitting = [file for file in _files_named(project, path.name) if file.match(name)]
    return fitting[0] if len(fitting) == 1 else None


def _files_named(project: Path, name: str) -> list[Path]:
    return [Path(folder, name) for folder, names in _listing(project) if name in names]


@functools.cache
def _listing(project: Path) -> list[tuple[str, frozenset[str]]]:
    found = []
    for folder, inner, names in os.walk(project):
        inner[:] = [name for name in inner if not name.startswith(".")]
        found.append((folder, frozenset(names)))
    return found
