"""A session on a device: a folder, and processes, that last only as long as the link."""

import io
import os
import secrets
import threading
from contextlib import closing, suppress
from pathlib import PurePosixPath
from typing import IO, Self

from crossrig_devices.errors import DeviceLost, DeviceUnavailable, InputError
from crossrig_devices.transports.remote.channel import (
    DONE,
    GONE,
    OTHERWISE,
    REFUSED,
    Channel,
    Silence,
    bootstrap,
)
from crossrig_devices.transports.remote.link import Link

PATIENCE = 60.0
"""Seconds for which nothing may move before the link counts as dropped."""
GRACE = 30
"""A device that hears nothing for between one and two of these seconds ends the session."""


class LoginRefused(DeviceUnavailable):
    """The device answers, but it and this host do not trust each other."""


class BadFolder(DeviceUnavailable):
    """The folder on the device cannot be written, or programs in it cannot run."""


class Refused(DeviceUnavailable):
    """The link is up, but a command failed on the device."""

    def __init__(self, via: str, said: str) -> None:
        super().__init__(f"on {via}: {said or 'a command failed, and printed nothing'}")
        self.said = said


class Session:
    """A shell on the device waits on our heartbeats, and cleans up when they end."""

    def __init__(self, link: Link, *, grace: int = GRACE) -> None:
        self.link = link
        self.id = secrets.token_hex(8)
        self._closed = threading.Event()
        self._keeper_lock = threading.Lock()
        self._keeper = Channel(
            link.first_command(bootstrap(self.id)), "", ["keep", link.folder, self.id, str(grace)]
        )
        try:
            self.folder = self._connect()
        except BaseException:
            self._keeper.close()
            raise
        self.home = self.folder.parent.parent
        """crossrig's folder on the device, which other sessions share."""
        threading.Thread(target=self._beat, args=(grace / 6,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._keeper.process.poll() is None

    def open(self, *call: str, patience: float = PATIENCE) -> Channel:
        """Starts a call, and leaves its streams to the caller."""
        if not self.alive:
            raise self.lost()
        channel = Channel(self.link.command(bootstrap(self.id)), str(self.folder), call)
        try:
            if channel.begin(patience):
                return channel
            raise self._failure(channel, channel.status(patience))
        except BaseException as error:
            channel.close()
            if isinstance(error, Silence):
                raise self._give_up(patience) from None
            raise

    def transfer(
        self,
        *call: str,
        sink: IO[bytes],
        source: IO[bytes] | None = None,
        patience: float = PATIENCE,
    ) -> bool:
        """Makes a call. False if the device answers that there is no such thing."""
        with closing(self.open(*call, patience=patience)) as channel:
            try:
                status = channel.finish(source, sink, patience)
            except Silence:
                raise self._give_up(patience) from None
            if status not in (DONE, OTHERWISE):
                raise self._failure(channel, status)
            return status == DONE

    def ask(self, *call: str, source: IO[bytes] | None = None, patience: float = PATIENCE) -> bytes:
        answer = io.BytesIO()
        self.transfer(*call, source=source, sink=answer, patience=patience)
        return answer.getvalue()

    def exists(self, path: str) -> bool:
        return self.transfer("exists", path, sink=io.BytesIO())

    def lost(self, detail: str = "") -> DeviceLost:
        detail = f" ({detail})" if detail else ""
        return DeviceLost(f"the link to {self.link.via} dropped{detail}. Check the device.")

    def close(self) -> None:
        """Returns once the device has cleaned up, if it can still be heard."""
        self._closed.set()
        with self._keeper_lock:
            if not self._keeper.stdin.closed:
                with closing(self._keeper), suppress(Silence):
                    # Closing its input would not do: a forked child may hold that open too.
                    self._keeper.finish(io.BytesIO(b"end\n"), io.BytesIO(), PATIENCE / 2)

    def _connect(self) -> PurePosixPath:
        via = self.link.via
        try:
            if not self._keeper.begin(PATIENCE):
                said = self._keeper.said().rstrip(".") or "it ended with no message"
                remedy = self.link.remedy(said)
                if self.link.is_refusal(said):
                    raise LoginRefused(f"cannot log in to {via}: {said}. {remedy}")
                raise DeviceUnavailable(f"cannot reach {via}: {said}. {remedy}")
            if line := self._keeper.read_line(PATIENCE):
                return PurePosixPath(os.fsdecode(line[:-1]))
            self._keeper.finish(None, io.BytesIO(), PATIENCE)
        except Silence:
            raise DeviceUnavailable(
                f"{via} gave no answer in {PATIENCE:.0f} s. {self.link.remedy('')}"
            ) from None
        raise BadFolder(
            f"cannot make a folder on {via}: {self._keeper.said()}. "
            + name_another_folder(self.link)
        )

    def _beat(self, interval: float) -> None:
        # Nobody else reads these, and a full pipe would stall an ssh that carries other calls.
        for stream in (self._keeper.stdin, self._keeper.stderr):
            with self._keeper_lock, suppress(ValueError):
                os.set_blocking(stream.fileno(), False)
        while self.alive:
            with self._keeper_lock, suppress(OSError, ValueError):
                self._keeper.stdin.write(b"\n")
                self._keeper.stderr.read(1 << 16)
            if self._closed.wait(interval):
                return

    def _failure(self, channel: Channel, status: int) -> Exception:
        if status == REFUSED:
            return Refused(self.link.via, channel.said())
        if status == OTHERWISE:  # Only from a job that ended before it began.
            return InputError(
                f"cannot start a program on {self.link.via}: are its arguments too long?"
            )
        if status == GONE:
            self._keeper.end()
            return self.lost("the device has ended the session")
        return self.lost(channel.said())

    def _give_up(self, patience: float) -> DeviceLost:
        """Without heartbeats, the device kills what it runs for us."""
        self._keeper.end()
        return self.lost(f"no answer in {patience:.0f} s")


def name_another_folder(link: Link) -> str:
    device = link.via.removesuffix("/").removesuffix(link.folder)
    return f"Name a folder where programs may be written and run, as in {device}/some/folder."
