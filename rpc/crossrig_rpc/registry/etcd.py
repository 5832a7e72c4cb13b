"""The few etcd calls that the registry needs, through etcd's JSON gateway.

Client libraries for etcd need grpcio or requests, which an agent on a small device lacks.
"""

import base64
import http.client
import json
import ssl
from typing import Any

from crossrig_devices.errors import DeviceUnavailable, InputError
from crossrig_rpc.credentials import read_file
from crossrig_rpc.registry.url import RegistryUrl

_TIMEOUT_SECONDS = 3.0
_MAX_REPLY_BYTES = 64 << 20
_UNAUTHENTICATED = 16
_REFUSALS = (3, 7, 9, _UNAUTHENTICATED)  # gRPC codes that another try would not cure


class EtcdRefused(DeviceUnavailable):
    """etcd answered, but rejected our credentials."""


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class Etcd:
    """Methods raise DeviceUnavailable once every host has been tried."""

    def __init__(self, url: RegistryUrl) -> None:
        self._url = url
        self._hosts = list(url.hosts)
        self._token = ""
        self._context = _tls_context(url) if url.tls else None
        self._password = ""
        if path := url.files.get("password_file"):
            self._password = read_file(path, "password file").decode("utf-8-sig", "replace").strip()

    def values(self, key: str, *, prefix: bool = False) -> list[bytes]:
        request = {"key": _encode(key)}
        if prefix:
            request["range_end"] = _encode(key[:-1] + chr(ord(key[-1]) + 1))
        found = self._call("kv/range", request).get("kvs", [])
        return [base64.b64decode(pair.get("value", "")) for pair in found]

    def put(self, key: str, value: str, lease: str) -> None:
        self._call("kv/put", {"key": _encode(key), "value": _encode(value), "lease": lease})

    def grant(self, ttl: int) -> str:
        return str(self._call("lease/grant", {"TTL": ttl})["ID"])

    def renew(self, lease: str) -> bool:
        """False if it has expired."""
        reply = self._call("lease/keepalive", {"ID": lease})
        return int(reply.get("result", {}).get("TTL", 0)) > 0

    def revoke(self, lease: str) -> None:
        self._call("lease/revoke", {"ID": lease})

    def _call(self, path: str, request: dict[str, Any]) -> dict[str, Any]:
        problem: object = None
        for _ in range(len(self._hosts)):
            try:
                return self._call_as_user(path, request)
            except (OSError, http.client.HTTPException, ValueError) as error:
                problem = error
                self._hosts.append(self._hosts.pop(0))
        raise DeviceUnavailable(
            f"cannot reach etcd at {self._url} ({problem}). Check that it is running, "
            + (
                "and that ?ca= names its authority."
                if self._url.tls
                else "and whether it wants etcds://."
            )
        )

    def _call_as_user(self, path: str, request: dict[str, Any]) -> dict[str, Any]:
        if self._token:
            try:
                return self._post(path, request)
            except EtcdRefused:
                self._token = ""  # Tokens expire, and a restarted etcd forgets them.
        if self._url.user:
            login = {"name": self._url.user, "password": self._password}
            self._token = self._post("auth/authenticate", login)["token"]
        return self._post(path, request)

    def _post(self, path: str, request: dict[str, Any]) -> dict[str, Any]:
        host, port = self._hosts[0]
        connection = (
            http.client.HTTPSConnection(host, port, timeout=_TIMEOUT_SECONDS, context=self._context)
            if self._context
            else http.client.HTTPConnection(host, port, timeout=_TIMEOUT_SECONDS)
        )
        try:
            headers = {"Authorization": self._token} if self._token else {}
            connection.request("POST", f"/v3/{path}", json.dumps(request), headers)
            response = connection.getresponse()
            body = response.read(_MAX_REPLY_BYTES)
        finally:
            connection.close()
        try:
            reply = json.loads(body)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            raise ValueError(
                f"HTTP {response.status}: {body[:200].decode(errors='replace').strip()}"
            )
        if response.status == 200 and "error" not in reply:
            return reply
        message = reply.get("message") or reply.get("error")
        if reply.get("code") in _REFUSALS or "user name is empty" in str(message):
            raise EtcdRefused(
                f"etcd at {self._url} refused us: {message}. Check USER@ and ?password_file= in "
                f"the URL, and that the user's role covers {self._url.prefix}/."
            )
        raise ValueError(message)


def _tls_context(url: RegistryUrl) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=url.files.get("ca"))
        if "cert" in url.files:
            context.load_cert_chain(url.files["cert"], url.files["key"])
    except OSError as error:
        raise InputError(f"cannot load the ca, cert or key of the etcd URL: {error}") from None
    return context
