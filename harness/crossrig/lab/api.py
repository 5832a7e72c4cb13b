"""`crossrig.Lab`."""

import contextlib
import functools
import os
import random
import sys
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from crossrig.calls.device import Device
from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig.core.text import printable
from crossrig.core.threads import in_parallel
from crossrig.lab import attendance
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import LabDevice, Unprobed
from crossrig_devices.targets import Target
from crossrig_rpc.client.acquire import Acquisition
from crossrig_rpc.client.connection import whoami
from crossrig_rpc.client.lease import Lease, held_secret
from crossrig_rpc.launch import Placement
from crossrig_rpc.v1.agent_pb2 import AcquireRequest

QUEUE_SECONDS = 600.0
_REPAIR_SECONDS = 120.0

# Its own generator, so that leasing neither disturbs nor follows a test's seed.
_shuffler = random.SystemRandom()


class Lab:
    """A set of devices. Agents that it starts end when it closes, or when this process dies."""

    def __init__(self, inventory: Inventory) -> None:
        if not isinstance(inventory, Inventory):
            raise InputError(f"to open a lab, write Lab.open({inventory!r})")
        self._inventory = inventory
        self._leased: weakref.WeakSet[Device] = weakref.WeakSet()

    @classmethod
    def open(
        cls, source: str | os.PathLike[str] | None = None, *, agent: Placement | None = None
    ) -> Self:
        """Opens a lab file, or an etcd:// or hub:// URL. The default is $CROSSRIG_LAB, or else the
        built-in lab.

        `agent` says where the agents that the lab starts run, whatever the file says.
        """
        if source is None:
            source = os.environ.get("CROSSRIG_LAB") or None
        return cls(Inventory.open(source, agent))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for device in list(self._leased):
            device.release()
        self._inventory.close()

    def names(self, selector: str | Target | None = None) -> list[str]:
        """The devices that match. Raises DeviceUnavailable if none does."""
        return [device.name for device in self._inventory.select(selector)]

    def lease(
        self,
        selector: str | Target | None = None,
        *,
        timeout: float = QUEUE_SECONDS,
        priority: int = 0,
    ) -> Device:
        """Waits for the first free device that matches. Use the result in a `with` block.

        A higher `priority` goes first. Raises DeviceUnavailable, saying who holds each device.
        """
        device = lease_any(self._inventory.select(selector), timeout, priority)
        self._leased.add(device)
        return device

    @contextlib.contextmanager
    def lease_many(
        self, selectors: Iterable[str], *, timeout: float = QUEUE_SECONDS, priority: int = 0
    ) -> Iterator[list[Device]]:
        """Leases a different device for each selector, and gives them in that order.

        Every client takes devices in the same order, so clients cannot deadlock.
        """
        if isinstance(selectors, str):
            raise InputError(f"selectors is a list, so write [{selectors!r}]")
        _check_lease_options(timeout, priority)
        selectors = list(selectors)
        deadline = time.monotonic() + timeout
        chosen = _assign(selectors, [self._inventory.select(selector) for selector in selectors])
        with contextlib.ExitStack() as held:
            leased = {}
            for device in sorted(chosen, key=_agent_id):
                left = max(deadline - time.monotonic(), 0)
                leased[device] = held.enter_context(lease_any([device], left, priority))
            yield [leased[device] for device in chosen]


def inventory_of(lab: Lab) -> Inventory:
    return lab._inventory


def lease_any(
    devices: Sequence[LabDevice], timeout: float, priority: int, *, run: str = ""
) -> Device:
    device, lease = acquire(devices, timeout, priority, run=run)
    if lease.event and lease.event.device.unprobed:  # Inside `crossrig hold --maintenance`.
        lease.release()
        raise Unprobed(device.name, lease.event.device)
    return Device(
        device.name, device.tags, device.spec.pool, lease, device.cpu.name if device.cpu else None
    )


def acquire(
    devices: Sequence[LabDevice],
    timeout: float,
    priority: int,
    *,
    run: str = "",
    maintenance: bool = False,
) -> tuple[LabDevice, Lease]:
    """`run` names a test run. Waiting for its other workers has no limit; for a repair, it has."""
    _check_lease_options(timeout, priority)
    devices = [device for device in devices if held_secret(device.name)] or devices
    # Shuffled so that clients spread over a pool, but an agent that is up beats starting one.
    order = _shuffler.sample(devices, len(devices))
    order.sort(key=lambda d: (d.silent, bool(d.spec.via) and not d.seen))
    request = AcquireRequest(holder=whoami(), priority=priority, run=run, maintenance=maintenance)
    acquisition = Acquisition(order, request, _REPAIR_SECONDS if run else timeout)
    try:
        device, lease = acquisition.wait(timeout, _announce)
    except DeviceUnavailable:
        attendance.missed.update(each.identity for each in devices)
        for each in devices:
            each.seen = not each.silent
            if each.quarantined:
                attendance.consoles[each.name] = attendance.ConsoleAccess(each.console_tail)
        raise
    if lease.event and lease.event.device.has_console:
        last_lines = functools.partial(device.console_tail, lease.event.serial)
        attendance.consoles[device.name] = attendance.ConsoleAccess(
            last_lines, lambda: lease.granted
        )
    attendance.leased.add(device.identity)
    return device, lease


def _announce(status: str) -> None:
    print(printable(f"crossrig: waiting: {status}"), file=sys.__stderr__, flush=True)


def _check_lease_options(timeout: float, priority: int) -> None:
    if not isinstance(timeout, int | float) or not timeout >= 0:
        raise InputError(f"timeout is a number of seconds, not {timeout!r}")
    if not isinstance(priority, int) or abs(priority) >= 2**31:
        raise InputError(f"priority is a 32-bit whole number, not {priority!r}")


def _agent_id(device: LabDevice) -> str:
    """The same for every client, whatever its lab calls the device."""
    assert device.description
    return device.description.agent_id


def _assign(selectors: list[str], options: list[list[LabDevice]]) -> list[LabDevice]:
    """Picks a different device for each selector, least busy first, by bipartite matching."""
    problems: list[str] = []

    def load_of(device: LabDevice) -> float | None:
        try:
            found = device.probe()
        except DeviceUnavailable as error:
            problems.append(str(error))
            return None
        return (len(found.holders) + found.waiting) / found.slots + 1e6 * (
            found.state != found.READY
        )

    candidates = list({device for devices in options for device in devices})
    _shuffler.shuffle(candidates)
    loads = dict(zip(candidates, in_parallel(load_of, candidates), strict=True))
    ranked = sorted((d for d in candidates if loads[d] is not None), key=lambda d: loads[d] or 0)
    assigned: dict[str, tuple[int, LabDevice]] = {}

    def place(wanted: int, tried: set[str]) -> bool:
        """Finds a device, moving an earlier selector to another of its own if need be."""
        for device in ranked:
            if device in options[wanted] and (agent := _agent_id(device)) not in tried:
                tried.add(agent)
                if agent not in assigned or place(assigned[agent][0], tried):
                    assigned[agent] = wanted, device
                    return True
        return False

    for index, selector in enumerate(selectors):
        if not place(index, set()):
            raise DeviceUnavailable(
                f"no device is left for {selector!r}: {selectors} needs {len(selectors)} "
                f"different ones. {' '.join(problems[:3])}".strip()
            )
    return [device for _, device in sorted(assigned.values(), key=lambda pair: pair[0])]
