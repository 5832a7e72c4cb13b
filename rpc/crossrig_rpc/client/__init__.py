"""Talks to agents."""

from dataclasses import dataclass, field

from crossrig_rpc.credentials import ClientTls
from crossrig_rpc.hub.url import Relay


@dataclass(frozen=True)
class Endpoint:
    """Where an agent is, and what lets a client in."""

    address: str
    token: str = field(repr=False)
    tls: ClientTls | None = None
    relay: Relay | None = None
    """If set, the agent is reached through a hub, and `address` only names it."""
