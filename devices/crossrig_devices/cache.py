"""The cache folder, for what can be rebuilt, and the state folder, for what cannot."""

import os
from pathlib import Path

from crossrig_devices.errors import InputError


def cache_dir(*parts: str) -> Path:
    """A folder under $CROSSRIG_CACHE_DIR, by default ~/.cache/crossrig. It is created."""
    return _folder("CROSSRIG_CACHE_DIR", "XDG_CACHE_HOME", "~/.cache", parts)


def state_dir(*parts: str) -> Path:
    """The same under $CROSSRIG_STATE_DIR, by default ~/.local/state/crossrig."""
    return _folder("CROSSRIG_STATE_DIR", "XDG_STATE_HOME", "~/.local/state", parts)


def _folder(own: str, shared: str, default: str, parts: tuple[str, ...]) -> Path:
    root = os.environ.get(own) or f"{os.environ.get(shared) or default}/crossrig"
    try:
        folder = Path(root).expanduser().absolute().joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:  # RuntimeError: the user has no home folder.
        why = getattr(error, "strerror", None) or "there is no home folder"
        raise InputError(f"cannot write in {root}: {why}. Set {own} to another folder.") from None
    return folder
