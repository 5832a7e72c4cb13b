"""Cases of a model runtime, in a batch for each op."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator

from crossrig.cases.case import Case
from crossrig.cases.suite import KeptCases, Outcome, SuiteContext


def run_by_op(
    context: SuiteContext, key: Hashable, make: Callable[[], Iterable[Case]]
) -> Iterator[Outcome]:
    """Each op is diagnosed apart, so that each has a finding, an example and a replay."""

    def by_op() -> Iterator[Iterator[Case]]:
        return (cases for _, cases in itertools.groupby(make(), lambda case: case.op))

    if context.job.profile == "long":  # Too many to keep.
        for cases in by_op():
            yield from context.run_cases(cases)
        return
    for number, made in enumerate(context.batch(key, lambda: map(list[Case], by_op()))):
        yield from context.run_kept(KeptCases((key, number), functools.partial(iter, made)))
