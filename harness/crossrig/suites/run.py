"""Runs cases on a device and turns the answers into outcomes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from crossrig.cases.case import Case, Failed, judge
from crossrig.cases.crash_budget import crash_budget_for
from crossrig.cases.suite import Job, Outcome, SuiteContext
from crossrig.core.errors import Error
from crossrig.diagnosis.investigate import Investigation

if TYPE_CHECKING:
    from crossrig.calls.device import Library

_GIVEN_UP = "too many cases like it crashed or hung"


def run_cases(context: SuiteContext, cases: Iterable[Case]) -> Iterator[Outcome]:
    """One outcome for each case. Failures come last, since they are diagnosed together."""
    yield from run_cases_on(context.job, context.lib, cases)


def run_cases_on(job: Job, lib: "Library", cases: Iterable[Case]) -> Iterator[Outcome]:
    """The same, on another build of the subject. `job` says how a replay can make that again."""
    failures: list[Failed] = []
    before = lost = None
    try:
        for case, answer in crash_budget_for(job, lib).answers(lib, cases):
            if answer is None:
                yield Outcome(case.id, "not_run", _GIVEN_UP, case.function, case.dtype)
            elif mismatch := judge(case.expect, answer):
                failures.append(Failed(case, mismatch, answer.error, before))
            elif answer.error and case.expect.declines(answer):
                yield Outcome(case.id, "unsupported", "", case.function, case.dtype)
            else:
                yield Outcome(case.id, "passed", "", case.function, case.dtype)
            before = case
    except Error as error:
        lost = error  # What failed before that still counts.
    yield from Investigation(job, lib).outcomes(failures)
    if lost:
        raise lost


def unsupported_among(context: SuiteContext, cases: Sequence[Case]) -> list[bool]:
    """For each case, whether the subject declines it. Nothing is judged."""
    answers = crash_budget_for(context.job, context.lib).survey(context.lib, cases)
    return [case.expect.declines(answer) for case, answer in zip(cases, answers, strict=True)]
