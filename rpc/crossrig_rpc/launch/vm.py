"""Starts the agent of a virtual machine, on the host or inside it."""

import contextlib
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from crossrig_devices.guard import Guard
from crossrig_devices.images.store import ensure_image
from crossrig_devices.targets import Cpu, Target
from crossrig_devices.transports.vm.machine import Machine, boot_files
from crossrig_devices.transports.vm.options import BOOT_SECONDS, VmOptions
from crossrig_rpc.launch.device import SharedAgent
from crossrig_rpc.launch.host import ChildAgent, start_host_agent


def start_vm_agent(
    target: Target, cpu: Cpu | None, options: VmOptions, inside: bool, flags: Sequence[str]
) -> "ChildAgent | GuestAgent":
    # Here and not in the agent, where a download would be unseen and would have a time limit.
    boot_files(target, options)
    if inside:
        ensure_image(target)
        return GuestAgent(target, cpu, options, flags)
    flags = [*flags, *options.flags(), *([f"--cpu={cpu}"] if cpu else [])]
    return start_host_agent("vm", target, flags, BOOT_SECONDS)


class GuestAgent:
    """This process owns the machine. If that dies, so has the agent, and the lab starts both."""

    def __init__(
        self, target: Target, cpu: Cpu | None, options: VmOptions, flags: Sequence[str]
    ) -> None:
        with contextlib.ExitStack() as undo:
            folder = tempfile.mkdtemp(prefix="crossrig-")
            undo.callback(Guard(["rm", "-rf", folder]).fire)
            self._machine = Machine(target, cpu, options, Path(folder))
            undo.callback(self._machine.close)
            self._machine.boot()
            self._agent = SharedAgent(self._machine.link, target, flags)
            undo.callback(self._agent.stop)
            undo.callback(self._machine.power_off)  # First: nothing in it needs a clean end.
            self._undo = undo.pop_all()
        self._target = target
        self.endpoint = self._agent.endpoint

    def alive(self) -> bool:
        if self._machine.running and self._agent.alive():
            return True
        # No agent is left to give the console to a report.
        print(
            f"crossrig: the virtual machine for {self._target} was lost. Its console said:\n"
            + self._machine.last_lines(),
            file=sys.__stderr__,
            flush=True,
        )
        return False

    def stop(self) -> None:
        self._undo.close()
