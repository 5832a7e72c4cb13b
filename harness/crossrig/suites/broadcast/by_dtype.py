"""A part for each dtype, which takes every op through the classes of case."""

from collections.abc import Iterator, Sequence

from crossrig.dtypes import DType, native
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

# The last few parts are cut up by op, so that the devices of a pool finish together.
PIECE = "@"
_CUT_PARTS = 4
_PIECES = 3


def _depth(job: Job, ops: int) -> Depth:
    """The fewer ops there are, the more each gets."""
    if job.profile == "long":
        return Depth(huge=ops <= 8)
    if not job.subjects:
        # The reference runtime's ops share their loops, so they can share the cases out.
        return Depth(every=6, seeded=9)
    large = min(max(2, _LARGE_CASES_A_PART // ops), len(shapes.LARGE))
    return Depth(large=large, seeded=max(12, 200 // ops))


def _cases(
    job: Job, part: str, kernels: Sequence[Kernel], supported: Sequence[Kernel]
) -> Iterator[Case]:
    whole, _, piece = part.partition(PIECE)
    batch = whole.partition("-seeded-")[2]
    share = slice(int(piece), None, _PIECES) if piece else slice(None)
    for kernel in [] if batch else kernels[share]:
        yield from kernel.probes()
    for kernel in supported[share]:
        if batch:
            yield from kernel.seeded(_LONG_BATCH_SIZE, job.seed, int(batch))
        else:
            yield from kernel.cases(_depth(job, len(supported)), job.seed)


def _dtype_of(part: str) -> DType:
    return native(part.partition(PIECE)[0].partition("-seeded-")[0])


class DtypeParts:
    def parts(self, job: Job) -> Sequence[str]:
        batches = range(1, _LONG_BATCHES + 1) if job.profile == "long" else ()
        names = [f"{dtype.name}-seeded-{batch}" for batch in batches for dtype in DTYPES]
        names += [dtype.name for dtype in DTYPES]
        pieces = [f"{name}{PIECE}{n}" for name in names[-_CUT_PARTS:] for n in range(_PIECES)]
        return names[:-_CUT_PARTS] + pieces

    def size(self, job: Job, part: str) -> int:
        kernels = all_kernels(job, _dtype_of(part))
        return sum(1 for _ in _cases(job, part, kernels, kernels))

    def run(self, bench: Bench, part: str) -> Iterator[Outcome]:
        kernels = exported_kernels(bench, _dtype_of(part))
        return run_cases(bench, _cases(bench.job, part, kernels, supported_kernels(bench, kernels)))


PARTS = DtypeParts()
