"""Keeps the build cache within its quota, and takes nothing from a process that is running.

A process that uses the cache holds a lock on a file of its own in build/users, dated when it
began. It sets the date of each item before it uses it. Pruning removes the items that were used
longest ago, and stops at the date of the oldest user that is alive.
"""

import contextlib
import fcntl
import os
import re
import shutil
import stat
import threading
import time
from pathlib import Path
from typing import IO

from crossrig.core.errors import InputError
from crossrig_devices.cache import cache_dir
from crossrig_devices.typed_files import bytes_in

_DEFAULT_QUOTA = "4G"
_PRUNE_EVERY_SECONDS = 60
# The names that crossrig gives. $CROSSRIG_CACHE_DIR may be a folder with a build/ of its own.
_OURS = re.compile(r".*[0-9a-f]{16}.*|tmp\w{8}")
_KINDS = ("files", "c", "entries", "scratch")
_registering = threading.Lock()
_held: dict[Path, tuple[Path, IO[str], int]] = {}


def quota() -> int:
    """In bytes."""
    text = os.environ.get("CROSSRIG_CACHE_QUOTA") or _DEFAULT_QUOTA
    if (size := bytes_in(text)) is None:
        raise InputError(f"$CROSSRIG_CACHE_QUOTA is {text!r}, not a size such as 500M or 20G")
    return size


def register(build: Path) -> None:
    """From now until this process ends, nothing that it marks as used is removed."""
    with _registering:
        if (held := _held.get(build)) and held[0].exists():
            return
        if not os.access(build, os.W_OK):
            return
        path = cache_dir("build", "users") / os.urandom(8).hex()
        # It gets its name once it is locked, or it could be taken for a dead user's.
        file = path.with_suffix(".new").open("w")
        fcntl.flock(file, fcntl.LOCK_EX)
        since = held[2] if held else os.fstat(file.fileno()).st_mtime_ns
        os.utime(file.fileno(), ns=(since, since))
        path.with_suffix(".new").rename(path)
        if held:
            held[1].close()
        _held[build] = path, file, since


def mark_used(item: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(item)


def oldest_user() -> int | None:
    """When the oldest process that still uses the build cache began to, in nanoseconds."""
    dates = []
    for path in cache_dir("build", "users").iterdir():
        with contextlib.suppress(FileNotFoundError, IsADirectoryError), path.open() as file:
            try:
                if re.fullmatch("[0-9a-f]{16}", path.name):
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()
            except OSError:
                dates.append(os.fstat(file.fileno()).st_mtime_ns)
    return min(dates, default=None)


def disk_usage(path: Path) -> int:
    """The bytes that a file or a folder takes, with all that is in it."""
    total, pending = 0, [path]
    while pending:  # Not os.walk, which a program's nested folders would overflow.
        with contextlib.suppress(OSError):
            status = (each := pending.pop()).lstat()
            total += status.st_blocks * 512
            if stat.S_ISDIR(status.st_mode):
                pending += each.iterdir()
    return total


def prune_if_due() -> None:
    limit, stamp = quota(), cache_dir("build") / "pruned"
    with contextlib.suppress(OSError):
        if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > _PRUNE_EVERY_SECONDS:
            stamp.touch()
            prune(limit)


def prune(limit: int) -> None:
    """Removes what is not in use, until the build cache takes at most `limit` bytes."""
    items = []
    for kind in _KINDS:
        for item in cache_dir("build", kind).iterdir():
            if not _OURS.fullmatch(item.name):
                continue
            with contextlib.suppress(OSError):
                items.append((item.stat().st_mtime_ns, disk_usage(item), item))
    # After the listing, so that whoever set one of its dates is found.
    in_use_from = oldest_user()
    total = sum(size for _, size, _ in items)
    for used, size, item in sorted(items):
        if (limit and total <= limit) or (in_use_from is not None and used >= in_use_from):
            break
        with contextlib.suppress(OSError):
            total -= size if _remove_unless_used(item, used) else 0


def _remove_unless_used(item: Path, last_used: int) -> bool:
    if item.stat().st_mtime_ns != last_used:
        return False
    # Out of reach first: a user that came just before that has left its date.
    gone = item.rename(cache_dir("build", "scratch") / f"removed-{os.urandom(8).hex()}")
    if gone.stat().st_mtime_ns != last_used:
        gone.rename(item)
        return False
    if gone.is_dir():
        shutil.rmtree(gone)
    else:
        gone.unlink()
    return True
