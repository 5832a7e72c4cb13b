"""The cache folder, for what can be rebuilt, and the state folder, for what cannot."""

import functools
import os
from pathlib import Path

from crossrig_devices.errors import InputError

_LISTING = ".crossrig-files"


def cache_dir(*parts: str) -> Path:
    """A folder under $CROSSRIG_CACHE_DIR, by default ~/.cache/crossrig. It is created."""
    return _folder("CROSSRIG_CACHE_DIR", "XDG_CACHE_HOME", "~/.cache", parts)


def state_dir(*parts: str) -> Path:
    """The same under $CROSSRIG_STATE_DIR, by default ~/.local/state/crossrig."""
    return _folder("CROSSRIG_STATE_DIR", "XDG_STATE_HOME", "~/.local/state", parts)


def note_files(folder: Path) -> None:
    """Lists the files of a finished folder of the cache, for `lost_files`."""
    paths = (Path(at, name) for at, _, names in os.walk(folder) for name in names)
    names = [bytes(path.relative_to(folder)) for path in paths]
    (folder / _LISTING).write_bytes(b"\0".join(names))


def lost_files(folder: Path) -> bool:
    """Whether any that was noted is gone. A cleaner takes the files that are seldom read."""
    try:
        names = (folder / _LISTING).read_bytes().split(b"\0")
    except FileNotFoundError:
        return not any(files for _, _, files in os.walk(folder))
    return not all(os.path.lexists(folder / os.fsdecode(name)) for name in names)


@functools.lru_cache(maxsize=256)
def _joined(start: str, root: str, home: str | None, parts: tuple[str, ...]) -> Path:
    """A build asks thousands of times, and a Path is dear to make. `home` is only for the key."""
    return Path(start, Path(root).expanduser(), *parts)


def _folder(own: str, shared: str, default: str, parts: tuple[str, ...]) -> Path:
    root = os.environ.get(own) or f"{os.environ.get(shared) or default}/crossrig"
    try:
        start = "" if root.startswith(("/", "~")) else os.getcwd()  # noqa: PTH109
        folder = _joined(start, root, os.environ.get("HOME"), parts)
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:  # RuntimeError: the user has no home folder.
        why = getattr(error, "strerror", None) or "there is no home folder"
        raise InputError(f"cannot write in {root}: {why}. Set {own} to another folder.") from None
    return folder
