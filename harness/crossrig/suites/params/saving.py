"""Files that a device saves: judged on the host, then loaded by other devices."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, cast

from crossrig.calls.device import Library
from crossrig.calls.wire import Keyword
from crossrig.cases.case import Case, judge
from crossrig.cases.crash_budget import crash_budget_for
from crossrig.cases.suite import Job, SuiteContext
from crossrig.core.dtypes import Array
from crossrig.diagnosis.peers import PeerSilent, ask_peer
from crossrig.params import save_param_dict
from crossrig.suites.params.expectations import Saves
from crossrig.suites.params.layouts import FORMATS, exported, loaders
from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.loading import (
    beyond_limits,
    case_id,
    load_case,
    probe_loader,
    topics_of,
)
from crossrig.suites.params.samples import Sample, Samples
from crossrig.suites.params.support import Probe, Support, probe_support
from crossrig.suites.params.values import QUANTISED

TVM = FORMATS["tvm"]
MOST_PEERS = 4
"""All the others of the built-in lab. More would make a large lab's work grow as its square."""


def savers(format: str, job: Job, lib: Library) -> Iterator[Layout]:
    """The format as each of the subject's savers must write it."""
    for export in exported(lib, f"save_params_{format}"):
        layout = FORMATS[format].bound(export, job, lib.device.target.byteorder)
        layout.name = f"{format}-save{'-path' * layout.by_path}"
        layout.kinds = tuple(kind for kind in layout.kinds if kind not in QUANTISED)
        yield layout


def save_case(layout: Layout, sample: Sample, *, optional: bool = False) -> Case:
    tensors = cast(Mapping[str, Array], sample.items)
    args: Any = tensors
    if layout.by_path:
        args = layout.argument(None), *(Keyword(*each) for each in tensors.items())
    native = layout.rules.file_byte_order == "native"
    expect = Saves(
        tensors,
        optional or beyond_limits(layout, tensors),
        layout.format,
        layout.byteorder if native else None,
        layout.rules.keeps_rank,
    )
    return Case(
        case_id(layout.name, sample.kind, sample.category, sample.label),
        layout.export,
        args,
        expect,
        sample.kind,
        sample.category,
        tensors,
        functools.partial(_resave, layout, sample, optional),
        covers=topics_of(tensors),
    )


def _resave(layout: Layout, sample: Sample, optional: bool, items: Mapping[str, Array]) -> Case:
    """Shrinking stays within the dialect."""
    kept = sample._replace(items=items) if layout.holds(items) else sample
    return save_case(layout, kept, optional=optional)


def probe_saver(probe: Probe, layout: Layout) -> Support:
    """No dtype can be made up for a saver, so its loader tells which ones the subject knows."""

    @functools.cache
    def known() -> list[str]:
        order = probe.lib.device.target.byteorder
        for export in exported(probe.lib, FORMATS[layout.format].export):
            return probe_loader(probe, FORMATS[layout.format].bound(export, probe.job, order)).kinds
        return list(layout.kinds)

    return probe_support(
        probe,
        layout,
        lambda items: save_case(layout, Sample("", "", items)),
        lambda kind, _: kind not in known(),
    )


def save_cases(layout: Layout, samples: Samples) -> Iterator[Case]:
    offered = samples.support.kinds
    for sample in samples:
        yield save_case(layout, sample, optional=bool(sample.kind) and sample.kind not in offered)


def saved_by_peers(context: SuiteContext) -> list[tuple[Sample, bytes]]:
    """The TVM files that other devices saved rightly.

    A wrong one is that device's failure, which its own cases report. Loading it here would put
    the blame on this one.
    """
    saved: list[tuple[Sample, bytes]] = []
    for peer in context.peers[:MOST_PEERS]:
        try:
            saved += ask_peer(context, peer, functools.partial(_saved_by, context, peer))
        except PeerSilent:
            context.note(f"loaded no params saved by {peer}, where the subject could not be run")
    return saved


def _saved_by(context: SuiteContext, peer: str, lib: Library) -> list[tuple[Sample, bytes]]:
    job = context.job
    saver = next(savers(TVM.format, job, lib), None)
    if not saver or not exported(lib, TVM.export):
        return []
    offered = Samples(job, probe_saver(Probe(job, lib, context.batch), saver))
    samples = [
        Sample(f"from-{peer}", "exchange", {"w": offered.row(kind, 17, peer)}, kind)
        for kind in offered.support.kinds
    ]
    cases = [save_case(saver, sample) for sample in samples]
    replies = crash_budget_for(job, lib).probe(lib, cases)
    return [
        (sample, reply.arrays[0].tobytes())
        for sample, case, reply in zip(samples, cases, replies, strict=True)
        if not reply.error and not judge(case.expect, reply)
    ]


def exchange_cases(context: SuiteContext, saved: list[tuple[Sample, bytes]]) -> Iterator[Case]:
    for layout in loaders(TVM, context.job, context.lib):
        kinds = probe_loader(Probe(context.job, context.lib, context.batch), layout).kinds
        for sample, file in saved:
            # A saver may write an older TVM's codes, which no loader has to know.
            usual = layout.byteorder == "little" and file == save_param_dict(sample.items)
            if usual and sample.kind in kinds and layout.holds(sample.items):
                yield load_case(layout, "little", sample, file)
