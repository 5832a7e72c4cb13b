"""Files that a device saves: judged on the host, for the five public formats."""

import functools
from collections.abc import Iterator, Mapping
from typing import cast

from crossrig.calls.device import Library
from crossrig.calls.files import PATH_SUFFIX
from crossrig.calls.wire import Arguments, Keyword
from crossrig.cases.case import Case
from crossrig.cases.suite import Job
from crossrig.core.dtypes import Array
from crossrig.suites.params.expectations import Saves
from crossrig.suites.params.layouts import FORMATS, exported
from crossrig.suites.params.layouts.base import Layout, file_argument
from crossrig.suites.params.loading import (
    beyond_limits,
    case_id,
    probe_loader,
    topics_of,
)
from crossrig.suites.params.samples import ParamsSample, Samples
from crossrig.suites.params.support import FormatProbe, Support, probe_support
from crossrig.suites.params.values import QUANTISED


def savers(format: str, job: Job, lib: Library) -> Iterator[Layout]:
    """The format as each of the subject's savers must write it."""
    for export in exported(lib, f"save_params_{format}"):
        layout = FORMATS[format].bound(export, job, lib.device.target.byteorder)
        layout.name = f"{format}-save{'-path' * layout.by_path}"
        layout.kinds = tuple(kind for kind in layout.kinds if kind not in QUANTISED)
        yield layout


def save_arguments(export: str, suffix: str, tensors: Mapping[str, Array]) -> Arguments:
    if not export.endswith(PATH_SUFFIX):
        return tensors
    return file_argument(export, suffix, None), *(Keyword(*named) for named in tensors.items())


def save_case(layout: Layout, sample: ParamsSample, *, optional: bool = False) -> Case:
    tensors = cast(Mapping[str, Array], sample.items)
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
        save_arguments(layout.export, layout.suffix, tensors),
        expect,
        sample.kind,
        sample.category,
        tensors,
        functools.partial(_resave, layout, sample, optional),
        covers=topics_of(tensors),
    )


def _resave(
    layout: Layout, sample: ParamsSample, optional: bool, items: Mapping[str, Array]
) -> Case:
    """Shrinking stays within the dialect."""
    kept = sample._replace(items=items) if layout.holds(items) else sample
    return save_case(layout, kept, optional=optional)


def probe_saver(probe: FormatProbe, layout: Layout) -> Support:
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
        lambda items: save_case(layout, ParamsSample("", "", items)),
        lambda kind, _: kind not in known(),
    )


def save_cases(layout: Layout, samples: Samples) -> Iterator[Case]:
    offered = samples.support.kinds
    for sample in samples:
        yield save_case(layout, sample, optional=bool(sample.kind) and sample.kind not in offered)
