"""Talks to the driver (c/driver/), which lays files out on a device and runs commands there.

The driver is an ordinary program under the Host RPC, so any agent serves it. Its folder lasts from
one request to the next: a project is unpacked once, and then a thousand commands cost one message.
"""

import os
import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from crossrig.calls.device import Device, lease_of
from crossrig.calls.programs import Command, Ended, Launch
from crossrig.calls.runner import describe_ending
from crossrig.core.errors import DeviceLost, Error
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.client.uploads import upload
from crossrig_rpc.v1 import agent_pb2 as pb

_FILE_SECONDS = 600.0
_STOPS: dict[str, Literal["", "time", "output"]] = {"time": "time", "output": "output"}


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

    def files(self, count: int) -> list[bytes]:
        """They end a reply: first all their sizes, and then all their bytes."""
        contents = []
        for size in [int(self.word()) for _ in range(count)]:
            contents.append(self._data[self._at : self._at + size])
            self._at += size
        return contents


def _encoded(command: Command) -> bytes:
    env = [f"{name}={value}" for name, value in command.env.items()]
    later_seconds, pattern = command.timeout_after
    return (
        words(int(command.timeout * 1000), int(later_seconds * 1000), pattern)
        + words(int(command.errors_apart), command.folder, command.stdin, command.log)
        + words(len(command.argv), *command.argv, len(env), *env)
    )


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
        self.line_for: Callable[[Command], Sequence[str]] = lambda _: ()
        """Gives the line that --verbose logs for a command, if that is not its own."""
        hello = self._reply()
        self.folder = hello.word()
        self.emulator = hello.rest()
        """What must go before a foreign program's command line. Empty on real hardware."""
        if self.emulator and device.qemu_cpu:  # Commands do not inherit QEMU_CPU.
            self.emulator += ["-cpu", device.qemu_cpu]

    def close(self) -> None:
        self._stream.cancel()

    @property
    def is_on_this_machine(self) -> bool:
        """True if it sees this machine's files, as the same user."""
        try:
            return Path(self.folder).stat().st_uid == os.getuid()
        except OSError:
            return False

    def hand_over(self, program: str) -> None:
        """Replaces an emulated driver by one that is built for this machine.

        Forking an emulator takes about a tenth as long as a short test does. The commands still
        start with `emulator`.
        """
        self.send(words("hand over", program), 1)
        self._reply()

    def limit_addresses(self, size: int) -> None:
        """Bounds the address space of each later command, in bytes."""
        self.send(words("limit addresses", size))

    def mount(self, folders: Mapping[Path, Path]) -> bool:
        """Makes commands see each value at the path of its key. False if that is not allowed."""
        pairs = [str(path) for seen, real in folders.items() for path in (real, seen)]
        self.send(words("mount", len(pairs), *pairs), 1)
        return self._reply().word() == "1"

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
        return self._reply().files(1)[0]

    def written(self, folder: str) -> list[tuple[str, str]]:
        """The files under it that were made or changed on the device, each with no target. Then
        also all links, with their targets, and all folders, whose names end in a slash."""
        self.send(words("written", folder), 1)
        listed = self._reply().rest()
        return list(zip(listed[::2], listed[1::2], strict=True))

    def run(self, commands: Sequence[Command], parallel: int = 1) -> Iterator[tuple[int, Ended]]:
        """Gives each command's index as it ends. They start in order, with only their `env`."""
        if not commands:
            return
        request = words("run", parallel, len(commands)) + b"".join(map(_encoded, commands))
        # The driver times each command. The agent's limit is for a driver that has hung.
        limit = max(each.timeout + each.timeout_after[0] for each in commands) + _FILE_SECONDS
        renewing = any(command.log for command in commands)
        self.send(request, len(commands), 0 if renewing else limit)
        launches = [
            Launch(self._lease, command, self.line_for(command)) for command in commands[:parallel]
        ]
        for _ in commands:
            reply = self._reply()
            index, status, signal, stopped, ms = (reply.word() for _ in range(5))
            why, started, out, err = reply.files(4)
            ended = Ended(
                status=int(status),
                signal=signal,
                stopped=_STOPS.get(stopped, ""),
                seconds=int(ms) / 1000,
                unstarted=os.fsdecode(why),
                stdout=out,
                stderr=err,
                started=started,
            )
            launches[int(index)].end(ended)
            if len(launches) < len(commands):  # The driver has started the next in its place.
                command = commands[len(launches)]
                launches.append(Launch(self._lease, command, self.line_for(command)))
            yield int(index), ended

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
