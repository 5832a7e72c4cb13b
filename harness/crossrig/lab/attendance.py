"""What this process has leased, from which pytest tells a lost device from a missing one."""

from collections.abc import Callable

leased: set[str] = set()
"""The `LabDevice.identity` of each device that has been leased."""
missed: set[str] = set()
"""The same for each that could not be had. The plugin empties both as it reports them."""
consoles: dict[str, Callable[[], list[str]]] = {}
"""By a device's name, what fetches its console's last lines. Emptied for each test or part."""
