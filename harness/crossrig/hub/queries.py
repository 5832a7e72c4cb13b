"""Reads the history, for the page and for `crossrig devices history`."""

import json
import math
import time
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossrig.hub.flakiness import TestHistory
from crossrig.hub.history import connect

BARS = 60
"""A timeline is cut into this many equal spans."""
SUSPECT_SECONDS = 7 * 86400
SHOWN_TESTS = 500
_TROUBLE_SECONDS = 30 * 86400
_RESULTS_OF_A_TEST = 50

Row = dict[str, Any]

_USE = """
    SELECT device, CAST((started - :start) / :bar AS INTEGER) AS first,
           CAST((ended - :start) / :bar AS INTEGER) AS last,
           count(*), sum(failed OR lost), sum(ended - started), sum(started), sum(ended),
           min(started)
    FROM (SELECT device, max(started, :start) AS started, ended, failed, lost FROM leases
          INDEXED BY leases_by_end WHERE ended > :start
          UNION ALL SELECT device, max(started, :start), max(started, :now), failed, lost
          FROM leases WHERE ended IS NULL)
    GROUP BY device, first, last
"""


@dataclass
class Usage:
    """What one device did in a span of time."""

    leases: int = 0
    failed_leases: int = 0
    first_lease: float = math.inf
    runs: int = 0
    failed_runs: int = 0
    bars: list[float] = field(default_factory=lambda: [0.0] * BARS)
    """Seconds that it was held in each part of the span."""
    outages: list[Row] = field(default_factory=list)


@dataclass
class Suspicion:
    """The parts of suites that a device failed, and that others of its pool passed."""

    parts: dict[str, int] = field(default_factory=dict)
    """Each one's name, and the run in which it failed."""
    passed_on: set[str] = field(default_factory=set)


class Queries:
    """It has a connection of its own, for one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._db = connect(path)
        self._db.execute("PRAGMA query_only = ON")

    def close(self) -> None:
        self._db.close()

    def usage(self, start: float, now: float) -> dict[str, Usage]:
        found: dict[str, Usage] = defaultdict(Usage)
        bar = (now - start) / BARS
        groups = self._db.execute(_USE, {"start": start, "now": now, "bar": bar})
        for device, first, last, count, failed, seconds, starts, ends, earliest in groups:
            usage = found[device]
            usage.leases += count
            usage.first_lease = min(usage.first_lease, earliest)
            usage.failed_leases += failed
            first, last = min(first, BARS - 1), min(last, BARS - 1)
            if first == last:
                usage.bars[first] += seconds
                continue
            usage.bars[first] += count * (start + (first + 1) * bar) - starts
            usage.bars[last] += ends - count * (start + last * bar)
            for between in range(first + 1, last):
                usage.bars[between] += count * bar
        for outage in self._rows(
            "SELECT device, kind, started, ended FROM outages WHERE ended > ? OR ended IS NULL",
            start,
        ):
            found[outage["device"]].outages.append(outage)
        for device, runs, failed in self._db.execute(
            """SELECT device, count(*), sum(failed > 0) FROM runs CROSS JOIN run_devices ON run = id
               WHERE time > ? AND passed + failed > 0 GROUP BY device""",
            (start,),
        ):
            found[device].runs, found[device].failed_runs = runs, failed
        return dict(found)

    def suspects(self, pools: Mapping[str, str], now: float) -> dict[str, Suspicion]:
        """`pools` gives each device's. A part that two of a pool failed counts against neither."""
        found: dict[str, Suspicion] = defaultdict(Suspicion)
        for device, name, run, results in self._db.execute(
            """SELECT mine.device, mine.name, mine.run,
                      json_group_object(other.device, other.failed)
               FROM parts AS mine INDEXED BY parts_failed
               CROSS JOIN runs ON id = mine.run
               CROSS JOIN parts AS other ON other.key = mine.key AND other.device != mine.device
               WHERE mine.failed AND time > ? GROUP BY mine.key, mine.device ORDER BY mine.run""",
            (now - SUSPECT_SECONDS,),
        ):
            others = {
                other: failed
                for other, failed in json.loads(results).items()
                if device in pools and pools.get(other) == pools[device]
            }
            if others and not any(others.values()):
                found[device].parts[name] = run
                found[device].passed_on |= others.keys()
        return dict(found)

    def leases(self, device: str, limit: int) -> list[Row]:
        rows = self._rows(
            """SELECT serial AS lease, holder, user, started, ended, reason,
                      failed OR lost AS failed
               FROM leases WHERE device = ? ORDER BY started DESC LIMIT ?""",
            device,
            limit,
        )
        return [row | {"failed": bool(row["failed"])} for row in rows]

    def outages(self, device: str, limit: int) -> list[Row]:
        return self._rows(
            """SELECT kind, started, ended, reason, console FROM outages
               WHERE device = ? ORDER BY started DESC LIMIT ?""",
            device,
            limit,
        )

    def runs_of(self, device: str, limit: int) -> list[Row]:
        """`passed` and `failed` count the cases on that device."""
        return self._runs(
            """SELECT runs.*, passed, failed FROM run_devices JOIN runs ON id = run
               WHERE device = ? ORDER BY run DESC LIMIT ?""",
            device,
            limit,
        )

    def runs(self, before: int, limit: int) -> list[Row]:
        return self._runs(
            """SELECT runs.*, count(device) AS devices, total(passed) AS passed,
                      total(failed) AS failed
               FROM (SELECT * FROM runs WHERE id < ? ORDER BY id DESC LIMIT ?) AS runs
               LEFT JOIN run_devices ON run = id GROUP BY id ORDER BY id DESC""",
            before,
            limit,
        )

    def run(self, number: int) -> Row | None:
        if not (found := self._runs("SELECT * FROM runs WHERE id = ?", number)):
            return None
        formats = self._rows("SELECT format FROM reports WHERE run = ?", number)
        return found[0] | {
            "devices": self._rows("SELECT * FROM run_devices WHERE run = ?", number),
            "formats": [row["format"] for row in formats],
            "failed_tests": self._rows(
                "SELECT * FROM tests WHERE run = ? AND outcome = 'failed' LIMIT ?",
                number,
                SHOWN_TESTS,
            ),
        }

    def tests(self, search: str) -> list[TestHistory]:
        """Those whose names hold the text. With none, those that have failed lately."""
        if search:
            return self._histories("WHERE instr(lower(name), lower(?))", search)
        return self._histories(
            """INDEXED BY tests_failed WHERE outcome = 'failed'
               AND run >= (SELECT min(id) FROM runs WHERE time > ?)""",
            time.time() - _TROUBLE_SECONDS,
        )

    def test(self, project: str, name: str) -> list[TestHistory]:
        """One for each device."""
        return self._histories("WHERE project = ? AND name = ?", project, name)

    def _histories(self, condition: str, *values: object) -> list[TestHistory]:
        """It gives one more than is shown, if there are more, and prefers the latest."""
        keys = self._db.execute(
            f"""SELECT project, name, device FROM tests {condition} GROUP BY project, name, device
                ORDER BY max(run) DESC, project, name, device LIMIT ?""",
            (*values, SHOWN_TESTS + 1),
        ).fetchall()
        histories = []
        for project, name, device in keys:
            results = self._rows(
                """SELECT run, time, revision, outcome, tests.seconds, code, message
                   FROM tests JOIN runs ON id = run WHERE project = ? AND name = ? AND device = ?
                   ORDER BY run DESC, tests.rowid DESC LIMIT ?""",
                *(project, name, device, _RESULTS_OF_A_TEST),
            )
            histories.append(TestHistory(project, name, device, results[::-1]))
        return histories

    def report(self, number: int, form: str) -> bytes | None:
        found = self._rows("SELECT data FROM reports WHERE run = ? AND format = ?", number, form)
        return zlib.decompress(found[0]["data"]) if found else None

    def _runs(self, query: str, *values: object) -> list[Row]:
        return [row | {"remarks": json.loads(row["remarks"])} for row in self._rows(query, *values)]

    def _rows(self, query: str, *values: object) -> list[Row]:
        return [dict(row) for row in self._db.execute(query, values)]
