"""Runs cases on a device and turns the answers into outcomes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from crossrig.judging.case import Case, judge
from crossrig.suites.base import Bench, Outcome

if TYPE_CHECKING:
    from crossrig.library import Library


def run_cases(
    bench: Bench, cases: Iterable[Case], lib: "Library | None" = None
) -> Iterator[Outcome]:
    """One outcome for each case, on `lib` or else the bench's own. Failures may come last."""
    to_send, to_judge = itertools.tee(cases)
    replies = (lib or bench.lib).replies((case.function, case.args) for case in to_send)
    for reply, case in zip(replies, to_judge, strict=True):
        if mismatch := judge(case.expect, reply):
            yield Outcome(case.id, "failed", mismatch.message, case.function, case.dtype)
        elif case.expect.declines(reply):
            yield Outcome(case.id, "unsupported", "", case.function, case.dtype)
        else:
            yield Outcome(case.id, "passed", "", case.function, case.dtype)


def unsupported_among(bench: Bench, cases: Sequence[Case]) -> list[bool]:
    """For each case, whether the subject declines it. Nothing is judged."""
    replies = bench.lib.replies((case.function, case.args) for case in cases)
    return [case.expect.declines(reply) for reply, case in zip(replies, cases, strict=True)]
