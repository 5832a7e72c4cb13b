"""Writes the findings folder, and takes out of it only what crossrig itself wrote.

Users keep notes there, and edit and compile the stand-alone C files. So the folder has a list of
the files that were written, with their digests, and a file goes only if it is still as listed.
"""

import contextlib
import errno
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

_LIST = ".written"
_VERSION = 1
_REPLAY = re.compile(r"\d+-[\w-]+(\.json|/replay\.json)")
_REPLAY_MARK = b'"crossrig-replay"'


def write(folder: Path, files: Mapping[str, bytes]) -> None:
    """`files` are by their paths in the folder."""
    # Under `crossrig merge`, the names come from a file that the user was given.
    if outside := [name for name in files if name.startswith("/") or ".." in Path(name).parts]:
        raise OSError(errno.EINVAL, f"{outside[0]!r} is not inside the folder")
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    folder.mkdir(parents=True, exist_ok=True)
    _save_list(folder, _read_list(folder) | digests)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def remove(folder: Path, prefix: str = "") -> None:
    """Removes what earlier runs wrote under that prefix, and the folders that this leaves empty."""
    if not folder.is_dir():
        return
    listed = _read_list(folder) or _unlisted_replays(folder)
    for name in [name for name in listed if name.startswith(prefix)]:
        path, digest = folder / name, listed.pop(name)
        # The list may have come with a checkout, and must not reach out of the folder.
        if path.resolve() != folder.resolve() / name or not path.is_file():
            continue
        if hashlib.sha256(path.read_bytes()).hexdigest() == digest:
            path.unlink()
            with contextlib.suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (folder / parent).rmdir()
    _save_list(folder, listed)


def _read_list(folder: Path) -> dict[str, str]:
    try:
        files = json.loads((folder / _LIST).read_bytes())["files"]
        return {name: digest for name, digest in files.items() if not Path(name).is_absolute()}
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _save_list(folder: Path, files: Mapping[str, str]) -> None:
    (folder / _LIST).unlink(missing_ok=True)
    if files:
        (folder / _LIST).write_text(json.dumps({"version": _VERSION, "files": files}, indent=1))


def _unlisted_replays(folder: Path) -> dict[str, str]:
    """Release 0.1.0 kept no list. Its replays are known by their names and their first bytes."""
    found = {}
    for path in (*folder.glob("[0-9]*.json"), *folder.glob("[0-9]*/replay.json")):
        name = path.relative_to(folder).as_posix()
        if _REPLAY.fullmatch(name) and path.is_file():
            data = path.read_bytes()
            if _REPLAY_MARK in data[:100]:
                found[name] = hashlib.sha256(data).hexdigest()
    return found
