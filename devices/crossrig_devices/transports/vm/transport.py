"""The transport of an agent that runs on the host of its virtual machine."""

from collections.abc import Callable
from dataclasses import replace

from crossrig_devices.errors import DeviceLost
from crossrig_devices.targets import Target
from crossrig_devices.transports.base import Facts
from crossrig_devices.transports.remote.transport import RemoteTransport, RemoteWorkspace
from crossrig_devices.transports.vm.machine import Machine


class VmTransport:
    """It boots when first used. After that only `reset` boots it, so no crash goes unrecorded."""

    def __init__(self, machine: Machine, target: Target) -> None:
        self._machine = machine
        self._remote = RemoteTransport(machine.link, target)
        self._started = False

    def attach_console(self, output: Callable[[bytes], object]) -> None:
        self._machine.output = output

    def write_console(self, data: bytes) -> None:
        self._machine.type(data)

    def probe(self) -> Facts:
        return replace(self._guest().probe(), emulated=True, cpu=self._machine.cpu.name)

    def workspace(self) -> RemoteWorkspace:
        return self._guest().workspace()

    def reset(self) -> None:
        self._machine.power_off()  # First, since closing a link to a hung guest would wait.
        self._remote.close()
        self._started = True
        self._machine.boot()

    def close(self) -> None:
        self._machine.close()
        self._remote.close()

    def _guest(self) -> RemoteTransport:
        if not self._started:
            self.reset()
        if not self._machine.running:
            raise DeviceLost("the virtual machine has stopped")
        return self._remote
