"""Calls a hub's HTTP API."""

import contextlib
import functools
import http.client
import json
import socket
import ssl
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from crossrig_devices.errors import DeviceUnavailable, InputError
from crossrig_rpc.addresses import split_address
from crossrig_rpc.hub import API, UPGRADE
from crossrig_rpc.hub.url import Hub
from crossrig_rpc.registry.entries import RegistryEntry

_TIMEOUT_SECONDS = 30.0
_MAX_REPLY_BYTES = 64 << 20
_MAX_TAGS = 200


class HubRefused(DeviceUnavailable):
    """The hub answered, and rejected our credentials or our role."""


class _ExactResponse(http.client.HTTPResponse):
    """It reads nothing past its headers, since what follows an upgrade is not HTTP."""

    def __init__(self, sock: socket.socket, *args: Any, **keywords: Any) -> None:
        super().__init__(sock, *args, **keywords)
        self.fp.close()
        self.fp = sock.makefile("rb", buffering=0)  # type: ignore[assignment]


def device_path(name: str, part: str) -> str:
    return f"devices/{quote(name, safe='')}/{part}"


class HubClient:
    """Methods raise DeviceUnavailable."""

    def __init__(self, hub: Hub) -> None:
        """Raises InputError if the authority's certificate is unusable."""
        self.hub, self.url = hub, hub.url
        self._context = _tls_context(hub.ca) if hub.url.tls else None
        self._headers = {"Authorization": f"Bearer {hub.token}"}

    def entries(self) -> list[tuple[RegistryEntry, bool]]:
        """Each device, and whether it is missing. One that is relayed has an empty address."""
        try:
            listed = self.call("GET", "devices")["devices"]
            return [(entry_of(fields), bool(fields["missing"])) for fields in listed]
        except (KeyError, TypeError, InputError) as error:
            raise DeviceUnavailable(
                f"{self.url} lists a device that cannot be read ({error!r}). Upgrade crossrig."
            ) from None

    def retire(self, name: str) -> None:
        self.call("POST", device_path(name, "operate"), {"action": "retire"})

    def call(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        """`body` is data for JSON, or bytes that are JSON already."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = self._headers | {"Content-Type": "application/json"}
        with self._connection() as connection:
            connection.request(method, f"{API}/{path}", data, headers)
            return self._read(connection.getresponse())

    def upgrade(self, path: str) -> socket.socket:
        """A byte stream, which the caller must close."""
        headers = self._headers | {"Connection": "Upgrade", "Upgrade": UPGRADE}
        with self._connection() as connection:
            connection.response_class = _ExactResponse
            connection.request("GET", f"{API}/{path}", headers=headers)
            response = connection.getresponse()
            if response.status != 101:
                self._read(response)
                raise ValueError("it did not upgrade the connection")
            stream: socket.socket = connection.sock
            connection.sock = None
            return stream

    @contextlib.contextmanager
    def _connection(self) -> Iterator[http.client.HTTPConnection]:
        host, port = self.url.host, self.url.port
        connection = (
            http.client.HTTPSConnection(host, port, timeout=_TIMEOUT_SECONDS, context=self._context)
            if self._context
            else http.client.HTTPConnection(host, port, timeout=_TIMEOUT_SECONDS)
        )
        try:
            yield connection
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise DeviceUnavailable(
                f"cannot reach the hub at {self.url} ({str(error)[:200]!a}). {self._remedy(error)}"
            ) from None
        finally:
            connection.close()

    def _read(self, response: http.client.HTTPResponse) -> dict[str, Any]:
        body = b""
        while len(body) < _MAX_REPLY_BYTES and (more := response.read(1 << 20)):
            body += more
        try:
            reply = json.loads(body)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict) or (response.status != 200 and "error" not in reply):
            raise ValueError(f"HTTP {response.status}, and not as a crossrig hub answers")
        if response.status in (401, 403):
            raise HubRefused(f"the hub at {self.url} refused us: {reply['error']}")
        if response.status != 200:
            raise DeviceUnavailable(f"the hub at {self.url} says: {reply['error']}")
        return reply

    def _remedy(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return "Check that ?ca= names its authority, and that its certificate names this host."
        other = "has TLS at all" if self.url.tls else "wants hubs://"
        return f"Check that `crossrig hub` is running there, and whether it {other}."


def entry_of(fields: dict[str, Any]) -> RegistryEntry:
    """Raises KeyError, TypeError or InputError."""
    kinds = {"name": str, "address": str, "target": str, "tags": list, "tls": bool}
    pool = fields["pool"]
    if not all(isinstance(fields[key], kind) for key, kind in kinds.items()):
        raise TypeError("a field has the wrong type")
    if not (pool is None or isinstance(pool, str)) or len(fields["tags"]) > _MAX_TAGS:
        raise TypeError(f"its pool is not text, or it has over {_MAX_TAGS} tags")
    if fields["address"]:
        split_address(fields["address"][:300])
    name, address, target, tags, tls = (fields[key] for key in kinds)
    return RegistryEntry(name, address[:300], target, tuple(tags), pool, tls)


@functools.lru_cache(8)
def _tls_context(ca: bytes | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cadata=ca.decode(errors="ignore") if ca else None)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"the hub's ?ca= is not a certificate: {error}") from None
