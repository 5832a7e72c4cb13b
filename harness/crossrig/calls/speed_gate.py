"""Compares a function's time on a real device with an earlier run's.

Other work on a machine only ever adds time, so what is compared is the floor: the quickest of many
short samples. Samples are taken in rounds, and the noise is how far the third best round lies above
the best. A time that seems too slow is sampled for longer, which lowers a floor that was only
disturbed, and never one that is really slower.
"""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from crossrig.calls.timing import Timing
from crossrig.core.errors import Inconclusive, InputError
from crossrig.core.json_files import explaining_damage, read_json
from crossrig_devices.user_files import replacing, trying_to

VERSION = 1
LEAST_ALLOWED = 0.05
"""Moving the same code to another address can change its time by a few percent."""
_MOST_NOISE = 0.025
_ROUNDS = 12
_ROUND_SECONDS = 0.03
_MOST_REPEATS = 20
_PATIENCE_SECONDS = 5.0
_WHAT = "a file of speeds"

Sample = Callable[[int], Timing]
"""Takes so many samples."""


class NotSaved(InputError):
    """The file has no time that this one could be compared with."""


class Speed(NamedTuple):
    seconds: float
    noise: float
    """As a share of `seconds`."""


class SavedSpeed(msgspec.Struct, forbid_unknown_fields=True):
    seconds: Annotated[float, msgspec.Meta(gt=0, lt=1e9)]
    noise: float
    machine: str

    def __post_init__(self) -> None:
        if not 0 <= self.noise <= _MOST_NOISE:
            raise ValueError("the noise is out of range")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    speeds: dict[str, dict[str, SavedSpeed]]


class SpeedComparison(NamedTuple):
    status: Literal["passed", "slower", "unsteady"]
    text: str
    timing: Timing
    slowdown: float = 1.0
    """If it is slower, its time over the saved one."""


@dataclass(frozen=True)
class TimedMachine:
    """What must be the same for two times to be compared."""

    name: str
    """The pool's, or else the device's."""
    target: str
    features: Iterable[str]
    emulated: bool

    @property
    def kind(self) -> str:
        return " ".join([self.target, *sorted(self.features)])


class _Rounds:
    def __init__(self, sample: Sample) -> None:
        self._sample, self._rounds = sample, [sample(1)]
        first = self._rounds[0]
        each = max(first.min * first.calls_per_sample, 1e-9)
        self._repeat = max(1, min(int(_ROUND_SECONDS / each), _MOST_REPEATS))

    def until(self, enough: Callable[[Speed], bool]) -> Speed:
        while len(self._rounds) < _ROUNDS:
            self._rounds.append(self._sample(self._repeat))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not enough(self.speed) and time.monotonic() < deadline:
            self._rounds.append(self._sample(self._repeat))
        return self.speed

    @property
    def speed(self) -> Speed:
        best, _, third, *_ = sorted(max(each.min, 1e-12) for each in self._rounds)
        return Speed(best, third / best - 1)

    @property
    def timing(self) -> Timing:
        samples = tuple(each for timing in self._rounds for each in timing.samples)
        return Timing(samples, self._rounds[-1].calls_per_sample, False)


def _allowed(saved: Speed, now: Speed) -> float:
    return LEAST_ALLOWED + 2 * (saved.noise + min(now.noise, _MOST_NOISE))


def _shown(seconds: float) -> str:
    return f"{seconds * 1e6:,.3f} µs"


def gate(
    path: Path, machine: TimedMachine, name: str, sample: Sample, update: bool
) -> SpeedComparison:
    """Saves the time of `name`, or compares it."""
    if machine.emulated:
        raise InputError(
            f"{machine.name} is emulated, so its times say nothing of the hardware. "
            "Save and compare speeds on a real device."
        )
    where = f"{name} on {machine.name}"
    saved = None if update else _saved(path, machine, name)
    rounds = _Rounds(sample)
    if saved is None:
        now = rounds.until(lambda speed: speed.noise <= _MOST_NOISE / 5)
        if now.noise <= _MOST_NOISE:
            _save(path, machine, name, now)
            return SpeedComparison(
                "passed", f"{where} takes {_shown(now.seconds)}: saved", rounds.timing
            )
    else:
        now = rounds.until(lambda speed: speed.seconds <= saved.seconds * (1 + LEAST_ALLOWED))
        change, allowed = now.seconds / saved.seconds - 1, _allowed(saved, now)
        text = (
            f"{where} takes {_shown(now.seconds)}, against {_shown(saved.seconds)} in {path.name}: "
            f"{change:+.1%}, where the noise allows {allowed:+.1%}"
        )
        if change <= allowed:
            return SpeedComparison("passed", text, rounds.timing)
        if now.noise <= _MOST_NOISE:
            return SpeedComparison("slower", text, rounds.timing, 1 + change)
    text = (
        f"{where} is too unsteady to be timed: its quickest rounds differ by {now.noise:.1%}. "
        "Stop other work on the device, and fix its clock's frequency."
    )
    return SpeedComparison("unsteady", text, rounds.timing)


def read_speeds(path: Path) -> dict[str, dict[str, SavedSpeed]]:
    """By machine and name. Empty if there is no such file."""
    if not path.exists():
        return {}
    document = read_json(path, _WHAT, "version", VERSION)
    with explaining_damage(path, _WHAT):
        return msgspec.convert(document, _File).speeds


def _saved(path: Path, machine: TimedMachine, name: str) -> Speed:
    entry = read_speeds(path).get(machine.name, {}).get(name)
    remedy = "Save it first, with --update-speeds or update=True."
    if entry is None:
        raise NotSaved(f"{path} has no time for {name} on {machine.name}. {remedy}")
    if entry.machine != machine.kind:
        raise NotSaved(
            f"{path} has the time of {name} on another kind of CPU: {entry.machine}, where "
            f"{machine.name} is {machine.kind}. {remedy}"
        )
    return Speed(entry.seconds, entry.noise)


def _save(path: Path, machine: TimedMachine, name: str, speed: Speed) -> None:
    """Workers that save at once take turns, by a lock on the folder."""
    real = path.resolve()
    with trying_to(f"write {path}"):
        real.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(real.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        speeds = read_speeds(path)
        entry = SavedSpeed(speed.seconds, speed.noise, machine.kind)
        speeds.setdefault(machine.name, {})[name] = entry
        text = json.dumps(msgspec.to_builtins(_File(VERSION, speeds)), indent=1, sort_keys=True)
        with replacing(real) as file:
            file.write(f"{text}\n".encode())
    finally:
        os.close(folder)


def enforce(comparison: SpeedComparison) -> Timing:
    """For callers in Python."""
    __tracebackhide__ = True
    if comparison.status == "slower":
        raise AssertionError(comparison.text)
    if comparison.status == "unsteady":
        raise Inconclusive(comparison.text)
    return comparison.timing
