"""Compares two traced runs, and traces them again more briefly if they were cut short."""

from typing import NamedTuple

from crossrig.diagnosis.experiments.bench import Bench
from crossrig.diagnosis.experiments.confirming import TraceComparison
from crossrig.diagnosis.experiments.trials import Attempt
from crossrig.diagnosis.traces.muting import busiest
from crossrig.diagnosis.traces.telling import Statement

_MOST_ROUNDS = 4


class Comparison(NamedTuple):
    statement: Statement | None
    why_not: str = ""
    is_in_doubt: bool = False
    """True if there is no statement because two places fit."""


def compare_traces(bench: Bench, wrong: Attempt, right: Attempt) -> Comparison:
    if not (wrong.trace and right.trace):
        return Comparison(None, "the device gave none back")
    comparison = TraceComparison(bench, wrong, right)
    statement = comparison.statement()
    if statement is None and bench.reproducer.is_project:
        statement = _with_shorter_traces(bench, wrong, right) or comparison.lasting_statement()
    if statement and statement.doubt:
        return Comparison(None, statement.doubt, is_in_doubt=True)
    return Comparison(statement, comparison.why_not)


def _with_shorter_traces(bench: Bench, wrong: Attempt, right: Attempt) -> Statement | None:
    """None also if the traces are whole as they are."""
    muted: set[str] = set()
    for _ in range(_MOST_ROUNDS):
        assert wrong.trace
        assert right.trace
        if not (functions := busiest([wrong.trace, right.trace])):
            break
        bad, good = bench.traced_without(wrong, functions), bench.traced_without(right, functions)
        if not (bad and bad.trace and bad.failed and good and good.trace and not good.failed):
            return None
        wrong, right, muted = bad, good, muted | functions
    return TraceComparison(bench, wrong, right, muted).statement() if muted else None
