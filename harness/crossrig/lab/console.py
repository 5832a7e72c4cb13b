"""Joins this process's terminal to a device's console, for `crossrig console`."""

import codecs
import contextlib
import os
import re
import select
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator, Sequence

import grpc

from crossrig.core.errors import DeviceLost, DeviceUnavailable, InputError
from crossrig.core.text import listed, printable
from crossrig.core.threads import in_parallel
from crossrig.lab.lab_device import LabDevice, Unprobed
from crossrig_rpc.client.connection import Connection
from crossrig_rpc.client.lease import Lease
from crossrig_rpc.v1 import agent_pb2 as pb

_LEAVE = b"\x1d"  # Ctrl-]
_SHOWN_AT_FIRST_BYTES = 2048
_QUIET_SECONDS = 1.0
_ANSWER_SECONDS = 30.0
_COLOURS = re.compile(r"\x1b\[[0-9;]*m|\r")


def with_consoles(devices: Sequence[LabDevice]) -> list[LabDevice]:
    """Asks first, so that nobody queues for a device only to learn that it has none."""
    errors = in_parallel(LabDevice.probe_error, devices)
    descriptions = [
        error.description if isinstance(error, Unprobed) else device.description
        for device, error in zip(devices, errors, strict=True)
    ]
    described = list(zip(devices, descriptions, errors, strict=True))
    if found := [device for device, each, _ in described if each and each.has_console]:
        return found
    if error := next((error for _, each, error in described if error and not each), None):
        raise DeviceUnavailable(str(error))
    raise InputError(
        f"there is no console on {listed(each.name for each in devices)}. "
        "Start the agent with --console."
    )


def print_log(connection: Connection, follow: bool) -> None:
    """Others wrote it, so what could act on a terminal is spelled out."""
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    stream, expected = connection.invoke("ReadConsole", pb.ConsoleRequest(follow=follow)), None
    try:
        for chunk in stream:
            if expected is not None and chunk.offset > expected:
                print(f"\n[crossrig: {chunk.offset - expected:,} bytes were missed]")
            expected = chunk.offset + len(chunk.data)
            print(printable(_COLOURS.sub("", decode(chunk.data))), end="", flush=True)
    except grpc.RpcError as failure:
        raise connection.explain(failure) from None
    except KeyboardInterrupt:
        if not follow:
            raise
    finally:
        stream.cancel()


def attach(lease: Lease) -> None:
    """Until Ctrl-]. If the input is not a terminal, until it ends and the console falls quiet."""
    interactive = sys.stdin.isatty()
    request = pb.ConsoleRequest(
        offset=-_SHOWN_AT_FIRST_BYTES if interactive else 2**62, follow=True
    )
    with lease.explaining(), _raw_input() if interactive else contextlib.nullcontext():
        screen = _Screen(lease.invoke("ReadConsole", request))
        for typed in _typing(screen):
            data, leave, _ = typed.partition(_LEAVE) if interactive else (typed, b"", b"")
            lease.invoke("WriteConsole", pb.ConsoleInput(lease=lease.secret, data=data)).result()
            if leave:
                break
        if not interactive:
            screen.await_quiet()
        if screen.failure:
            raise screen.failure


class _Screen:
    """Copies the console to standard output, byte for byte, from a thread."""

    def __init__(self, stream: Iterator[pb.ConsoleChunk]) -> None:
        self.failure: Exception | None = None
        self._heard = threading.Event()
        # Here, so that the answer to the first thing typed cannot come before the stream's start.
        self._show(next(stream))
        threading.Thread(target=self._copy, args=[stream], daemon=True).start()

    def await_quiet(self) -> None:
        deadline = time.monotonic() + _ANSWER_SECONDS
        while self._heard.wait(_QUIET_SECONDS) and time.monotonic() < deadline:
            self._heard.clear()

    def _show(self, chunk: pb.ConsoleChunk) -> None:
        data = memoryview(chunk.data)
        while data:  # Not through sys.stdout, whose lock a thread must not hold at exit.
            data = data[os.write(sys.stdout.fileno(), data) :]
        self._heard.set()

    def _copy(self, stream: Iterator[pb.ConsoleChunk]) -> None:
        try:
            for chunk in stream:
                self._show(chunk)
            self.failure = DeviceLost("the agent closed the console")
        except (grpc.RpcError, OSError) as failure:
            self.failure = failure


def _typing(screen: _Screen) -> Iterator[bytes]:
    while not screen.failure:
        if select.select([sys.stdin], [], [], 0.2)[0]:
            if not (typed := os.read(sys.stdin.fileno(), 4096)):
                return
            yield typed


@contextlib.contextmanager
def _raw_input() -> Iterator[None]:
    """Ctrl-C and the like go to the device. Output is left as it is, for lines that lack a CR."""
    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setraw(sys.stdin, termios.TCSANOW)
        raw = termios.tcgetattr(sys.stdin)
        raw[tty.OFLAG] = before[tty.OFLAG]
        termios.tcsetattr(sys.stdin, termios.TCSANOW, raw)
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
            print(file=sys.stderr)
