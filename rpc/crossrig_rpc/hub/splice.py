"""Joins sockets in pairs, and copies bytes between them unread.

One thread serves every pair of a process. That scales to thousands of idle pairs, and it is the
only safe way to read and write one TLS socket at once. A socket is read only while its partner has
taken all that came before, so a slow reader slows the sender, and a pair holds at most two blocks.
When either end closes or fails, both are closed. The thread also watches listening sockets, so that
a client of a large lab needs no thread for each device.
"""

import contextlib
import functools
import os
import queue
import select
import socket
import ssl
import threading
from collections.abc import Callable

_BLOCK_BYTES = 256 << 10
_TLS_RECORD_BYTES = 16 << 10
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# Probes keep a NAT from forgetting an idle connection, and end one whose peer has vanished.
_TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}


class _End:
    partner: "_End"

    def __init__(self, sock: socket.socket, on_close: Callable[[], object] | None) -> None:
        self.sock, self.on_close = sock, on_close
        self.unsent = memoryview(b"")
        """From the partner, for this socket."""
        self.events = select.POLLIN
        self.closed = False
        sock.setblocking(False)
        with contextlib.suppress(OSError):  # It may not be TCP, or be dead already.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _TCP_OPTIONS.items():
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def receive(self, block: memoryview) -> int:
        """Raises OSError if there is nothing now, or EOFError if there never will be."""
        if not (size := self.sock.recv_into(block)):
            raise EOFError
        if isinstance(self.sock, ssl.SSLSocket):
            # A read gives one record. With room for a whole one, none stays hidden from epoll.
            with contextlib.suppress(OSError):
                while len(block) - size >= _TLS_RECORD_BYTES and (
                    more := self.sock.recv_into(block[size:])
                ):
                    size += more
        return size

    def send(self, data: memoryview) -> memoryview:
        """Returns what it could not take yet."""
        try:
            while data:
                data = data[self.sock.send(data) :]
        except _WOULD_BLOCK:
            pass
        return data


class _Splicer:
    def __init__(self) -> None:
        self._poller = select.epoll()
        self._ends: dict[int, _End] = {}
        self._listeners: dict[int, Callable[[], object]] = {}
        self._block = memoryview(bytearray(_BLOCK_BYTES))
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._bell, self._ringer = socket.socketpair()
        self._poller.register(self._bell, select.POLLIN)
        threading.Thread(target=self._run, name="crossrig relay", daemon=True).start()

    def soon(self, task: Callable[..., None], *args: object) -> None:
        """The methods below run only on the splicer's thread, through this."""
        self._tasks.put(lambda: task(*args))
        self._ringer.send(b"\0")

    def listen(self, listener: socket.socket, on_call: Callable[[], object]) -> None:
        self._listeners[listener.fileno()] = on_call
        self._poller.register(listener, select.POLLIN)

    def stop_listening(self, listener: socket.socket) -> None:
        if self._listeners.pop(listener.fileno(), None):
            self._poller.unregister(listener)
            listener.close()

    def add(self, one: _End) -> None:
        try:
            for end in (one, one.partner):
                self._ends[end.sock.fileno()] = end
                self._poller.register(end.sock, end.events)
        except (OSError, ValueError):
            self.close(one)

    def close(self, one: _End) -> None:
        for end in (one, one.partner):
            if not end.closed:
                end.closed = True
                self._ends.pop(end.sock.fileno(), None)
                with contextlib.suppress(OSError, ValueError):
                    self._poller.unregister(end.sock)
                with contextlib.suppress(OSError):  # A forked child may have a copy.
                    end.sock.shutdown(socket.SHUT_RDWR)
                end.sock.close()
                if end.on_close:
                    end.on_close()

    def _run(self) -> None:
        bell = self._bell.fileno()
        while True:
            rung = False
            for number, events in self._poller.poll():
                if end := self._ends.get(number):
                    try:
                        self._serve(end, events)
                    except (OSError, EOFError):
                        self.close(end)
                elif on_call := self._listeners.get(number):
                    on_call()
                rung = rung or number == bell
            # Only now, so that no event above can be taken for a new socket of the same number.
            for _ in self._bell.recv(4096) if rung else b"":
                self._tasks.get()()

    def _serve(self, end: _End, events: int) -> None:
        partner = end.partner
        if events & select.POLLOUT:
            end.unsent = end.send(end.unsent)
        if events & ~select.POLLOUT and not partner.unsent:
            try:
                size = end.receive(self._block)
            except _WOULD_BLOCK:
                size = 0
            if rest := partner.send(self._block[:size]):
                partner.unsent = memoryview(bytes(rest))
        elif events & (select.POLLERR | select.POLLHUP):
            raise EOFError
        for each in (end, partner):
            wanted = select.POLLOUT if each.unsent else 0
            wanted |= 0 if each.partner.unsent else select.POLLIN
            if wanted != each.events:
                each.events = wanted
                self._poller.modify(each.sock, wanted)


_first_use = threading.Lock()
_only_splicer = functools.cache(_Splicer)
os.register_at_fork(after_in_child=_only_splicer.cache_clear)


def _splicer() -> _Splicer:
    with _first_use:
        return _only_splicer()


def listen(listener: socket.socket, on_call: Callable[[], object]) -> Callable[[], None]:
    """Takes the socket over, and returns a function that closes it. `on_call` must not raise."""
    splicer = _splicer()
    listener.setblocking(False)
    splicer.soon(splicer.listen, listener, on_call)
    return lambda: splicer.soon(splicer.stop_listening, listener)


def splice(
    one: socket.socket, other: socket.socket, on_close: Callable[[], object] | None = None
) -> Callable[[], None]:
    """Takes both sockets over, and returns a function that cuts them. `on_close` must not block."""
    splicer = _splicer()
    first, second = _End(one, on_close), _End(other, None)
    first.partner, second.partner = second, first
    splicer.soon(splicer.add, first)
    return lambda: splicer.soon(splicer.close, first)
