"""Groups devices into lanes. A test runs once a lane: on a lone device, or on any one of a pool."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from crossrig.calls.device import Device
from crossrig.core.errors import DeviceUnavailable
from crossrig.lab.api import lease_any
from crossrig.lab.inventory import Inventory, in_parallel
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
    """Why nothing can run here. It keeps a lane, so that its absence is reported."""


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
                matching = [m for m in inventory.select(selector) if within is None or m in within]
                if not matching:
                    raise DeviceUnavailable(
                        f"the test needs a device that matches {selector!r}, and none of those "
                        f"chosen does: {', '.join(m.name for m in within or ()) or 'none'}. "
                        "Choose one that does, or deselect the test."
                    )
            except DeviceUnavailable as error:
                missing[selector] = DeviceGroup(selector, problem=str(error))
            else:
                matches[selector] = matching
                found.update(dict.fromkeys(matching))
        return list(found)

    members = union(chosen, None) if chosen else None
    for mark in marks:
        members = union(mark, members)
    groups: dict[str, list[LabDevice]] = {}
    for member in inventory.select(None) if members is None else members:
        groups.setdefault(member.spec.pool or member.name, []).append(member)
    pooled = [member for group in groups.values() if len(group) > 1 for member in group]
    down = {m: t for m, t in zip(pooled, in_parallel(LabDevice.trouble, pooled), strict=True) if t}
    lanes = [lane for name, group in groups.items() for lane in _lanes_of(name, group, down)]
    # The rest of a pool must not stand in for just those devices that a selector asked for.
    covered = [m for g in groups.values() if not set(g) <= down.keys() for m in g if m in down]
    for selector, matching in matches.items():
        if set(matching) <= set(covered) and selector not in {lane.name for lane in lanes}:
            missing[selector] = DeviceGroup(selector, problem=str(down[matching[0]]))
    return [*lanes, *missing.values()]


def _lanes_of(
    name: str, group: list[LabDevice], down: dict[LabDevice, DeviceUnavailable]
) -> Iterator[DeviceGroup]:
    """A pool can stand in for a device that is down, but not for a mistake."""
    wrong = [member for member in group if isinstance(down.get(member), WrongDevice)]
    yield from (DeviceGroup(member.name, problem=str(down[member])) for member in wrong)
    rest = [member for member in group if member not in wrong]
    if len({member.target for member in rest} - {None}) > 1:
        found = ", ".join(f"{member.name} is {member.target}" for member in rest if member.target)
        yield DeviceGroup(name, problem=f"the pool {name} has unlike devices: {found}. Split it.")
    elif rest:
        yield DeviceGroup(name, tuple(member.spec for member in rest), sum(map(_slots, rest)))


def _slots(member: LabDevice) -> int:
    return member.description.slots if member.description else 1


class GroupLeaser:
    """Leases for one test after another. A lane that has just failed fails again without a wait."""

    def __init__(self, inventory: Inventory, timeout: float, priority: int, run: str) -> None:
        self._inventory, self._timeout, self._priority = inventory, timeout, priority
        self._run = run
        self._failed: dict[DeviceGroup, tuple[float, str]] = {}

    def lease(self, lane: DeviceGroup) -> Device:
        started = time.monotonic()
        until, problem = self._failed.get(lane, (0.0, ""))
        if lane.problem or started < until:
            raise DeviceUnavailable(lane.problem or problem)
        members = [self._inventory.member(spec) for spec in lane.specs]
        try:
            return lease_any(members, self._timeout, self._priority, run=self._run)
        except DeviceUnavailable as error:
            # So waiting for what is not there takes a small share of the run at most.
            now = time.monotonic()
            self._failed[lane] = now + 10 * (now - started), str(error)
            raise
