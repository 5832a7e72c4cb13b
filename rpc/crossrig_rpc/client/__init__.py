"""Talks to agents."""

import threading
from dataclasses import dataclass, field

from crossrig_rpc.credentials import ClientTls
from crossrig_rpc.hub.url import Relay

grpc_is_in_use = threading.Event()
"""Set by the first connection. From then on gRPC has threads, and a fork could deadlock."""


@dataclass(frozen=True)
class Endpoint:
    """Where an agent is, and what lets a client in."""

    address: str
    token: str = field(repr=False)
    tls: ClientTls | None = None
    relay: Relay | None = None
    """If set, the agent is reached through a hub, and `address` only names it."""
    starts_empty: bool = False
    """A hint: this run started the agent, whose store is then new unless it has --state-dir."""
