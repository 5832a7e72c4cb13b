"""A workspace and its process, which any thread can clear away.

Clean-up cannot be left to the RPC that uses them. Its thread may be stuck sending to a client that
is frozen or cut off, and the next holder must not wait for that.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

from crossrig_devices.errors import DeviceLost, Error, InputError
from crossrig_devices.transports.base import Transport, TransportProcess, Workspace

MAX_FOLDERS = 1000


class LastingFolders:
    """The workspaces of one lease that outlast their calls. Each is made at its first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._workspaces: dict[str, Workspace] = {}
        self._closed = False

    def __bool__(self) -> bool:
        return bool(self._workspaces)

    def get(self, key: str, transport: Transport) -> Workspace:
        with self._lock:
            if self._closed:
                raise DeviceLost("the lease is over")
            if key not in self._workspaces:
                if len(self._workspaces) >= MAX_FOLDERS:
                    raise InputError(
                        f"a lease may keep {MAX_FOLDERS:,} folders. Close the processes that ended."
                    )
                self._workspaces[key] = transport.workspace()
            return self._workspaces[key]

    def discard(self, key: str) -> None:
        with self._lock:
            if workspace := self._workspaces.get(key):
                workspace.close()
                del self._workspaces[key]

    def close(self, on_error: Callable[[str], object]) -> None:
        """Call it once the lease's programs are dead, or they could write in them again."""
        with self._lock:
            self._closed = True
        for key in list(self._workspaces):
            try:
                self.discard(key)
            except (Error, OSError) as error:
                on_error(str(error))


class AgentJob:
    def __init__(
        self,
        open_workspace: Callable[[], Workspace],
        on_clean_up_error: Callable[[str], object],
        *,
        removes_workspace: bool,
    ) -> None:
        """`on_clean_up_error` is called with the reason when a step of clean-up fails."""
        self._open_workspace, self._removes_workspace = open_workspace, removes_workspace
        self._on_clean_up_error = on_clean_up_error
        self._lock = threading.RLock()
        self._workspace: Workspace | None = None
        self._process: TransportProcess | None = None
        self.cleared = False

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Do not yield to a client inside the block."""
        with self._lock:
            if self.cleared:
                raise DeviceLost("the call has ended")
            self._workspace = self._workspace or self._open_workspace()
            yield self._workspace

    def start(self, launch: Callable[[Workspace], TransportProcess]) -> TransportProcess:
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
                if self._workspace and self._removes_workspace:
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
