"""Files that a loader must refuse, and odd ones that it must survive."""

import math
import random
from collections.abc import Callable, Iterator, Sequence

from crossrig.cases.case import Case, Refuses
from crossrig.cases.suite import Job
from crossrig.suites.params.expectations import Damaged, Misordered, Odd
from crossrig.suites.params.layouts.base import UNKNOWN, Damage, Entry, Harm, Layout
from crossrig.suites.params.loading import case_id
from crossrig.suites.params.samples import Samples
from crossrig.suites.params.support import allowed_ranks
from crossrig.suites.params.values import QUANTISED, block_values, quant_of, value_bytes

ODDITIES = "oddities"
HEADER_ORDER = "header order"

_WHAT: dict[Harm, str] = {
    "cut": "a file that is cut short",
    "magic": "a file with a wrong magic number",
    "counts": "a file whose counts disagree",
    "negative dimension": "a tensor with a negative dimension",
    "size": "a tensor whose size disagrees with its shape",
    "padded size": "a tensor whose size overflows only once it is rounded up to an alignment",
    "length": "a length or offset that points outside the file",
}

_HUGE = 2**48
"""Wrong only above 32 bits, and too large for a loader that allocates before it checks."""


def damaged_cases(
    layout: Layout, job: Job, samples: Samples, loads: Callable[[bytes], bool]
) -> Iterator[Case]:
    """`loads` tries a file on the subject: damage counts only in one that loads when whole."""

    def refusals(kind: str, damage: Iterator[Damage], whole: Sequence[Entry]) -> Iterator[Case]:
        strict = loads(layout.encode(whole))
        for label, harm, file, plain in damage:
            limited = harm == "size" and layout.rules.max_elements
            expect = (Damaged if plain and strict and not limited else Refuses)(_WHAT[harm])
            # Whether it counts as padded depends on the subject, and a case's name must not.
            name = case_id(layout.name, kind, harm.removeprefix("padded "), label)
            yield Case(name, layout.export, (layout.argument(file),), expect, kind, harm)

    if not samples.support.kinds:
        return
    first = samples.support.kinds[0]
    items = {
        "w": samples.row(first, 3),
        "b" if layout.rules.max_name_bytes else "bias": samples.row(first, 2),
    }
    entries = layout.entries(items)
    if not layout.holds(items) or not loads(layout.encode(entries)):
        entries = entries[:1]
    yield from refusals("", _every_cut(layout, entries), entries)
    yield from refusals("", layout.damage(entries), entries)
    if len(entries) > 1:
        yield from refusals("", _lying_neighbour(layout, entries), entries)
    for kind in samples.deep_kinds():
        whole = layout.entries({"w": samples.row(kind, 5)})
        yield from refusals(kind, _of_one_kind(layout, samples, whole[0]), whole)
        yield from refusals(kind, _padded_sizes(layout, samples, whole[0], loads), whole)
    for label, file in _oddities(layout, job, samples, entries):
        name = case_id(layout.name, ODDITIES, label)
        yield Case(name, layout.export, (layout.argument(file),), Odd(), category=ODDITIES)


def misordered_cases(layout: Layout, samples: Samples) -> Iterator[Case]:
    """A rank or dtype that is read in the wrong byte order looks like one that is not offered."""
    for kind, offered in samples.support.ranks.items():
        for rank in sorted(
            set(allowed_ranks(layout, kind)).intersection(range(5)).difference(offered)
        ):
            shape = samples.support.plain(kind, rank)
            (entry,) = layout.entries({"w": samples.tensor(kind, shape)})
            for fields, file in layout.misordered(entry):
                name = case_id(layout.name, HEADER_ORDER, kind, f"rank-{rank}", fields)
                expect = Misordered(fields, shape)
                yield Case(
                    name, layout.export, (layout.argument(file),), expect, kind, HEADER_ORDER
                )


def _every_cut(layout: Layout, entries: Sequence[Entry]) -> Iterator[Damage]:
    """A loader that reads zeros past a cut in a header may see an unknown dtype there."""
    file = layout.encode(entries, padded=False)
    data_start = len(file) - len(entries[-1].data)
    for at in range(len(file)):
        yield Damage(f"at-{at}", "cut", file[:at], plain=at >= data_start)
    if layout.states_sizes:  # or the end of the file is padding
        file = layout.encode([], spaces=0)
        for at in range(len(file)):
            yield Damage(f"no-tensors-at-{at}", "cut", file[:at])


def _lying_neighbour(layout: Layout, entries: Sequence[Entry]) -> Iterator[Damage]:
    for at, entry in enumerate(entries):
        for label, harm, liar, plain in _wrong_shapes(layout, entry):
            if layout.states_sizes or harm != "size" or entry is entries[-1]:
                file = layout.encode([*entries[:at], liar, *entries[at + 1 :]])
                yield Damage(f"tensor-{at}/{label}", harm, file, plain)


def _of_one_kind(layout: Layout, samples: Samples, row: Entry) -> Iterator[Damage]:
    kind, ranks = row.kind, sorted(samples.support.ranks[row.kind])

    def entry(shape: tuple[int, ...]) -> Entry:
        return layout.entries({"w": samples.tensor(kind, shape)})[0]

    file = layout.encode([row], padded=False)
    for lost in sorted({1, min(value_bytes(kind), len(row.data)), len(row.data)}):
        yield Damage(f"last-{lost}-bytes", "cut", file[:-lost], plain=True)
    for label, harm, liar, plain in _wrong_shapes(layout, row):
        yield Damage(label, harm, layout.encode([liar]), plain)

    others = {"0-d": entry(())} if 0 in ranks else {}
    if row.shape:
        others["large"] = entry(samples.support.shape(kind, 4100 // block_values(kind)))
        if layout.states_sizes and layout.rules.empty_tensors:
            others["empty"] = entry(samples.support.shape(kind, 0))
    for label, other in others.items():
        yield Damage(label, "cut", layout.encode([other], padded=False)[:-1])
        if layout.states_sizes:
            data = b"" if label == "0-d" else bytes(other.data) + bytes(value_bytes(kind))
            yield Damage(label, "size", layout.encode([other._replace(data=data)]))
            yield Damage(f"{label}-field", "size", layout.encode([other.lying(size=len(data))]))

    wide = [rank for rank in ranks if rank > 1]
    for rank in sorted({*wide[:1], *wide[-1:]}) if samples.thorough else wide[:1]:
        whole = entry(samples.support.plain(kind, rank))
        *leading, rows, columns = whole.shape
        for at in range(rank):
            shape = (*whole.shape[:at], -whole.shape[at], *whole.shape[at + 1 :])
            yield Damage(f"axis-{at}-of-{rank}", "negative dimension", _with(layout, whole, shape))
        both = _with(layout, whole, (*leading, -rows, -columns))
        yield Damage(f"two-of-{rank}", "negative dimension", both)
        empty = whole._replace(data=b"")
        for label, shape in {"before": (-1, 0), "after": (0, -columns)}.items():
            file = _with(layout, empty, (*leading, *shape))
            yield Damage(f"{label}-zero-of-{rank}", "negative dimension", file)
        for label, extent in {"2^32": math.isqrt(_HUGE), "2^64": 2**32}.items():
            file = _with(layout, empty, (*leading, extent, extent))
            yield Damage(f"product-wraps-{label}-of-{rank}", "size", file)
        file = _with(layout, whole, (*leading, rows + _HUGE, columns))
        yield Damage(f"rows-plus-2^48-of-{rank}", "size", file)


def _padded_sizes(
    layout: Layout, samples: Samples, row: Entry, loads: Callable[[bytes], bool]
) -> Iterator[Damage]:
    """Sizes just short of 2^32 and 2^64 bytes, which become 0 when they are rounded up."""
    quant, block = quant_of(row.kind), block_values(row.kind)
    width = quant.bytes if quant else value_bytes(row.kind)

    def claiming(extents: tuple[int, ...]) -> bytes:
        shape = (*extents[:-1], extents[-1] * block)
        return layout.encode([row.lying(shape=shape, size=math.prod(extents) * width)])

    for bits in (32, 64) if samples.thorough else (64,):
        count, half = (2**bits - 1) // width, 2 ** (bits // 2 - 2)
        shapes = [(count,), (count, 1)]
        if not quant:  # 16 bytes short, with no dimension that is large by itself
            shapes += [(half + 1, (half - 1) * 16 // width), (half + 1, half - 1, 16 // width)]
            shapes += [(1, *shapes[-1])]
        for extents in shapes:
            if len(extents) in samples.support.ranks[row.kind] and extents[-1] * block < 2**63:
                # A loader that takes a size well short of the limit has a plainer fault.
                plainer = loads(claiming((extents[0] - 2**13, *extents[1:])))
                label = f"short-of-2^{bits}/{'x'.join(map(str, extents))}"
                yield Damage(label, "size" if plainer else "padded size", claiming(extents))


def _with(layout: Layout, entry: Entry, shape: tuple[int, ...]) -> bytes:
    return layout.encode([entry.lying(shape=shape)])


def _wrong_shapes(layout: Layout, entry: Entry) -> Iterator[tuple[str, Harm, Entry, bool]]:
    if not entry.shape:
        return
    *leading, extent = entry.shape
    size, width = len(entry.data), value_bytes(entry.kind)

    def with_extent(value: int) -> Entry:
        return entry.lying(shape=(*leading, value))

    yield "negated", "negative dimension", with_extent(-extent), False
    yield "minus-1", "negative dimension", with_extent(-1), False
    yield "top-bit", "negative dimension", with_extent(extent - 2**63), False
    yield "dimension-plus-2^48", "size", with_extent(extent + _HUGE), False
    if width > 2:
        yield "bytes-wrap-2^64", "size", with_extent(extent + 2**64 // width), False
    if not layout.states_sizes:
        longer = extent + 64 * block_values(entry.kind)  # past any padding
        yield "shape-too-large", "size", with_extent(longer), True
        if entry.kind in QUANTISED:
            yield "part-of-a-block", "size", with_extent(extent - 1), False
        return
    yield "size-negated-too", "negative dimension", with_extent(-extent).lying(size=-size), False
    yield "shape-too-large", "size", with_extent(extent + 1), True
    yield "shape-too-small", "size", with_extent(extent - 1), True
    yield "no-data", "size", entry._replace(data=b""), False
    for excess in sorted({-width, -1, 1, width}):
        data = (bytes(entry.data) + bytes(width))[: size + excess]
        yield f"data{excess:+}", "size", entry._replace(data=data), True
    for label, excess in {"+1": 1, "-1": -1, "-plus-2^32": 2**32, "-plus-2^63": 2**63}.items():
        yield f"field{label}", "size", entry.lying(size=size + excess), False


def _oddities(
    layout: Layout, job: Job, samples: Samples, entries: Sequence[Entry]
) -> Iterator[tuple[str, bytes]]:
    yield from layout.oddities(entries)
    whole, last = layout.encode(entries), entries[-1]
    yield "trailing-byte", whole + b"\0"
    yield "twice-over", whole * 2
    yield "same-name", layout.encode([last, last])
    yield "unknown-dtype", layout.encode([last._replace(kind=UNKNOWN)])
    for label, name in {"not-utf8": b"\xff\xfe", "half-a-letter": b"a\xe9", "nul": b"a\0b"}.items():
        yield f"name-{label}", layout.encode([last._replace(name=name)])
    for rank in (65, 1000) if layout.rules.max_rank is None else ():
        yield (
            f"{rank}-dimensions",
            _with(layout, last, (1,) * (rank - len(last.shape)) + last.shape),
        )
    if "bool" in samples.support.kinds:
        (flags,) = layout.entries({"w": samples.row("bool", 3)})
        yield "bool-of-2", layout.encode([flags._replace(data=b"\2" * len(flags.data))])
    rng = random.Random(job.seed)
    for number in range(2000 if job.profile == "long" else 0):
        file = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            file[rng.randrange(len(file))] = rng.choice([0, 1, 0x80, 0xFF, rng.randrange(256)])
        yield f"seeded-{number}", bytes(file)
