"""A process on a device, seen through the ssh or adb process that started it."""

import secrets
import subprocess
import threading
from collections.abc import Sequence
from contextlib import closing, suppress

from crossrig_devices.errors import DeviceLost, DeviceUnavailable
from crossrig_devices.transports.base import Exit
from crossrig_devices.transports.remote.channel import ANSWER_NO, DONE
from crossrig_devices.transports.remote.session import RemoteSession

_KILL_TIMEOUT = 20.0


class RemoteProcess:
    def __init__(self, session: RemoteSession, folder: str, command: Sequence[str]) -> None:
        self._session = session
        self._job = f"{session.id}.{secrets.token_hex(4)}"
        self._channel = session.open("start", self._job, folder, *command)
        self._exit: Exit | None = None
        self._exit_lock = threading.Lock()
        self._killed = False
        self.stdin = self._channel.stdin.fileno()
        self.stdout = self._channel.stdout.fileno()
        self.stderr = self._channel.stderr.fileno()

    def close_stdin(self) -> None:
        self._channel.stdin.close()

    def wait(self, timeout: float) -> Exit | None:
        try:
            status = self._channel.process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        if status == DONE:
            return Exit()
        if status != ANSWER_NO:
            raise self._session.lost()
        with self._exit_lock:
            self._exit = self._exit or self._ask_how_it_ended()
            return self._exit

    def send_signal(self, name: str) -> None:
        self._session.ask("send", self._job, name.removeprefix("SIG"), idle_timeout=_KILL_TIMEOUT)

    def kill(self) -> None:
        """Raises DeviceLost if the device cannot be told: a dead link is not a hung program."""
        if self._killed or self._channel.process.poll() in (DONE, ANSWER_NO):
            return
        self._killed = True
        try:
            self._session.ask("stop", self._job, idle_timeout=_KILL_TIMEOUT)
        except DeviceLost:
            # The device kills it when the session ends. Readers here must not wait for that.
            self._channel.end()
            raise

    def close(self) -> None:
        with closing(self._channel):
            self.kill()

    def _ask_how_it_ended(self) -> Exit:
        with suppress(DeviceUnavailable, ValueError):
            status, *signal = self._session.ask("ending", self._job).decode().split()
            if signal:
                return Exit(signal=f"SIG{signal[0].removeprefix('SIG')}")
            return Exit(status=int(status))
        raise self._session.lost("the program's exit status could not be read")
