"""An agent that this process starts, and that ends with it."""

import atexit
import contextlib
import functools
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Hashable, Sequence
from typing import Self

from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.targets import Target
from crossrig_rpc.agent.arguments import READY
from crossrig_rpc.client import Endpoint
from crossrig_rpc.credentials import new_token
from crossrig_rpc.launch.warm_parent import ChildRole, ForkedProcess, readable

_START_SECONDS = 120.0
# Out of the reach of Ctrl-C, so that it is still there to clean up.
_AGENT = ChildRole(
    "crossrig-agent",
    "crossrig_rpc.agent.main",
    orphan_signal=signal.SIGTERM,
    own_session=True,
    needs=("crossrig_rpc.agent.grpcio_server", "crossrig_devices.transports.qemu"),
)
AGENT_MODULES = (_AGENT.module, *_AGENT.needs)
_FORK = functools.partial(ForkedProcess, _AGENT)

Launch = Callable[[Sequence[str], Sequence[int]], "ForkedProcess | subprocess.Popen[bytes]"]
"""Starts an agent, given its flags and the descriptors of its three standard streams."""


class ChildAgent:
    """Its standard input is a lifeline: the kernel closes it however this process dies."""

    def __init__(self, launch: Launch, flags: Sequence[str], extra_seconds: float = 0) -> None:
        """`extra_seconds` is how long its device may take to come up."""
        self._token, self._seconds = new_token(), _START_SECONDS + extra_seconds
        its_input, lifeline = os.pipe()
        output, its_output = os.pipe()
        self._lifeline, self._output = os.fdopen(lifeline, "wb", 0), os.fdopen(output, "rb", 0)
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = launch(
                [*flags, "--lifeline", "--listen", "127.0.0.1:0"],
                [its_input, its_output, self._complaints.fileno()],
            )
        finally:
            os.close(its_input)
            os.close(its_output)
        with contextlib.suppress(BrokenPipeError):
            self._lifeline.write(f"{self._token}\n".encode())

    def when_ready(self) -> Self:
        """Waits until it listens. Only then has it an `endpoint`."""
        with self._complaints as complaints:
            try:
                line = self._first_line()
            except BaseException:
                self.stop()
                raise
            if not line.startswith(READY):
                self.stop()
                complaints.seek(0)
                said = complaints.read().decode(errors="replace").strip()[-2000:]
                raise DeviceUnavailable(
                    said or f"its agent did not start (status {self._process.returncode})"
                )
        self.endpoint = Endpoint(line.removeprefix(READY).strip(), self._token, starts_empty=True)
        return self

    def _first_line(self) -> str:
        if not readable([self._output.fileno()], self._seconds):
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


_early: dict[Hashable, ChildAgent] = {}
"""Agents that were started before they were asked for, by all that they depend on."""


def start_host_agent(
    via: str, target: Target | None, flags: Sequence[str], extra_seconds: float = 0
) -> ChildAgent:
    flags = _all_flags(via, target, flags)
    agent = _early.pop(_circumstances(flags), None)
    return (agent or ChildAgent(_FORK, flags, extra_seconds)).when_ready()


def start_host_agent_early(via: str, target: Target | None, flags: Sequence[str]) -> None:
    """Returns at once. A `start_host_agent` with the same arguments then gets that agent."""
    flags = _all_flags(via, target, flags)
    if (key := _circumstances(flags)) not in _early:
        _early[key] = ChildAgent(_FORK, flags)


def _all_flags(via: str, target: Target | None, flags: Sequence[str]) -> list[str]:
    return [*flags, f"--via={via}", *(["--target", target.name] if target else [])]


def _circumstances(flags: Sequence[str]) -> Hashable:
    """The environment counts too: QEMU_CPU, for one, chooses the CPU."""
    return tuple(flags), frozenset(os.environ.items())


@atexit.register
def _stop_unwanted() -> None:
    while _early:
        _early.popitem()[1].stop()
