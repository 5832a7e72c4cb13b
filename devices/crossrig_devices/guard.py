"""Cleaning up that still happens if this process is killed with -9."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress

_WAIT_THEN_RUN = """trap 'exec "$@"' INT; read -r word; [ "$word" = disarm ] || exec "$@" """


class Guard:
    """Runs a command on this host when `fire` is called or this process dies, unless disarmed."""

    def __init__(self, command: Sequence[str], *, on_ctrl_c: bool = False) -> None:
        """With `on_ctrl_c`, Ctrl-C fires it too.

        It must then stay in our process group, so a kill of the whole group stops it unfired.
        """
        self._waiter = subprocess.Popen(
            ["/bin/sh", "-c", _WAIT_THEN_RUN, "crossrig-guard", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=not on_ctrl_c,
        )

    @classmethod
    def of_group(cls, leader: int, signal: str = "KILL", *, on_ctrl_c: bool = False) -> "Guard":
        """Signals a process group."""
        return cls(["/bin/sh", "-c", f"kill -s {signal} -- -{leader}"], on_ctrl_c=on_ctrl_c)

    def fire(self) -> None:
        self._finish(b"fire\n")

    def disarm(self) -> None:
        self._finish(b"disarm\n")

    def _finish(self, line: bytes) -> None:
        if self._waiter.returncode is not None:
            return
        with suppress(subprocess.TimeoutExpired):
            self._waiter.communicate(line, timeout=30)
        self._waiter.kill()
        self._waiter.wait()
