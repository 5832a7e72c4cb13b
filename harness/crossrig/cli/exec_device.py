"""Gives `crossrig exec` a leased device, with the driver running on it.

A process that serves one command after another (`exec_server`) keeps its lab open. Starting an
emulated driver takes longer than a short test, so it also starts the next command's driver ahead,
where that keeps nobody waiting. Each driver still serves one command, in a folder of its own.
"""

import argparse
import contextlib
import functools
import os
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from crossrig.calls.device import Device, lease_of
from crossrig.calls.driver import Driver
from crossrig.cli import one_program
from crossrig.core.errors import Error, InputError
from crossrig.lab.api import lease_any
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import LabDevice
from crossrig.toolchain.cache import signature
from crossrig_devices.targets import Target

_FOR_LABS = "CROSSRIG_", "QEMU_", "SSH_", "ADB_", "ANDROID_", "LG_", "XDG_", "PATH", "HOME"
"""How the names start of the variables that an open lab depends on."""


class DrivenDevice(NamedTuple):
    device: Device
    driver: Driver
    closing: contextlib.ExitStack

    def answers(self) -> bool:
        try:
            self.driver.read("nothing")
        except Error:
            return False
        return True


def _start(
    devices: Sequence[LabDevice], args: argparse.Namespace, target: Target, program: Path
) -> DrivenDevice:
    with contextlib.ExitStack() as closing:
        device = closing.enter_context(lease_any(devices, args.queue_timeout, args.priority))
        if device.target != target:
            raise InputError(
                f"{args.program} is built for {target}, but {device.name} is {device.target}"
            )
        driver = closing.enter_context(contextlib.closing(Driver(device, program)))
        return DrivenDevice(device, driver, closing.pop_all())


def _keeps_nobody_waiting(devices: Sequence[LabDevice], used: DrivenDevice) -> bool:
    """True for an agent of this process's own, or a device that the command's owner holds."""
    event = lease_of(used.device).event
    is_ours = all(each.spec.on_this_machine for each in devices) or bool(event and event.shared)
    return is_ours and used.driver.is_on_this_machine


class KeptLab:
    """What a server keeps from one command to the next."""

    def __init__(self) -> None:
        self._open: tuple[Hashable, Inventory] | None = None
        self._spare: tuple[Hashable, Future[DrivenDevice]] | None = None
        self._background = ThreadPoolExecutor(1)

    @contextlib.contextmanager
    def driven(
        self, args: argparse.Namespace, target: Target, program: Path
    ) -> Iterator[DrivenDevice]:
        variables = frozenset(each for each in os.environ.items() if each[0].startswith(_FOR_LABS))
        lab = args.lab, args.lab and signature(args.lab), args.agent, variables
        wanted = lab, args.device, program
        spare = self._take_spare(wanted)
        devices = one_program.candidates(self._inventory(lab, args), args, target)
        start = functools.partial(_start, devices, args, target, program)
        used = spare or start()
        with used.closing:
            yield used
            wants_spare = _keeps_nobody_waiting(devices, used)
            # The caller need not wait for the device's clean-up.
            self._background.submit(used.closing.pop_all().close)
        if wants_spare:
            self._spare = wanted, self._background.submit(start)

    def _take_spare(self, wanted: Hashable) -> DrivenDevice | None:
        if not self._spare:
            return None
        (made_for, starting), self._spare = self._spare, None
        if starting.exception():  # A new start will say what is wrong.
            return None
        spare = starting.result()
        if made_for == wanted and spare.answers():
            return spare
        spare.closing.close()
        return None

    def _inventory(self, lab: Hashable, args: argparse.Namespace) -> Inventory:
        if self._open and self._open[0] != lab:
            self._open[1].close()
            self._open = None
        self._open = self._open or (lab, Inventory.open(args.lab, args.agent))
        return self._open[1]


kept_lab: KeptLab | None = None
"""Set in a server."""
caller: int | None = None
"""In a server, the process that started the command."""


@contextlib.contextmanager
def driven(args: argparse.Namespace, target: Target, program: Path) -> Iterator[DrivenDevice]:
    """`program` is the driver's executable."""
    if kept_lab:
        with kept_lab.driven(args, target, program) as used:
            yield used
        return
    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        used = _start(one_program.candidates(inventory, args, target), args, target, program)
        with used.closing:
            yield used
