"""Spans of time: those that callers give, and those that `Library.benchmark` measures."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from crossrig.core.errors import InputError


def check_seconds(what: str, seconds: float) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds > 0:
        raise InputError(f"{what} is a number of seconds above 0, not {seconds!r}")
    return seconds


@dataclass(frozen=True)
class Timing:
    """Seconds for one call, on the device's own clock."""

    samples: tuple[float, ...]
    """Each is the mean of `calls_per_sample` calls in a row."""
    calls_per_sample: int
    emulated: bool
    """If so, these are an emulator's times, and say nothing of the hardware."""

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.samples)

    @property
    def min(self) -> float:
        return min(self.samples)

    @property
    def max(self) -> float:
        return max(self.samples)

    def __str__(self) -> str:
        spread = f"{self.min * 1e6:,.3f} to {self.max * 1e6:,.3f}, {len(self.samples)} samples"
        return (
            f"{self.median * 1e6:,.3f} µs a call ({spread}){', emulated' if self.emulated else ''}"
        )


def timing_of(reply: Sequence[int], emulated: bool) -> Timing:
    """From the runner's figures: the calls in a sample, and then each sample's nanoseconds."""
    calls, *nanoseconds = reply
    return Timing(tuple(ns / calls / 1e9 for ns in nanoseconds), calls, emulated)
