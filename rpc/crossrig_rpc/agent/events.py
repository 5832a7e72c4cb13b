"""The latest events about the device and its leases, for clients that keep a history.

They are those of the log that any viewer may see, which leaves out what programs were run.
"""

import collections
import itertools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from crossrig_rpc.agent.feed import Waiter
from crossrig_rpc.methods import Call
from crossrig_rpc.v1 import agent_pb2 as pb

KEPT = 10_000
ASKED_FOR = "a recovery was asked for"
"""Starts the reason of a quarantine that an operator began. The device has not failed."""
_BATCH = 500
_TEXT_CHARACTERS = 500
_CONSOLE_LINE_BYTES = 200
"""Keeps a whole batch within a message's size, even if the device is quarantined over and over."""
_KINDS = frozenset(
    (
        *("agent_started", "agent_stopping", "access_reloaded", "access_rejected"),
        *("lease_requested", "lease_granted", "lease_ended", "wait_ended", "lease_cleaned"),
        *("operated", "device_failed", "quarantined", "recovery_failed", "recovered"),
        *("check_failed", "device_reset", "console_lost", "console_opened", "console_kept"),
    )
)


class Events:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._kept: collections.deque[tuple[str, float, Mapping[str, Any]]]
        self._kept = collections.deque(maxlen=KEPT)
        self._count = 0

    def add(self, kind: str, time: float, fields: Mapping[str, Any]) -> None:
        if kind in _KINDS:
            with self._changed:
                self._kept.append((kind, time, fields))
                self._count += 1
                self._changed.notify_all()

    def read(self, after: int, follow: bool, call: Call) -> Iterator[tuple[list[pb.Event], int]]:
        """Yields batches, each with the number of events before it that are no longer kept."""
        waiter, seen = Waiter(self._changed, call), min(after, self._count)

        def behind() -> bool:
            return seen < self._count

        while True:
            with self._changed:
                forgotten = self._count - len(self._kept)
                start = max(seen, forgotten)
                skipped = start - forgotten
                batch = list(itertools.islice(self._kept, skipped, skipped + _BATCH))
            yield [_event(n, *each) for n, each in enumerate(batch, start + 1)], start - seen
            seen = start + len(batch)
            if not ((follow or behind()) and waiter.wait_for(behind)):
                return


def _event(sequence: int, kind: str, time: float, fields: Mapping[str, Any]) -> pb.Event:
    reason = fields.get("reason") or fields.get("error") or fields.get("why") or ""
    return pb.Event(
        sequence=sequence,
        time=time,
        kind=kind,
        lease=fields.get("lease"),
        holder=fields.get("holder"),
        user=fields.get("user"),
        reason=reason[:_TEXT_CHARACTERS].encode(errors="backslashreplace").decode(),
        action=fields.get("action"),
        console=[
            line.encode()[:_CONSOLE_LINE_BYTES].decode(errors="ignore")
            for line in fields.get("console", ())
        ],
    )
