"""Runs cases on a device and turns the answers into outcomes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from crossrig.diagnosis.investigate import Investigation
from crossrig.errors import Error
from crossrig.judging.case import Answer, Case, Failed, judge
from crossrig.judging.patience import patience_for
from crossrig.suites.base import Bench, Outcome

if TYPE_CHECKING:
    from crossrig.library import Library

_GIVEN_UP = "too many cases like it crashed or hung"


def _answers(
    bench: Bench, lib: "Library", cases: Iterable[Case]
) -> Iterator[tuple[Case, Answer | None]]:
    patience = patience_for(lib.artifact.digest, lib.device.name)
    return patience.answers(lib, cases, bench.job.timeout)


def run_cases(
    bench: Bench, cases: Iterable[Case], lib: "Library | None" = None
) -> Iterator[Outcome]:
    """One outcome for each case, on `lib` or else the bench's own.

    Failures come last, since they are diagnosed together.
    """
    lib = lib or bench.lib
    failures: list[Failed] = []
    before = lost = None
    try:
        for case, answer in _answers(bench, lib, cases):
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
    yield from Investigation(bench.job, lib).outcomes(failures)
    if lost:
        raise lost


def unsupported_among(bench: Bench, cases: Sequence[Case]) -> list[bool]:
    """For each case, whether the subject declines it. Nothing is judged."""
    declined = {
        case
        for case, answer in _answers(bench, bench.lib, cases)
        if answer and case.expect.declines(answer)
    }
    return [case in declined for case in cases]
