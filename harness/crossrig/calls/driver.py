"""Talks to the driver (c/driver/), which lays files out on a device and runs commands there.

The driver is an ordinary program under the Host RPC, so any agent serves it. Its folder lasts from
one request to the next: a project is unpacked once, and then a thousand commands cost one message.
"""

import os
import queue
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crossrig.calls.device import Device, lease_of
from crossrig.calls.runner import describe_ending
from crossrig.core.errors import DeviceLost, Error
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.client.uploads import upload
from crossrig_rpc.v1 import agent_pb2 as pb

_FILE_SECONDS = 600.0


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    folder: str
    env: Mapping[str, str] = field(default_factory=dict)
    """The whole environment."""
    timeout: float = 600.0
    log: str = ""
    """A file. The timeout starts again each time that it grows."""
    errors_apart: bool = False
    """Without it, both streams come as `stdout`, which loses its middle if it is over 4 MiB."""
    stdin: str = os.devnull


@dataclass(frozen=True)
class Ended:
    status: int
    signal: str
    stopped: str
    """The limit at which the driver killed it: "time", "output" or none."""
    seconds: float
    unstarted: str
    """Why it could not start."""
    stdout: bytes
    stderr: bytes

    @property
    def normally(self) -> bool:
        return not (self.signal or self.stopped or self.unstarted)


def words(*values: str | int) -> bytes:
    return b"".join(os.fsencode(str(value)) + b"\0" for value in values)


def file_heading(path: str, size: int, executable: bool) -> bytes:
    return words("file", path, 0o755 if executable else 0o644, size)


def file_request(path: str, content: bytes, executable: bool = False) -> bytes:
    return file_heading(path, len(content), executable) + content


class _Reply:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def word(self) -> str:
        start, self._at = self._at, self._data.index(0, self._at) + 1
        return os.fsdecode(self._data[start : self._at - 1])

    def rest(self) -> list[str]:
        return [os.fsdecode(word) for word in self._data[self._at :].split(b"\0")[:-1]]

    def file(self) -> bytes:
        size = max(int(self.word()), 0)
        self._at += size
        return self._data[self._at - size : self._at]


class Driver:
    """Read each `run` to its end before the next request."""

    def __init__(self, device: Device, program: Path) -> None:
        lease = lease_of(device)
        self._lease, self._received, self._log = lease, bytearray(), b""
        first = pb.HostRequest(
            lease=lease.secret, artifact=upload(lease, program), replies=1, timeout=_FILE_SECONDS
        )
        self._outbox = outbox = queue.SimpleQueue[pb.HostRequest | None]()
        outbox.put(first)
        self._stream = lease.invoke("Host", iter(outbox.get, None))
        self._stream.add_done_callback(lambda _: outbox.put(None))
        hello = self._reply()
        self.folder = hello.word()
        self.emulator = hello.rest()
        """What must go before a foreign program's command line. Empty on real hardware."""
        if self.emulator and device.qemu_cpu:  # Commands do not inherit QEMU_CPU.
            self.emulator += ["-cpu", device.qemu_cpu]

    def close(self) -> None:
        self._stream.cancel()

    def unpack(self, pack: Path, digest: str) -> None:
        """A pack is a file of requests. It is uploaded only if the agent lacks it."""
        upload(self._lease, pack, digest)
        calls = words("unpack", digest)
        self._outbox.put(pb.HostRequest(files=[digest], calls=calls, timeout=_FILE_SECONDS))

    def send(self, requests: bytes, replies: int = 0, timeout: float = _FILE_SECONDS) -> None:
        for at in range(0, len(requests), CHUNK_BYTES):
            owed = replies if at + CHUNK_BYTES >= len(requests) else 0
            calls = requests[at : at + CHUNK_BYTES]
            self._outbox.put(pb.HostRequest(calls=calls, replies=owed, timeout=timeout))

    def read(self, path: str) -> bytes:
        """Empty for a missing file."""
        self.send(words("read", path), 1)
        return self._reply().file()

    def written(self, folder: str) -> list[str]:
        """The files under it that were made or changed on the device."""
        self.send(words("written", folder), 1)
        return self._reply().rest()

    def run(self, commands: Sequence[Command], parallel: int = 1) -> Iterator[tuple[int, Ended]]:
        """Gives each command's index as it ends. They start in order."""
        if not commands:
            return
        request = [words("run", parallel, len(commands))]
        for each in commands:
            env = [f"{name}={value}" for name, value in each.env.items()]
            request += [
                words(int(each.timeout * 1000), int(each.errors_apart), each.folder, each.stdin),
                words(each.log, len(each.argv), *each.argv, len(env), *env),
            ]
        # The driver times each command. The agent's limit is for a driver that has hung.
        limit = max(each.timeout for each in commands) + _FILE_SECONDS
        renewing = any(each.log for each in commands)
        self.send(b"".join(request), len(commands), 0 if renewing else limit)
        for _ in commands:
            reply = self._reply()
            index, status, signal, stopped, ms = (reply.word() for _ in range(5))
            why, out, err = os.fsdecode(reply.file()), reply.file(), reply.file()
            yield int(index), Ended(int(status), signal, stopped, int(ms) / 1000, why, out, err)

    def _reply(self) -> _Reply:
        data, name = self._received, self._lease.connection.name
        while len(data) < 8 or len(data) < int.from_bytes(data[:8], "little"):
            with self._lease.explaining():
                event = next(self._stream, None)
            if event is None:
                raise DeviceLost(f"{name}: the agent closed the stream")
            data += event.frames
            self._log = (self._log + event.log)[-1000:]
            if event.HasField("ending"):
                said = self._log.decode(errors="replace").strip()
                how = "timed out" if event.ending.timed_out else describe_ending(event.ending)
                message = f"on {name}, the program that starts the tests {how}. {said}".strip()
                raise Error(message)
        size = int.from_bytes(data[:8], "little")
        reply = _Reply(bytes(data[8:size]))
        del data[:size]
        return reply
