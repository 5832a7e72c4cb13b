"""What `Library.benchmark` gives."""

import statistics
from dataclasses import dataclass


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
