"""What this process has leased, and the pytest run that it is in, if any.

The pytest plugin reads the first, to tell a device that was lost from one that was never there.
It provides the second to code that takes no fixture. Every pytest run imports this module.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crossrig.calls.device import Device
    from crossrig.lab.coordinator import Participant

leased: set[str] = set()
"""The `LabDevice.identity` of each device that has been leased."""
missed: set[str] = set()
"""The same for each that could not be had. The plugin empties both as it reports them."""


@dataclass(eq=False)
class PytestRun:
    participate: Callable[[], "Participant"]
    chooses_devices: bool
    """Whether an option or a variable says which lab, devices or agents to use."""
    held: dict[str, "Device"] = field(default_factory=dict)
    """What the `device` fixture holds now, by name."""


runs: list[PytestRun] = []
"""The innermost is last."""
