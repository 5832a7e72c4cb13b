"""Keeps a batch's encoded calls, and the replies that NumPy expects, from one run to the next.

Nothing here depends on the subject, and no reply of a device's is ever stored. An entry is named
by all that its cases follow from: the suite's key, the seed, the profile and crossrig's own files.
A plugin may depend on anything, so a run with one stores and recalls nothing.
"""

import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from crossrig.calls.raw import Encoded
from crossrig.cases.suite import Job, Outcome, T
from crossrig.core import fingerprint
from crossrig.toolchain import cache
from crossrig_devices.targets import ByteOrder


class PreparedCalls(NamedTuple):
    """What follows from a batch's cases and a byte order alone. Each list has an item a case."""

    calls: list[Encoded]
    frames: list[bytes | None]
    """The reply that is right for certain, where one is."""
    timeouts: list[int]
    refusals: list[tuple[bytes, ...] | None]
    """Where any error is right that has these texts."""
    outcomes: list[Outcome]
    """What each case comes to, if it gets such a reply."""


@dataclass(frozen=True)
class Shelf:
    """One batch's place in the cache."""

    key: Hashable

    def recall(self, order: ByteOrder, other: PreparedCalls | None) -> PreparedCalls | None:
        """`other` is for the other byte order. It shares its lists, which compare quickly then."""
        encoded = cache.recall((self.key, order))
        if encoded and other:
            calls, frames = pickle.loads(encoded)
            return other._replace(calls=calls, frames=frames)
        if encoded and (common := cache.recall(self.key)):
            return PreparedCalls(*pickle.loads(encoded), *pickle.loads(common))
        return None

    def store(self, order: ByteOrder, prepared: PreparedCalls) -> None:
        if all(type(call) is bytes for _, call in prepared.calls):
            calls, frames, *common = prepared
            cache.remember(self.key, pickle.dumps(common))
            cache.remember((self.key, order), pickle.dumps((calls, frames)))


def shelf_for(job: Job, key: Hashable) -> Shelf | None:
    """`key` must show in its repr all else that the cases depend on."""
    if job.plugins or not fingerprint.runs_only_own_code or not fingerprint.fingerprint():
        return None
    return Shelf(
        ("cases", fingerprint.fingerprint(), job.seed, job.profile, bool(job.subjects), key)
    )


def lasting(job: Job, key: Hashable, make: Callable[[], T]) -> T:
    """What `make` gave in an earlier run, or else gives now. `key` is as for `shelf_for`."""
    if not (shelf := shelf_for(job, key)):
        return make()
    if data := cache.recall(shelf.key):
        found: T = pickle.loads(data)
        return found
    made = make()
    cache.remember(shelf.key, pickle.dumps(made))
    return made
