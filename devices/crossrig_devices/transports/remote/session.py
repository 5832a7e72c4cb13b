"""A session on a device: a folder, and processes, that last only as long as the link.

One long-lived shell, the control channel, runs `keep` from device.sh. It makes the session's
folder, and then reads heartbeats, which a thread here sends as empty lines. When they stop, or its
input ends, it kills the session's processes and removes the folder. So the device cleans up by
itself if this process is killed or the link drops. Every other operation is one call on a Channel
of its own.
"""

import io
import os
import secrets
import threading
from contextlib import closing, nullcontext, suppress
from pathlib import PurePosixPath
from typing import IO, Self

from crossrig_devices.errors import DeviceDown, DeviceLost, DeviceUnavailable, InputError
from crossrig_devices.transports.remote.channel import (
    ANSWER_NO,
    DONE,
    GONE,
    REFUSED,
    Channel,
    ChannelTimeout,
    bootstrap,
)
from crossrig_devices.transports.remote.link import Forward, Link, free_port

IDLE_TIMEOUT = 60.0
"""A link that carries no data for this long counts as dropped."""
GRACE = 30
"""Seconds between the device's checks for a heartbeat. It ends the session if none has come."""

_OPEN_ATTEMPTS = 8
"""Dropbear 2022.83 silently closes a new channel if another's command ends at that moment. Trying
again is safe, since a call does nothing until the host has seen its marks."""
_SSH_FAILED = 255


class LoginRefused(DeviceUnavailable):
    """The device answers, but it and this host do not trust each other."""


class BadFolder(DeviceUnavailable):
    """The folder on the device cannot be written, or programs in it cannot run."""


class Refused(DeviceUnavailable):
    """The link is up, but a command failed on the device."""

    def __init__(self, via: str, said: str) -> None:
        super().__init__(f"on {via}: {said or 'a command failed, and printed nothing'}")
        self.said = said


class RemoteSession:
    """A shell on the device waits on our heartbeats, and cleans up when they end."""

    def __init__(self, link: Link, *, grace: int = GRACE) -> None:
        self.link = link
        self.id = secrets.token_hex(8)
        self._closed = threading.Event()
        self._control_lock = threading.Lock()
        self._control = Channel(
            link.first_command(bootstrap(self.id)), "", ["keep", link.folder, self.id, str(grace)]
        )
        try:
            self.folder, calls_ring = self._connect()
        except BaseException:
            self._control.close()
            raise
        self._bell = self._control.stdout if calls_ring else None
        self._bell_lock = threading.Lock() if calls_ring else nullcontext()
        self.home = self.folder.parent.parent
        """crossrig's folder on the device, which other sessions share."""
        threading.Thread(target=self._send_heartbeats, args=(grace / 6,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._control.process.poll() is None

    def open(self, *call: str, idle_timeout: float = IDLE_TIMEOUT) -> Channel:
        """Starts a call, and leaves its streams to the caller."""
        for _ in range(_OPEN_ATTEMPTS):
            if not self.alive:
                break
            command = self.link.command(bootstrap(self.id))
            channel = Channel(command, str(self.folder), call, self._bell)
            try:
                with self._bell_lock:
                    if self._control.stdout.closed:
                        raise self.lost()
                    if channel.begin(idle_timeout):
                        return channel
                status = channel.status(idle_timeout)
                if status != _SSH_FAILED or channel.error_text():
                    raise self._failure(channel, status)
            except BaseException as error:
                channel.close()
                if isinstance(error, ChannelTimeout):
                    raise self._give_up(idle_timeout) from None
                raise
            channel.close()
        raise self.lost()

    def transfer(
        self,
        *call: str,
        sink: IO[bytes],
        source: IO[bytes] | None = None,
        idle_timeout: float = IDLE_TIMEOUT,
    ) -> bool:
        """Makes a call. False if the device answers that there is no such thing."""
        with closing(self.open(*call, idle_timeout=idle_timeout)) as channel:
            try:
                status = channel.finish(source, sink, idle_timeout)
            except ChannelTimeout:
                raise self._give_up(idle_timeout) from None
            if status not in (DONE, ANSWER_NO):
                raise self._failure(channel, status)
            return status == DONE

    def ask(
        self, *call: str, source: IO[bytes] | None = None, idle_timeout: float = IDLE_TIMEOUT
    ) -> bytes:
        answer = io.BytesIO()
        self.transfer(*call, source=source, sink=answer, idle_timeout=idle_timeout)
        return answer.getvalue()

    def exists(self, path: str) -> bool:
        return self.transfer("exists", path, sink=io.BytesIO())

    def forward(self, device_port: int, preferred: int = 0) -> Forward:
        """Another process may take a free port before ssh or adb does, so it tries a few."""
        for port in filter(None, (preferred, free_port(), free_port())):
            try:
                return self.link.forward(device_port, port)
            except DeviceUnavailable as error:
                failure = error
        raise failure

    def confirm(self) -> None:
        """Removes the session's file `unconfirmed`. It is one write, so no kill can split it."""
        with self._control_lock:
            try:
                sent = self._control.stdin.write(b"confirm\n")
            except OSError:
                sent = 0
        if not sent:
            raise self.lost()

    def lost(self, detail: str = "") -> DeviceLost:
        detail = f" ({detail})" if detail else ""
        return DeviceLost(f"the link to {self.link.via} dropped{detail}. Check the device.")

    def close(self) -> None:
        """Waits for the device to clean up, unless the link has dropped."""
        self._closed.set()
        with self._bell_lock, self._control_lock:
            if not self._control.stdin.closed:
                with closing(self._control), suppress(ChannelTimeout):
                    # Closing its input would not do: a forked child may hold that open too.
                    self._control.finish(io.BytesIO(b"end\n"), io.BytesIO(), IDLE_TIMEOUT / 2)

    def _connect(self) -> tuple[PurePosixPath, bool]:
        """The session's folder, and whether calls must ring: see `ring` in device.sh."""
        via = self.link.via
        try:
            if not self._control.begin(IDLE_TIMEOUT):
                said = self._control.error_text().rstrip(".") or "it ended with no message"
                remedy = self.link.remedy(said)
                if self.link.is_refusal(said):
                    raise LoginRefused(f"cannot log in to {via}: {said}. {remedy}")
                raise DeviceDown(f"cannot reach {via}: {said}. {remedy}")
            if line := self._control.read_line(IDLE_TIMEOUT):
                calls_ring = self._control.read_line(IDLE_TIMEOUT) == b"ring\n"
                return PurePosixPath(os.fsdecode(line[:-1])), calls_ring
            self._control.finish(None, io.BytesIO(), IDLE_TIMEOUT)
        except ChannelTimeout:
            raise DeviceDown(
                f"{via} gave no answer in {IDLE_TIMEOUT:.0f} s. {self.link.remedy('')}"
            ) from None
        raise BadFolder(
            f"cannot make a folder on {via}: {self._control.error_text()}. "
            + name_another_folder(self.link)
        )

    def _send_heartbeats(self, interval: float) -> None:
        # Nobody else reads these, and a full pipe would stall an ssh that carries other calls.
        for stream in (self._control.stdin, self._control.stderr):
            with self._control_lock, suppress(ValueError):
                os.set_blocking(stream.fileno(), False)
        while self.alive:
            with self._control_lock, suppress(OSError, ValueError):
                self._control.stdin.write(b"\n")
                self._control.stderr.read(1 << 16)
            if self._closed.wait(interval):
                return

    def _failure(self, channel: Channel, status: int) -> Exception:
        if status == REFUSED:
            return Refused(self.link.via, channel.error_text())
        if status == ANSWER_NO:  # Here it means that the program could not be started.
            return InputError(
                f"cannot start a program on {self.link.via}: are its arguments too long?"
            )
        if status == GONE:
            self._control.end()
            return self.lost("the device has ended the session")
        return self.lost(channel.error_text())

    def _give_up(self, idle_timeout: float) -> DeviceLost:
        """Stops the heartbeats, so that the device kills all that it runs for this session."""
        self._control.end()
        return self.lost(f"no answer in {idle_timeout:.0f} s")


def name_another_folder(link: Link) -> str:
    device = link.via.removesuffix("/").removesuffix(link.folder)
    return f"Name a folder where programs may be written and run, as in {device}/some/folder."
