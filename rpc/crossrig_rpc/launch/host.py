"""An agent that is a child of this process, and ends with it."""

import contextlib
import select
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence

from crossrig_devices import host_programs
from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.targets import Target
from crossrig_rpc.agent.arguments import READY
from crossrig_rpc.client import Endpoint
from crossrig_rpc.credentials import new_token

_START_SECONDS = 120.0


class ChildAgent:
    """Its standard input is a lifeline: the kernel closes it however this process dies."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None, extra_seconds: float = 0
    ) -> None:
        """`extra_seconds` is how long its device may take to come up."""
        token = new_token()
        with tempfile.TemporaryFile() as complaints:
            self._process = host_programs.start(
                [*argv, "--lifeline", "--listen", "127.0.0.1:0"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=complaints,
                env=env,
                bufsize=0,
                # Out of reach of Ctrl-C, so that it is still there to clean up.
                start_new_session=True,
            )
            try:
                line = self._handshake(token, _START_SECONDS + extra_seconds)
                if not line.startswith(READY):
                    self.stop()
                    complaints.seek(0)
                    said = complaints.read().decode(errors="replace").strip()[-2000:]
                    raise DeviceUnavailable(
                        said or f"its agent did not start (status {self._process.returncode})"
                    )
            except BaseException:
                self.stop()
                raise
        self.endpoint = Endpoint(line.removeprefix(READY).strip(), token)

    def _handshake(self, token: str, seconds: float) -> str:
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{token}\n".encode())
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        if not poller.poll(seconds * 1000):
            return ""
        return self._process.stdout.readline().decode(errors="replace")

    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        for stream in (self._process.stdin, self._process.stdout):
            assert stream
            stream.close()
        try:
            self._process.wait(20)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def start_host_agent(
    via: str, target: Target | None, flags: Sequence[str], extra_seconds: float = 0
) -> ChildAgent:
    # -P keeps a user's own modules, in the current folder, from shadowing the agent's.
    argv = [sys.executable, "-P", "-m", "crossrig_rpc.agent", *flags, f"--via={via}"]
    return ChildAgent([*argv, *(["--target", target.name] if target else [])], None, extra_seconds)
