"""A port on this machine's loopback that leads, through the agent, to one on the device's."""

import contextlib
import socket
import threading
from collections.abc import Iterator

import grpc

from crossrig_devices.errors import Error, InputError
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.client.lease import Lease
from crossrig_rpc.v1 import agent_pb2 as pb

_POLL_SECONDS = 0.1


class ForwardedPort:
    """It lasts until `close`, or the lease's end. Each connection is one call of Connect."""

    def __init__(self, lease: Lease, port: int) -> None:
        if type(port) is not int or not 0 < port < 65536:
            raise InputError(f"a port is a whole number from 1 to 65535, not {port!r}")
        lease.require_current_agent("forward a port")
        self._lease, self._port = lease, port
        # A call with no connection makes the agent set up its own part, and say what is wrong.
        request = pb.Tunneled(lease=lease.secret, port=port, only_prepare=True)
        with lease.explaining():
            list(lease.invoke("Connect", iter([request])))
        self._closed = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(_POLL_SECONDS)
        self.address: tuple[str, int] = self._listener.getsockname()
        threading.Thread(target=self._accept, name="crossrig forward", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _accept(self) -> None:
        with self._listener:
            while not (self._closed.is_set() or self._lease.over.is_set()):
                with contextlib.suppress(TimeoutError, ConnectionError):
                    connection = self._listener.accept()[0]
                    threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        """If nothing listens on the device, the connection is just closed, as with `ssh -L`."""

        def requests(first: pb.Tunneled) -> Iterator[pb.Tunneled]:
            yield first
            with contextlib.suppress(OSError):
                while data := connection.recv(CHUNK_BYTES):
                    yield pb.Tunneled(data=data)

        with connection:
            with contextlib.suppress(OSError, Error, grpc.RpcError), contextlib.ExitStack() as undo:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                first = pb.Tunneled(lease=self._lease.secret, port=self._port)
                replies = self._lease.invoke("Connect", requests(first))
                undo.callback(replies.cancel)
                for reply in replies:
                    connection.sendall(reply.data)
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)  # Wakes the thread that is reading it.
