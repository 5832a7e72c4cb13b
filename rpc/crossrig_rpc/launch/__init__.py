"""Starts the agent for a lab file's `via`."""

from collections.abc import Sequence
from typing import Literal, Protocol

from crossrig_devices.errors import InputError
from crossrig_devices.targets import Target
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
    if agent == "device" and via != "local":
        raise InputError(f'agent = "device" does not work with via = {via!r}')
    return start_host_agent(via, target, flags)
