"""A part for each element width, which takes some op through every pair of small shapes."""

import itertools
from collections.abc import Iterator, Sequence

from crossrig.cases.suite import Job, KeptCases, Outcome, SuiteContext
from crossrig.suites.broadcast.cases import KernelCases
from crossrig.suites.broadcast.parts import pair_parts
from crossrig.suites.broadcast.support import (
    exported_kernels,
    supported_kernels,
)

_FEW = 4
"""A subject with no more kernels of one width than this has them all tested."""


def _choose(job: Job, kernels: Sequence[KernelCases]) -> Sequence[KernelCases]:
    if job.profile == "long":
        by_op: dict[str, list[KernelCases]] = {}
        for kernel in kernels:
            by_op.setdefault(kernel.export, []).append(kernel)
        return [each[job.seed % len(each)] for each in by_op.values()]
    # min() keeps the first of equals, which is `subtract` if there is one: order shows in it.
    best = [min(kernels, key=lambda kernel: kernel.op.arity == 1)] if kernels else []
    return kernels if len(kernels) <= _FEW else best


def run(context: SuiteContext, part: str) -> Iterator[Outcome]:
    job = context.job
    exported = exported_kernels(context, *pair_parts(job)[part])
    if not any(context.may_run(kernel.prefix) for kernel in exported):
        return iter(())
    chosen = _choose(job, supported_kernels(context, exported))
    kernels = [kernel for kernel in chosen if context.may_run(kernel.prefix)]
    pairs = (case for kernel in kernels for case in kernel.small_pairs())
    huge = (case for kernel in kernels if job.subjects for case in kernel.huge("huge output", 1))
    if job.profile == "long":  # Its parts are too large to keep.
        return context.run_cases(itertools.chain(pairs, huge))
    key = tuple(each.key for each in kernels)
    return context.run_kept(
        KeptCases(key, lambda: pairs, lasting=True), KeptCases(("huge", key), lambda: huge)
    )
