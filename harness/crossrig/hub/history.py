"""Writes the hub's history to SQLite, and keeps it within its size.

An agent numbers its events, and a batch of them is stored in one transaction with the number of its
last. So after `kill -9` the hub asks each agent for what follows that number, and no event is lost
or counted twice. When an agent vanishes, its leases are closed as lost. If the same agent comes
back they are opened again, since it alone knows how they ended.
"""

import contextlib
import dataclasses
import json
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig.hub.runs import ReportedRun
from crossrig_rpc.agent.events import ASKED_FOR
from crossrig_rpc.registry.entries import RegistryEntry
from crossrig_rpc.v1 import agent_pb2 as pb

VERSION = 2
RESTART_SECONDS = 30.0
"""An agent that stops cleanly, and is back within this time, has had no outage."""

_APPLICATION = int.from_bytes(b"crig")
_LOG_BYTES = 4 << 20
_FULL_BATCH = 500
_CONSOLE_CHARACTERS = 20_000
_FULL, _PRUNED = 0.9, 0.8
"""Shares of the limit: pruning starts above the first, and goes down to the second."""
_AGES = """
    SELECT ended FROM leases WHERE ended IS NOT NULL
    UNION ALL SELECT ended FROM outages WHERE ended IS NOT NULL
    UNION ALL SELECT time FROM runs
"""


def connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    db.row_factory = sqlite3.Row
    return db


class History:
    """For one thread at a time. Methods raise sqlite3.Error, and then have changed nothing."""

    def __init__(self, path: Path, limit: int) -> None:
        self.limit = limit
        try:
            self._db = connect(path)
            self._prepare(path)
            self._prune()
        except sqlite3.Error as error:
            raise InputError(
                f"cannot use the history {path}: {error}. Move it away to start a new one."
            ) from None

    def _prepare(self, path: Path) -> None:
        version = self._value("PRAGMA user_version")
        if not self._value("SELECT count(*) FROM sqlite_master"):
            version = 0
            self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        elif self._value("PRAGMA application_id") != _APPLICATION:
            raise InputError(f"{path} is not a hub's history. Give another --state-dir.")
        if version > VERSION:
            raise InputError(f"a later crossrig wrote the history {path}. Upgrade this one.")
        for number in range(version + 1, VERSION + 1):
            migration = (Path(__file__).with_name("migrations") / f"{number}.sql").read_text()
            self._db.executescript(
                f"BEGIN; {migration} "
                f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {number}; COMMIT"
            )
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; "
            f"PRAGMA journal_size_limit = {_LOG_BYTES}"
        )

    def close(self) -> None:
        self._db.close()

    def devices(self) -> list[sqlite3.Row]:
        """While its agent is away, `absence` is "missing" or "stopped", since `away_since`."""
        return self._db.execute(
            """SELECT devices.*, kind AS absence, started AS away_since FROM devices LEFT JOIN
               outages ON device = name AND kind IN ('missing', 'stopped') AND ended IS NULL"""
        ).fetchall()

    def linked(self, entry: RegistryEntry, found: pb.Description, seen: float, now: float) -> int:
        """Returns the last event that is stored. `seen` is when the device was last heard from."""
        name, agent = entry.name, found.agent_id
        with self._transaction() as run:
            run(
                """INSERT INTO devices (name, entry, description, joined, seen)
                   VALUES (?1, ?2, ?3, ?4, ?4) ON CONFLICT (name)
                   DO UPDATE SET entry = ?2, description = ?3, seen = ?4""",
                (name, json.dumps(dataclasses.asdict(entry)), found.SerializeToString(), now),
            )
            run(
                """INSERT INTO agents (device, id, seen) VALUES (?1, ?2, ?3)
                   ON CONFLICT (device, id) DO UPDATE SET seen = ?3""",
                (name, agent, now),
            )
            self._lose_leases(name, seen)
            run(
                """UPDATE leases SET ended = NULL, lost = 0, reason = ''
                   WHERE device = ? AND agent = ? AND lost""",
                (name, agent),
            )
            run(
                """DELETE FROM outages
                   WHERE device = ? AND kind = 'stopped' AND ended IS NULL AND started > ?""",
                (name, now - RESTART_SECONDS),
            )
            self._end_outage(name, "stopped", now)
            self._end_outage(name, "missing", now)
            return self._sequence(name, agent)

    def add_events(self, name: str, batch: pb.EventBatch, shift: float, now: float) -> None:
        """`shift` turns the agent's times into the hub's."""
        found, agent = batch.device, batch.device.agent_id
        with self._transaction() as run:
            last = self._sequence(name, agent)
            for event in batch.events:
                time = event.time + shift
                time = time if 0 < time < now else now
                if event.sequence > last + 1:
                    self._note_gap(name, found, event.sequence - last - 1, time)
                if event.sequence > last:
                    self._add_event(name, agent, event, time)
                    last = event.sequence
            run(
                """INSERT INTO agents VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (device, id) DO UPDATE SET sequence = ?3, seen = ?4""",
                (name, agent, last, now),
            )
            if len(batch.events) < _FULL_BATCH:  # Otherwise more are on their way.
                self._match_state(name, found, now)

    def save(
        self,
        devices: Sequence[tuple[str, pb.Description, float]],
        consoles: Sequence[tuple[bytes, int, str]],
    ) -> None:
        """Stores what changes too often to write at once. A console is its log, end and name."""
        with self._transaction() as run:
            for name, found, seen in devices:
                run(
                    "UPDATE devices SET description = ?, seen = ? WHERE name = ?",
                    (found.SerializeToString(), seen, name),
                )
                run(
                    "UPDATE agents SET seen = ? WHERE device = ? AND id = ?",
                    (seen, name, found.agent_id),
                )
            for console in consoles:
                run("UPDATE devices SET console = ?, console_end = ? WHERE name = ?", console)

    def lost(self, name: str, seen: float, reason: str, console: str = "") -> None:
        with self._transaction():
            self._lose_leases(name, seen)
            self._begin_outage(name, "missing", seen, reason, console)

    def stopped(self, name: str, now: float, console: str = "") -> None:
        with self._transaction() as run:
            run(
                """UPDATE leases SET ended = max(started, ?), reason = 'the agent stopped'
                   WHERE ended IS NULL AND device = ?""",
                (now, name),
            )
            self._begin_outage(name, "stopped", now, "its agent was stopped", console)

    def retired(self, name: str, now: float) -> None:
        with self._transaction() as run:
            run("UPDATE outages SET ended = ? WHERE device = ? AND ended IS NULL", (now, name))
            run("DELETE FROM devices WHERE name = ?", (name,))

    def add_run(self, sent: ReportedRun, user: str, now: float) -> int:
        files = sent.reports | {f"replay/{name}": text for name, text in sent.replays.items()}
        reports = {form: zlib.compress(text.encode()) for form, text in files.items()}
        if sum(map(len, reports.values())) > self.limit // 4:
            reports = {}  # One run must not push all the others out.
        # Nobody will send a run again, as an agent would its events, so it goes to the disk now.
        self._db.execute("PRAGMA synchronous = FULL")
        try:
            with self._transaction() as run:
                row = now, user, sent.verdict, sent.seconds, sent.subject, sent.command, sent.commit
                number = run(
                    "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*row, sent.scope, json.dumps(sent.remarks)),
                ).lastrowid
                self._db.executemany(
                    "INSERT INTO tests VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    ((number, sent.subject, *test) for test in sent.tests),
                )
                for device in sent.devices:
                    run("REPLACE INTO run_devices VALUES (?, ?, ?, ?)", (number, *device))
                for part in sent.parts:
                    run("REPLACE INTO parts VALUES (?, ?, ?, ?, ?)", (*part, number))
                for form, data in reports.items():
                    run("INSERT INTO reports VALUES (?, ?, ?)", (number, form, data))
        finally:
            self._db.execute("PRAGMA synchronous = NORMAL")
        assert number
        return number

    def _add_event(self, name: str, agent: str, event: pb.Event, time: float) -> None:
        run, lease, reason = self._db.execute, (name, agent, event.lease), event.reason[:500]
        if event.kind == "lease_granted":
            run(
                "INSERT OR IGNORE INTO leases VALUES (?, ?, ?, ?, ?, ?, NULL, '', 0, 0)",
                (*lease, event.holder[:500], event.user[:100], time),
            )
        elif event.kind == "lease_ended":
            run(
                """UPDATE leases SET ended = max(started, ?), reason = ?, lost = 0
                   WHERE device = ? AND agent = ? AND serial = ?""",
                (time, reason, *lease),
            )
        elif event.kind in ("device_failed", "quarantined"):
            if not reason.startswith(ASKED_FOR):
                run("UPDATE leases SET failed = 1 WHERE ended IS NULL AND device = ?", (name,))
            if event.kind == "quarantined":
                self._begin_outage(name, "quarantined", time, reason)
        elif event.kind == "console_kept":
            run(
                """UPDATE outages SET console = ?
                   WHERE device = ? AND kind = 'quarantined' AND ended IS NULL AND console = ''""",
                ("\n".join(event.console)[-_CONSOLE_CHARACTERS:], name),
            )
        elif event.kind == "recovered":
            self._end_outage(name, "quarantined", time)
        elif event.kind == "operated" and event.action == "drain":
            self._begin_outage(name, "drained", time, reason)
        elif event.kind == "operated" and event.action == "restore":
            self._end_outage(name, "drained", time)

    def _match_state(self, name: str, found: pb.Description, now: float) -> None:
        """No event tells of a drain that a new agent inherits, or a quarantine that it forgets."""
        if found.state == found.QUARANTINED:
            self._begin_outage(name, "quarantined", now, found.state_reason)
        else:
            self._end_outage(name, "quarantined", now)
        if found.drain_reason or found.state == found.DRAINING:
            reason = found.drain_reason or found.state_reason
            self._begin_outage(name, "drained", now, reason.removeprefix("drained "))
        elif found.state == found.READY:
            self._end_outage(name, "drained", now)

    def _note_gap(self, name: str, found: pb.Description, count: int, time: float) -> None:
        held = json.dumps([claim.serial for claim in found.holders])
        self._db.execute(
            """UPDATE leases SET ended = max(started, ?), reason = 'its end was not recorded'
               WHERE ended IS NULL AND device = ?
               AND serial NOT IN (SELECT value FROM json_each(?))""",
            (time, name, held),
        )
        self._db.execute(
            "INSERT INTO outages VALUES (?1, 'unrecorded', ?2, ?2, ?3, '')",
            (name, time, f"{count:,} of its events before this never reached the history"),
        )

    def _lose_leases(self, name: str, seen: float) -> None:
        self._db.execute(
            """UPDATE leases SET ended = max(started, ?), lost = 1, reason = 'its agent was lost'
               WHERE ended IS NULL AND device = ?""",
            (seen, name),
        )

    def _begin_outage(
        self, name: str, kind: str, time: float, reason: str, console: str = ""
    ) -> None:
        self._db.execute(
            "INSERT OR IGNORE INTO outages VALUES (?, ?, ?, NULL, ?, ?)",
            (name, kind, time, reason[:500], console),
        )

    def _end_outage(self, name: str, kind: str, time: float) -> None:
        self._db.execute(
            """UPDATE outages SET ended = max(started, ?)
               WHERE device = ? AND kind = ? AND ended IS NULL""",
            (time, name, kind),
        )

    def _sequence(self, name: str, agent: str) -> int:
        return self._value("SELECT sequence FROM agents WHERE device = ? AND id = ?", name, agent)

    def _value(self, query: str, *values: object) -> int:
        row = self._db.execute(query, values).fetchone()
        return row[0] or 0 if row else 0

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Callable[..., sqlite3.Cursor]]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield self._db.execute
        self._prune()

    def _size(self) -> int:
        pages = self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")
        return pages * self._value("PRAGMA page_size")

    def _prune(self) -> None:
        if self._size() <= _FULL * self.limit:
            return
        while self._size() > _PRUNED * self.limit:
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                if not self._drop_oldest():
                    break
        self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")

    def _drop_oldest(self) -> bool:
        """Reports may fill half of the limit, and consoles a quarter. Then the oldest 5% goes."""
        run = self._db.execute
        if self._value("SELECT sum(length(data)) FROM reports") > self.limit // 2:
            count = self._value("SELECT count(*) FROM reports") // 20
            last = "SELECT run FROM reports ORDER BY run LIMIT 1 OFFSET ?"
            run(f"DELETE FROM reports WHERE run <= ({last})", (count,))
        elif self._value("SELECT sum(length(console)) FROM devices") > self.limit // 4:
            kept = self.limit // 4 // self._value("SELECT count(*) FROM devices")
            run(
                "UPDATE devices SET console = substr(console, -?1, ?1) WHERE console != x''", [kept]
            )
        elif count := self._value(f"SELECT count(*) FROM ({_AGES})"):
            cutoff = (self._value(f"{_AGES} ORDER BY 1 LIMIT 1 OFFSET ?", count // 20),)
            run("DELETE FROM leases WHERE ended <= ?", cutoff)
            run("DELETE FROM outages WHERE ended <= ?", cutoff)
            run("DELETE FROM runs WHERE time <= ?", cutoff)
            run(
                """DELETE FROM agents WHERE seen <= ? AND (device, seen) NOT IN
                   (SELECT device, max(seen) FROM agents
                    WHERE device IN (SELECT name FROM devices) GROUP BY device)""",
                cutoff,
            )
        else:
            return False
        return True
