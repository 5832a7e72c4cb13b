"""An agent that this process starts, and that ends with it."""

import contextlib
import functools
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence

from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.targets import Target
from crossrig_rpc.agent.arguments import READY
from crossrig_rpc.client import Endpoint
from crossrig_rpc.credentials import new_token
from crossrig_rpc.launch.warm_parent import ForkedProcess, Role

_START_SECONDS = 120.0
# Out of the reach of Ctrl-C, so that it is still there to clean up.
_AGENT = Role(
    "crossrig-agent",
    "crossrig_rpc.agent.main",
    orphan_signal=signal.SIGTERM,
    own_session=True,
    needs=("crossrig_rpc.agent.grpcio_server", "crossrig_devices.transports.qemu"),
)
AGENT_MODULES = (_AGENT.module, *_AGENT.needs)

Launch = Callable[[Sequence[str], Sequence[int]], "ForkedProcess | subprocess.Popen[bytes]"]
"""Starts an agent, given its flags and the descriptors of its three standard streams."""


class ChildAgent:
    """Its standard input is a lifeline: the kernel closes it however this process dies."""

    def __init__(self, launch: Launch, flags: Sequence[str], extra_seconds: float = 0) -> None:
        """`extra_seconds` is how long its device may take to come up."""
        token = new_token()
        its_input, lifeline = os.pipe()
        output, its_output = os.pipe()
        self._lifeline, self._output = os.fdopen(lifeline, "wb", 0), os.fdopen(output, "rb", 0)
        with tempfile.TemporaryFile() as complaints:
            try:
                self._process = launch(
                    [*flags, "--lifeline", "--listen", "127.0.0.1:0"],
                    [its_input, its_output, complaints.fileno()],
                )
            finally:
                os.close(its_input)
                os.close(its_output)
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
        with contextlib.suppress(BrokenPipeError):
            self._lifeline.write(f"{token}\n".encode())
        poller = select.poll()
        poller.register(self._output, select.POLLIN)
        if not poller.poll(seconds * 1000):
            return ""
        return self._output.readline().decode(errors="replace")

    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._lifeline.close()
        self._output.close()
        try:
            self._process.wait(20)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def start_host_agent(
    via: str, target: Target | None, flags: Sequence[str], extra_seconds: float = 0
) -> ChildAgent:
    flags = [*flags, f"--via={via}", *(["--target", target.name] if target else [])]
    return ChildAgent(functools.partial(ForkedProcess, _AGENT), flags, extra_seconds)
