"""The history's bookkeeping and its size, on the database alone."""

import contextlib
import random
import sqlite3
import time
from pathlib import Path

import pytest

from crossrig.hub.history import History
from crossrig.hub.queries import BARS, SUSPECT_SECONDS, Queries
from crossrig.hub.runs import ReportedRun
from crossrig_devices.errors import InputError
from crossrig_rpc.registry.entries import RegistryEntry
from crossrig_rpc.v1 import agent_pb2 as pb
from tests.hub.hubs import a_run

NOW, LIMIT = 1_000_000, 1 << 20


class Recorder:
    def __init__(self, path):
        self.history, self.queries = History(path, LIMIT), Queries(path)
        self.link("first")

    def link(self, agent, now=1):
        self.found = pb.Description(agent_id=agent, slots=1, state="READY")
        entry = RegistryEntry("board", "", "aarch64", (), None, False)
        return self.history.linked(entry, self.found, now, now)

    def add(self, first, *events):
        """Each event is its kind, its time and its lease."""
        numbered = [
            pb.Event(sequence=n, kind=kind, time=time, lease=lease)
            for n, (kind, time, lease) in enumerate(events, first)
        ]
        self.history.add_events("board", pb.EventBatch(events=numbered, device=self.found), 0, NOW)

    def leases(self):
        rows = reversed(self.queries.leases("board", 10**6))
        return [(row["started"], row["ended"], row["failed"]) for row in rows]

    def outages(self):
        rows = reversed(self.queries.outages("board", 100))
        return [(row["kind"], row["started"], row["ended"]) for row in rows]

    def run(self, now=NOW, **changes):
        return self.history.add_run(ReportedRun.from_json(a_run(**changes)), "ci", now)


@pytest.fixture
def board(tmp_path):
    recorder = Recorder(tmp_path / "history")
    with contextlib.closing(recorder.history), contextlib.closing(recorder.queries):
        yield recorder


def test_events_that_come_twice_count_once(board):
    events = ("lease_granted", 10, 1), ("quarantined", 20, 0), ("lease_ended", 20, 1)
    board.add(1, *events, ("recovered", 30, 0))
    board.add(1, *events, ("recovered", 30, 0), ("lease_granted", 40, 2))
    assert board.leases() == [(10, 20, True), (40, None, False)]
    assert board.outages() == [("quarantined", 20, 30)]
    assert (board.link("first"), board.link("second")) == (5, 0)


@pytest.mark.parametrize(
    ("returns", "lease"), [("first", (10, 25, False)), ("second", (10, 20, True))]
)
def test_only_the_agent_that_vanished_can_tell_how_its_lease_ended(board, returns, lease):
    board.add(1, ("lease_granted", 10, 1))
    board.history.lost("board", 20, "its link closed")
    assert board.leases() == [(10, 20, True)]
    board.add(board.link(returns, 30) + 1, ("lease_ended", 25, 1))
    assert board.leases() == [lease]
    assert board.outages() == [("missing", 20, 30)]


def test_events_that_an_agent_no_longer_has_are_owned_up_to(board):
    board.add(1, ("lease_granted", 10, 1))
    board.add(20_002, ("lease_granted", 50, 9))
    assert board.leases() == [(10, 50, False), (50, None, False)]
    assert board.queries.outages("board", 1)[0]["reason"].startswith("20,000 of its events")


def test_a_state_that_no_event_told_of_is_an_outage_too(board):
    board.found.state = board.found.DRAINING
    board.add(1)
    assert board.outages() == [("drained", NOW, None)]


def test_a_clean_restart_is_no_outage_but_a_long_stop_is(board):
    board.found.state = board.found.DRAINING
    board.add(1)
    for stop, start in ((NOW + 10, NOW + 12), (NOW + 100, NOW + 200)):
        board.history.stopped("board", stop)
        board.link(f"after {stop}", start)
    assert board.outages() == [("drained", NOW, None), ("stopped", NOW + 100, NOW + 200)]


@pytest.mark.parametrize(
    ("results", "flaky"),
    [
        ("passed:a failed:a passed:b", True),
        ("passed:a failed:b failed:b passed:c failed:d passed:e", False),
        ("failed:a skipped:a", False),
        ("passed: failed: failed: passed:", False),
        ("passed:a failed:b passed:c failed:d passed:e failed:f passed:g", True),
    ],
)
def test_a_test_is_flaky_if_the_same_code_gave_both_results(board, results, flaky):
    for outcome, code in (each.split(":") for each in results.split()):
        board.run(
            time.time(),
            tests=[["t", "ppc", outcome, 1, code, ""], ["t", "x86", "passed", 1, code, ""]],
        )
    (history,) = board.queries.tests("")
    assert (history.device, bool(history.flaky)) == ("ppc", flaky)
    assert [row["outcome"] for row in history.results] == [r.split(":")[0] for r in results.split()]


def test_use_is_spread_over_the_bars_that_each_lease_covers(board):
    rng, start, spans = random.Random(0), NOW - 10 * BARS, []
    for _ in range(300):
        began = rng.randrange(start - 100, NOW)
        spans.append((began, min(began + rng.choice([1, 7, 45, 300]), NOW)))
    events = [("lease_granted", began, n) for n, (began, _) in enumerate(spans)]
    board.add(1, *events, *(("lease_ended", e, n) for n, (_, e) in enumerate(spans) if e < NOW))
    usage = board.queries.usage(start, NOW)["board"]
    edges = range(start, NOW, 10)
    expected = [sum(max(min(e, at + 10) - max(b, at), 0) for b, e in spans) for at in edges]
    assert usage.bars == pytest.approx(expected)
    assert usage.leases == sum(ended > start for _, ended in spans)


@pytest.mark.parametrize(
    ("results", "marked"),
    [
        ("a:same:fail b:same:pass", {"a": {"b"}}),
        ("b:same:pass c:same:pass a:same:fail outsider:same:fail", {"a": {"b", "c"}}),
        ("a:same:fail", {}),
        ("a:same:fail b:other:pass", {}),
        ("a:same:fail outsider:same:pass", {}),
        ("a:same:fail b:same:fail c:same:pass", {}),
        ("a:same:fail b:same:pass a:same:pass", {}),
        ("loner:same:fail hermit:same:pass", {}),
    ],
)
def test_a_device_is_marked_only_for_what_the_rest_of_its_pool_passes(board, results, marked):
    for device, key, result in (each.split(":") for each in results.split()):
        board.run(parts=[[key, device, "a part", result == "fail"]])
    pools = {"a": "p", "b": "p", "c": "p", "outsider": "q"}
    assert {name: s.passed_on for name, s in board.queries.suspects(pools, NOW).items()} == marked
    assert board.queries.suspects(pools, NOW + SUSPECT_SECONDS) == {}


def test_the_history_stays_within_its_size_and_drops_the_oldest(board, tmp_path):
    rng = random.Random(0)
    board.add(1, ("lease_granted", 1, 10**6))
    for batch in range(60):
        numbers = range(batch * 250, (batch + 1) * 250)
        events = [(kind, 2 + n, n) for n in numbers for kind in ("lease_granted", "lease_ended")]
        board.add(2 + batch * 500, *events)
        last = board.run(2 + numbers[-1], reports={"html": rng.randbytes(40_000).hex()})
        assert (tmp_path / "history").stat().st_size <= LIMIT
    still_held, *kept = board.leases()
    assert still_held == (1, None, False)
    assert 1000 < len(kept) < 15_000
    assert [started for started, _, _ in kept] == list(range(15_002 - len(kept), 15_002))
    assert board.queries.report(last, "html")
    assert board.queries.run(1) is None
    huge = board.run(reports={"html": rng.randbytes(LIMIT).hex()})
    assert board.queries.run(huge)["formats"] == []
    assert board.queries.report(last, "html")


def test_a_history_of_version_1_opens_whole(tmp_path):
    """Never rewrite the stored file: a later schema must open it as it is."""
    with contextlib.closing(sqlite3.connect(tmp_path / "history")) as db:
        db.executescript(Path(__file__).with_name("history-1.sql").read_text())
        tables = [
            name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        stored = {table: db.execute(f"SELECT * FROM {table}").fetchall() for table in tables}
    with (
        contextlib.closing(History(tmp_path / "history", LIMIT)) as history,
        contextlib.closing(Queries(tmp_path / "history")) as queries,
    ):
        assert [row["name"] for row in history.devices()] == ["board"]
        assert [row["ended"] for row in queries.leases("board", 9)] == [20]
        assert [row["kind"] for row in queries.outages("board", 9)] == ["missing"]
        assert queries.report(1, "html") == b"<p>hi"
        assert (queries.run(1)["scope"], queries.run(1)["remarks"]) == ("", [])
        with contextlib.closing(sqlite3.connect(tmp_path / "history")) as db:
            for table, rows in stored.items():
                now = db.execute(f"SELECT * FROM {table}").fetchall()
                assert [new[: len(old)] for new, old in zip(now, rows, strict=True)] == rows
        run = ReportedRun.from_json(a_run(tests=[["t", "board", "passed", 1, "", ""]]))
        assert history.add_run(run, "ci", NOW) == 2


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("PRAGMA user_version = 99", "a later crossrig"),
        ("PRAGMA application_id = 7", "not a hub's history"),
        (None, "Move it away"),
    ],
)
def test_a_file_that_it_cannot_use_is_left_alone(tmp_path, script, words):
    path = tmp_path / "history"
    if script:
        History(path, LIMIT).close()
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute(script)
    else:
        path.write_text("Dear diary" * 100)
    before = path.read_bytes()
    with pytest.raises(InputError, match=words):
        History(path, LIMIT)
    assert path.read_bytes() == before
