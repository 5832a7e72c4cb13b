"""Serves the agent through grpcio."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn

import grpc

from crossrig_devices.errors import InputError
from crossrig_rpc import FIXED_WINDOW
from crossrig_rpc.access import User, certificate_name
from crossrig_rpc.agent.leases import MAX_QUEUE
from crossrig_rpc.agent.service import Service
from crossrig_rpc.credentials import ServerTls, read_pem
from crossrig_rpc.methods import Handler, Method
from crossrig_rpc.serialising import serialised
from crossrig_rpc.status import status_of

_OPTIONS = [
    *FIXED_WINDOW,
    # By default a second agent could share the port, and take half of the calls.
    ("grpc.so_reuseport", 0),
    # Frees the threads of a client that vanished without closing its connection.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 60_000),
]


class _Call:
    user: User

    def __init__(self, context: grpc.ServicerContext) -> None:
        self._context = context

    @property
    def peer(self) -> str:
        return self._context.peer()

    def on_cancel(self, callback: Callable[[], object]) -> None:
        if not self._context.add_callback(callback):  # type: ignore[arg-type]
            callback()

    def cancel(self) -> None:
        self._context.cancel()


def _certificate(context: grpc.ServicerContext) -> str | None:
    facts: Any = context.auth_context()  # Its values are lists, which the stubs get wrong.
    common_name, subject = (
        next(iter(facts.get(key, ())), b"").decode(errors="replace")
        for key in ("x509_common_name", "x509_subject")
    )
    return certificate_name(common_name, subject)


def _adapt(service: Service, method: Method, handler: Handler) -> Any:
    def begin(request: Any, context: grpc.ServicerContext) -> Any:
        header = dict(context.invocation_metadata()).get("authorization")
        call = _Call(context)
        call.user = service.gate.admit(
            method, call, header if isinstance(header, str) else None, _certificate(context)
        )
        return handler(request, call)

    def fail(error: Exception, context: grpc.ServicerContext) -> NoReturn:
        code, message = status_of(error)
        if code == "INTERNAL" and context.is_active():
            service.journal.record("internal_error", method=method.name, error=message)
        context.abort(grpc.StatusCode[code], message)

    def unary(request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return begin(request, context)
        except Exception as error:
            fail(error, context)

    def streaming(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        try:
            with contextlib.closing(begin(request, context)) as replies:
                yield from replies
        except Exception as error:
            fail(error, context)

    make = getattr(grpc, f"{method.kind}_rpc_method_handler")
    return make(
        streaming if method.streams_replies else unary,
        request_deserializer=method.request.FromString,
        response_serializer=serialised,
    )


@dataclass
class GrpcioServer:
    server: grpc.Server
    port: int

    def stop(self) -> None:
        self.server.stop(0.5).wait(5)


def start(service: Service, listen: str, tls: ServerTls | None) -> GrpcioServer:
    # Each waiter occupies a thread. They are made only as needed.
    server = grpc.server(ThreadPoolExecutor(2 * MAX_QUEUE), options=_OPTIONS)
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(
                method.service, {method.name: _adapt(service, method, handler)}
            )
            for method, handler in service.methods().items()
        ]
    )
    try:
        if tls:
            pair = read_pem(tls.key, "TLS key"), read_pem(tls.cert, "TLS certificate")
            authority = read_pem(tls.client_ca, "client authority") if tls.client_ca else None
            credentials = grpc.ssl_server_credentials([pair], authority, authority is not None)
            port = server.add_secure_port(listen, credentials)
        else:
            port = server.add_insecure_port(listen)
    except RuntimeError:
        port = 0
    if not port:
        causes = "the port is in use, or the address is not this machine's"
        raise InputError(
            f"cannot listen on {listen}: {causes}"
            + (", or the TLS key does not fit the certificate" if tls else "")
        )
    server.start()
    return GrpcioServer(server, port)
