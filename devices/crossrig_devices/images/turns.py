"""Lets one process build an image while others wait, but only for as long as it is at work.

A build takes minutes, so no fixed wait fits. The holder of the lock touches a file every second. If
that stops, as it does after Ctrl-Z, a waiter goes on without the lock. That is safe, since each
builds in a scratch folder with a lock of its own, and an image is put in place by one rename.
"""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from crossrig_devices.images.tools import Progress
from crossrig_devices.repeating import every

_BEAT_SECONDS = 1.0
_SILENT_SECONDS = 30.0


@contextmanager
def turn(folder: Path, name: str, progress: Progress) -> Iterator[None]:
    lock, beat = FileLock(folder / f"{name}.lock"), folder / f"{name}.beat"
    if not _wait(lock, beat, progress):
        yield
        return
    try:
        with every(_BEAT_SECONDS, lambda: _touch(beat)):
            yield
    finally:
        beat.unlink(missing_ok=True)
        lock.release()


def _touch(beat: Path) -> None:
    with suppress(OSError):
        beat.touch()


def _wait(lock: FileLock, beat: Path, progress: Progress) -> bool:
    """False if the holder has gone silent."""
    if _acquired(lock, 0):
        return True
    progress("waiting for another process, which is building it")
    seen, deadline = None, time.monotonic() + _SILENT_SECONDS
    while not _acquired(lock, _BEAT_SECONDS):
        with suppress(OSError):
            if (touched := beat.stat().st_mtime_ns) != seen:
                seen, deadline = touched, time.monotonic() + _SILENT_SECONDS
        if time.monotonic() > deadline:
            progress(f"that process has been stopped for {_SILENT_SECONDS:.0f} s, so going on")
            return False
    return True


def _acquired(lock: FileLock, timeout: float) -> bool:
    try:
        lock.acquire(timeout=timeout)
    except Timeout:
        return False
    return True


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """A new folder in `folder`. Those that killed processes left there are removed first."""
    for old in folder.glob(".scratch-*"):
        if old.is_dir() and _acquired(lock := FileLock(old.with_suffix(".lock")), 0):
            _remove(old)
            lock.release()
    work = folder / f".scratch-{os.urandom(8).hex()}"
    with FileLock(work.with_suffix(".lock")):
        try:
            work.mkdir(mode=0o700)
            yield work
        finally:
            _remove(work)


def _remove(work: Path) -> None:
    shutil.rmtree(work, ignore_errors=True)
    work.with_suffix(".lock").unlink(missing_ok=True)
