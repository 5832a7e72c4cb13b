"""The agent's leases: the threads, clocks and clean-up around the ledger.

`ledger` decides who holds the device. This module calls it under one lock, and wakes the threads
that wait for a change. A background thread ends the claims whose heartbeats have stopped.

Work on the device registers with its lease as an activity, with a function that interrupts it. When
a lease ends, those functions run, and only then does the next waiter get the slot. If clean-up
fails or takes too long, the device is quarantined.

The operator's hooks run while the claim has the slot: `prepare` before its holder gets in, and
`clean_up` last of all. Neither is cut short if the client leaves: half a flash may ruin a board.

On a device that other agents reach too, nothing is granted until `device_lock` has its lock.
`health` uses the device between leases, from `begin_check` to `end_check`, under that lock too.
"""

import contextlib
import functools
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from crossrig_devices.errors import DeviceLost, DeviceUnavailable, InputError
from crossrig_rpc.access import Role, User
from crossrig_rpc.agent.feed import Waiter
from crossrig_rpc.agent.jobs import LastingFolders
from crossrig_rpc.agent.journal import Journal
from crossrig_rpc.agent.ledger import Claim, Ledger, Stage
from crossrig_rpc.methods import Call
from crossrig_rpc.status import Exhausted, Forbidden
from crossrig_rpc.v1 import agent_pb2 as pb

MAX_QUEUE = 1000
_QUEUE_SHOWN = 100
_CLEAN_UP_SECONDS = 60
_ANSWER_SECONDS = 5
_ACTIVITIES = {Stage.PREPARING: "preparing", Stage.CLEANING: "cleaning"}


class Hooks(NamedTuple):
    """Each blocks, and returns why it failed, or an empty string."""

    prepare: Callable[[Claim], str]
    clean_up: Callable[[Claim], str]


class AgentLease:
    """A claim, and what must be undone before the next holder gets in."""

    def __init__(self, claim: Claim, user: User, lock: threading.RLock) -> None:
        self.claim = claim
        self.user = user
        self.secret = secrets.token_urlsafe(24)
        self.pins: set[str] = set()
        """Digests that the store must keep."""
        self.changed = threading.Condition(lock)
        self.activities: dict[object, Callable[[], object]] = {}
        self.folders = LastingFolders()
        self.clean_up_errors: list[str] = []
        """Why things that it used could not be cleaned up."""

    def require_held(self) -> None:
        if self.claim.stage is not Stage.HELD:
            raise DeviceLost(f"the lease is not held: {self.claim.reason or 'it is still queued'}")

    @contextlib.contextmanager
    def activity(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """If the lease ends during the block, the device is free only once `interrupt` returns."""
        key = object()
        with self.changed:
            self.require_held()
            self.activities[key] = interrupt
        try:
            yield
        finally:
            with self.changed:
                del self.activities[key]


def _is_held(lease: AgentLease) -> bool:
    return lease.claim.stage is Stage.HELD


def _run_all(steps: Sequence[Callable[[], object]], deadline: float) -> bool:
    """Runs them side by side. False if one has not ended by the deadline."""
    threads = [threading.Thread(target=step, daemon=True) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return not any(thread.is_alive() for thread in threads)


class Leases:
    def __init__(
        self, ledger: Ledger, journal: Journal, on_state_change: Callable[[], object]
    ) -> None:
        """`on_state_change` is called under the lock, so it must not block."""
        self._ledger = ledger
        self._on_state_change = on_state_change
        self.hooks: Hooks | None = None
        """Set it before the first claim, if the ledger prepares."""
        self._journal = journal
        self._lock = threading.RLock()
        self._by_secret: dict[str, AgentLease] = {}
        self._closed = threading.Event()
        self._locked = True
        self._other_holder: tuple[str, float] | None = None
        """Who has the device through another agent, and when that was first seen."""
        self.claims_changed = threading.Condition(self._lock)
        self.state_changed = threading.Condition(self._lock)
        self.heartbeat_timeout = ledger.heartbeat_timeout
        self.idle_since = time.monotonic()
        """When a lease or a check last ended, or a check began."""
        threading.Thread(target=self._expire, name="expiry", daemon=True).start()

    def join(self, holder: str, request: pb.AcquireRequest, call: Call) -> AgentLease:
        priority, run, maintenance = request.priority, request.run[:64], request.maintenance
        with self._lock:
            if maintenance and self._ledger.in_service:
                raise DeviceUnavailable(
                    "it is in service. For maintenance, run `crossrig devices drain` first."
                )
            if len(self._ledger.queue) >= MAX_QUEUE:
                raise Exhausted(f"{MAX_QUEUE} clients are waiting already")
            now = time.monotonic()
            claim = self._ledger.join(holder, priority, now, run, call.user.name, maintenance)
            lease = AgentLease(claim, call.user, self._lock)
            self._by_secret[lease.secret] = lease
            self._record("lease_requested", lease.claim, priority=priority, peer=call.peer)
            self._grant_and_notify()
            return lease

    def await_answer(self) -> None:
        """Waits briefly for the device's lock, and for its check.

        Otherwise a client that will not queue would be turned away from a free device.
        """
        ledger = self._ledger
        with self._lock:
            self.claims_changed.wait_for(
                lambda: ledger.occupants or self._other_holder or not ledger.next_in_line(),
                _ANSWER_SECONDS,
            )

    def await_waiter(self) -> str | None:
        """The name of the first client that only the lock holds up. None once closed."""
        with self._lock:
            while not (holder := self._first_waiter()) and not self._closed.is_set():
                self._other_holder = None
                self.claims_changed.wait()
            return holder

    def set_locked(self, locked: bool, other_holder: str | None = None) -> None:
        with self._lock:
            self._locked = locked
            if not other_holder:
                self._other_holder = None
            elif not self._other_holder or self._other_holder[0] != other_holder:
                self._other_holder = other_holder, time.monotonic()
            self._grant_and_notify()

    def stop_granting_when_idle(self, seconds: float) -> None:
        """Returns once nobody has held the device, or could have, for that long."""
        with self._lock:
            while True:
                self.claims_changed.wait_for(self._unused)
                if not self.claims_changed.wait(seconds) and self._unused():
                    self._locked = False
                    return

    def _first_waiter(self) -> str | None:
        if claim := self._ledger.next_in_line():
            return claim.holder or "a client"
        return "a health check" if self._ledger.checking else None

    def _unused(self) -> bool:
        return not (self._ledger.occupants or self._ledger.checking)

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    @property
    def quarantined(self) -> str | None:
        return self._ledger.quarantined

    @property
    def drained(self) -> str | None:
        return self._ledger.drained

    def unattended(self) -> bool:
        """Nobody has the device, and no operator has drained it."""
        with self._lock:
            return not self._ledger.occupants and self._ledger.drained is None

    def ordinary_holder(self) -> str:
        """Somebody who has the device, and not for maintenance. Empty if nobody does."""
        with self._lock:
            return next((c.holder for c in self._ledger.occupants if not c.maintenance), "")

    def waiter_needs_check(self) -> bool:
        """For an unattended device, where nothing else can be holding a waiter up."""
        with self._lock:
            return self._locked and self._ledger.next_in_line() is not None

    def trust_until(self, when: float) -> None:
        self._ledger.trusted_until = when

    def begin_check(self) -> bool:
        """Stops grants until `end_check`. False if the device is in use through another agent."""
        with self._lock:
            self._ledger.checking, self.idle_since = True, time.monotonic()
            self.claims_changed.notify_all()
            self.claims_changed.wait_for(lambda: self._locked or self._other_holder)
            return self._locked

    def end_check(self) -> None:
        with self._lock:
            self._ledger.checking, self.idle_since = False, time.monotonic()
            self._grant_and_notify()

    def find(self, secret: str, user: User) -> AgentLease:
        with self._lock:
            lease = self._by_secret.get(secret)
        if lease is None:
            raise DeviceLost("the lease is over, or was never granted")
        if lease.user.name != user.name:
            raise Forbidden(f"the lease belongs to {lease.claim.holder}")
        return lease

    def held(self, secret: str, user: User) -> AgentLease:
        lease = self.find(secret, user)
        lease.require_held()
        return lease

    def heartbeat(self, secret: str, user: User) -> None:
        with self._lock:
            lease = self.find(secret, user)
            if lease.claim.stage not in (Stage.WAITING, Stage.PREPARING):
                lease.require_held()
            lease.claim.heard = time.monotonic()

    def watch(self, lease: AgentLease, call: Call) -> Iterator[tuple[Stage, int]]:
        """Yields the stage and the number of waiters ahead as they change, until it is over."""

        def position() -> tuple[Stage, int]:
            stage = lease.claim.stage
            return stage, self._ledger.queue.index(lease.claim) if stage is Stage.WAITING else 0

        def view() -> object:
            waiting = lease.claim.stage is Stage.WAITING
            return position(), waiting and (
                self._ledger.occupants[:],
                self._other_holder,
                self.state(),
            )

        def has_changed() -> bool:
            return view() != seen

        seen: object = None
        waiter = Waiter(lease.changed, call)
        while True:
            with lease.changed:
                if not waiter.wait_for(has_changed):
                    return
                seen, (stage, ahead) = view(), position()
            yield stage, ahead
            if stage in (Stage.CLEANING, Stage.ENDED):
                return

    def end(self, lease: AgentLease, reason: str) -> None:
        """Does not block: clean-up, if there is any, goes on in a thread."""
        with self._lock:
            stage = lease.claim.stage
            if not self._ledger.end(lease.claim, reason):
                return
            event = "lease_ended" if stage is Stage.HELD else "wait_ended"
            self._record(event, lease.claim, reason=reason)
            lease.changed.notify_all()
            if stage is Stage.WAITING:
                self._forget(lease)
            elif stage is Stage.PREPARING:
                pass  # The thread that is preparing the device goes on to clean it up.
            elif lease.activities or lease.folders or self.hooks:
                threading.Thread(target=self._clean_up, args=[lease], daemon=True).start()
            else:
                self._cleaned(lease)

    def release(self, secret: str, user: User) -> None:
        with self._lock:
            if secret in self._by_secret:
                lease = self.find(secret, user)
                self.end(lease, "released by its holder")
                lease.changed.wait_for(lambda: lease.claim.stage is Stage.ENDED)

    def revoke(self, serial: int, reason: str) -> None:
        """With serial 0, every holder."""
        with self._lock:
            chosen = [
                lease
                for lease in self._by_secret.values()
                if lease.claim.serial == serial
                or (not serial and lease.claim in self._ledger.occupants)
            ]
            if serial and not chosen:
                raise InputError(f"no holder or waiter has the number {serial}")
            for lease in chosen:
                self.end(lease, reason)

    def end_disallowed(self, allows: Callable[[User, Role], bool]) -> None:
        with self._lock:
            # Waiters first, so that one is not granted what its own user's lease frees.
            for lease in sorted(self._by_secret.values(), key=_is_held):
                if not allows(lease.user, Role.OPERATE if lease.claim.maintenance else Role.USE):
                    self.end(lease, f"revoked: the access file no longer allows {lease.user.name}")

    def set_drained(self, reason: str | None) -> None:
        with self._lock:
            self._ledger.drained = reason
            self._notify_state_change()

    def set_quarantined(self, reason: str | None) -> None:
        with self._lock:
            if (reason is None) != (self._ledger.quarantined is None):
                self._journal.record("quarantined" if reason else "recovered", reason=reason)
            self._ledger.quarantined = reason
            for lease in list(self._by_secret.values()):
                if reason and _is_held(lease) and not lease.claim.maintenance:
                    self.end(lease, f"the device was quarantined: {reason}")
            self._notify_state_change()

    def state(self) -> tuple[pb.Description.State, str]:
        with self._lock:
            if self._ledger.quarantined is not None:
                return pb.Description.QUARANTINED, self._ledger.quarantined
            if self._ledger.drained is not None:
                return pb.Description.DRAINING, self._ledger.drained
            return pb.Description.READY, ""

    def describe(self, into: pb.Description) -> None:
        now = time.monotonic()
        with self._lock:
            into.slots = self._ledger.slots
            into.state, into.state_reason = self.state()
            if self._ledger.checking and now - self.idle_since > 2 and not into.state_reason:
                into.state_reason = "waiting for a health check"
            into.drain_reason = self._ledger.drained or ""
            into.waiting = len(self._ledger.queue)
            if self._other_holder:
                holder, since = self._other_holder
                into.holders.add(holder=f"{holder} through another agent", seconds=now - since)
            for claims, field in (
                (self._ledger.occupants, into.holders),
                (self._ledger.queue[:_QUEUE_SHOWN], into.queue),
            ):
                for c in claims:
                    field.add(
                        holder=c.holder,
                        priority=c.priority,
                        seconds=now - c.since,
                        serial=c.serial,
                        run=c.run,
                        user=c.user,
                        maintenance=c.maintenance,
                        activity=_ACTIVITIES.get(c.stage, ""),
                    )

    def pinned(self) -> set[str]:
        with self._lock:
            return set().union(*(lease.pins for lease in self._by_secret.values()))

    def close(self, patience: float) -> None:
        """Ends every lease, and waits that many seconds for the clean-up."""
        self._closed.set()
        with self._lock:
            self._ledger.drained = "the agent is stopping"
            self.claims_changed.notify_all()
            for lease in list(self._by_secret.values()):
                self.end(lease, "the agent stopped")
            self.state_changed.wait_for(lambda: not self._by_secret, patience)

    def _expire(self) -> None:
        wait = self.heartbeat_timeout
        while not self._closed.wait(wait):
            with self._lock:
                now = time.monotonic()
                silent = self._ledger.silent(now)
                # Waiters first, so that a silent one is not granted what a silent holder frees.
                leases = [lease for lease in self._by_secret.values() if lease.claim in silent]
                for lease in sorted(leases, key=_is_held):
                    self._journal.count("heartbeat_missed")
                    self.end(lease, f"no heartbeat for {self.heartbeat_timeout:g} s")
                deadline = self._ledger.next_deadline()
                wait = self.heartbeat_timeout if deadline is None else deadline - now

    def _prepare(self, lease: AgentLease) -> None:
        assert self.hooks
        problem = self.hooks.prepare(lease.claim)
        with self._lock:
            if problem:
                self.set_quarantined(problem)
            if lease.claim.stage is Stage.PREPARING:
                self._ledger.prepared(lease.claim, time.monotonic())
                if _is_held(lease):
                    self._record("lease_granted", lease.claim)
                self._grant_and_notify()
                return
        self._clean_up(lease)

    def _clean_up(self, lease: AgentLease) -> None:
        with self._lock:
            interrupts = list(lease.activities.values())
        deadline = time.monotonic() + _CLEAN_UP_SECONDS
        remove_folders = functools.partial(lease.folders.close, lease.clean_up_errors.append)
        if not (_run_all(interrupts, deadline) and _run_all([remove_folders], deadline)):
            lease.clean_up_errors.append(f"it was still going on after {_CLEAN_UP_SECONDS} s")
        hooks = None if lease.claim.maintenance else self.hooks
        if hooks and (problem := hooks.clean_up(lease.claim)):
            lease.clean_up_errors.append(problem)
        with self._lock:
            self._cleaned(lease)

    def _cleaned(self, lease: AgentLease) -> None:
        if lease.clean_up_errors:
            self.set_quarantined(
                f"clean-up after {lease.claim.holder} failed: {lease.clean_up_errors[0]}"
            )
        self._ledger.cleaned(lease.claim)
        self.idle_since = time.monotonic()
        self._record("lease_cleaned", lease.claim)
        self._forget(lease)

    def _forget(self, lease: AgentLease) -> None:
        del self._by_secret[lease.secret]
        lease.changed.notify_all()
        if self._closed.is_set():
            self.state_changed.notify_all()
        self._grant_and_notify()

    def _notify_state_change(self) -> None:
        self._on_state_change()
        self.state_changed.notify_all()
        self._grant_and_notify()

    def _grant_and_notify(self) -> None:
        for claim in self._ledger.grant(time.monotonic()) if self._locked else ():
            if claim.stage is Stage.HELD:
                self._record("lease_granted", claim)
            else:
                lease = next(each for each in self._by_secret.values() if each.claim is claim)
                threading.Thread(target=self._prepare, args=[lease], daemon=True).start()
        self.claims_changed.notify_all()
        for lease in self._by_secret.values():
            lease.changed.notify_all()

    def _record(self, event: str, claim: Claim, **fields: object) -> None:
        self._journal.record(
            event, lease=claim.serial, holder=claim.holder, user=claim.user, **fields
        )
