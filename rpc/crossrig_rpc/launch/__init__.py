"""Starts the agent for a lab file's `via`."""

from collections.abc import Sequence
from typing import Literal, Protocol

from crossrig_devices.targets import Cpu, Target
from crossrig_devices.transports import is_labgrid, is_remote, open_link
from crossrig_devices.transports.vm.options import VmOptions
from crossrig_rpc.client import Endpoint
from crossrig_rpc.launch.host import start_host_agent, start_host_agent_early

Placement = Literal["host", "device"]


class RunningAgent(Protocol):
    @property
    def endpoint(self) -> Endpoint: ...

    def alive(self) -> bool:
        """False once it, or the way to it, is known to be gone. A lab then starts it again."""

    def stop(self) -> None:
        """Ends what `start_agent` started on this machine."""


def start_agent(
    via: str,
    target: Target | None,
    agent: Placement | None = None,
    flags: Sequence[str] = (),
    *,
    cpu: Cpu | None = None,
    vm: VmOptions | None = None,
) -> RunningAgent:
    """With `agent` None, the transport's default. `flags` are more of `crossrig agent`'s.

    `cpu` and `vm` are for the transports that emulate. Raises DeviceUnavailable, with the remedy.
    """
    placement = agent or default_placement(via)
    if via == "vm":
        from crossrig_rpc.launch.vm import start_vm_agent

        assert target is not None
        return start_vm_agent(target, cpu, vm or VmOptions(), placement == "device", flags)
    if is_labgrid(via):
        from crossrig_devices.transports.labgrid.address import BOOT_SECONDS, parse_address

        return start_host_agent(via, target, flags, parse_address(via).wait + BOOT_SECONDS)
    flags = _with_cpu(via, flags, cpu)
    if placement == "host" or via == "local":
        return start_host_agent(via, target, flags)
    from crossrig_rpc.launch import device  # Most labs never need its imports.

    if is_remote(via):
        return device.SharedAgent(open_link(via), target, flags)
    assert target is not None
    return device.start_emulated_agent(target, flags)


def start_agent_early(
    via: str, target: Target | None, agent: Placement | None, flags: Sequence[str], cpu: Cpu | None
) -> None:
    """Begins what `start_agent` will finish, if that takes no more than a process here."""
    if via == "local" or (via == "qemu" and agent != "device"):
        start_host_agent_early(via, target, _with_cpu(via, flags, cpu))


def _with_cpu(via: str, flags: Sequence[str], cpu: Cpu | None) -> Sequence[str]:
    return [*flags, f"--cpu={cpu}"] if cpu and via == "qemu" else flags


def default_placement(via: str) -> Placement:
    """Only an agent on a remote device itself can keep the leases of several hosts exclusive."""
    return "device" if is_remote(via) else "host"
