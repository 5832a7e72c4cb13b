"""Keeps the inputs that `steering` found with the build, so that a later run need not search."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from crossrig.core.fingerprint import fingerprint
from crossrig.core.version import VERSION
from crossrig.subjects.settings import BuildSettings
from crossrig.toolchain import cache
from crossrig_devices.targets import Cpu

GAVE_UP = "gave up"
"""In place of a function's or a loader's name, for those of which there was no search."""


class SteeredCode(NamedTuple):
    """The code that a search is to reach."""

    files: Sequence[str]
    """The subject's sources and headers."""
    target: str
    """The one to search on. It is this machine's, unless the code is not for that."""
    cpus: Sequence[Cpu] = ()
    """The models, of those that this machine can run, whose builds have branches of their own."""
    foreign_constants: Sequence[int] = ()
    """Those that only other CPUs' branches compare with, where no search here can follow."""
    baseline_cpu: Cpu | None = None
    """The model to build for and to search on, where the target's plain build will not do."""


def kept_inputs(
    settings: BuildSettings,
    code: SteeredCode,
    key: object,
    search: Callable[[], Mapping[str, Sequence[object]]],
    also_read: Iterable[Path] = (),
) -> tuple[tuple[str, str], ...]:
    """What `search` gives, as JSON by name. It runs again if the key or the build changes."""

    def make(output: Path) -> cache.Made:
        found = {name: json.dumps(inputs) for name, inputs in search().items() if inputs}
        output.write_text(json.dumps(found))
        return cache.Made([*map(Path, (*code.files, *settings.subjects)), *also_read])

    build = settings.subjects, settings.cflags, settings.toolchain, settings.link, settings.sanitize
    whole_key = "steered", fingerprint() or VERSION, build, code, key
    found = json.loads(cache.cached(whole_key, "steered.json", make).read_text())
    return tuple(found.items())


def given_up(steered: Iterable[tuple[str, str]]) -> list[str]:
    return [name for key, text in steered if key == GAVE_UP for name in json.loads(text)]
