"""Keeps what an installed compiler said of a source, so that an unchanged build starts no tool.

The preprocessor's answer follows from the files that it opened, and from those that it looked for
in vain. c/preload/ records both. The answer stands for as long as each of those is as it was.
"""

import contextlib
import os
import pickle
import stat
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from crossrig.core.errors import BuildError
from crossrig.toolchain import cache, opened_files

_CLOCK_STEP_NS = 20_000_000


def kept(
    key: object, ask: Callable[[Mapping[str, str]], bytes], library: Callable[[], Path]
) -> bytes:
    """What `ask` gives, unless an earlier answer stands. It gets variables for its command."""
    key = "answer", Path.cwd(), key
    if entry := cache.recall(key):
        states, earlier = pickle.loads(entry)
        if all(_state(path, is_listed) == was for (path, is_listed), was in states.items()):
            return bytes(earlier)
    with cache.scratch() as folder:
        record, variables = Path(folder, "opened"), {}
        with contextlib.suppress(BuildError):  # This machine may have no compiler of its own.
            variables = opened_files.recording(library(), record)
        started = time.time_ns() - _CLOCK_STEP_NS
        answer = ask(variables)
        uses = {(x[1:], x[0] == opened_files.LISTED) for x in opened_files.entries(record)}
    # The path of a file in the cache follows from its content.
    no_inputs = cache.own_prefix(), "/proc/", "/sys/"
    states = {use: _state(*use) for use in uses if not use[0].startswith(no_inputs)}
    # With none, the library did not enter the compiler, as it cannot a static one.
    if states and not any(_was_saved_since(path, started) for path, _ in states):
        cache.remember(key, pickle.dumps((states, answer)))
    return answer


def _state(path: str, is_listed: bool) -> object:
    try:
        status = os.stat(path)  # noqa: PTH116  There are hundreds, and a Path is dear to make.
    except (OSError, ValueError):
        return None
    if is_listed:
        return sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else "no folder"  # noqa: PTH208
    if not stat.S_ISREG(status.st_mode):
        return "no file"
    # A user's own files may lie on a file system that keeps no time of change.
    is_systems = path.startswith(("/usr/", "/lib/"))
    return cache.signature(path) if is_systems else cache.file_digest(path)


def _was_saved_since(path: str, started: int) -> bool:
    found = cache.signature(path)
    return found is not None and found[2] > started and Path(path).is_file()
