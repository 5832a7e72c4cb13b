"""A child process that takes all its descendants with it, and cannot outlive its parent.

The child runs in a process group that a small shell, the watchdog, leads. The watchdog reads a pipe
from this process, and kills the group when the pipe closes. The kernel closes it however this
process dies, kill -9 included. A descendant can leave the group, so each also inherits a random id
in its environment, by which `kill` and the watchdog find it in /proc.
"""

import contextlib
import errno
import fcntl
import io
import os
import secrets
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from crossrig_devices.transports.base import Exit

_ID_VARIABLE = "CROSSRIG_PROCESS"
_SEARCHES = 8
"""A descendant may fork while the others are being killed, so the search is repeated."""
_WATCHDOG_SCRIPT = f"""
trap '' HUP INT QUIT TERM USR1 USR2
read _
for _ in {" ".join(map(str, range(_SEARCHES)))}; do
  found=$(grep -ls "{_ID_VARIABLE}=$1" /proc/[0-9]*/environ)
  [ -n "$found" ] || break
  for file in $found; do
    file=${{file#/proc/}}
    kill -9 "${{file%/*}}"
  done
done
kill -9 0
"""
_PIPE_BYTES = 1 << 20


class LocalProcess:
    """Implements `transports.base.TransportProcess` on this machine."""

    def __init__(self, argv: Sequence[str], cwd: Path | None, env: Mapping[str, str]) -> None:
        self._lock = threading.Lock()
        self._killed = False
        self._id = secrets.token_hex(8)
        self._watchdog = subprocess.Popen(
            [shutil.which("sh") or "/bin/sh", "-c", _WATCHDOG_SCRIPT, "watchdog", self._id],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self._child = self._spawn(argv, cwd, {**env, _ID_VARIABLE: self._id})
        except BaseException:
            self._watchdog.communicate()
            raise
        assert self._child.stdin
        assert self._child.stdout
        assert self._child.stderr
        self._streams = self._child.stdin, self._child.stdout, self._child.stderr
        self.stdin, self.stdout, self.stderr = (stream.fileno() for stream in self._streams)
        for fd in (self.stdin, self.stdout):
            with contextlib.suppress(OSError, AttributeError):
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def _spawn(
        self, argv: Sequence[str], cwd: Path | None, env: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        pipe, deadline = subprocess.PIPE, time.monotonic() + 5
        while True:
            try:
                return subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env=env,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    bufsize=0,
                    process_group=self._watchdog.pid,
                )
            except OSError as error:
                # Another thread's fork can briefly hold the descriptor that wrote the program.
                if error.errno != errno.ETXTBSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def close_stdin(self) -> None:
        self._streams[0].close()

    def wait(self, timeout: float) -> Exit | None:
        try:
            code = self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        if code >= 0:
            return Exit(code)
        try:
            return Exit(signal=signal.Signals(-code).name)
        except ValueError:
            return Exit(signal=f"signal {-code}")

    def send_signal(self, name: str) -> None:
        self._child.send_signal(signal.Signals[name])

    def resident_bytes(self) -> int:
        """The memory that it and its descendants hold now."""
        pages, pending = 0, [str(self._child.pid)]
        while pending:
            folder = Path("/proc", pending.pop())
            with contextlib.suppress(OSError, IndexError):
                pages += int((folder / "statm").read_bytes().split()[1])
                for thread in (folder / "task").iterdir():
                    pending += (thread / "children").read_text().split()
        return pages * os.sysconf("SC_PAGE_SIZE")

    def kill(self) -> None:
        with self._lock:
            if self._killed:
                return
            self._killed = True
            # The watchdog is not reaped yet, so no other group can have taken its id.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._child.kill()
            self._watchdog.communicate()
            self.wait(10)
            for _ in range(_SEARCHES):
                if not (escaped := list(self._escaped_pids())):
                    break
                for pid in escaped:
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)

    def _escaped_pids(self) -> Iterator[int]:
        """Descendants that left the group, as daemons do, found by their environment."""
        setting = f"{_ID_VARIABLE}={self._id}".encode()
        # This reads every process at each kill, and paths and buffers would triple the cost.
        for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
            with contextlib.suppress(OSError), io.FileIO(f"/proc/{pid}/environ") as file:
                if setting in file.readall():
                    yield int(pid)

    def close(self) -> None:
        self.kill()
        for stream in self._streams:
            stream.close()
