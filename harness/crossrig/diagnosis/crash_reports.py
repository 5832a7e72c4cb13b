"""Reads what c/tracing/crash_report.c wrote when a project's program crashed."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.rewriting.sites import is_users_file
from crossrig.toolchain.symbols import CodePlace, symbols_of
from crossrig_devices.targets import Target

VARIABLE = "CROSSRIG_CRASH"
_MAPPING = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) \S+ \S+ \S+ \d+ +(/.*)$", re.MULTILINE)
_SIGABRT = 6
_POSITION_INDEPENDENT = 3
_MOST_FRAMES = 12


class CrashReport(NamedTuple):
    frames: list[CodePlace]
    """The project's own, innermost first."""
    is_abort: bool
    """True if the program ended itself, as an assertion does."""


def read_crash_report(
    text: str, target: Target, built_file: Callable[[str], Path | None]
) -> CrashReport | None:
    """`built_file` gives this machine's copy of a file that the project built."""
    maps, _, last = text.rpartition("\n")
    if not re.fullmatch(r"([0-9a-f]+ ){2,}", last):
        return None
    number, counter, *unwound = (int(word, 16) for word in last.split())
    # The frames before the counter's are the signal handler's. A return address follows its call.
    returns = list(itertools.dropwhile(lambda address: address != counter, unwound))[1:]
    mappings = [(int(low, 16), int(high, 16), path) for low, high, path in _MAPPING.findall(maps)]
    frames: list[CodePlace] = []
    for address in [counter, *((each & ~1) - 1 for each in returns)]:
        path = next((path for low, high, path in mappings if low <= address < high), "")
        if len(frames) < _MOST_FRAMES and (file := built_file(path)):
            with file.open("rb") as opened:
                kind = int.from_bytes(opened.read(18)[16:], target.byteorder)
            if kind == _POSITION_INDEPENDENT:
                address -= min(low for low, _, other in mappings if other == path)
            places = symbols_of(Artifact(file, str(file.stat().st_ctime_ns), target)).places(
                address
            )
            frames += [place for place in places if place.line and is_users_file(place.line)]
    return CrashReport(frames, number == _SIGABRT)
