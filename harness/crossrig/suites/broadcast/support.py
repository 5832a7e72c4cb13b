"""Finds out which ops, dtypes and ranks a subject offers."""

import itertools
from collections.abc import Sequence

from crossrig.cases.compare import is_float
from crossrig.cases.crash_budget import crash_budget_for
from crossrig.cases.operator import all_operators
from crossrig.cases.suite import Job, SuiteContext
from crossrig.core.dtypes import DType
from crossrig.suites.broadcast.cases import Kernel
from crossrig.suites.broadcast.ops import C_DIVISION, DTYPES, REFERENCE_DTYPES
from crossrig.suites.broadcast.shapes import MAX_RANK
from crossrig.tvm.signatures import is_kernel


def dtypes_for(job: Job) -> Sequence[DType]:
    return DTYPES if job.subjects else REFERENCE_DTYPES


def exported_kernels(context: SuiteContext, *dtypes: DType) -> list[Kernel]:
    job, operators, kernels = context.job, all_operators(), []
    quirks = context.device.target.float_quirks
    for export in dict.fromkeys([*operators, *job.dialect.renamed()]):
        if is_kernel(context.lib, export):  # It has a part of its own.
            continue
        rules = job.dialect.rules(export)
        named = operators[rules.op or export]
        for dtype in dtypes if export in context.lib.exports else ():
            op = operators["divide"] if named is C_DIVISION and is_float(dtype) else named
            if op.takes(dtype) and rules.takes(dtype.name):
                kernels.append(Kernel(op, dtype, quirks, not job.subjects, rules, export))
    return kernels


def supported_kernels(context: SuiteContext, kernels: Sequence[Kernel]) -> list[Kernel]:
    """Those that the subject takes at some rank. Each learns the lowest that is of use.

    The reference runtime is not asked: what it declines must show among the results.
    """
    if not context.job.subjects:
        return list(kernels)

    def declining(among: Sequence[Kernel], rank: int) -> list[Kernel]:
        probes = {kernel: case for kernel in among for case in kernel.probe(rank)}
        cases = list(probes.values())
        answers = crash_budget_for(context.job, context.lib).probe(context.lib, cases)
        taken = (not c.expect.declines(answer) for c, answer in zip(cases, answers, strict=True))
        taking = set(itertools.compress(probes, taken))
        return [kernel for kernel in among if kernel not in taking]

    without_scalars = declining(kernels, 0)
    undecided = list(kernels)
    for rank in range(1, MAX_RANK + 1):
        before, undecided = undecided, declining(undecided, rank)
        for kernel in set(before) - set(undecided):
            kernel.least_rank = rank if rank > 1 or kernel in without_scalars else 0
    unsupported = set(undecided) & set(without_scalars)
    return [kernel for kernel in kernels if kernel not in unsupported]
