"""Who holds the device and who is next. A pure state machine: callers pass in the time."""

import bisect
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto


class Stage(Enum):
    WAITING = auto()
    PREPARING = auto()
    """It has the slot, but its holder gets in only once the device has been prepared."""
    HELD = auto()
    CLEANING = auto()
    """The lease has ended, but its slot stays taken until its files and processes are gone."""
    ENDED = auto()


@dataclass(eq=False)
class Claim:
    serial: int
    holder: str
    priority: int
    since: float
    heard: float
    stage: Stage = Stage.WAITING
    reason: str = ""
    run: str = ""
    user: str = ""
    """The name that the holder proved. `holder` also has what it says of itself."""
    maintenance: bool = False
    """It is granted out of service too, and shares the device with nobody."""


class Ledger:
    """Only `grant` gives out slots, so call it after any change that may have freed one."""

    def __init__(
        self,
        slots: int,
        heartbeat_timeout: float,
        serials: Iterator[int] | None = None,
        prepares: bool = False,
    ) -> None:
        """If it `prepares`, each claim but for maintenance passes through PREPARING."""
        self._serials = serials or itertools.count(1)
        self._prepares = prepares
        self.slots = slots
        self.heartbeat_timeout = heartbeat_timeout
        self.queue: list[Claim] = []
        self.occupants: list[Claim] = []
        self.drained: str | None = None
        """Why the device is drained, or None if it is not. `quarantined` works the same way."""
        self.quarantined: str | None = None
        self.checking = False
        """The agent itself is using the device."""
        self.trusted_until = math.inf
        """From then on, an idle device must be seen to work before it is granted."""

    @property
    def in_service(self) -> bool:
        return self.drained is None and self.quarantined is None

    @property
    def holders(self) -> list[Claim]:
        return [claim for claim in self.occupants if claim.stage is Stage.HELD]

    def join(
        self,
        holder: str,
        priority: int,
        now: float,
        run: str = "",
        user: str = "",
        maintenance: bool = False,
    ) -> Claim:
        claim = Claim(
            next(self._serials), holder, priority, since=now, heard=now, run=run, user=user
        )
        claim.maintenance = maintenance
        self._enqueue(claim)
        return claim

    def _enqueue(self, claim: Claim) -> None:
        bisect.insort(self.queue, claim, key=lambda each: (-each.priority, each.serial))

    def grant(self, now: float) -> list[Claim]:
        granted: list[Claim] = []
        while (claim := self.next_in_line()) and self._has_room(claim, now):
            self.queue.remove(claim)
            prepares = self._prepares and not claim.maintenance
            claim.stage, claim.since = Stage.PREPARING if prepares else Stage.HELD, now
            self.occupants.append(claim)
            granted.append(claim)
        return granted

    def prepared(self, claim: Claim, now: float) -> None:
        """If the device was quarantined meanwhile, the claim gets its place in the queue back."""
        assert claim.stage is Stage.PREPARING
        claim.since = now
        if self.quarantined is None:
            claim.stage = Stage.HELD
        else:
            claim.stage = Stage.WAITING
            self.occupants.remove(claim)
            self._enqueue(claim)

    def next_in_line(self) -> Claim | None:
        return next((claim for claim in self.queue if self.in_service or claim.maintenance), None)

    def _has_room(self, claim: Claim, now: float) -> bool:
        if self.checking:
            return False
        if not self.occupants:
            return claim.maintenance or now < self.trusted_until
        shares = not (claim.maintenance or self.occupants[0].maintenance)
        return shares and len(self.occupants) < self.slots

    def silent(self, now: float) -> list[Claim]:
        """The claims whose heartbeat has stopped."""
        return [claim for claim in self._live() if now - claim.heard >= self.heartbeat_timeout]

    def next_deadline(self) -> float | None:
        heard = [claim.heard for claim in self._live()]
        return min(heard) + self.heartbeat_timeout if heard else None

    def _live(self) -> list[Claim]:
        return self.queue + [c for c in self.occupants if c.stage is not Stage.CLEANING]

    def end(self, claim: Claim, reason: str) -> bool:
        """False if it was over already."""
        if claim.stage is Stage.WAITING:
            self.queue.remove(claim)
            claim.stage = Stage.ENDED
        elif claim.stage in (Stage.PREPARING, Stage.HELD):
            claim.stage = Stage.CLEANING
        else:
            return False
        claim.reason = reason
        return True

    def cleaned(self, claim: Claim) -> None:
        assert claim.stage is Stage.CLEANING
        self.occupants.remove(claim)
        claim.stage = Stage.ENDED
