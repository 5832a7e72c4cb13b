"""Starts the agent for a lab file's `via`."""

from collections.abc import Sequence
from typing import Literal, Protocol

from crossrig_devices.targets import Target
from crossrig_devices.transports import is_remote
from crossrig_rpc.client import Endpoint
from crossrig_rpc.launch.host import start_host_agent

Placement = Literal["host", "device"]


class RunningAgent(Protocol):
    @property
    def endpoint(self) -> Endpoint: ...

    def alive(self) -> bool:
        """False once it, or the way to it, is known to be gone. A lab then starts it again."""

    def stop(self) -> None:
        """Ends what `start_agent` started on this machine."""


def start_agent(
    via: str, target: Target | None, agent: Placement | None = None, flags: Sequence[str] = ()
) -> RunningAgent:
    """With `agent` None, the transport's default. `flags` are more of `crossrig agent`'s.

    Raises DeviceUnavailable, with the remedy.
    """
    placement = agent or default_placement(via)
    if placement == "host" or via == "local":
        return start_host_agent(via, target, flags)
    from crossrig_rpc.launch import device  # Most labs never need its imports.

    if is_remote(via):
        return device.SharedAgent(via, target, flags)
    assert target is not None
    return device.start_emulated_agent(target, flags)


def default_placement(via: str) -> Placement:
    """Only an agent on a remote device itself can keep the leases of several hosts exclusive."""
    return "device" if is_remote(via) else "host"
