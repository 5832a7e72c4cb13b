"""Runs the operator's own shell commands, on the agent's machine."""

import os
from collections.abc import Mapping
from pathlib import Path

from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.transports.host_process import LocalProcess
from crossrig_rpc.agent.journal import Journal
from crossrig_rpc.agent.ledger import Claim
from crossrig_rpc.agent.pump import Pump
from crossrig_rpc.agent.settings import AgentSettings

_KEPT_BYTES = 1000


class Commands:
    """Methods raise DeviceUnavailable if the command fails.

    A file in the state folder says that the device is dirty, from before it is prepared until it
    has been cleaned up. So what a killed agent left is cleaned up before the next lease too.
    """

    def __init__(
        self, name: str, state_dir: Path, settings: AgentSettings, journal: Journal
    ) -> None:
        self._name, self._settings, self._journal = name, settings, journal
        self._dirty = state_dir / "dirty"

    def prepare(self, claim: Claim | None) -> None:
        """`claim` is None when recovery is only trying the command."""
        self.clean_up(None)
        self._dirty.parent.mkdir(parents=True, exist_ok=True)  # A cleaner may have taken it.
        self._dirty.touch()
        if command := self._settings.prepare_command:
            self.run("prepare command", command, _variables(claim))

    def clean_up(self, claim: Claim | None) -> None:
        command = self._settings.cleanup_command
        if command and (claim or self._dirty.exists()):
            self.run("cleanup command", command, _variables(claim))
        self._dirty.unlink(missing_ok=True)

    def run(
        self,
        what: str,
        command: str,
        variables: Mapping[str, str] | None = None,
        *,
        routine: bool = False,
    ) -> None:
        """A `routine` command is logged only if it fails, or it would fill the log."""
        env = {**os.environ, "CROSSRIG_DEVICE": self._name, **(variables or {})}
        process = LocalProcess(["sh", "-c", command], None, env)
        try:
            pump, printed = Pump(process, 0), b""
            process.close_stdin()
            pump.allow(self._settings.command_timeout)
            while (output := pump.step()) is not None:
                printed = (printed + output[0] + output[1])[-_KEPT_BYTES:]
            ending = pump.ending()
        finally:
            process.close()
        text = printed.decode(errors="replace").strip()
        failed = bool(ending.status or ending.signal)
        if failed or not routine:
            self._journal.record("command_ran", what=what, status=ending.status, output=text)
        if ending.timed_out:
            limit = f"{self._settings.command_timeout:g} s (--command-timeout)"
            raise DeviceUnavailable(f"the {what} did not end within {limit}. {text}".strip())
        if failed:
            how = f"signal {ending.signal}" if ending.signal else f"exit status {ending.status}"
            raise DeviceUnavailable(f"the {what} failed: {text or how}")


def _variables(claim: Claim | None) -> dict[str, str]:
    return {
        "CROSSRIG_LEASE": str(claim.serial) if claim else "",
        "CROSSRIG_LEASE_HOLDER": claim.holder.replace("\0", "") if claim else "",
        "CROSSRIG_LEASE_USER": claim.user if claim else "",
    }
