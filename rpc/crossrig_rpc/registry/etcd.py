"""The few etcd calls that the registry needs, through etcd's JSON gateway.

Client libraries for etcd need grpcio or requests, which an agent on a small device lacks.
"""

import base64
import http.client
import json
import ssl
from typing import Any

from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.typed_files import decode
from crossrig_devices.user_files import trying_to
from crossrig_rpc.credentials import read_file
from crossrig_rpc.registry.url import RegistryUrl

_TIMEOUT_SECONDS = 3.0
_MAX_REPLY_BYTES = 64 << 20
_UNAVAILABLE, _UNAUTHENTICATED = 14, 16
_REFUSALS = (3, 7, 9, _UNAUTHENTICATED)  # gRPC codes that another try would not cure


class EtcdRefused(DeviceUnavailable):
    """etcd answered, but rejected our credentials."""


class _GatewayCutOff(ValueError):
    """The JSON gateway answered, but its own connection to etcd failed."""


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _values(reply: dict[str, Any]) -> list[bytes]:
    return [base64.b64decode(pair.get("value", "")) for pair in reply.get("kvs", [])]


class Etcd:
    """Methods raise DeviceUnavailable once every host has been tried."""

    def __init__(self, url: RegistryUrl) -> None:
        self._url = url
        self._hosts = list(url.hosts)
        self._token = ""
        self._context = _tls_context(url) if url.tls else None
        self._password = ""
        if path := url.files.get("password_file"):
            self._password = decode(read_file(path, "password file"), "replace").strip()

    def values(self, key: str) -> list[bytes]:
        return _values(self._call("kv/range", {"key": _encode(key)}))

    def folders(self, *prefixes: str) -> list[list[bytes]]:
        """The values under each prefix, all as of one moment. Each ends in a slash."""
        ranges = [{"key": _encode(p), "range_end": _encode(p[:-1] + "0")} for p in prefixes]
        reply = self._call("kv/txn", {"success": [{"request_range": each} for each in ranges]})
        return [_values(each.get("response_range", {})) for each in reply["responses"]]

    def put(self, value: str, leases: dict[str, str]) -> None:
        """Sets several keys at once, each under its lease. The lease "0" never ends."""
        puts = [{"key": _encode(k), "value": _encode(value), "lease": leases[k]} for k in leases]
        self._call("kv/txn", {"success": [{"request_put": each} for each in puts]})

    def delete_unless(self, key: str, other: str) -> bool:
        """Deletes `key`, unless the key `other` exists."""
        request = {
            "compare": [{"key": _encode(other), "result": "EQUAL", "target": "VERSION"}],
            "success": [{"request_delete_range": {"key": _encode(key)}}],
        }
        return bool(self._call("kv/txn", request).get("succeeded"))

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
            f"cannot reach etcd at {self._url} ({problem}). {self._remedy(problem)}"
        )

    def _remedy(self, problem: object) -> str:
        if not self._url.tls:
            return "Check that it is running, and whether it wants etcds://."
        if isinstance(problem, ssl.SSLCertVerificationError):
            return "Check that ?ca= names its authority, and that its certificate names this host."
        if isinstance(problem, _GatewayCutOff):
            return (
                "Its JSON gateway cannot reach etcd itself. With --client-cert-auth, etcd's own "
                "certificate must be valid for a client too: make it with "
                "`crossrig certificates FOLDER --etcd HOST`."
            )
        # Under TLS 1.3, a refusal of our certificate may show only as a closed connection.
        if isinstance(problem, ssl.SSLError | ConnectionResetError | BrokenPipeError):
            return (
                "If it runs with --client-cert-auth, ?cert= and key= must name a client "
                "certificate that its --trusted-ca-file signed. If it has no TLS, use etcd://."
            )
        return "Check that it is running."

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
        if response.status == 400 and b"CommonName" in body:
            raise EtcdRefused(
                f"etcd at {self._url} refused us: once it has users, its JSON gateway takes no "
                "client certificate with a common name. Delete the pair that ?cert= and key= "
                "name, and make it again with `crossrig certificates FOLDER --client NAME`."
            )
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
        # etcd's own reasons for being unavailable, such as having no leader, bear its name.
        if reply.get("code") == _UNAVAILABLE and not str(message).startswith("etcdserver:"):
            raise _GatewayCutOff(message)
        raise ValueError(message)


def _tls_context(url: RegistryUrl) -> ssl.SSLContext:
    with trying_to("load the ca, cert or key of the etcd URL"):
        context = ssl.create_default_context(cafile=url.files.get("ca"))
        if "cert" in url.files:
            context.load_cert_chain(url.files["cert"], url.files["key"])
    return context
