"""The device's console, read all the time into a bounded log.

A thread keeps the port open, and opens it again whenever it goes away, as a USB adapter does when
its board is switched off. Positions in the log count bytes since the agent started, so a reader can
resume, and can tell when it has fallen behind what is kept.

The log is marked where each lease and each recovery began. A report's lines stop at the recovery
that followed its lease, or the messages of the next boot would push the crash out of them.
"""

import collections
import re
import select
import socket
import termios
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from crossrig_devices.errors import DeviceUnavailable, InputError
from crossrig_rpc.agent.console_tail import last_lines
from crossrig_rpc.agent.feed import Waiter
from crossrig_rpc.agent.journal import Journal
from crossrig_rpc.methods import Call

KEPT_BYTES = 1 << 20
MAX_INPUT_BYTES = 64 << 10

_CHUNK_BYTES = 64 << 10
_TAIL_BYTES = 256 << 10
_MARKS_KEPT = 1000
_RECOVERY = 0
"""Stands in a mark for a lease's serial, which starts from 1."""
_QUIET_SECONDS = 0.2
_SETTLE_SECONDS = 2.0
_TYPED_AT_ONCE = 256
_READ_SECONDS = 0.5
_RETRY_SECONDS = 0.5
_WRITE_SECONDS = 10.0
_SOURCE = re.compile(
    r"(?P<url>/[^@]+|(?P<scheme>socket|rfc2217|tcp)://[^@/]+:(?P<port>[0-9]{1,5}))"
    r"(@(?P<baud>[1-9][0-9]{1,7}))?"
)


class Console:
    def __init__(self, source: str | None, journal: Journal) -> None:
        self._journal = journal
        self._changed = threading.Condition()
        self._log = bytearray()
        self._end = 0
        self._marks: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MARKS_KEPT)
        self._typing = threading.Lock()
        self._type: Callable[[bytes], object] | None = None
        self._closed = threading.Event()
        self.exists = bool(source)
        self.problem = ""
        """Why it is not being read now. Empty if it is."""
        if source:
            port = _port(source)
            self._open(port)
            threading.Thread(target=self._follow, args=[port], name="console", daemon=True).start()

    def attach(self, type_: Callable[[bytes], object]) -> None:
        """For a transport with a console of its own, which then passes its output to `append`."""
        self.exists, self._type = True, type_

    def append(self, data: bytes) -> None:
        with self._changed:
            self._log += data
            del self._log[:-KEPT_BYTES]
            self._end += len(data)
            self._changed.notify_all()

    def mark_lease(self, serial: int) -> None:
        with self._changed:
            self._marks.append((serial, self._end))

    def mark_recovery(self) -> list[str]:
        """Returns the last lines, of those that were printed since the previous recovery."""
        if not self.exists:
            return []
        self._settle()
        with self._changed:
            start = max((position for who, position in self._marks if who == _RECOVERY), default=0)
            log = self._between(start, self._end)
            self.mark_lease(_RECOVERY)
        return last_lines(None, log)

    def tail(self, serial: int, quarantined: bool) -> list[str]:
        """With no such lease, they are the latest, or those from before the present quarantine."""
        self._require()
        if self._span(serial, quarantined)[1] is None:
            self._settle()
        with self._changed:
            start, stop = self._span(serial, quarantined)
            stop = self._end if stop is None else stop
            earlier = None if start is None else self._between(0, start)
            log = self._between(start or 0, stop)
        return last_lines(earlier, log)

    def _span(self, serial: int, quarantined: bool) -> tuple[int | None, int | None]:
        """Where the lease began, and where the recovery after it did."""
        with self._changed:
            marks = list(self._marks)
        recoveries = [(at, position) for at, (who, position) in enumerate(marks) if not who]
        for at, (who, start) in enumerate(marks):
            if who and who == serial:
                return start, next((position for n, position in recoveries if n > at), None)
        return None, recoveries[-1][1] if quarantined and recoveries else None

    def _between(self, start: int, stop: int) -> bytes:
        oldest = self._end - len(self._log)
        start = max(start, stop - _TAIL_BYTES, oldest)
        return bytes(self._log[start - oldest : max(stop - oldest, 0)])

    def _settle(self) -> None:
        """A serial line is slow, so the link drops before a panic has been printed to its end."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        with self._changed:
            while self._changed.wait(_QUIET_SECONDS) and time.monotonic() < deadline:
                pass

    def read(self, offset: int, follow: bool, call: Call) -> Iterator[tuple[int, bytes]]:
        """Yields the position of each chunk, and its bytes."""
        self._require()
        waiter, stop = Waiter(self._changed, call), self._end
        position = stop + offset if offset < 0 else min(offset, stop)

        def behind() -> bool:
            return position < (self._end if follow else stop)

        while True:
            with self._changed:
                oldest = self._end - len(self._log)
                position = max(position, oldest)
                data = bytes(self._log[position - oldest : position - oldest + _CHUNK_BYTES])
            yield position, data
            position += len(data)
            if not ((follow or behind()) and waiter.wait_for(behind)):
                return

    def write(self, data: bytes, require_held: Callable[[], None]) -> None:
        """A slow line takes long over a large input, so the lease is checked as it goes."""
        self._require()
        if len(data) > MAX_INPUT_BYTES:
            raise InputError(f"the console takes {MAX_INPUT_BYTES} bytes at once, not {len(data)}")
        with self._typing:
            for start in range(0, len(data), _TYPED_AT_ONCE):
                require_held()
                if (type_ := self._type) is None:
                    raise DeviceUnavailable(self.problem)
                try:
                    type_(data[start : start + _TYPED_AT_ONCE])
                except OSError as error:
                    raise DeviceUnavailable(f"cannot write to the console: {error}") from None

    def close(self) -> None:
        self._closed.set()

    def _require(self) -> None:
        if not self.exists:
            raise InputError("it has no console. Start its agent with --console.")

    def _open(self, port: Any) -> None:
        try:
            port.open()
            _keep_alive(port)
        except (OSError, ValueError, termios.error) as error:
            self._lose(error)
        else:
            self._type, self.problem = port.write, ""
            self._journal.record("console_opened")

    def _lose(self, error: Exception) -> None:
        known, self._type = self.problem, None
        self.problem = f"the console cannot be read: {error}"
        if not known:
            self._journal.record("console_lost", error=str(error))

    def _follow(self, port: Any) -> None:
        while not self._closed.is_set():
            if not port.is_open:
                self._closed.wait(_RETRY_SECONDS)
                self._open(port)
                continue
            try:
                if data := _read(port):
                    self.append(data)
            except OSError as error:
                self._lose(error)
                port.close()
        port.close()


def _read(port: Any) -> bytes:
    """Never waits for more once it has some: pyserial drops a partial read when the line closes."""
    if port.timeout:
        return bytes(port.read(max(port.in_waiting, 1)))
    select.select([port], [], [], _READ_SECONDS)
    return bytes(port.read(_CHUNK_BYTES))


def _keep_alive(port: Any) -> None:
    """A terminal server that loses power closes nothing, and we may never write to it."""
    if connection := getattr(port, "_socket", None):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
            connection.setsockopt(socket.IPPROTO_TCP, option, 5)


def _port(source: str) -> Any:
    """A pyserial port that is not open yet."""
    found = _SOURCE.fullmatch(source.strip())
    if not found or not 0 < int(found["port"] or 1) < 65536:
        raise InputError(
            "--console is a serial port such as /dev/ttyUSB0 or /dev/ttyUSB0@9600, "
            f"socket://HOST:PORT or rfc2217://HOST:PORT, not {source!r}"
        )
    import serial

    port: Any = serial.serial_for_url(
        re.sub("^tcp:", "socket:", found["url"]),
        baudrate=int(found["baud"] or 115200),
        # A socket does not say how much is waiting, so it is read without blocking.
        timeout=0 if found["scheme"] in ("socket", "tcp") else _READ_SECONDS,
        # pyserial's RFC 2217 client has no such timeout.
        write_timeout=None if found["scheme"] == "rfc2217" else _WRITE_SECONDS,
        exclusive=True,
        do_not_open=True,
    )
    if found["scheme"]:
        # pyserial calls this as it opens. It would drop what a server had kept for us.
        port.reset_input_buffer = lambda: None
    return port
