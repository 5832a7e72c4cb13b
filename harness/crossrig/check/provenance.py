"""When, how and on what a run was made, so that a report can be traced to its source."""

import hashlib
import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from crossrig.core.version import VERSION
from crossrig.toolchain.cache import file_digest
from crossrig_devices import host_programs

_SOURCE_ENDINGS = (
    *(".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".inc", ".s", ".S", ".py", ".pyx", ".go"),
    *(".rs", ".sh", ".cmake", "CMakeLists.txt", "Makefile", ".mk", "meson.build", ".ac", ".am"),
)
_MARKS_OF_BUILD_FOLDERS = ("CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG", "meson-info", ".written")
_MOST_FOLDERS = 20_000


@dataclass(frozen=True)
class Provenance:
    date: str = ""
    command: str = ""
    version: str = VERSION
    commit: str = ""
    """Of the project, or else of the current folder. It ends in "-dirty" after an edit."""


def provenance_of(argv: Sequence[str], folder: Path = Path()) -> Provenance:
    date = datetime.now(UTC).isoformat(timespec="seconds")
    place = "-C", str(folder)
    commit = _git(*place, "describe", "--always", "--abbrev=40", "--exclude=*")
    # `describe --dirty` would rewrite the user's index.
    if commit and _git(*place, "status", "--porcelain", "--untracked-files=no"):
        commit += "-dirty"
    return Provenance(date, shlex.join(["crossrig", *argv]), commit=commit)


def sources_digest(folder: Path, *, outside_git: bool) -> str:
    """Equal for the same sources, wherever they are. Empty if it cannot tell.

    In a checkout it covers all that git tracks, and the source files that it does not ignore.
    Elsewhere it covers the source files, if asked. Other files may be what a run wrote.
    """
    place = "-C", str(folder)
    if _git(*place, "ls-files", "-z") and (tree := _git(*place, "rev-parse", "HEAD^{tree}")):
        state = tree + _git(*place, "diff", "--no-ext-diff", "--no-color", "--binary", "HEAD")
        untracked = _git(*place, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
        files = [folder / name for name in untracked if name.endswith(_SOURCE_ENDINGS)]
    else:
        state, files = "", list(_source_files(folder)) if outside_git else []
    names = [
        f"{file.relative_to(folder)} {file_digest(file)}"
        for file in sorted(files)
        if not any(_is_build_folder(folder / up) for up in file.relative_to(folder).parents[:-1])
    ]
    if not (state or names):
        return ""
    return hashlib.sha256(os.fsencode("\n".join([state, *names]))).hexdigest()[:32]


def _source_files(folder: Path) -> Iterator[Path]:
    for _, (at, inner, names) in zip(range(_MOST_FOLDERS), os.walk(folder), strict=False):
        inner[:] = sorted(name for name in inner if not _is_build_folder(Path(at, name)))
        yield from (Path(at, name) for name in names if name.endswith(_SOURCE_ENDINGS))


def _is_build_folder(folder: Path) -> bool:
    marks = (os.path.lexists(folder / name) for name in _MARKS_OF_BUILD_FOLDERS)
    return folder.name.startswith(".") or any(marks)


def _git(*args: str) -> str:
    """Empty if there is no git, or no checkout. It writes nothing there."""
    git = ["git", "--no-optional-locks", "-c", "diff.autoRefreshIndex=false"]
    try:
        done = host_programs.run([*git, *args], timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()
