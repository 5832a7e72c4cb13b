"""Spares a build that has not changed the parsing of its prototypes, and the imports for that.

A shim follows from the calls, crossrig's own code, and the text that the preprocessor gives. So
the last shim is used only if that text is the same.
"""

import contextlib
import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from crossrig.core.errors import BuildError
from crossrig.core.fingerprint import fingerprint
from crossrig.subjects.functions.preprocessing import Reading, preprocess, recording
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.toolchain import cache
from crossrig.toolchain.compiler import Source
from crossrig.toolchain.toolchains import Toolchain


class _Shim(NamedTuple):
    readings: list[tuple[Reading, str]]
    sources: list[Source]


def with_shim(
    specs: Sequence[FunctionSpec],
    headers: Sequence[Path],
    sources: Sequence[Path],
    cxx: bool,
    tools: Toolchain,
    flags: Sequence[str],
) -> list[Source]:
    """As `shim.with_shim`."""
    calls = [(replace(spec, given_reference=None), spec.has_reference) for spec in specs]
    files = [(path, path.absolute(), cache.file_digest(path)) for path in (*headers, *sources)]
    key = "shim", fingerprint(), calls, len(headers), files, cxx, tools, tuple(flags)
    if kept := fingerprint() and cache.recall(key):
        last: _Shim = pickle.loads(kept)
        if _still_holds(last, tools):
            return last.sources

    from crossrig.subjects.functions import shim

    with recording() as readings:
        made = shim.with_shim(specs, headers, sources, cxx, tools, flags)
    unchanged = all(cache.file_digest(path) == digest for path, _, digest in files)
    if fingerprint() and unchanged and all(digest for _, digest in readings):
        cache.remember(key, pickle.dumps(_Shim(readings, made)))
    return made


def _still_holds(shim: _Shim, tools: Toolchain) -> bool:
    generated = (
        each.path for each in shim.sources if str(each.path).startswith(cache.own_prefix())
    )
    if not all(map(cache.is_intact, generated)):
        return False
    with recording() as readings, contextlib.suppress(BuildError):
        for reading, _ in shim.readings:
            preprocess(tools, reading)
    return readings == shim.readings
