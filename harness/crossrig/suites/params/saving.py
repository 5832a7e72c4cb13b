"""Files that a device saves: judged on the host, then loaded by other devices."""

import functools
from collections.abc import Iterator, Mapping
from typing import cast

from crossrig.calls.device import Library
from crossrig.cases.case import Case, judge
from crossrig.cases.crash_budget import crash_budget_for
from crossrig.cases.suite import Job, SuiteContext
from crossrig.core.dtypes import Array
from crossrig.core.errors import Crashed, DeviceLost, DeviceUnavailable, Timeout, ToolchainMissing
from crossrig.params import save_param_dict
from crossrig.suites.params.expectations import Saves
from crossrig.suites.params.layouts import LAYOUTS
from crossrig.suites.params.loading import (
    beyond_limits,
    case_id,
    load_case,
    probe_loader,
    topics_of,
)
from crossrig.suites.params.samples import Sample, Samples
from crossrig.suites.params.support import Probe, Support, probe_support

EXPORT = "save_params_tvm"
TVM = LAYOUTS["tvm"]
MOST_PEERS = 4
"""All the others of the built-in lab. More would make a large lab's work grow as its square."""


def _save_case(sample: Sample, *, optional: bool = False) -> Case:
    tensors = cast(Mapping[str, Array], sample.items)
    return Case(
        case_id("tvm-save", sample.kind, sample.category, sample.label),
        EXPORT,
        tensors,
        Saves(tensors, optional or beyond_limits(TVM, tensors)),
        sample.kind,
        sample.category,
        tensors,
        lambda items: _save_case(sample._replace(items=items), optional=optional),
        covers=topics_of(tensors),
    )


def probe_saver(probe: Probe) -> Support:
    """No dtype can be made up for a saver, so its loader tells which ones the subject knows."""

    @functools.cache
    def known() -> list[str]:
        return probe_loader(probe, TVM).kinds if TVM.export in probe.exports else list(TVM.kinds)

    return probe_support(
        probe,
        TVM.kinds,
        lambda items: _save_case(Sample("", "", items)),
        lambda kind, _: kind not in known(),
    )


def save_cases(samples: Samples) -> Iterator[Case]:
    offered = samples.support.kinds
    for sample in samples:
        yield _save_case(sample, optional=bool(sample.kind) and sample.kind not in offered)


def saved_by_peers(context: SuiteContext) -> list[tuple[Sample, bytes]]:
    """The files that other devices saved rightly.

    A wrong one is that device's failure, which its own cases report. Loading it here would put
    the blame on this one.
    """
    saved = []
    for peer in context.peers[:MOST_PEERS]:
        try:
            with context.peer(peer) as lib:
                if not {EXPORT, TVM.export} <= set(lib.exports):
                    break
                saved += _saved_by(lib, peer, context.job)
        except (Crashed, DeviceLost, DeviceUnavailable, Timeout, ToolchainMissing):
            context.note(f"loaded no params saved by {peer}, where the subject could not be run")
    return saved


def _saved_by(lib: Library, peer: str, job: Job) -> list[tuple[Sample, bytes]]:
    samples, saved = Samples(job, probe_saver(Probe(job, lib))), []
    for kind in samples.support.kinds:
        sample = Sample(f"from-{peer}", "exchange", {"w": samples.row(kind, 17, peer)}, kind)
        case = _save_case(sample)
        (reply,) = crash_budget_for(job, lib).probe(lib, [case])
        if not reply.error and not judge(case.expect, reply):
            saved.append((sample, reply.arrays[0].tobytes()))
    return saved


def exchange_cases(saved: list[tuple[Sample, bytes]], loader: Support) -> Iterator[Case]:
    for sample, file in saved:
        # A saver may write an older TVM's codes, which no loader has to know.
        if sample.kind in loader.kinds and file == save_param_dict(sample.items):
            yield load_case(TVM, "little", sample, file)
