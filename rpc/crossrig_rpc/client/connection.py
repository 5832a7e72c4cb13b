"""A gRPC channel to one agent."""

import functools
import getpass
import os
import socket
import threading
from typing import Any

import grpc

from crossrig_devices.errors import DeviceLost, DeviceUnavailable, Error
from crossrig_rpc import FIXED_WINDOW, keep_chunks_on_the_heap
from crossrig_rpc.client import Endpoint, grpc_is_in_use
from crossrig_rpc.client.exiting import outlives_exit
from crossrig_rpc.methods import methods_of
from crossrig_rpc.serialising import serialised
from crossrig_rpc.status import NOT_LISTED, NotListed, Unauthenticated, error_of
from crossrig_rpc.v1 import agent_pb2 as pb

CONNECT_SECONDS = 10.0

_OPTIONS: list[tuple[str, int | str]] = [
    *FIXED_WINDOW,
    ("grpc.enable_http_proxy", 0),
    # A channel of our own that retries soon, so a restarted agent is found again at once.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # The timeout also bounds how long TCP retries a write, so a dead connection gets replaced.
    ("grpc.keepalive_time_ms", 600_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    # Retries would keep a copy of everything sent, and no call here is safe to repeat unseen.
    ("grpc.enable_retries", 0),
]


def whoami() -> str:
    """Names this process to the others in a queue. $CROSSRIG_HOLDER replaces it."""
    if chosen := os.environ.get("CROSSRIG_HOLDER"):
        return chosen
    return f"{_user_at_host()} (pid {os.getpid()})"


@functools.cache
def _user_at_host() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


class Connection:
    def __init__(self, name: str, endpoint: Endpoint) -> None:
        keep_chunks_on_the_heap()
        grpc_is_in_use.set()
        self.name = name
        self.endpoint = endpoint
        # With no token, the client's certificate says who it is.
        self._metadata = (("authorization", f"Bearer {endpoint.token}"),) if endpoint.token else ()
        self.sent: set[str] = set()
        """The digests of the files that have been uploaded over it."""
        self._tunnel = None
        if endpoint.relay:
            from crossrig_rpc.hub.tunnel import Tunnel

            self._tunnel = Tunnel(endpoint.relay)
        target = self._tunnel.target if self._tunnel else endpoint.address
        if tls := endpoint.tls:
            named = [("grpc.ssl_target_name_override", tls.server_name)] if tls.server_name else []
            credentials = grpc.ssl_channel_credentials(tls.ca, tls.key, tls.cert)
            self._channel = grpc.secure_channel(target, credentials, [*_OPTIONS, *named])
        else:
            self._channel = grpc.insecure_channel(target, _OPTIONS)
        self._stubs = {
            method.name: getattr(self._channel, method.kind)(
                method.path, serialised, method.reply.FromString
            )
            for method in methods_of(pb)
        }
        outlives_exit(self)

    def probably_lacks(self, digest: str) -> bool:
        """True where it is not worth a round trip to ask whether the agent has the file."""
        return self.endpoint.starts_empty and digest not in self.sent

    def invoke(self, method: str, request: Any, timeout: float | None = None) -> Any:
        """Raises grpc.RpcError or grpc.FutureTimeoutError."""
        call = self.begin(method, request)
        if not hasattr(self._stubs[method], "future"):
            return call
        # Not gRPC's own deadline, which does not fire while a write is stuck on a dead link.
        try:
            return call.result(timeout)
        finally:
            call.cancel()

    def begin(self, method: str, request: Any) -> Any:
        """Like `invoke`, but gives a future or a stream, which can be cancelled."""
        stub = self._stubs[method]
        try:
            return outlives_exit(getattr(stub, "future", stub)(request, None, self._metadata))
        except ValueError:
            raise DeviceLost(f"{self.name}: its lab is closed") from None

    def describe(self, timeout: float = CONNECT_SECONDS) -> pb.Description:
        return self._ask("Describe", pb.DescribeRequest(), timeout)

    def operate(
        self, action: pb.OperateRequest.Action, reason: str = "", serial: int = 0
    ) -> pb.Description:
        request = pb.OperateRequest(action=action, operator=whoami(), reason=reason, serial=serial)
        return self._ask("Operate", request, CONNECT_SECONDS)

    def _ask(self, method: str, request: Any, timeout: float) -> pb.Description:
        try:
            description: pb.Description = self.invoke(method, request, timeout)
        except grpc.FutureTimeoutError:
            raise DeviceUnavailable(self.unreachable(f"no answer in {timeout:g} s")) from None
        except grpc.RpcError as failure:
            error = self.explain(failure)
            raise (DeviceUnavailable(error) if isinstance(error, DeviceLost) else error) from None
        return description

    def explain(self, failure: Any) -> Error:
        """The error for a failed call, with the device's name and the remedy."""
        code, details = failure.code().name, failure.details() or ""
        if code == "UNAUTHENTICATED" and details.endswith(NOT_LISTED):
            # A relayed agent's address is the hub's, which has an access file of its own.
            agent = "its agent" if self._tunnel else f"the agent at {self.endpoint.address}"
            return NotListed(
                f"{self.name}: you may not use it: {details} of {agent}. "
                "Ask whoever keeps that file, or choose other devices with --device."
            )
        if code == "UNAUTHENTICATED":
            return Unauthenticated(
                f"{self.name}: the agent at {self.endpoint.address} refused us: {details}. "
                "The token_file must hold the same token as the agent's --token-file."
            )
        if code == "UNIMPLEMENTED":
            return DeviceUnavailable(
                f"{self.name}: the gRPC server at {self.endpoint.address} is not a crossrig agent. "
                "Check the address."
            )
        if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
            return self.unreachable(details.rpartition("last error: ")[2])
        return error_of(code, f"{self.name}: {details}")

    def unreachable(self, cause: str) -> DeviceLost:
        tls = "that its certificates fit" if self.endpoint.tls else "whether it wants TLS"
        if self._tunnel:
            named = f" Its certificate must be for {self.name}." if self.endpoint.tls else ""
            problem = self._tunnel.problem or f"{cause}. See whether the hub has it.{named}"
            return DeviceLost(f"{self.name}: cannot reach its agent through the hub: {problem}")
        return DeviceLost(
            f"{self.name}: cannot reach the agent at {self.endpoint.address} ({cause}). "
            f"Check the address, that `crossrig agent` is running there, and {tls}. "
            "`crossrig doctor` finds the failing step."
        )

    def close(self) -> None:
        # Closing waits for a write in progress, which on a dead link takes a minute to fail.
        closer = threading.Thread(target=self._channel.close, daemon=True)
        closer.start()
        closer.join(1)
        if self._tunnel:
            self._tunnel.close()
