"""Joins a client's connection to a tunnel that the agent dials for it.

The client asks for a device, and waits. The hub sends a key down that device's link, the agent
dials in with it, and both connections leave HTTP for the splicer's thread. The hub reads none of
what follows, so TLS and the agent's token pass through it untouched.
"""

import asyncio
import resource
import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass

from tornado.iostream import IOStream

from crossrig.core.errors import DeviceUnavailable
from crossrig.hub.devices import LinkToAgent, NotFound
from crossrig_rpc.access import User
from crossrig_rpc.hub import UPGRADE
from crossrig_rpc.hub.splice import splice

SWITCHED = (
    f"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {UPGRADE}\r\n\r\n"
).encode()

_DIAL_SECONDS = 10.0


@dataclass(eq=False)
class RelayPair:
    device: str
    user: User
    cut: Callable[[], None] = lambda: None


class Relays:
    def __init__(self) -> None:
        # Each takes two file descriptors. A fifth of those are kept for links and pages.
        self.limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 2 // 5
        self._awaited: dict[tuple[str, str], asyncio.Future[IOStream]] = {}
        self._open: set[RelayPair] = set()

    async def dial(self, device: str, link: LinkToAgent) -> IOStream:
        """Has the agent dial a tunnel."""
        if len(self._open) + len(self._awaited) >= self.limit:
            raise DeviceUnavailable(
                f"it relays {self.limit:,} connections already. Raise its limit of open files."
            )
        key = secrets.token_urlsafe(24)
        tunnel: asyncio.Future[IOStream] = asyncio.Future()
        self._awaited[device, key] = tunnel
        link.send("tunnel", key=key)
        try:
            await asyncio.wait([tunnel], timeout=_DIAL_SECONDS)
        finally:
            del self._awaited[device, key]
        if not tunnel.done():
            raise DeviceUnavailable(f"{device} opened no tunnel in {_DIAL_SECONDS:g} s")
        return tunnel.result()

    def arrive(self, device: str, key: str, detach: Callable[[], IOStream]) -> None:
        tunnel = self._awaited.get((device, key))
        if tunnel is None or tunnel.done():
            raise NotFound("no client is waiting for that tunnel")
        tunnel.set_result(detach())

    def join(self, pair: RelayPair, client: IOStream, tunnel: IOStream) -> None:
        ends = [_take_socket(stream) for stream in (client, tunnel) if not stream.closed()]
        try:
            one, other = ends
            for end in ends:
                end.sendall(SWITCHED)
        except (ValueError, OSError):  # One of them has hung up.
            for end in ends:
                end.close()
            return
        self._open.add(pair)
        pair.cut = splice(one, other, lambda: self._open.discard(pair))

    def cut(self, chosen: Callable[[RelayPair], bool]) -> None:
        """The agents then end those clients' leases, as after any lost connection."""
        for pair in filter(chosen, self._open.copy()):
            pair.cut()


def _take_socket(stream: IOStream) -> socket.socket:
    """Tornado has read nothing past the request, since the peer waits for the answer."""
    taken: socket.socket = stream.socket
    stream.io_loop.remove_handler(taken)
    stream.socket = socket.socket()  # For the stream to close in its place.
    stream.close()
    return taken
