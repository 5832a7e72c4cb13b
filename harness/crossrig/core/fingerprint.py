"""Tells one installation of crossrig from another, for caches of what its own code has made.

The version number would not do: an editable install's sources change under it.
"""

import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator

from crossrig.core import IMPORTED_NS

_OWN_PACKAGES = "crossrig", "crossrig_devices"
_LIBRARIES = "numpy", "ml_dtypes", "clang", "jinja2", "gguf"
_CLOCK_STEP_NS = 50_000_000
"""A file's dates come from a clock that moves in steps."""

runs_only_own_code = False
"""True in the `crossrig` command's processes. Another program may have patched crossrig."""


@functools.cache
def fingerprint() -> str | None:
    """None if a file has changed since this process began, which may be running the old one."""
    paths = [path for name in _OWN_PACKAGES for path in _files_under(_folder_of(name))]
    paths += [f"{_folder_of(name)}/__init__.py" for name in _LIBRARIES]
    facts: list[object] = [sys.version, os.uname().machine]
    try:
        for path in sorted(paths):
            found = os.stat(path)  # noqa: PTH116  There are hundreds, and a Path is dear to make.
            if max(found.st_ctime_ns, found.st_mtime_ns) > IMPORTED_NS - _CLOCK_STEP_NS:
                return None
            facts.append((path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    except OSError:
        return None
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _folder_of(package: str) -> str:
    spec = importlib.util.find_spec(package)
    return next(iter(spec.submodule_search_locations or ()), "") if spec else ""


def _files_under(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        yield from (f"{parent}/{name}" for name in names)
