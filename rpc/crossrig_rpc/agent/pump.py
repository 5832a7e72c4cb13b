"""Moves bytes to and from a process, within limits of time and memory.

A Pump has no thread. Its caller calls `step` in a loop, and each step polls the three pipes once,
without blocking on any one of them. The time limit is a budget that steps use up, not a deadline,
so that time spent waiting for a slow client need not count. When the process exits or passes a
limit, all its descendants are killed, and steps go on briefly to collect what is left in the pipes.
"""

import os
import select
import time

from crossrig_devices.transports.base import Exit, TransportProcess
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.v1 import agent_pb2 as pb

_TICK_SECONDS = 0.05
_DRAIN_SECONDS = 1.0
_LONGEST_STEP = 1.0
"""At most this much of a gap between steps is charged to the program. The agent stalled."""


class Pump:
    def __init__(self, process: TransportProcess, max_memory: int) -> None:
        self._process = process
        self._max_memory = max_memory
        self._poller = select.poll()
        self._open = {process.stdout, process.stderr}
        for fd in self._open:
            os.set_blocking(fd, False)
            self._poller.register(fd, select.POLLIN)
        os.set_blocking(process.stdin, False)
        self._input = memoryview(b"")
        self._left = self._renewal = 0.0
        self._clock = time.monotonic()
        self._next_check = self._clock + _TICK_SECONDS
        self._exit: Exit | None = None
        self.timed_out = False
        self._limit = ""
        self._stopped = False

    @property
    def feeding(self) -> bool:
        return bool(self._input)

    def allow(self, seconds: float, *, renewing: bool = False) -> None:
        """With `renewing`, the time starts again whenever stdin or stdout moves."""
        if not self._stopped:
            self._left, self._renewal = seconds, seconds if renewing else 0.0
        self.resume()

    def resume(self) -> None:
        """Does not charge the program for the time since the last step."""
        self._clock = time.monotonic()

    def feed(self, data: bytes) -> None:
        """Queues input, once the last has been taken."""
        self._input = memoryview(data)
        self._write()
        if self._input:
            self._poller.register(self._process.stdin, select.POLLOUT)

    def stop(self, limit: str = "") -> None:
        """Kills it. What it had printed can still be read."""
        if not self._stopped:
            self._stopped, self._limit = True, limit
            self._process.kill()
            self._left, self._renewal = _DRAIN_SECONDS, 0.0
            self.resume()

    def step(self, wait: float = _TICK_SECONDS) -> tuple[bytes, bytes] | None:
        """What came on stdout and stderr within `wait`, or None once the process is over."""
        if not self._open and (self._stopped or self._exit):
            return None
        if not self._open and not self._input:
            self._exit = self._process.wait(wait)
        output, unfed = {}, len(self._input)
        for fd, _ in self._poller.poll(wait * 1000 if self._open or self._input else 0):
            if fd not in self._open:
                self._write()
                if not self._input:
                    self._poller.unregister(fd)
            elif data := os.read(fd, CHUNK_BYTES):
                output[fd] = data
            else:
                self._open.remove(fd)
                self._poller.unregister(fd)
        now = time.monotonic()
        self._left -= min(now - self._clock, _LONGEST_STEP)
        self._clock = now
        if self._renewal and (self._process.stdout in output or len(self._input) < unfed):
            self._left = self._renewal
        if self._stopped:
            # Something that escaped the kill may hold the pipes open, and even write to them.
            if self._left <= (-30 * _DRAIN_SECONDS if output else 0):
                self._open.clear()
        elif now >= self._next_check:
            self._next_check = now + _TICK_SECONDS
            self._check()
        return output.get(self._process.stdout, b""), output.get(self._process.stderr, b"")

    def ending(self) -> pb.Ending:
        """Call it once `step` has given None."""
        if self.timed_out or self._limit:
            return pb.Ending(signal="SIGKILL", timed_out=self.timed_out, limit=self._limit)
        ended = self._exit or self._process.wait(_DRAIN_SECONDS) or Exit(signal="SIGKILL")
        return pb.Ending(status=ended.status, signal=ended.signal)

    def _check(self) -> None:
        self._exit = self._exit or self._process.wait(0)
        # Only a process on the agent's own machine can be measured.
        resident = getattr(self._process, "resident_bytes", None)
        if self._exit:
            self.stop()  # What it left in the background may hold the pipes open.
        elif self._left <= 0:
            self.timed_out = True
            self.stop()
        elif self._max_memory and resident and resident() > self._max_memory:
            self.stop(f"memory limit of {self._max_memory >> 20} MiB (--max-memory)")

    def _write(self) -> None:
        try:
            sent = os.write(self._process.stdin, self._input) if self._input else 0
        except BlockingIOError:
            return
        except BrokenPipeError:
            sent = len(self._input)
        self._input = self._input[sent:]
