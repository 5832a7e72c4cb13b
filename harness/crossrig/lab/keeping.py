"""Keeps a worker's leases, and the runners on them, from one part of a run to the next.

A lease and a runner's start cost more than most parts' cases, above all under an emulator, which
must translate the runner again. But a device is kept only while that holds nobody up:

- A device with a slot for each worker is kept until the run ends.
- Any other is kept only if the worker's next part is on it too, and nobody is waiting for it.
- After a part that failed, nothing that it used is kept, so that no damage reaches the next.
"""

import os

import grpc

from crossrig.calls.device import Device, Library, lease_of
from crossrig.core.errors import Error
from crossrig.core.threads import in_parallel
from crossrig.lab import attendance
from crossrig.lab.groups import DeviceGroup, GroupLeaser
from crossrig.lab.inventory import Inventory
from crossrig.toolchain.artifact import Artifact
from crossrig_rpc.v1 import agent_pb2 as pb

_ASK_SECONDS = 10.0
_MOST_IDLE_RUNNERS = 12
"""Of one worker. Each is a process, and many are emulators."""


class _KeptDevice(Device):
    """Its `release` only ends a part's use of it, and `load` may give an earlier part's runner."""

    def __init__(self, device: Device) -> None:
        vars(self).update(vars(device))
        self.in_use = False
        self.idle: dict[str, Library] = {}
        """By the artifact's digest."""
        self._loaded: list[Library] = []
        self.attended_console = attendance.consoles.get(self.name)

    def load(self, artifact: Artifact | str | os.PathLike[str]) -> Library:
        lib = self.idle.pop(artifact.digest, None) if isinstance(artifact, Artifact) else None
        self._loaded.append(lib or super().load(artifact))
        return self._loaded[-1]

    def release(self) -> None:
        self.in_use = False
        for lib in self._loaded:
            if lib.raw.runner.is_worth_keeping and lib.artifact.digest not in self.idle:
                self.idle[lib.artifact.digest] = lib
            else:
                lib.close()
        self._loaded = []

    def stop_idle_runners(self) -> None:
        while self.idle:
            self.idle.popitem()[1].close()

    def is_wanted_elsewhere(self) -> bool:
        """True if somebody waits for it, or an operator has drained it or revoked the lease."""
        lease = lease_of(self)
        try:
            with lease.explaining():  # News of a revocation may still be on its way.
                lease.connection.invoke("Heartbeat", pb.LeaseRef(lease=lease.secret), _ASK_SECONDS)
            found = lease.connection.describe(_ASK_SECONDS)
        except (Error, grpc.FutureTimeoutError):
            return True
        return bool(found.waiting) or found.state != found.READY


class KeepingLeaser(GroupLeaser):
    """Call `begin_part` and `end_part` around each part, and `give_way` at the end."""

    def __init__(self, inventory: Inventory, timeout: float, priority: int, run: str) -> None:
        super().__init__(inventory, timeout, priority, run)
        self._kept: dict[DeviceGroup, _KeptDevice] = {}
        self._used: set[DeviceGroup] = set()
        """By this part."""

    def begin_part(self, group: DeviceGroup) -> None:
        self._used = set()
        self.give_way(but=group)

    def lease(self, group: DeviceGroup) -> Device:
        self.give_way(but=group)  # Keeping one while waiting for another could deadlock.
        device = self._kept.get(group)
        if device and device.in_use:
            return super().lease(group)
        if device and not self._may_keep(group, device):
            self._release([group])
        if group not in self._kept:
            self._kept[group] = _KeptDevice(super().lease(group))
        device = self._kept[group]
        device.in_use = True
        self._used.add(group)
        if device.attended_console:
            attendance.consoles[device.name] = device.attended_console
        return device

    def end_part(self, *, keep: bool) -> None:
        if not keep:
            self._release(list(self._used.intersection(self._kept)))
        # Parts go round the devices, so the runner that was used last is needed again last.
        if sum(len(device.idle) for device in self._kept.values()) > _MOST_IDLE_RUNNERS:
            for group in self._used.intersection(self._kept):
                self._kept[group].stop_idle_runners()

    def give_way(self, but: DeviceGroup | None = None) -> None:
        """Releases the idle devices for which somebody else could come to wait."""
        idle = [group for group, device in self._kept.items() if not device.in_use]
        self._release([group for group in idle if group != but and not _has_room(group)])

    def _may_keep(self, group: DeviceGroup, device: _KeptDevice) -> bool:
        lease = lease_of(device)
        if not lease.granted or lease.lost_the_device:
            return False
        return _has_room(group) or not device.is_wanted_elsewhere()

    def _release(self, groups: list[DeviceGroup]) -> None:
        leases = [lease_of(self._kept.pop(group)) for group in groups]
        in_parallel(lambda lease: lease.release(), leases)


def _has_room(group: DeviceGroup) -> bool:
    return all(spec.slot_for_each_worker for spec in group.specs)
