"""Talks to agents."""

from dataclasses import dataclass, field

from crossrig_rpc.credentials import ClientTls


@dataclass(frozen=True)
class Endpoint:
    """Where an agent is, and what lets a client in."""

    address: str
    token: str = field(repr=False)
    tls: ClientTls | None = None
