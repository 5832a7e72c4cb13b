"""A part for each dtype, which takes every op through the classes of case."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from crossrig.calls.views import TAKES_VIEWS
from crossrig.cases.case import Case
from crossrig.cases.suite import Job, KeptCases, Outcome, SuiteContext
from crossrig.core.dtypes import DType
from crossrig.core.errors import InputError
from crossrig.subjects.inputs import is_prebuilt
from crossrig.suites.broadcast import casts, shapes
from crossrig.suites.broadcast.cases import Depth, KernelCases
from crossrig.suites.broadcast.mixed import mixed_cases
from crossrig.suites.broadcast.parts import dtype_of, dtypes_for, share_and_batch
from crossrig.suites.broadcast.support import (
    exported_kernels,
    supported_kernels,
)
from crossrig.suites.broadcast.views import view_cases
from crossrig.suites.models.exports import onnx_runtime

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


def _small_cases(
    job: Job, depth: Depth, kernels: Sequence[KernelCases], supported: Sequence[KernelCases]
) -> Iterator[Case]:
    for kernel in kernels:
        yield from kernel.probes()
    for kernel in supported:
        yield from kernel.small_cases(depth, job.seed)


def _large_cases(depth: Depth, supported: Sequence[KernelCases]) -> Iterator[Case]:
    for kernel in supported:
        yield from kernel.large_cases(depth)


def _extras(depth: Depth, supported: Sequence[KernelCases]) -> Iterator[Case]:
    for kernel in supported:
        for case in kernel.extras(depth):
            case.selective = True
            yield case


def _partners(
    context: SuiteContext, kernels: Sequence[KernelCases]
) -> dict[str, tuple[DType, ...]]:
    """For each export that promotes, the dtypes that it takes."""
    exports = [k.export for k in kernels if k.rules.promotion != "none" and k.op.arity > 1]
    if not exports:
        return {}
    every = [k for k in exported_kernels(context, *dtypes_for(context.job)) if k.export in exports]
    taken = supported_kernels(context, every)
    return {export: tuple(k.dtype for k in taken if k.export == export) for export in exports}


def _dialect_cases(
    supported: Sequence[KernelCases], partners: Mapping[str, Sequence[DType]]
) -> Iterator[Case]:
    """Those that only a dialect asks for."""
    for kernel in supported:
        if kernel.rules.strides:
            yield from view_cases(kernel)
        yield from mixed_cases(kernel, partners.get(kernel.export, ()))


def run(context: SuiteContext, part: str) -> Iterator[Outcome]:
    _require_views(context)
    yield from _run_exports(context, part)
    share, batch = share_and_batch(part)
    if not (share.start or batch):  # The dtype's first part.
        yield from casts.run(context, dtype_of(part))
    if runtime := onnx_runtime(context.lib.exports):
        from crossrig.suites.broadcast import onnx_nodes

        yield from onnx_nodes.run(context, runtime, dtype_of(part), *share_and_batch(part))


def _require_views(context: SuiteContext) -> None:
    dialect, lib = context.job.dialect, context.lib
    if TAKES_VIEWS not in lib.raw.exports and any(dialect.rules(x).strides for x in lib.exports):
        raise InputError(
            "`strides = true` needs views, which this artifact's runner is too old to take. "
            "Rebuild it."
        )


def _run_exports(context: SuiteContext, part: str) -> Iterator[Outcome]:
    job, exported = context.job, exported_kernels(context, dtype_of(part))
    if not any(context.may_run(kernel.prefix) for kernel in exported):
        return iter(())
    supported = supported_kernels(context, exported)
    key = tuple(each.key for each in exported), tuple(each.key for each in supported)
    depth, (share, batch) = _depth(job, max(len(supported), 1)), share_and_batch(part)
    kernels = [kernel for kernel in exported[share] if context.may_run(kernel.prefix)]
    supported = [kernel for kernel in supported[share] if context.may_run(kernel.prefix)]
    if batch:
        seeded = (kernel.seeded(_LONG_BATCH_SIZE, job.seed, batch) for kernel in supported)
        return context.run_cases(itertools.chain.from_iterable(seeded))
    small, large = _small_cases(job, depth, kernels, supported), _large_cases(depth, supported)
    partners = _partners(context, supported)
    of_dialect = _dialect_cases(supported, partners)
    if job.profile == "long":  # Its parts are too large to keep.
        extras = (case for kernel in supported for case in kernel.extras(depth))
        return context.run_cases(itertools.chain(small, large, extras, of_dialect))
    # Large cases are quicker to make than to read from a disk.
    batches = [
        KeptCases(key, lambda: small, lasting=True),
        KeptCases(("large", key), lambda: large),
    ]
    if partners or any(kernel.rules.strides for kernel in supported):
        batches.append(KeptCases(("dialect", key, *partners.items()), lambda: of_dialect))
    # Under emulation they would double the run's time, and plain code works alike on every CPU.
    may_differ = context.cell.has_own_code or any(map(is_prebuilt, job.subjects))
    if job.subjects and (may_differ or not context.device.emulated):
        batches.append(KeptCases(("extras", key), lambda: _extras(depth, supported)))
    return context.run_kept(*batches)
