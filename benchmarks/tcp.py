"""Plain TCP on loopback: a peer that gives the limit for any RPC, and a proxy that adds delay."""

import contextlib
import multiprocessing
import queue
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator

_HEADER = struct.Struct("<QQ")


def _connect(port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _accept(listener: socket.socket, serve: Callable[..., None], *args: object) -> None:
    while True:
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=serve, args=(connection, *args), daemon=True).start()


@contextlib.contextmanager
def _server(serve: Callable[..., None], *args: object) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=_accept, args=(listener, serve, *args), daemon=True)
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


def _answer(connection: socket.socket) -> None:
    buffer = memoryview(bytearray())
    while header := connection.recv(_HEADER.size, socket.MSG_WAITALL):
        sent, wanted = _HEADER.unpack(header)
        if max(sent, wanted) > len(buffer):
            buffer = memoryview(bytearray(max(sent, wanted)))
        if sent:
            connection.recv_into(buffer, sent, socket.MSG_WAITALL)
        connection.sendall(buffer[:wanted])


@contextlib.contextmanager
def raw_peer() -> Iterator[Callable[[memoryview, memoryview], None]]:
    """Gives a function that sends one buffer to another process, and fills one from it."""
    with _server(_answer) as port, _connect(port) as connection:

        def exchange(request: memoryview, reply: memoryview) -> None:
            connection.sendmsg([_HEADER.pack(len(request), len(reply)), request])
            connection.recv_into(reply, len(reply), socket.MSG_WAITALL)

        yield exchange


def _delay(client: socket.socket, port: int, seconds: float) -> None:
    def carry(source: socket.socket, sink: socket.socket) -> None:
        line: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def deliver() -> None:
            with contextlib.suppress(OSError):
                while (packet := line.get())[1]:
                    time.sleep(max(packet[0] - time.monotonic(), 0))
                    sink.sendall(packet[1])
                sink.shutdown(socket.SHUT_WR)

        threading.Thread(target=deliver, daemon=True).start()
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                line.put((time.monotonic() + seconds, data))
        line.put((0, b""))

    server = _connect(port)
    threading.Thread(target=carry, args=(server, client), daemon=True).start()
    carry(client, server)


def delayed(port: int, round_trip: float) -> contextlib.AbstractContextManager[int]:
    """A port that leads to `port` with half of the delay each way, and no limit on bandwidth."""
    return _server(_delay, port, round_trip / 2)
