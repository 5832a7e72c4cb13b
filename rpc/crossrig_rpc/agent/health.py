"""Takes a failing device out of service, and brings it back.

After several failures in a row the device is quarantined, which ends its leases. Once they are
cleaned up, a background thread runs the operator's recovery hook, probes the device and runs the
health check. It retries with growing pauses until the device passes.
"""

import os
import threading

from crossrig_devices.errors import DeviceUnavailable, Error
from crossrig_devices.targets import Target
from crossrig_devices.transports.base import Exit, Resettable, Transport
from crossrig_devices.transports.host_process import LocalProcess
from crossrig_rpc.agent.journal import Journal
from crossrig_rpc.agent.leases import Leases
from crossrig_rpc.agent.pump import Pump
from crossrig_rpc.agent.settings import Settings

_COMMAND_SECONDS = 600.0
_LONGEST_PAUSE = 30.0
_CHECKS_PER_HOOK = 10
"""With the growing pauses, a board gets about two minutes to boot before the hook runs again."""


class Health:
    def __init__(
        self,
        transport: Transport,
        target: Target,
        leases: Leases,
        settings: Settings,
        journal: Journal,
    ) -> None:
        self._transport = transport
        self._target = target
        self._leases = leases
        self._settings = settings
        self._journal = journal
        self._failures = 0
        threading.Thread(target=self._recovery_loop, name="recovery", daemon=True).start()

    def worked(self) -> None:
        self._failures = 0

    def failed(self, error: BaseException) -> None:
        """Counts a failure of the link or the device. Do not call it when a program crashes."""
        with self._leases.state_changed:
            self._failures += 1
            self._journal.record("device_failed", error=str(error), in_a_row=self._failures)
            if self._failures >= self._settings.quarantine_after:
                self._leases.set_quarantined(f"{self._failures} failures in a row, last: {error}")

    def restore(self) -> None:
        self._failures = 0
        self._leases.set_quarantined(None)

    def _recovery_loop(self) -> None:
        changed = self._leases.state_changed
        while True:
            with changed:
                changed.wait_for(self._leases.awaits_recovery)
            attempt = 0
            while self._leases.awaits_recovery() and not self._recover(attempt):
                with changed:
                    changed.wait(min(0.25 * 2 ** min(attempt, 10), _LONGEST_PAUSE))
                attempt += 1

    def _recover(self, attempt: int) -> bool:
        try:
            if self._settings.recover_command and attempt % _CHECKS_PER_HOOK == 0:
                self._run("recovery hook", self._settings.recover_command)
            elif isinstance(self._transport, Resettable) and attempt % _CHECKS_PER_HOOK == 0:
                self._journal.record("device_reset")
                self._transport.reset()
            found = self._transport.probe().target
            if found != self._target:
                raise DeviceUnavailable(f"the device is now {found}, not {self._target}")
            self._transport.workspace().close()
            if self._settings.health_command:
                self._run("health check", self._settings.health_command)
        except (Error, OSError) as error:
            self._journal.record("recovery_failed", error=str(error))
            return False
        self.restore()
        return True

    def _run(self, what: str, command: str) -> None:
        """The operator's own shell command, on the agent's machine."""
        process = LocalProcess(["sh", "-c", command], None, os.environ)
        try:
            pump, printed = Pump(process, 0), b""
            process.close_stdin()
            pump.allow(_COMMAND_SECONDS)
            while (output := pump.step()) is not None:
                printed = (printed + output[0] + output[1])[-1000:]
            ending = pump.ending()
        finally:
            process.close()
        text = printed.decode(errors="replace").strip()
        self._journal.record("command_ran", what=what, status=ending.status, output=text)
        if Exit(ending.status, ending.signal) != Exit():
            raise DeviceUnavailable(f"the {what} failed: {text or ending.signal or ending.status}")
