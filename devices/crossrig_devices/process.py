"""A child process that takes all its descendants with it, and cannot outlive its parent."""

import contextlib
import errno
import fcntl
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

# The keeper leads the process group, and kills it when its input closes. The kernel closes that
# pipe however this process dies, kill -9 included.
_KEEPER = "trap '' HUP INT QUIT TERM USR1 USR2; read _; kill -9 0"
_MARK = "CROSSRIG_PROCESS"
_PIPE_BYTES = 1 << 20


class LocalProcess:
    """Implements `transports.base.Process` on this machine."""

    def __init__(self, argv: Sequence[str], cwd: Path | None, env: Mapping[str, str]) -> None:
        self._lock = threading.Lock()
        self._killed = False
        self._mark = secrets.token_hex(8)
        self._keeper = subprocess.Popen(
            [shutil.which("sh") or "/bin/sh", "-c", _KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self._child = self._spawn(argv, cwd, {**env, _MARK: self._mark})
        except BaseException:
            self._keeper.communicate()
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
                    process_group=self._keeper.pid,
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
            # The keeper is not reaped yet, so the group's number is still ours.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._child.kill()
            self._keeper.communicate()
            for pid in self._strays():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            self.wait(10)

    def _strays(self) -> Iterator[int]:
        """Descendants that left the group, as daemons do. They keep the mark that we gave them."""
        mark = f"{_MARK}={self._mark}".encode()
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (folder / "environ").read_bytes():
                    yield int(folder.name)

    def close(self) -> None:
        self.kill()
        for stream in self._streams:
            stream.close()
