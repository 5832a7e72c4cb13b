"""Serves the agent through grpclib, which is pure Python and so runs on any CPU.

grpclib runs on asyncio, but the service's handlers block. So each call gets a thread for its
handler, which hands every send and receive to the event loop and waits for the result. When the
call ends, the pending transfer is cancelled, and that wakes the thread.
"""

import asyncio
import contextlib
import functools
import socket
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError
from grpclib import const
from grpclib.config import Configuration
from grpclib.encoding.proto import ProtoCodec
from grpclib.exceptions import GRPCError
from grpclib.protocol import H2Protocol
from grpclib.server import Server, Stream
from h2.settings import SettingCodes

from crossrig_devices.errors import InputError
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.access import User, certificate_name
from crossrig_rpc.addresses import join_address, split_address
from crossrig_rpc.agent.leases import MAX_QUEUE
from crossrig_rpc.agent.service import Service
from crossrig_rpc.credentials import ServerTls
from crossrig_rpc.methods import Handler, Method
from crossrig_rpc.serialising import serialised
from crossrig_rpc.status import Exhausted, status_of

if TYPE_CHECKING:
    import ssl

_MAX_MESSAGE_BYTES = 4 << 20  # The same limit as grpcio's.

_CONFIG = Configuration(
    http2_stream_window_size=2 * CHUNK_BYTES,
    # Otherwise calls that wait for a busy runner would use it up, and hold back heartbeats.
    http2_connection_window_size=1 << 30,
)


class _Call:
    """One call, as seen from the thread that runs its handler."""

    user: User

    def __init__(self, stream: Stream[Any, Any]) -> None:
        self._stream = stream
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._over = False
        self._callbacks: list[Callable[[], object]] = []
        self._transfers: set[Future[Any]] = set()
        """A handler may read requests on one thread while it sends replies on another."""
        self.outcome: asyncio.Future[Exception | None] = self._loop.create_future()
        host, port = (stream.peer.addr() or ("", 0))[:2]
        self.peer = f"{'ipv6' if ':' in host else 'ipv4'}:{join_address(host, port)}"

    def on_cancel(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if not self._over:
                self._callbacks.append(callback)
                return
        callback()

    def cancel(self) -> None:
        self._set_outcome(GRPCError(const.Status.CANCELLED, "the agent ended the call"))

    def run(self, method: Method, handler: Handler) -> None:
        try:
            requests = self._requests()
            request = requests if method.streams_requests else next(requests, None)
            if request is None:
                raise InputError("the call has no request")
            if method.streams_replies:
                with contextlib.closing(handler(request, self)) as replies:
                    for reply in replies:
                        self._await(functools.partial(self._stream.send_message, reply))
            else:
                self._await(functools.partial(self._stream.send_message, handler(request, self)))
        except Exception as error:
            self._set_outcome(error)
        else:
            self._set_outcome(None)

    def finish(self) -> None:
        """Wakes the handler's thread, if it is still waiting on a call that has ended."""
        with self._lock:
            self._over = True
            transfers = list(self._transfers)
        for transfer in transfers:
            transfer.cancel()
        while self._callbacks:
            self._callbacks.pop(0)()

    def _requests(self) -> Iterator[Any]:
        while (request := self._await(self._stream.recv_message)) is not None:
            yield request

    def _await(self, transfer: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        with self._lock:
            if self._over:
                raise CancelledError
            future = asyncio.run_coroutine_threadsafe(transfer(), self._loop)
            self._transfers.add(future)
        try:
            return future.result()
        finally:
            with self._lock:
                self._transfers.discard(future)

    def _set_outcome(self, outcome: Exception | None) -> None:
        def set_once() -> None:
            if not self.outcome.done():
                self.outcome.set_result(outcome)

        self._loop.call_soon_threadsafe(set_once)


class _Handlers:
    def __init__(self, service: Service) -> None:
        self._service = service

    def __mapping__(self) -> dict[str, const.Handler]:
        return {
            method.path: const.Handler(
                functools.partial(self._serve, method, handler),
                const.Cardinality[method.kind.upper()],
                method.request,
                method.reply,
            )
            for method, handler in self._service.methods().items()
        }

    async def _serve(self, method: Method, handler: Handler, stream: Stream[Any, Any]) -> None:
        call = _Call(stream)
        try:
            header = stream.metadata.get("authorization") if stream.metadata else None
            call.user = self._service.gate.admit(
                method, call, header if isinstance(header, str) else None, _certificate(stream)
            )
            threading.Thread(target=call.run, args=(method, handler), daemon=True).start()
            if error := await call.outcome:
                raise error
        except GRPCError:
            raise
        except Exception as error:
            code, message = status_of(error)
            if code == "INTERNAL":
                self._service.journal.record("internal_error", method=method.name, error=message)
            raise GRPCError(const.Status[code], message) from None
        finally:
            call.finish()


def _certificate(stream: Stream[Any, Any]) -> str | None:
    """Its name. Python gives no subject for a certificate that it did not verify."""
    subject = (stream.peer.cert() or {}).get("subject", ())
    fields = [field for part in subject for field in part]
    common_name = next((value for key, value in fields if key == "commonName"), None)
    written = ",".join(f"{key.replace('organizationalUnitName', 'OU')}={v}" for key, v in fields)
    return certificate_name(common_name, written)


class _Codec(ProtoCodec):
    def encode(self, message: Any, message_type: Any) -> bytes:
        return serialised(message)

    def decode(self, data: bytes, message_type: Any) -> Any:
        if len(data) > _MAX_MESSAGE_BYTES:
            raise Exhausted(f"a message may have {_MAX_MESSAGE_BYTES} bytes, not {len(data)}")
        try:
            return super().decode(data, message_type)
        except (DecodeError, UnicodeDecodeError):
            raise GRPCError(const.Status.INTERNAL, "the request cannot be parsed") from None


class _Protocol(H2Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # grpclib has no options for these. By default a client's 101st call would wait, even a
        # heartbeat, and each 16 KiB of an upload would cost a slow CPU one pass through h2.
        h2 = self.connection._connection
        h2.max_inbound_frame_size = CHUNK_BYTES
        h2.update_settings(
            {
                SettingCodes.MAX_CONCURRENT_STREAMS: 2 * MAX_QUEUE,
                SettingCodes.MAX_FRAME_SIZE: CHUNK_BYTES,
            }
        )
        self.connection.flush()


class _Server(Server):
    def _protocol_factory(self) -> H2Protocol:
        stock = super()._protocol_factory()
        return _Protocol(stock.handler, stock.config, stock.h2_config)


class GrpclibServer:
    def __init__(
        self, service: Service, listener: socket.socket, tls: "ssl.SSLContext | None"
    ) -> None:
        self.port: int = listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(self._start(service, listener, tls))
        threading.Thread(target=self._loop.run_forever, name="grpclib", daemon=True).start()

    @staticmethod
    async def _start(
        service: Service, listener: socket.socket, tls: "ssl.SSLContext | None"
    ) -> Server:
        server = _Server([_Handlers(service)], codec=_Codec(), config=_CONFIG)
        await server.start(sock=listener, ssl=tls, backlog=1024)
        return server

    def stop(self) -> None:
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result(5)

    async def _stop(self) -> None:
        # A moment for holders to be told why their leases ended.
        if calls := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(calls, timeout=0.5)
        self._server.close()
        if calls:
            await asyncio.wait(calls)


def start(service: Service, listen: str, tls: ServerTls | None) -> GrpclibServer:
    context = tls.context() if tls else None
    if context:
        context.set_alpn_protocols(["h2"])
    return GrpclibServer(service, _listener(listen), context)


def _listener(listen: str) -> socket.socket:
    host, port = split_address(listen)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        raise InputError(
            f"cannot listen on {listen}: the port is in use, or the address is not this "
            f"machine's ({error.strerror})"
        ) from None
    # Connections inherit these. Keepalive frees the threads of a client that vanished.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
    return listener
