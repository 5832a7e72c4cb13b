"""Lists what a folder holds, and names a file from the current folder."""

from collections.abc import Iterator
from pathlib import Path


def walk(folder: Path) -> Iterator[Path]:
    """Every file and folder below, by name, but for Git's and macOS's own.

    It follows links, and enters each folder once. Unlike rglob, it raises OSError for a folder
    that it cannot read.
    """
    entered = {folder.resolve()}
    waiting = sorted(folder.iterdir(), reverse=True)
    while waiting:
        path = waiting.pop()
        if path.name == ".git" or path.name.startswith("._"):
            continue
        if path.is_dir():
            if path.resolve() in entered:
                continue
            entered.add(path.resolve())
            waiting += sorted(path.iterdir(), reverse=True)
        yield path


def from_here(path: str) -> str:
    """Relative if it lies in the current folder, so that it holds in another checkout too."""
    here = Path.cwd()
    return str(Path(path).relative_to(here)) if Path(path).is_relative_to(here) else path
