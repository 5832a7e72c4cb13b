"""The pytest run that this process is in, for code that takes no fixture."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crossrig.calls.device import Device
    from crossrig.lab.coordinator import Participant


@dataclass(eq=False)
class PytestRun:
    participate: Callable[[], "Participant"]
    chooses_devices: bool
    """Whether an option or a variable says which lab, devices or agents to use."""
    held: dict[str, "Device"] = field(default_factory=dict)
    """What the `device` fixture holds now, by name."""
    compared: list["Device"] = field(default_factory=list)
    """What `compare_devices` has used in this test. The plugin empties it."""


runs: list[PytestRun] = []
"""The innermost is last."""
