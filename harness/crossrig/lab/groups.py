"""Sorts devices into groups. A group is a lone device or a pool, and a test runs once on each."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from crossrig.calls.device import Device
from crossrig.core.errors import DeviceUnavailable
from crossrig.core.threads import in_parallel
from crossrig.lab import attendance
from crossrig.lab.api import lease_any
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import LabDevice, WrongDevice
from crossrig.lab.selectors import alternatives
from crossrig.lab.spec import Spec


@dataclass(frozen=True)
class DeviceGroup:
    name: str
    specs: tuple[Spec, ...] = ()
    capacity: int = 1
    """How many tests it can run at once."""
    problem: str = ""
    """Why nothing can run here. The group still exists, so that reports show it as missing."""


def find_groups(
    inventory: Inventory, chosen: Sequence[str], marks: Sequence[Sequence[str]] = ()
) -> list[DeviceGroup]:
    """The devices that match any of `chosen`, if there are any, and one selector of each mark."""
    missing: dict[str, DeviceGroup] = {}
    matches: dict[str, list[LabDevice]] = {}

    def union(selectors: Iterable[str], within: list[LabDevice] | None) -> list[LabDevice]:
        found: dict[LabDevice, None] = {}
        for selector in (part for each in selectors for part in alternatives(each)):
            try:
                candidates = inventory.select(selector, within or ())
                matching = [d for d in candidates if within is None or d in within]
                if not matching:
                    raise DeviceUnavailable(
                        f"the test needs a device that matches {selector!r}, and none of those "
                        f"chosen does: {', '.join(d.name for d in within or ()) or 'none'}. "
                        "Choose one that does, or deselect the test."
                    )
            except DeviceUnavailable as error:
                missing[selector] = DeviceGroup(selector, problem=str(error))
            else:
                matches[selector] = matching
                found.update(dict.fromkeys(matching))
        return list(found)

    selected = union(chosen, None) if chosen else None
    for mark in marks:
        selected = union(mark, selected)
    by_pool: dict[str, list[LabDevice]] = {}
    for device in inventory.select(None) if selected is None else selected:
        by_pool.setdefault(device.spec.pool or device.name, []).append(device)
    pooled = [device for devices in by_pool.values() if len(devices) > 1 for device in devices]
    down = {
        d: error
        for d, error in zip(pooled, in_parallel(LabDevice.probe_error, pooled), strict=True)
        if error
    }
    groups = [
        group for name, devices in by_pool.items() for group in _groups_of(name, devices, down)
    ]
    # If all that a selector matched are down, report it, even if the rest of their pool is up.
    covered = [d for g in by_pool.values() if not set(g) <= down.keys() for d in g if d in down]
    for selector, matching in matches.items():
        if set(matching) <= set(covered) and selector not in {group.name for group in groups}:
            missing[selector] = DeviceGroup(selector, problem=str(down[matching[0]]))
    return [*groups, *missing.values()]


def _groups_of(
    name: str, devices: list[LabDevice], down: dict[LabDevice, DeviceUnavailable]
) -> Iterator[DeviceGroup]:
    """A pool covers for a device that is down. One that is misdescribed gets its own group."""
    wrong = [device for device in devices if isinstance(down.get(device), WrongDevice)]
    yield from (DeviceGroup(device.name, problem=str(down[device])) for device in wrong)
    rest = [device for device in devices if device not in wrong]
    if any(len(each - {None}) > 1 for each in ({d.target for d in rest}, {d.cpu for d in rest})):
        found = ", ".join(f"{d.name} is {d.cpu or d.target}" for d in rest if d.target)
        yield DeviceGroup(name, problem=f"the pool {name} has unlike devices: {found}. Split it.")
    elif rest:
        capacity = sum(device.capacity for device in rest)
        yield DeviceGroup(name, tuple(device.spec for device in rest), capacity)


class GroupLeaser:
    """Leases for one test after another. A group that just failed fails again without waiting."""

    def __init__(self, inventory: Inventory, timeout: float, priority: int, run: str) -> None:
        self._inventory, self._timeout, self._priority = inventory, timeout, priority
        self._run = run
        self._failed: dict[DeviceGroup, tuple[float, str]] = {}

    def lease(self, group: DeviceGroup) -> Device:
        started = time.monotonic()
        until, problem = self._failed.get(group, (0.0, ""))
        devices = [self._inventory.device_for(spec) for spec in group.specs]
        if group.problem or started < until:
            attendance.missed.update(device.identity for device in devices)
            raise DeviceUnavailable(group.problem or problem)
        try:
            return lease_any(devices, self._timeout, self._priority, run=self._run)
        except DeviceUnavailable as error:
            # Back off for ten times the wait, so a missing device costs little of the run.
            now = time.monotonic()
            self._failed[group] = now + 10 * (now - started), str(error)
            raise
