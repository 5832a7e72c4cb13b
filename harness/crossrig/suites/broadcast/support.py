"""Finds out which ops, dtypes and ranks a subject offers."""

import itertools
from collections.abc import Sequence

from crossrig.cases.crash_budget import crash_budget_for
from crossrig.cases.operator import all_operators
from crossrig.cases.suite import Job, SuiteContext
from crossrig.core.dtypes import DType
from crossrig.suites.broadcast.cases import Kernel
from crossrig.suites.broadcast.ops import DTYPES, REFERENCE_DTYPES
from crossrig.suites.broadcast.shapes import MAX_RANK


def dtypes_for(job: Job) -> Sequence[DType]:
    return DTYPES if job.subjects else REFERENCE_DTYPES


def exported_kernels(context: SuiteContext, *dtypes: DType) -> list[Kernel]:
    quirks = context.device.target.float_quirks
    return [
        Kernel(op, dtype, quirks, reference=not context.job.subjects)
        for op in all_operators().values()
        for dtype in dtypes
        if op.name in context.lib.exports and op.takes(dtype)
    ]


def supported_kernels(context: SuiteContext, kernels: Sequence[Kernel]) -> list[Kernel]:
    """Those that the subject takes at some rank. Each learns the lowest that is of use.

    The reference runtime is not asked: what it declines must show among the results.
    """
    if not context.job.subjects:
        return list(kernels)

    def declining(among: Sequence[Kernel], rank: int) -> list[Kernel]:
        cases = [kernel.probe(rank) for kernel in among]
        answers = crash_budget_for(context.job, context.lib).probe(context.lib, cases)
        declined = (c.expect.declines(answer) for c, answer in zip(cases, answers, strict=True))
        return list(itertools.compress(among, declined))

    without_scalars = declining(kernels, 0)
    undecided = list(kernels)
    for rank in range(1, MAX_RANK + 1):
        before, undecided = undecided, declining(undecided, rank)
        for kernel in set(before) - set(undecided):
            kernel.least_rank = rank if rank > 1 or kernel in without_scalars else 0
    unsupported = set(undecided) & set(without_scalars)
    return [kernel for kernel in kernels if kernel not in unsupported]
