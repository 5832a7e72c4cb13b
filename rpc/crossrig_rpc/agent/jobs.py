"""A workspace and its process, which any thread can clear away.

Clean-up cannot be left to the RPC that uses them. Its thread may be stuck sending to a client that
is frozen or cut off, and the next holder must not wait for that.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

from crossrig_devices.errors import DeviceLost, Error
from crossrig_devices.transports.base import Process, Transport, Workspace


class Job:
    def __init__(self, transport: Transport, on_clean_up_error: Callable[[str], object]) -> None:
        """`on_clean_up_error` is called with the reason when a step of clean-up fails."""
        self._transport = transport
        self._on_clean_up_error = on_clean_up_error
        self._lock = threading.RLock()
        self._workspace: Workspace | None = None
        self._process: Process | None = None
        self.cleared = False

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Do not yield to a client inside the block."""
        with self._lock:
            if self.cleared:
                raise DeviceLost("the call has ended")
            self._workspace = self._workspace or self._transport.workspace()
            yield self._workspace

    def start(self, launch: Callable[[Workspace], Process]) -> Process:
        with self.workspace() as workspace:
            self._process = launch(workspace)
            return self._process

    def clear(self) -> None:
        """Returns once nothing of the job is left on the device."""
        with self._lock:
            if not self.cleared:
                self.cleared = True
                if self._process:
                    self._attempt(self._process.kill)
                if self._workspace:
                    self._attempt(self._workspace.close)

    def close(self) -> None:
        """For the thread that reads the process's output, once it has stopped reading."""
        self.clear()
        if self._process:
            self._attempt(self._process.close)

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except (Error, OSError) as error:
            self._on_clean_up_error(str(error))
