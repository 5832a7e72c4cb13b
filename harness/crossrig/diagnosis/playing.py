"""Judges one answer, for a run and a replay alike, and makes a replay's calls."""

from collections.abc import Sequence
from typing import NamedTuple

from crossrig.calls.device import Library
from crossrig.cases.case import Answer, Case, FailedCall, judge
from crossrig.cases.suite import NO_MEMORY, Outcome, Status
from crossrig.core.errors import OutOfMemory
from crossrig.diagnosis.example import describe_call, element_rows, table_lines
from crossrig.subjects.variants import label


class Played(NamedTuple):
    status: Status
    lines: list[str]
    """What a user is told."""
    calls: Sequence[Case]
    """As this build took them."""
    failed: FailedCall | None = None


def outcome_of(
    case: Case, answer: Answer | None, before: Case | None = None
) -> Outcome | FailedCall:
    """Judges one answer. With none, the crash budget has given the case up."""
    if answer is None:
        return Outcome.of(case, "not_run", "too many cases like it crashed or hung")
    if mismatch := judge(case.expect, answer):
        return FailedCall(case, mismatch, answer.error, before)
    if not (answer.error and case.expect.declines(answer)):
        return Outcome.of(case, "passed", answered=answer.error is None)
    if isinstance(answer.error, OutOfMemory):  # That is the device's doing.
        return Outcome.of(case, "unsupported", NO_MEMORY)._replace(topics=())
    return Outcome.of(case, "unsupported")


def run_case(lib: Library, case: Case) -> tuple[Status, FailedCall | None]:
    (reply,) = lib.replies([case.call])
    found = outcome_of(case, case.expect.reworded(reply))
    return ("failed", found) if isinstance(found, FailedCall) else (found.status, None)


def play(lib: Library, saved: Sequence[Case], variant: str = "") -> Played:
    device = lib.device
    where = label(device.name, variant) + (" (emulated)" if device.emulated else "")
    for case in saved:
        if case.function not in lib.exports and not case.function.startswith("crossrig."):
            line = f"Not run: the subject does not export {case.function}."
            return Played("unsupported", [*map(describe_call, saved), line], saved)

    calls = [case.expect.fitted(case, lib) for case in saved]
    for _ in lib.replies(case.call for case in calls[:-1]):
        pass
    status, failed = run_case(lib, calls[-1])
    lines = [describe_call(case) for case in calls]
    if failed:
        lines += failed.mismatch.message.splitlines()
        lines += table_lines(element_rows(failed, device.byteorder))
        lines.append(f"It fails on {where}.")
    elif status == "unsupported":
        lines.append(f"Not judged: the subject does not support it on {where}.")
    else:
        lines.append(f"It passes on {where}.")
    return Played(status, lines, calls, failed)
