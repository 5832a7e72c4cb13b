"""Finds out which ops, dtypes and ranks a subject offers."""

import itertools
from collections.abc import Collection, Sequence

from crossrig.cases.suite import Job, SuiteContext
from crossrig.core.dtypes import DType
from crossrig.suites.broadcast.cases import Kernel
from crossrig.suites.broadcast.expect import quirks_of
from crossrig.suites.broadcast.ops import DTYPES, OPS, REFERENCE_DTYPES, REFERENCE_OPS
from crossrig.suites.broadcast.shapes import MAX_RANK
from crossrig.suites.run import unsupported_among


def dtypes_for(job: Job) -> Sequence[DType]:
    return DTYPES if job.subjects else REFERENCE_DTYPES


def _kernels(
    job: Job, names: Collection[str], dtypes: Sequence[DType], quirks: tuple[str, ...]
) -> list[Kernel]:
    return [
        Kernel(op, dtype, quirks, reference=not job.subjects)
        for op in OPS.values()
        for dtype in dtypes
        if op.name in names and op.takes(dtype)
    ]


def all_kernels(job: Job, *dtypes: DType) -> list[Kernel]:
    """Those of a subject that offers all that the reference runtime does."""
    return _kernels(job, REFERENCE_OPS, dtypes, ())


def exported_kernels(context: SuiteContext, *dtypes: DType) -> list[Kernel]:
    quirks = quirks_of(context.device.target.name)
    return _kernels(context.job, context.lib.exports, dtypes, quirks)


def supported_kernels(context: SuiteContext, kernels: Sequence[Kernel]) -> list[Kernel]:
    """Those that the subject takes at some rank. Each learns the lowest that is of use.

    The reference runtime is not asked: what it declines must show among the results.
    """
    if not context.job.subjects:
        return list(kernels)

    def declining(among: Sequence[Kernel], rank: int) -> list[Kernel]:
        declined = unsupported_among(context, [kernel.probe(rank) for kernel in among])
        return list(itertools.compress(among, declined))

    without_scalars = declining(kernels, 0)
    undecided = list(kernels)
    for rank in range(1, MAX_RANK + 1):
        before, undecided = undecided, declining(undecided, rank)
        for kernel in set(before) - set(undecided):
            kernel.least_rank = rank if rank > 1 or kernel in without_scalars else 0
    unsupported = set(undecided) & set(without_scalars)
    return [kernel for kernel in kernels if kernel not in unsupported]
