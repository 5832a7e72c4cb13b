"""Gets the first free device of several.

Each agent has its own queue, and nothing coordinates them. So the client joins the candidates'
queues in order, takes the first lease that is granted, and leaves the other queues. It joins the
next queue as soon as the last has answered, or after a short delay, so a dead agent holds nothing
up. Once a device is being prepared for it, it leaves the other queues, so that one job does not
have a whole pool flashed. It joins them again if the preparation fails.

The wait ends in an error when the timeout passes, or sooner if every candidate is unreachable or
out of service and has used up its time to come back.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from crossrig_devices.errors import DeviceLost, DeviceUnavailable
from crossrig_rpc.client.connection import Connection
from crossrig_rpc.client.lease import Lease
from crossrig_rpc.v1 import agent_pb2 as pb

GRACE_SECONDS = 5.0
"""How long an agent that was reachable may be away before a waiter gives up on it."""
_STAGGER_SECONDS = 0.3
_RETRY_SECONDS = 0.5
NOTICE_SECONDS = 4.0
_REMEDY = (
    ". `crossrig devices restore` puts a device back in service, and `crossrig devices recover` "
    "resets it."
)


class Candidate(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def seen(self) -> bool:
        """Whether its agent was answering when last tried."""

    def connect(self) -> Connection:
        """Raises DeviceUnavailable."""

    def verify(self, description: pb.Description) -> None:
        """Raises DeviceUnavailable if the device is not what it should be."""


C = TypeVar("C", bound=Candidate)


def describe_use(device: pb.Description) -> str:
    """Who has the device, or why nobody may."""
    uses = {"preparing": "being prepared for {}", "cleaning": "being cleaned up after {}"}
    held = [
        uses.get(claim.activity, f"held by {{}} for {claim.seconds:.0f} s").format(claim.holder)
        for claim in device.holders
    ]
    if device.state == device.QUARANTINED:
        held.append(f"quarantined ({device.state_reason})")
    elif device.state_reason:
        held.append(device.state_reason)
    return ", ".join(held) or "free"


@dataclass
class _Attempt(Generic[C]):
    candidate: C
    lease: Lease | None = None
    problem: str = ""
    next_try: float = 0.0
    give_up_at: float | None = None
    """Set while it is failing or out of service."""

    @property
    def preparing(self) -> bool:
        return bool(self.lease and self.lease.event and self.lease.event.preparing)

    def status(self) -> str:
        if self.lease is None or self.lease.event is None:
            return self.problem or f"{self.candidate.name}: no answer yet"
        event = self.lease.event
        ahead = f", with {event.ahead} ahead of us" if event.ahead else ""
        return f"{self.candidate.name} is {describe_use(event.device)}{ahead}"

    def fail(self, problem: Exception, now: float, *, may_return: bool) -> None:
        if self.lease:
            self.lease.abandon()
        self.lease, self.problem = None, str(problem)
        self.next_try = now + _RETRY_SECONDS if isinstance(problem, DeviceLost) else math.inf
        grace = now + (GRACE_SECONDS if may_return else 0)
        self.give_up_at = grace if self.give_up_at is None else min(self.give_up_at, grace)


class Acquisition(Generic[C]):
    """Joins the candidates' queues one after another, until one grants."""

    def __init__(
        self, candidates: Sequence[C], request: pb.AcquireRequest, repair_seconds: float
    ) -> None:
        """`repair_seconds` is how long to wait for a device that is drained or quarantined."""
        self._attempts = [_Attempt(candidate) for candidate in candidates]
        self._request, self._repair_seconds = request, repair_seconds
        self._changed = threading.Event()
        self._last_start = -math.inf

    def wait(self, timeout: float, on_wait: Callable[[str], object]) -> tuple[C, Lease]:
        called = started = time.monotonic()
        announced: object = []
        try:
            while True:
                self._changed.clear()
                now = time.monotonic()
                for attempt in self._attempts:
                    if lease := self._granted_lease(attempt, now):
                        attempt.lease = None
                        return attempt.candidate, lease
                if chosen := next((each for each in self._attempts if each.preparing), None):
                    self._leave_all_but(chosen)
                    if now - called > NOTICE_SECONDS and announced is not chosen:
                        announced = chosen
                        on_wait(chosen.status())
                    started = now  # The agent has its own limit for the preparation.
                    self._changed.wait(0.1)
                    continue
                if self._start_next(now, late=now - started > timeout):
                    continue
                # However short the timeout, each candidate gets to answer once.
                if all(a.problem or (a.lease and a.lease.event) for a in self._attempts):
                    if self._own_run_holds_one():
                        started = now
                    self._give_up_if_due(now, started, timeout)
                    current = self._holders_and_states()
                    if now - started > NOTICE_SECONDS and current != announced:
                        announced = current
                        on_wait(self._summary())
                self._changed.wait(0.1)
        finally:
            for attempt in self._attempts:
                if attempt.lease:
                    attempt.lease.abandon()

    def _leave_all_but(self, chosen: _Attempt[C]) -> None:
        for attempt in self._attempts:
            if attempt.lease and attempt is not chosen:
                attempt.lease.abandon()
                attempt.lease, attempt.problem, attempt.give_up_at = None, "", None

    def _granted_lease(self, attempt: _Attempt[C], now: float) -> Lease | None:
        lease = attempt.lease
        if lease and lease.failure:
            revoked = lease.event is not None and lease.event.reason.startswith("revoked")
            failure = DeviceUnavailable(lease.failure) if revoked else lease.failure
            may_return = isinstance(failure, DeviceLost) and attempt.candidate.seen
            attempt.fail(failure, now, may_return=may_return)
        elif lease and (event := lease.event):
            try:
                attempt.candidate.verify(event.device)
            except DeviceUnavailable as error:
                attempt.fail(error, now, may_return=False)
                return None
            if event.kind == event.GRANTED:
                return lease
            if event.preparing or event.device.state == event.device.READY:
                attempt.give_up_at = None
            elif attempt.give_up_at is None:
                attempt.give_up_at = now + self._repair_seconds
        return None

    def _start_next(self, now: float, *, late: bool) -> bool:
        unanswered = any(a.lease and not a.lease.event and not a.problem for a in self._attempts)
        if unanswered and now - self._last_start < _STAGGER_SECONDS:
            return False
        due = [a for a in self._attempts if not a.lease and a.next_try <= now]
        attempt = min(due, key=lambda each: each.next_try, default=None)
        if attempt is None or (attempt.problem and (late or self._all_given_up(now))):
            return False
        try:
            connection = attempt.candidate.connect()
            attempt.lease = Lease(connection, self._request, self._changed.set)
        except (DeviceUnavailable, DeviceLost) as error:
            attempt.fail(error, now, may_return=False)
        self._last_start = time.monotonic()
        return True

    def _own_run_holds_one(self) -> bool:
        """If so, the run is making progress, and the wait does not count against the timeout."""
        events = (a.lease.event for a in self._attempts if a.lease and a.lease.event)
        runs = {claim.run for event in events for claim in event.device.holders}
        return bool(self._request.run) and self._request.run in runs

    def _all_given_up(self, now: float) -> bool:
        return all(a.give_up_at is not None and now >= a.give_up_at for a in self._attempts)

    def _give_up_if_due(self, now: float, started: float, timeout: float) -> None:
        if self._all_given_up(now):
            serving = any(a.lease and a.lease.event for a in self._attempts)
            raise DeviceUnavailable(self._summary() + (_REMEDY if serving else ""))
        if now - started > timeout:
            raise DeviceUnavailable(
                f"no device was free within {timeout:g} s: {self._summary()}. "
                "Wait longer, or see `crossrig devices`."
            )

    def _holders_and_states(self) -> object:
        events = [a.lease.event for a in self._attempts if a.lease and a.lease.event]
        return [(e.device.state, [claim.serial for claim in e.device.holders]) for e in events]

    def _summary(self) -> str:
        lines = [attempt.status() for attempt in self._attempts[:8]]
        if more := len(self._attempts) - len(lines):
            lines.append(f"and {more} more")
        return "; ".join(lines)
