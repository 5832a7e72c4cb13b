"""A part for each dtype, which takes every op through the classes of case."""

import itertools
from collections.abc import Iterator, Sequence

from crossrig.dtypes import native
from crossrig.judging.case import Case
from crossrig.judging.run import run_cases
from crossrig.suites.base import Bench, Job, Outcome
from crossrig.suites.broadcast import shapes
from crossrig.suites.broadcast.cases import Depth, Kernel
from crossrig.suites.broadcast.ops import DTYPES
from crossrig.suites.broadcast.support import all_kernels, exported_kernels, supported_kernels

_LONG_BATCHES = 4
_LONG_BATCH_SIZE = 250
_LARGE_CASES_A_PART = 24


def _depth(job: Job, ops: int) -> Depth:
    """The fewer ops there are, the more each gets."""
    if job.profile == "long":
        return Depth(huge=ops <= 8)
    if not job.subjects:
        # The reference runtime's ops share their loops, so they can share the cases out.
        return Depth(every=6, seeded=9)
    large = min(max(2, _LARGE_CASES_A_PART // ops), len(shapes.LARGE))
    return Depth(large=large, seeded=max(12, 200 // ops))


def _cases(job: Job, kernels: Sequence[Kernel], batch: str) -> Iterator[Case]:
    for kernel in kernels:
        if batch:
            yield from kernel.seeded(_LONG_BATCH_SIZE, job.seed, int(batch))
        else:
            yield from kernel.cases(_depth(job, len(kernels)), job.seed)


class DtypeParts:
    def parts(self, job: Job) -> Sequence[str]:
        batches = range(1, _LONG_BATCHES + 1) if job.profile == "long" else ()
        endings = ["", *(f"-seeded-{batch}" for batch in batches)]
        return [dtype.name + ending for ending in endings for dtype in DTYPES]

    def size(self, job: Job, part: str) -> int:
        dtype, _, batch = part.partition("-seeded-")
        kernels = all_kernels(job, native(dtype))
        probes = [] if batch else [kernel.probes() for kernel in kernels]
        return sum(1 for _ in itertools.chain(*probes, _cases(job, kernels, batch)))

    def run(self, bench: Bench, part: str) -> Iterator[Outcome]:
        dtype, _, batch = part.partition("-seeded-")
        kernels = exported_kernels(bench, native(dtype))
        supported = supported_kernels(bench, kernels)
        probes = [] if batch else [kernel.probes() for kernel in kernels]
        return run_cases(bench, itertools.chain(*probes, _cases(bench.job, supported, batch)))


PARTS = DtypeParts()
