"""The transport for a labgrid place. It has the place only between `lock` and `unlock`.

labgrid does all that reaches the board: its SSHDriver logs in, with whatever password or proxy the
place needs, and crossrig's sessions run through that login's control socket. So when the keeper
ends the login, because the place is given back or is taken from us, no way to the board is left.
"""

import contextlib
import importlib.util
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

from crossrig_devices import host_programs
from crossrig_devices.errors import DeviceDown, DeviceLost, DeviceUnavailable
from crossrig_devices.targets import Target
from crossrig_devices.transports.base import Facts
from crossrig_devices.transports.labgrid.address import BOOT_SECONDS, Address, parse_address
from crossrig_devices.transports.labgrid.marker import Marker
from crossrig_devices.transports.remote.session import LoginRefused
from crossrig_devices.transports.remote.transport import RemoteTransport, RemoteWorkspace
from crossrig_devices.transports.ssh import SshLink

_ANSWER_SECONDS = 300.0
_RELEASE_SECONDS = 90.0


class _KeeperGone(DeviceLost):
    pass


class _Keeper:
    """The agent's end of keeper.py."""

    def __init__(self, via: str, marker: Marker, output: Callable[[bytes], object]) -> None:
        self._address = parse_address(via)
        self.console, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        program = [sys.executable, "-P", "-m", f"{__package__}.keeper"]
        with theirs:
            self.process = host_programs.start(
                [*program, via, str(marker.path), str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, "LG_USERNAME": marker.user},
                pass_fds=[marker.fd, theirs.fileno()],
                bufsize=0,
                start_new_session=True,
            )
        threading.Thread(target=self._read, args=[output], name="labgrid", daemon=True).start()

    def ask(self, request: str) -> Any:
        assert self.process.stdout
        self.send(request)
        if not select.select([self.process.stdout], [], [], _ANSWER_SECONDS)[0]:
            self.process.kill()
            self.process.wait()
            raise DeviceLost(f"{self._address}: labgrid gave no answer in {_ANSWER_SECONDS:.0f} s")
        if not (line := self.process.stdout.readline()):
            self.process.wait()
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
            why = said[0][:400] if said and self.process.returncode else "it is no longer ours"
            raise _KeeperGone(f"{self._address}: {why}")
        answer = json.loads(line)
        if "error" in answer:
            raise DeviceUnavailable(f"{self._address}: {answer['error']}")
        return answer["value"]

    def send(self, request: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError, ValueError):
            self.process.stdin.write(f"{request}\n".encode())

    def release(self) -> int | None:
        """Its exit status, which is 0 if the place is not ours now. None if it is still trying."""
        self.send("release")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_RELEASE_SECONDS)
        for stream in (self.process.stdin, self.process.stdout, self._log):
            assert stream
            stream.close()
        return self.process.returncode

    def _read(self, output: Callable[[bytes], object]) -> None:
        with self.console, contextlib.suppress(OSError):
            while data := self.console.recv(1 << 16):
                output(data)


class LabgridTransport:
    def __init__(self, via: str, target: Target | None) -> None:
        if not importlib.util.find_spec("labgrid"):
            raise DeviceUnavailable(f"{via} needs labgrid. Run: pip install 'crossrig[labgrid]'")
        self._via, self._target = via, target
        self._address: Address = parse_address(via)
        self._marker = Marker()
        self._output: Callable[[bytes], object] = lambda _: None
        self._lock = threading.RLock()
        self._keeper: _Keeper | None = None
        self._remote: RemoteTransport | None = None
        self._locked = self._ours = self._closed = False
        self._may_be_ours = False
        """Whether the coordinator may still have the place in our name."""
        self._booted_by = 0.0

    def attach_console(self, output: Callable[[bytes], object]) -> None:
        self._output = output

    def write_console(self, data: bytes) -> None:
        if not ((keeper := self._keeper) and self._ours):
            raise DeviceUnavailable(f"{self._address} is not acquired")
        try:
            keeper.console.send(data, socket.MSG_DONTWAIT)
        except BlockingIOError:
            raise DeviceUnavailable(f"the console of {self._address} takes no input") from None

    def lock(self, holder: str) -> str | None:
        with self._lock:
            self._locked = True
            if other := self._acquire():
                self._locked = False
                return f"{other} (labgrid)"
            return None

    def unlock(self) -> None:
        with self._lock:
            self._locked = False
            self._release()

    def probe(self) -> Facts:
        with self._lock:
            if not self._locked:
                return self._first_probe()
            if self._remote:
                with contextlib.suppress(DeviceLost, DeviceUnavailable):
                    return self._remote.probe()
            return self._connect()[1]

    def workspace(self) -> RemoteWorkspace:
        with self._lock:
            if self._remote:
                with contextlib.suppress(DeviceUnavailable):  # Its login may have ended.
                    return self._remote.workspace()
            return self._connect()[0].workspace()

    def reset(self) -> None:
        with self._lock:
            self._cycle()

    def close(self) -> None:
        self._closed = True
        if not self._lock.acquire(timeout=5):
            # Another thread is waiting for a boot. The keeper gives the place back by itself.
            if keeper := self._keeper:
                keeper.send("release")
            return
        try:
            self._release()
            if not self._may_be_ours:
                self._marker.path.unlink(missing_ok=True)
        finally:
            self._lock.release()

    def _first_probe(self) -> Facts:
        """An agent must say what its device is before anybody asks for it."""
        deadline = time.monotonic() + self._address.wait
        try:
            while other := self._acquire():
                if time.monotonic() >= deadline:
                    raise DeviceUnavailable(
                        f"{self._address} is held by {other}, and was not free within "
                        f"{self._address.wait} s. To wait longer, add ?wait=SECONDS to the address."
                    )
                time.sleep(0.5)
            try:
                return self._connect()[1]
            except DeviceDown:
                if self._booted_by or not self._cycle():
                    raise
                return self._connect()[1]
        finally:
            self._release()

    def _acquire(self) -> str:
        """Empty once the place is ours, and otherwise who has it."""
        if self._keeper:
            with contextlib.suppress(_KeeperGone):
                return self._ask_for_place(self._keeper)
            self._drop_link()
            self._keeper.release()
        self._keeper, self._ours = None, False
        if self._closed:
            raise DeviceUnavailable(f"the agent of {self._address} is stopping")
        self._keeper = _Keeper(self._via, self._marker, self._output)
        return self._ask_for_place(self._keeper)

    def _ask_for_place(self, keeper: _Keeper) -> str:
        other: str = keeper.ask("acquire")
        self._ours = not other
        self._may_be_ours = self._ours
        return other

    def _holding_keeper(self) -> _Keeper:
        if other := self._acquire():
            raise DeviceLost(f"{self._address} was taken from us, and {other} has it now")
        assert self._keeper
        return self._keeper

    def _cycle(self) -> bool:
        cycled: bool = self._holding_keeper().ask("cycle")
        self._drop_link()
        self._booted_by = time.monotonic() + BOOT_SECONDS if cycled else 0.0
        return cycled

    def _connect(self) -> tuple[RemoteTransport, Facts]:
        """Probes each time, since whoever had the place may have put another system on it."""
        self._drop_link()
        keeper = self._holding_keeper()
        if keeper.ask("power_on"):
            self._booted_by = time.monotonic() + BOOT_SECONDS
        while "control" not in (login := keeper.ask("connect")):
            said = login["said"].rstrip(".")
            if "Permission denied" in said or "authentication failures" in said:
                raise LoginRefused(
                    f"cannot log in to {self._address}: {said}. Give its NetworkService a "
                    "password, or put your key on the board."
                )
            if time.monotonic() > self._booted_by or self._closed:
                raise DeviceDown(f"{self._address} does not answer ssh: {said}. Check the board.")
        path = login["control"].replace("%", "%%")
        # With no way to connect by itself, should the login end.
        through = ["-F", "none", "-o", f"ControlPath={path}", "-o", "ProxyCommand=false", "place"]
        link = SshLink(str(self._address), through, self._address.folder)
        self._remote = RemoteTransport(link, self._target)
        try:
            facts = self._remote.probe()
        except BaseException:
            self._drop_link()
            raise
        self._target = facts.target
        return self._remote, facts

    def _drop_link(self) -> None:
        remote, self._remote = self._remote, None
        if remote:
            remote.close()

    def _release(self) -> None:
        self._drop_link()
        keeper, self._keeper, self._ours = self._keeper, None, False
        status = keeper.release() if keeper else 1
        if status and self._may_be_ours:  # The keeper was killed, or the coordinator was away.
            status = _Keeper(self._via, self._marker, self._output).release()
        self._may_be_ours &= status != 0
