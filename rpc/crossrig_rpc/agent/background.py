"""Lets a client act on a program while it runs, and reach a port of the device."""

import contextlib
import os
import select
import signal
import socket
import threading
from collections.abc import Iterator

from crossrig_devices.errors import InputError
from crossrig_devices.transports.base import TransportProcess
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.methods import Call
from crossrig_rpc.v1 import agent_pb2 as pb

_POLL_MILLISECONDS = 100
_CONNECT_SECONDS = 10.0


class Controls:
    """The input and the signals of one process, for the threads of Control calls.

    It takes the process's input over, on a descriptor of its own. The thread that reads the
    process's output may close the original at any time.
    """

    def __init__(self, process: TransportProcess) -> None:
        self._process = process
        self._stdin: int | None = os.dup(process.stdin)
        self._writing = threading.Lock()
        self._closing = False
        os.set_blocking(self._stdin, False)
        process.close_stdin()

    def write(self, data: bytes, call: Call) -> None:
        """Blocks while the program does not read. It drops what an ended program did not take."""
        cancelled = threading.Event()
        call.on_cancel(cancelled.set)
        with self._writing, contextlib.suppress(BrokenPipeError):
            if self._stdin is None:
                raise InputError("the program's input is closed")
            poller, left = select.poll(), memoryview(data)
            poller.register(self._stdin, select.POLLOUT)
            while left and not (self._closing or cancelled.is_set()):
                if poller.poll(_POLL_MILLISECONDS):
                    with contextlib.suppress(BlockingIOError):
                        left = left[os.write(self._stdin, left) :]

    def close_stdin(self) -> None:
        self._closing = True
        with self._writing:
            if self._stdin is not None:
                os.close(self._stdin)
                self._stdin = None

    def send_signal(self, name: str) -> None:
        if name not in signal.Signals.__members__:
            raise InputError(f"{name[:40]!r} is not the name of a signal, such as SIGTERM")
        self._process.send_signal(name)


def tunnel(local_port: int, requests: Iterator[pb.Tunneled], call: Call) -> Iterator[pb.Tunneled]:
    """Copies bytes both ways, until the device's end closes the connection."""
    try:
        connection = socket.create_connection(("127.0.0.1", local_port), _CONNECT_SECONDS)
    except OSError as error:  # Not a failure of the device: its program may not be listening yet.
        raise InputError(f"cannot connect to the port: {error}") from None

    def hang_up() -> None:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def send() -> None:
        # Each gRPC stack raises an error of its own when the call is cancelled.
        with contextlib.suppress(Exception):
            for request in requests:
                connection.sendall(request.data)
            connection.shutdown(socket.SHUT_WR)

    with connection, contextlib.suppress(ConnectionError):
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        call.on_cancel(hang_up)
        threading.Thread(target=send, name="tunnel", daemon=True).start()
        while data := connection.recv(CHUNK_BYTES):
            yield pb.Tunneled(data=data)
