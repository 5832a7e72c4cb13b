"""The `broadcast` suite: is every elementwise op right for every class of shape and value?"""

from collections.abc import Iterator, Sequence

from crossrig.cases.operator import all_operators
from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.subjects.settings import has_tvm_kernels
from crossrig.suites.broadcast import by_dtype, casts, small_pairs, tvm_ops
from crossrig.suites.models.exports import ONNX, run_exports

_GRAPHS = "graphs"


class BroadcastSuite(Suite):
    name = "broadcast"

    @property
    def exports(self) -> frozenset[str]:
        return frozenset([*all_operators(), casts.EXPORT])

    def exports_for(self, job: Job) -> frozenset[str]:
        return self.exports.union(job.dialect.renamed(), run_exports(ONNX))

    def parts(self, job: Job) -> Sequence[str]:
        """The short ones come last, so that the workers finish together."""
        of_runtime = [] if job.subjects else [_GRAPHS]
        every = [*by_dtype.parts(job), *of_runtime, *small_pairs.parts(job)]
        if has_tvm_kernels(job):
            every.insert(0, tvm_ops.PART)
        return sorted(every, key=lambda part: by_dtype.PIECE in part)

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        if part == _GRAPHS:
            from crossrig.models.suites import broadcasting

            return broadcasting.PART.run(context)
        if part == tvm_ops.PART:
            return tvm_ops.run(context)
        module = small_pairs if part in small_pairs.parts(context.job) else by_dtype
        outcomes: Iterator[Outcome] = module.run(context, part)
        return outcomes


SUITE = BroadcastSuite()
