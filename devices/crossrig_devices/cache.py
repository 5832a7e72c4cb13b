"""Where crossrig keeps what it can make again."""

import os
from pathlib import Path


def cache_dir(*parts: str) -> Path:
    """A folder under $CROSSRIG_CACHE_DIR, by default ~/.cache/crossrig. It is created."""
    if chosen := os.environ.get("CROSSRIG_CACHE_DIR"):
        root = Path(chosen).expanduser().absolute()
    else:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "crossrig"
    folder = root.joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
