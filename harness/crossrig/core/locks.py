"""Takes a lock file, and tells the user if that means a wait."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def holding(
    path: Path, tell: Callable[[], object], *, quiet_seconds: float, more_seconds: float = -1
) -> Iterator[None]:
    """`tell` is called after `quiet_seconds`. After any `more_seconds`, it goes on unlocked."""
    from filelock import FileLock, Timeout  # It is slow to import, and most runs build nothing.

    lock = FileLock(path)
    try:
        lock.acquire(timeout=quiet_seconds)
    except Timeout:
        tell()
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=more_seconds)
    try:
        yield
    finally:
        lock.release()
