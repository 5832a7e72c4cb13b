"""Takes a failing device out of service before a job meets it, and brings it back.

One thread does all that the agent itself does to the device, and no lease is granted meanwhile.

- A *check* probes the device, makes a folder on it and runs the operator's health command. It comes
  when the device has been idle for a while, and as soon as it is free after a failure.
- A *ping* only makes the folder. It comes before a grant, unless the device has just been seen to
  work. If it fails, a check decides, since a link that dropped may be back by now.
- A *recovery* resets the device, and then checks it with growing pauses until it passes.

One failed check quarantines the device, and so do several failed jobs in a row. A drained device is
left alone unless an operator asks, since somebody may have their hands in it.

A lease hook that fails quarantines the device too. A check alone would put it straight back, to
fail the next job, so recovery then also needs both hooks to pass.
"""

import math
import threading
import time
from collections.abc import Callable

from crossrig_devices.errors import DeviceUnavailable, Error
from crossrig_devices.transports.base import Facts, Resettable, Transport
from crossrig_rpc.agent.commands import Commands
from crossrig_rpc.agent.console import Console
from crossrig_rpc.agent.journal import Journal
from crossrig_rpc.agent.leases import Hooks, Leases
from crossrig_rpc.agent.ledger import Claim
from crossrig_rpc.agent.settings import AgentSettings

_LONGEST_PAUSE = 30.0
_LONGEST_PAUSE_WITH_HOOKS = 600.0
"""Each attempt may then flash the device, which wears it."""
_CHECKS_PER_RESET = 10
"""With the growing pauses, a board gets about two minutes to boot before the next reset."""
_TRUSTED_SECONDS = 2.0
"""A harness takes leases one after another, and should not pay for a ping each time."""


class Health:
    def __init__(
        self,
        transport: Transport,
        facts: Facts | None,
        leases: Leases,
        console: Console,
        commands: Commands,
        settings: AgentSettings,
        journal: Journal,
    ) -> None:
        self._transport = transport
        self.facts = facts
        """What the device is. None until it has answered once."""
        self._commands = commands
        self._hook_failed = False
        self._leases = leases
        self._changed = leases.claims_changed
        self._console = console
        self._settings = settings
        self._journal = journal
        self._failures = 0
        self._suspect = False
        """A job has failed, and nothing has worked since."""
        self._attempts = 0
        self._next_attempt = 0.0
        self._requests = 0
        self._requested = False
        """An operator asked for this round of attempts."""
        self._last_problem = ""
        self.worked()
        if settings.has_lease_hooks:
            leases.hooks = Hooks(self._prepare_for, self._clean_up_after)

    def start(self) -> None:
        threading.Thread(target=self._serve, name="health", daemon=True).start()

    @property
    def problem(self) -> str:
        """Why the device is still in quarantine. Empty if there is nothing to add."""
        if self._leases.quarantined is None:
            return ""
        if self._leases.drained is not None and not self._requested:
            last = f" Its last attempt failed: {self._last_problem}" if self._last_problem else ""
            return (
                "recovery has stopped, since the device is drained. "
                f"`crossrig devices recover` tries again.{last}"
            )
        return self._last_problem and f"it has not recovered yet: {self._last_problem}"

    def worked(self) -> None:
        self._failures = 0
        self._trust(_TRUSTED_SECONDS)

    def failed(self, error: BaseException) -> None:
        """Counts a failure of the link or the device. Do not call it when a program crashes."""
        with self._changed:
            self._failures += 1
            self._trust(0)
            self._suspect = True
            self._journal.record("device_failed", error=str(error), in_a_row=self._failures)
            if self._failures >= self._settings.quarantine_after:
                self._leases.set_quarantined(f"{self._failures} failures in a row, last: {error}")

    def restore(self) -> None:
        """Ends a quarantine on an operator's word. The device is still pinged before a grant."""
        with self._changed:
            self._trust(0)
            if self.facts:  # Otherwise only a check can tell what the device is.
                self._end_quarantine()

    def request_recovery(self, why: str) -> None:
        with self._changed:
            if holder := self._leases.ordinary_holder():
                raise DeviceUnavailable(
                    f"it is held by {holder}. Drain it and wait, or revoke the lease first."
                )
            self._requests += 1
            self._attempts, self._next_attempt = 0, 0.0
            self._requested, self._last_problem = True, ""
            self._leases.set_quarantined(self._leases.quarantined or why)

    def _trust(self, seconds: float) -> None:
        self._suspect = False
        checks = self._settings.health_every > 0
        self._leases.trust_until(time.monotonic() + seconds if checks else math.inf)

    def _end_quarantine(self) -> None:
        self._failures = self._attempts = 0
        self._next_attempt, self._last_problem = 0.0, ""
        self._requested = self._hook_failed = False
        self._leases.set_quarantined(None)

    def _serve(self) -> None:
        while True:
            with self._changed:
                work, due = self._next_work()
                while (left := due - time.monotonic()) > 0:
                    self._changed.wait(min(left, 3600))
                    work, due = self._next_work()
                ours = self._leases.begin_check()
                if not ours:  # Another agent's client has the device.
                    self._suspect, self._next_attempt = False, time.monotonic() + 2
            if ours:
                work()
            self._leases.end_check()

    def _next_work(self) -> tuple[Callable[[], None], float]:
        """What to do, and when, unless something changes before then."""
        leases, every = self._leases, self._settings.health_every
        if leases.quarantined is not None:
            allowed = not leases.ordinary_holder() if self._requested else leases.unattended()
            return self._recover, self._next_attempt if allowed else math.inf
        if not every or not leases.unattended():
            return self._check_idle, math.inf
        if self._suspect:
            return self._check_idle, 0
        if leases.waiter_needs_check():
            return self._ping, 0
        return self._check_idle, leases.idle_since + every

    def _ping(self) -> None:
        if self._problem_in(lambda: self._transport.workspace().close()):
            self._check_idle()
        else:
            self._trust(_TRUSTED_SECONDS)

    def _check_idle(self) -> None:
        problem = self._problem_in(self._check)
        self._journal.count("health_checks")
        if not problem:
            self._trust(_TRUSTED_SECONDS)
        elif not self._leases.closed:
            self._journal.record("check_failed", error=problem)
            self._leases.set_quarantined(f"a check failed: {problem}")

    def _recover(self) -> None:
        with self._changed:
            attempt, requests = self._attempts, self._requests
            if self._leases.quarantined is None:  # Restored while we waited for its lock.
                return
        if attempt == 0 and (lines := self._console.mark_recovery()):
            self._journal.record("console_kept", console=lines)
        problem = self._problem_in(self._reset) if attempt % _CHECKS_PER_RESET == 0 else ""
        problem = problem or self._problem_in(self._check)
        if self._hook_failed:
            problem = problem or self._prepare_for(None) or self._clean_up_after(None)
        with self._changed:
            if requests != self._requests or self._leases.quarantined is None:
                return  # An operator has spoken since this attempt began.
            if not problem:
                self._trust(_TRUSTED_SECONDS)
                self._end_quarantine()
                return
            self._journal.record("recovery_failed", error=problem)
            self._last_problem = problem
            self._attempts += 1
            self._requested &= self._attempts < _CHECKS_PER_RESET
            longest = _LONGEST_PAUSE_WITH_HOOKS if self._hook_failed else _LONGEST_PAUSE
            self._next_attempt = time.monotonic() + min(0.25 * 2 ** min(attempt, 12), longest)

    def _prepare_for(self, claim: Claim | None) -> str:
        problem = self._problem_in(lambda: self._commands.prepare(claim))
        # A command that flashes the device restarts it, so the link must be made again.
        if not problem and self._settings.prepare_command:
            problem = self._problem_in(self._probe)
            problem = problem and f"the device is not usable after the prepare command: {problem}"
        self._hook_failed |= bool(problem)
        return problem

    def _clean_up_after(self, claim: Claim | None) -> str:
        problem = self._problem_in(lambda: self._commands.clean_up(claim))
        self._hook_failed |= bool(problem)
        if self._settings.cleanup_command and not self._suspect:
            self._trust(0)  # It may have restarted the device.
        return problem

    def _problem_in(self, step: Callable[[], object]) -> str:
        try:
            step()
        except (Error, OSError) as error:
            return str(error) or repr(error)
        except Exception as error:  # If this thread died, no lease would be granted again.
            return f"the agent failed: {error!r}"
        return ""

    def _reset(self) -> None:
        if self._settings.recover_command:
            self._journal.record("device_reset")
            self._commands.run("recovery hook", self._settings.recover_command)
        elif isinstance(self._transport, Resettable):
            self._journal.record("device_reset")
            self._transport.reset()

    def _check(self) -> None:
        self._probe()
        if command := self._settings.health_command:
            self._commands.run("health check", command, routine=self._leases.quarantined is None)

    def _probe(self) -> None:
        found = self._transport.probe()
        if self.facts and found.target != self.facts.target:
            raise DeviceUnavailable(f"the device is now {found.target}, not {self.facts.target}")
        self._transport.workspace().close()
        self.facts = found
