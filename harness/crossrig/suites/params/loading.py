"""Valid files for a loader."""

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from crossrig.calls.files import Sparse
from crossrig.cases.case import Case, Topic, size_topics
from crossrig.core.dtypes import Array
from crossrig.core.errors import CallError
from crossrig.params.tvm import OLD_BOOL
from crossrig.suites.params.blocks import in_order
from crossrig.suites.params.expectations import Loads
from crossrig.suites.params.layouts.base import UNKNOWN, Layout
from crossrig.suites.params.samples import NAMES, ParamsSample, Samples
from crossrig.suites.params.support import FormatProbe, Support, plain_shape, probe_support
from crossrig.suites.params.values import Blocks, Item, arbitrary
from crossrig_devices.targets import ByteOrder

MOST_TENSORS = 1000


def case_id(*parts: str) -> str:
    return "/".join(filter(None, parts)).replace(" ", "-")


def beyond_limits(layout: Layout, items: Mapping[str, Item]) -> bool:
    """Whether a subject could fairly have set a limit below this. It may then refuse."""
    return len(items) > MOST_TENSORS or any(
        len(name.encode()) > layout.most_name_bytes
        or len(item.shape) > layout.most_rank
        or max(item.shape, default=0) >= 2**31
        for name, item in items.items()
    )


def topics_of(items: Mapping[str, Item]) -> tuple[Topic, ...]:
    return size_topics(max((math.prod(item.shape) for item in items.values()), default=0))


def load_case(
    layout: Layout,
    order: ByteOrder,
    sample: ParamsSample,
    file: bytes | Array | Sparse | None = None,
    *,
    optional: bool = False,
) -> Case:
    """`order` is the device's. `file` stands in for the layout's usual way to write the sample."""
    arrays, blocks, quants = {}, {}, {}
    for name, item in sample.items.items():
        arrays[name] = item.values() if isinstance(item, Blocks) else item
        if isinstance(item, Blocks):
            blocks[name] = in_order(item.quant, item.data, "little", order)
            quants[name] = item.quant.name
    case = Case(
        case_id(layout.name, sample.kind, sample.category, sample.label),
        layout.export,
        (layout.argument(layout.encode(layout.entries(sample.items)) if file is None else file),),
        Loads(
            arrays,
            blocks=blocks,
            optional=optional or beyond_limits(layout, sample.items),
            quants=quants,
            byteorder=order,
            keeps_rank=layout.rules.keeps_rank,
            named=layout.has_names,
            loads_as=layout.rules.loads_as,
        ),
        sample.kind,
        sample.category,
        arrays,
        covers=topics_of(sample.items),
    )
    if file is None and not blocks:
        case.rebuild = functools.partial(_reload, layout, order, sample, optional)
    return case


def _reload(
    layout: Layout,
    order: ByteOrder,
    sample: ParamsSample,
    optional: bool,
    items: Mapping[str, Array],
) -> Case:
    """Shrinking stays within the dialect."""
    kept = sample._replace(items=items) if layout.holds(items) else sample
    return load_case(layout, order, kept, optional=optional)


def probe_loader(probe: FormatProbe, layout: Layout) -> Support:
    @functools.cache
    def reasons_for_unknown() -> set[str]:
        files = []
        for rank in (1, 2, 4):
            item = arbitrary(
                "float32", plain_shape("float32", rank, layout.rules.max_elements), 0, ""
            )
            (entry,) = layout.entries({"w0": item})
            if layout.holds({"w0": item}):
                files.append(layout.encode([entry._replace(kind=UNKNOWN)]))
        errors = [probe.error(layout.export, (layout.argument(file),)) for file in files]
        return {_wording(error.reason) for error in errors if isinstance(error, CallError)}

    return probe_support(
        probe,
        layout,
        lambda items: load_case(layout, "little", ParamsSample("", "", items)),
        lambda _, reason: _wording(reason) in reasons_for_unknown(),
    )


def _wording(reason: str) -> str:
    """An error without the numbers and type names in it."""
    return re.sub(r"[<>|][a-zA-Z]\d+|[A-Z0-9_]+", "", reason)


def valid_cases(layout: Layout, order: ByteOrder, samples: Samples) -> Iterator[Case]:
    offered = samples.support.kinds
    for sample in samples:
        declined = bool(sample.kind) and sample.kind not in offered
        yield load_case(layout, order, sample, optional=declined)
    for kind in samples.deep_kinds():
        yield from _addresses(layout, order, samples, kind)
        for turn in ("first", "second", "third"):
            sample = ParamsSample(turn, "loaded again", {"w": samples.row(kind, 6)}, kind)
            yield load_case(layout, order, sample)
    if layout.format == "tvm" and "bool" in offered:
        yield _old_bool(layout, order, samples)
    if offered:
        if layout.has_columns:
            yield from _by_columns(layout, order, samples)
        names = ("z/a", NAMES["non-ascii"], "m")
        items = {name: samples.row(offered[0], 3 + at) for at, name in enumerate(names)}
        if not layout.holds(items):
            items = {"m": items["m"]}
        for label, file, optional in layout.dialects(layout.entries(items)):
            sample = ParamsSample(label, "dialects", items, offered[0])
            yield load_case(layout, order, sample, file, optional=optional)


def _by_columns(layout: Layout, order: ByteOrder, samples: Samples) -> Iterator[Case]:
    """A loader may refuse Fortran's order. It may not take the columns for rows."""
    for kind in samples.deep_kinds():
        for rank in sorted({1, 2, 3}.intersection(samples.support.ranks[kind])):
            items = {"w": samples.tensor(kind, samples.support.plain(kind, rank))}
            file = layout.encode(layout.entries(items), by_columns=True)
            sample = ParamsSample(f"rank-{rank}", "Fortran order", items, kind)
            case = load_case(layout, order, sample, file, optional=True)
            assert isinstance(case.expect, Loads)
            yield replace(case, expect=replace(case.expect, _by_columns=True))


def _addresses(layout: Layout, order: ByteOrder, samples: Samples, kind: str) -> Iterator[Case]:
    """Bytes reach a subject at an odd address, and an array at an aligned one. Starting from
    that, these put the data at every remainder, for the paths that test its alignment."""

    def aligned(label: str, items: Mapping[str, Item], file: bytes) -> Case:
        sample = ParamsSample(label, "addresses", items, kind)
        return load_case(layout, order, sample, np.frombuffer(file, np.uint8))

    def encode(items: Mapping[str, Item]) -> bytes:
        return layout.encode(layout.entries(items), spaces=0)

    item = samples.row(kind, 35)
    start = len(encode({"": item})) - len(layout.entries({"": item})[0].data)
    remainders: Sequence[int] = range(8) if layout.states_sizes else [0]  # GGUF aligns its data
    for remainder in remainders:
        items = {"w" * ((remainder - start - 1) % 32 + 1): item}
        if layout.holds(items):
            yield aligned(f"aligned-plus-{remainder}", items, encode(items))
    counts = (64, 16, 8, 33, 31, 17, 15, 9, 7, 3, 1)
    items = {f"w{at}": samples.row(kind, count) for at, count in enumerate(counts)}
    if layout.holds(items):
        yield aligned("aligned-sizes", items, layout.encode(layout.entries(items)))


def _old_bool(layout: Layout, order: ByteOrder, samples: Samples) -> Case:
    """Up to TVM 0.22 a bool was a 1-bit uint, in a byte of its own."""
    items = {"w": samples.row("bool", 19)}
    file = layout.last_lying(layout.entries(items), dtype=OLD_BOOL)
    sample = ParamsSample("before-0.23", "dialects", items, "bool")
    return load_case(layout, order, sample, file, optional=True)
