"""Judges a program by its exit status, and by the TAP that it prints, as `prove` does."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from crossrig.calls.programs import Ended
from crossrig.suites.projects.results import How, Result, failure, passed, text_of
from crossrig.suites.projects.session import Test

_SKIP_STATUS = 77
_SIGNS_OF_TAP = re.compile(r"(?m)^(TAP version \d|(not )?ok \d|Bail out!|1\.\.\d)")
_PLAN = re.compile(r"(?m)^1\.\.(\d{1,9})\b")
_POINT = re.compile(r"(not )?ok\b *(\d*)(.*)")
_DIRECTIVE = re.compile(r"(?:[^\\#]|\\.)*#\s*(skip|todo)\b", re.IGNORECASE)
"""Only the first # that has no backslash before it starts one."""


def judge_status(test: Test, ended: Ended) -> Sequence[Result]:
    if ended.well or (ended.normally and ended.status == _SKIP_STATUS):
        return [passed(test.name, ended, "skipped" if ended.status else "passed")]
    return [failure(test.name, ended, test.command.timeout)]


def judge_program(test: Test, ended: Ended) -> Sequence[Result]:
    """It passes by exiting with 0 and skips with 77, unless it prints TAP."""
    return judge(test, ended) if _SIGNS_OF_TAP.search(text_of(ended)) else judge_status(test, ended)


def judge_line(test: Test, ended: Ended) -> Sequence[Result]:
    """A line of shell may run several programs that print TAP, whose numbers then repeat."""
    output = text_of(ended)
    if len(_PLAN.findall(output)) == 1:
        return judge(test, ended)
    points = _points(test.name, output.splitlines()) if _SIGNS_OF_TAP.search(output) else ()
    if ended.well and any(point.how == "failed" for point in points):
        return [failure(test.name, ended, test.command.timeout, "printed `not ok`")]
    return judge_status(test, ended)


def judge(test: Test, ended: Ended) -> Sequence[Result]:
    """A result for each line of TAP, and last one for the program."""
    output, timeout = text_of(ended), test.command.timeout
    lines, plans = output.splitlines(), list(map(int, _PLAN.findall(output)))
    points = list(_points(test.name, lines))
    why = next((line for line in lines if line.startswith("Bail out!")), "")
    if not why and not points and plans in ([], [0]) and ended.normally:
        if ended.status == _SKIP_STATUS or (plans and not ended.status):
            return [passed(test.name, ended, "skipped")]
        if plans:
            return [failure(test.name, ended, timeout)]
    why = why or _against_plan(plans, lines)
    if why or not ended.normally:  # Its own cause, so that a known wrong result cannot hide it.
        cut_short = failure(test.name, ended, timeout, why)
        return [*points, replace(cut_short, how="crashed") if ended.normally else cut_short]
    if bad := sum(point.how == "failed" for point in points):
        why = f"failed {bad} of its {len(points)} tests"
    if bad or ended.status:
        return [*points, failure(test.name, ended, timeout, why)]
    idle = all(point.how == "skipped" for point in points)
    return [*points, passed(test.name, ended, "skipped" if idle else "passed")]


def _against_plan(plans: Sequence[int], lines: Sequence[str]) -> str:
    points = [found for line in lines if (found := _POINT.fullmatch(line))]
    if len(plans) != 1:
        return "gave more than one plan" if plans else "gave no plan"
    if plans[0] != len(points):
        return f"gave {len(points)} of the {plans[0]} results in its plan"
    # A result that is given twice must not stand in for another.
    given = {found[2].lstrip("0") or str(at) for at, found in enumerate(points, 1)}
    missing = next((n for n in range(1, len(points) + 1) if str(n) not in given), None)
    return f"gave no result with the number {missing}" if missing else ""


def _points(program: str, lines: Sequence[str]) -> Iterator[Result]:
    """They go by number, since a description may hold values that differ between CPUs."""
    count = 0
    for at, line in enumerate(lines):
        if not (found := _POINT.fullmatch(line)):
            continue
        count += 1
        said = []
        for later in lines[at + 1 : at + 20]:
            if not later.startswith(("#", " ")):
                break
            said.append(later)
        is_ok, directive = not found[1], _DIRECTIVE.match(found[3])
        how: How = "passed" if is_ok else "failed"
        if directive and directive[1].lower() == ("skip" if is_ok else "todo"):
            how = "skipped"
        yield Result(f"{program}::{count}", how, line, "\n".join(said))
