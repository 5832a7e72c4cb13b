"""Finds out which ops, dtypes and ranks a subject offers."""

import itertools
from collections.abc import Sequence

from crossrig.cases.compare import is_float
from crossrig.cases.crash_budget import probed
from crossrig.cases.operator import all_operators
from crossrig.cases.suite import SuiteContext
from crossrig.core.dtypes import DType
from crossrig.suites.broadcast.cases import KernelCases
from crossrig.suites.broadcast.ops import C_DIVISION
from crossrig.suites.broadcast.shapes import MAX_RANK
from crossrig.tvm.signatures import is_kernel


def exported_kernels(context: SuiteContext, *dtypes: DType) -> list[KernelCases]:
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
                kernels.append(KernelCases(op, dtype, quirks, not job.subjects, rules, export))
    return kernels


def supported_kernels(context: SuiteContext, kernels: Sequence[KernelCases]) -> list[KernelCases]:
    """Those that the subject takes at some rank. Each learns the lowest that is of use.

    The reference runtime is not asked: what it declines must show among the results.
    """
    if not context.job.subjects:
        return list(kernels)

    def taken(among: Sequence[KernelCases], ranks: range) -> set[tuple[KernelCases, int]]:
        """In one round trip."""
        asked = list(itertools.product(among, ranks))
        key = "probes", tuple(kernel.key for kernel in among), ranks
        made = context.batch(key, lambda: (list(kernel.probe(rank)) for kernel, rank in asked))
        probes = {each: cases[-1] for each, cases in zip(asked, made, strict=True) if cases}
        answered = probed(context.job, context.lib, list(probes.values()))
        takes = (not case.expect.declines(answer) for case, answer in answered)
        return set(itertools.compress(probes, takes))

    def ask() -> list[tuple[int, int]]:
        found = taken(kernels, range(2))
        found |= taken([k for k in kernels if (k, 1) not in found], range(2, MAX_RANK + 1))
        return [(kernels.index(kernel), rank) for kernel, rank in found]

    # An added build that differs only in its flags is held to what its baseline takes.
    cell = context.cell
    is_like_baseline = cell.is_added and cell.variant.cflags and not cell.variant.build_for_cpu
    build = cell.group.name, "" if is_like_baseline else cell.variant.name
    key = "taken", build, tuple(kernel.key for kernel in kernels)
    found = {(kernels[at], rank) for at, rank in context.batch(key, ask)}
    for kernel in kernels:
        lowest = next((rank for rank in range(1, MAX_RANK + 1) if (kernel, rank) in found), 0)
        kernel.least_rank = 0 if lowest == 1 and (kernel, 0) in found else lowest
    return [kernel for kernel in kernels if kernel.least_rank or (kernel, 0) in found]
