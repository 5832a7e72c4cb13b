"""What this process has leased, from which pytest tells a lost device from a missing one."""

from collections.abc import Callable
from typing import NamedTuple

leased: set[str] = set()
"""The `LabDevice.identity` of each device that has been leased."""
missed: set[str] = set()
"""The same for each that could not be had. The plugin empties both as it reports them."""


class ConsoleAccess(NamedTuple):
    last_lines: Callable[[], list[str]]
    held: Callable[[], bool] = lambda: False


consoles: dict[str, ConsoleAccess] = {}
"""By name, those of the devices that this test or part has leased, or found quarantined."""


def read_consoles() -> dict[str, list[str]]:
    return {name: lines for name, each in list(consoles.items()) if (lines := each.last_lines())}


def forget_consoles() -> None:
    """Call it between tests. It keeps those of devices that a fixture still holds."""
    for name, each in list(consoles.items()):
        if not each.held():
            del consoles[name]
