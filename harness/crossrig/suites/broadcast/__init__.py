"""The `broadcast` suite: is every elementwise op right for every class of shape and value?"""

from collections.abc import Iterator, Sequence

from crossrig.cases.operator import all_operators
from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.subjects.settings import has_tvm_kernels
from crossrig.suites.broadcast import parts
from crossrig.suites.broadcast.ops import CAST
from crossrig.suites.models.exports import ONNX, run_exports


class BroadcastSuite(Suite):
    name = "broadcast"
    late_modules = (f"{__name__}.by_dtype", f"{__name__}.small_pairs")

    @property
    def exports(self) -> frozenset[str]:
        return frozenset([*all_operators(), CAST])

    def exports_for(self, job: Job) -> frozenset[str]:
        return self.exports.union(job.dialect.renamed(), run_exports(ONNX))

    def parts(self, job: Job) -> Sequence[str]:
        """The short ones come last, so that the workers finish together."""
        of_runtime = [] if job.subjects else [parts.GRAPHS]
        every = [*parts.dtype_parts(job), *of_runtime, *parts.pair_parts(job)]
        if has_tvm_kernels(job):
            every.insert(0, parts.TVM)
        return sorted(every, key=lambda part: parts.PIECE in part)

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        from crossrig.suites.broadcast import by_dtype, small_pairs, tvm_ops

        if part == parts.GRAPHS:
            from crossrig.models.suites import broadcasting

            return broadcasting.PART.run(context)
        if part == parts.TVM:
            return tvm_ops.run(context)
        if part in parts.pair_parts(context.job):
            return small_pairs.run(context, part)
        return by_dtype.run(context, part)


SUITE = BroadcastSuite()
