"""Passes batches of calls to a runner, and its frames back, for the Host RPC."""

import struct
import time
from collections.abc import Iterator

from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.agent.pump import Pump
from crossrig_rpc.serialising import with_bytes
from crossrig_rpc.v1 import agent_pb2 as pb

MAX_LOG_BYTES = 1 << 20
"""Of what a subject prints during one batch. The rest is dropped."""
_HOLD_SECONDS = 0.05
_FEW = 8
_GATHERED_BYTES = 1 << 18
_FIRST_NAP, _LONGEST_NAP = 0.0005, 0.005
_LENGTH = struct.Struct("<Q")


def _event(frames: list[bytes], log: list[bytes]) -> bytes:
    return with_bytes(pb.HostEvent(log=b"".join(log)), pb.HostEvent.FRAMES_FIELD_NUMBER, frames)


class FrameRelay:
    """Reads only each frame's length, to know when a batch is answered and a call is stuck."""

    def __init__(self, pump: Pump) -> None:
        self._pump = pump
        self._skip = 0  # What is left of the current frame.
        self._length = b""  # The start of the next frame's length.
        self._pace = 0.0, 0.0  # The seconds and bytes of each reply, lately.
        self._most_nap = _FIRST_NAP

    def exchange(self, request: pb.HostRequest, timeout: float) -> Iterator[bytes | pb.HostEvent]:
        """Ends once the batch is answered, or with an event that has an `ending`.

        All other events are serialised already.
        """
        pump, owed = self._pump, request.replies
        frames: list[bytes] = []
        log: list[bytes] = []
        size, log_room, due = 0, MAX_LOG_BYTES, time.monotonic() + _HOLD_SECONDS
        pump.allow(timeout, renewing=True)
        pump.feed(request.calls)
        while owed > 0 or pump.feeding:
            started = time.monotonic()
            if napped := owed > _FEW and not pump.feeding:
                self._let_replies_gather(owed)
            if (output := pump.step()) is None:
                yield pb.HostEvent(frames=b"".join(frames), log=b"".join(log), ending=pump.ending())
                return
            data, printed = output
            # A reply that races the kill is dropped, or the next call would get the blame.
            if data and not pump.timed_out:
                if count := self._count(data):
                    owed -= count
                    self._pace = (time.monotonic() - started) / count, len(data) / count
                frames.append(data)
                size += len(data)
            if napped:
                overslept = owed <= 0
                self._most_nap = _FIRST_NAP if overslept else min(2 * self._most_nap, _LONGEST_NAP)
            if printed and log_room > 0:
                log.append(printed[:log_room])
                log_room -= len(printed)
                if log_room <= 0:
                    log.append(b"\n[crossrig: the rest of this batch's output was dropped]\n")
            if owed > 0 and (size >= CHUNK_BYTES or ((frames or log) and time.monotonic() > due)):
                yield _event(frames, log)
                pump.resume()  # A slow client must not use up the subject's time.
                frames, log, size, due = [], [], 0, time.monotonic() + _HOLD_SECONDS
        if frames or log:
            yield _event(frames, log)

    def _let_replies_gather(self, owed: int) -> None:
        """Waking for each reply costs more than most calls do, to the runner too.

        It sleeps for less than the runner should need to finish the batch or fill the pipe. An
        emulator's first replies are far slower than the rest, so the naps start short.
        """
        seconds, size = self._pace
        if seconds:
            time.sleep(min(seconds * min(owed, _GATHERED_BYTES / size) * 0.75, self._most_nap))

    def _count(self, data: bytes) -> int:
        """How many frames end in `data`."""
        if self._skip > len(data):
            self._skip -= len(data)
            return 0
        if self._length:
            data, self._length = self._length + data, b""
        at, size, count = self._skip, len(data), 1 if self._skip else 0
        unpack, least = _LENGTH.unpack_from, _LENGTH.size
        while at + least <= size:
            (length,) = unpack(data, at)
            at += length if length > least else least
            count += 1
        if at > size:  # The last one is not whole yet.
            count -= 1
        self._skip, self._length = max(at - size, 0), data[at:]
        return count
