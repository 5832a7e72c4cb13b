"""Files that a loader must refuse, and odd ones that it must survive."""

import math
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from crossrig.cases.case import Case, Refuses
from crossrig.cases.suite import Job
from crossrig.diagnosis.causes import TRUNCATED_32, Cause, damage_accepted
from crossrig.suites.params.expectations import Damaged, Misordered, Odd, Traced
from crossrig.suites.params.layouts.base import UNKNOWN, Damage, Harm, Layout, TensorEntry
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
    "padded size": "a tensor whose size is just short of overflowing",
    "length": "a length or offset that points outside the file",
}

_AT_RANK = r", at rank \1"
_HUGE = 2**48
"""Wrong only above 32 bits, and too large for a loader that allocates before it checks."""


_OVERFLOW = Cause(
    "accepted-overflow",
    "damage is accepted: a shape whose size overflows",
    "Check each multiplication that leads to a tensor's size, as with __builtin_mul_overflow.",
    "pointer_bits",
)
_PADDING_OVERFLOW = Cause(
    "accepted-padded-size",
    "damage is accepted: a size that overflows only once it is rounded up to an alignment",
    "Hold the size against the bytes left before rounding it up, since that can give 0.",
    "pointer_bits",
)

TryFile = Callable[[bytes], bool]


def _cause(
    damage: Damage, siblings: Mapping[str, bytes], cut: bytes, accepts: TryFile
) -> Cause | None:
    """Which check is missing, should the loader accept this file. Like files tell."""
    field, _, excess = damage.label.rpartition("plus-2^")
    wraps_32, outside = (siblings.get(f"{field}plus-2^{bits}") for bits in (32, 16))
    if wraps_32 and outside and excess != "16":
        return TRUNCATED_32 if accepts(wraps_32) and not accepts(outside) else None
    if not damage.overflows:
        return None
    if accepts(cut):  # It holds no size against the file's, so no overflow is to blame.
        return damage_accepted("cut")
    if accepts(damage.overflows[0]):
        return damage_accepted("size")
    padded = damage.harm == "padded size" and not any(map(accepts, damage.overflows[1:]))
    return _PADDING_OVERFLOW if padded else _OVERFLOW


def damaged_cases(
    layout: Layout, job: Job, samples: Samples, loads: TryFile, accepts: TryFile, narrow: bool
) -> Iterator[Case]:
    """`loads` tries a whole file on the subject: damage counts only in one that loads.

    `accepts` tries a damaged one. `narrow` is for a 32-bit device.
    """

    def refusals(kind: str, made: Iterator[Damage], whole: Sequence[TensorEntry]) -> Iterator[Case]:
        strict, damage = loads(layout.encode(whole)), list(made)
        siblings = {each.label: each.file for each in damage}
        cut = layout.encode(whole, padded=False)[:-1]
        for each in damage:
            label, harm, file, plain, _ = each
            limited = harm == "size" and layout.rules.max_elements
            what = f"{_WHAT[harm]} ({re.sub('-of-(.)$', _AT_RANK, label)})"
            expect = Damaged(what) if plain and strict and not limited else Refuses(what)
            if cause := _cause(each, siblings, cut, accepts):
                expect = Traced(what, _cause=cause)
            name = case_id(layout.name, kind, harm, label)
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
        yield from refusals(kind, _padded_sizes(layout, samples, whole[0], narrow), whole)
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


def _every_cut(layout: Layout, entries: Sequence[TensorEntry]) -> Iterator[Damage]:
    """A loader that reads zeros past a cut in a header may see an unknown dtype there."""
    file = layout.encode(entries, padded=False)
    data_start = len(file) - len(entries[-1].data)
    for at in range(len(file)):
        yield Damage(f"at-{at}", "cut", file[:at], plain=at >= data_start)
    if layout.states_sizes:  # or the end of the file is padding
        file = layout.encode([], spaces=0)
        for at in range(len(file)):
            yield Damage(f"no-tensors-at-{at}", "cut", file[:at])


def _lying_neighbour(layout: Layout, entries: Sequence[TensorEntry]) -> Iterator[Damage]:
    for at, entry in enumerate(entries):

        def encode(liar: TensorEntry, at: int = at) -> bytes:
            return layout.encode([*entries[:at], liar, *entries[at + 1 :]])

        for damage in _wrong_shapes(layout, entry, encode):
            if layout.states_sizes or damage.harm != "size" or entry is entries[-1]:
                yield damage._replace(label=f"tensor-{at}/{damage.label}")


def _of_one_kind(layout: Layout, samples: Samples, row: TensorEntry) -> Iterator[Damage]:
    kind, ranks = row.kind, sorted(samples.support.ranks[row.kind])

    def entry(shape: tuple[int, ...]) -> TensorEntry:
        return layout.entries({"w": samples.tensor(kind, shape)})[0]

    file = layout.encode([row], padded=False)
    for lost in sorted({1, min(value_bytes(kind), len(row.data)), len(row.data)}):
        yield Damage(f"last-{lost}-bytes", "cut", file[:-lost], plain=True)
    yield from _wrong_shapes(layout, row, lambda liar: layout.encode([liar]))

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
        plainer = (_with(layout, empty, (*leading, 64, 64 * columns)),)
        for label, extent in {"2^32": math.isqrt(_HUGE), "2^64": 2**32}.items():
            file = _with(layout, empty, (*leading, extent, extent))
            yield Damage(f"product-wraps-{label}-of-{rank}", "size", file, overflows=plainer)
        file = _with(layout, whole, (*leading, rows + _HUGE, columns))
        yield Damage(f"rows-plus-2^48-of-{rank}", "size", file, overflows=plainer)


def _padded_sizes(
    layout: Layout, samples: Samples, row: TensorEntry, narrow: bool
) -> Iterator[Damage]:
    """Sizes just short of 2^32 and 2^64 bytes, which become 0 when they are rounded up.

    On a 64-bit device, a loader that allocates before it checks would really get the 4 GiB.
    """
    quant, block = quant_of(row.kind), block_values(row.kind)
    width = quant.bytes if quant else value_bytes(row.kind)

    def claiming(first: int, *others: int) -> bytes:
        *leading, last = first, *others
        size = math.prod([*leading, last]) * width
        # With no data, or a loader could refuse the file for its trailing bytes.
        empty = row._replace(data=b"")
        return layout.encode([empty.lying(shape=(*leading, last * block), size=size)])

    for bits in (32, 64) if samples.thorough and narrow else (64,):
        count, half = (2**bits - 1) // width, 2 ** (bits // 2 - 2)
        shapes = [(count,), (count, 1)]
        if not quant:  # 16 bytes short, with no dimension that is large by itself
            shapes += [(half + 1, (half - 1) * 16 // width), (half + 1, half - 1, 16 // width)]
            shapes += [(1, *shapes[-1])]
        for extents in shapes:
            if len(extents) in samples.support.ranks[row.kind] and extents[-1] * block < 2**63:
                # One that is too large by far less, and one that wraps before it is rounded up.
                ones = (1,) * (len(extents) - 1)
                plainer = [claiming(2**13, *ones)]
                plainer += [claiming(count + 1, *ones)] * (extents[0] == count and not quant)
                label = f"short-of-2^{bits}/{'x'.join(map(str, extents))}"
                yield Damage(label, "padded size", claiming(*extents), overflows=plainer)


def _with(layout: Layout, entry: TensorEntry, shape: tuple[int, ...]) -> bytes:
    return layout.encode([entry.lying(shape=shape)])


def _wrong_shapes(
    layout: Layout, entry: TensorEntry, encode: Callable[[TensorEntry], bytes]
) -> Iterator[Damage]:
    if not entry.shape:
        return
    *leading, extent = entry.shape
    size, width = len(entry.data), value_bytes(entry.kind)

    def with_extent(value: int, **lies: int) -> bytes:
        return encode(entry.lying(shape=(*leading, value), **lies))

    yield Damage("negated", "negative dimension", with_extent(-extent))
    yield Damage("minus-1", "negative dimension", with_extent(-1))
    yield Damage("top-bit", "negative dimension", with_extent(extent - 2**63))
    longer = with_extent(extent + 64 * block_values(entry.kind))  # past any padding
    yield Damage("dimension-plus-2^48", "size", with_extent(extent + _HUGE), overflows=(longer,))
    if width > 2:
        file = with_extent(extent + 2**64 // width)
        yield Damage("bytes-wrap-2^64", "size", file, overflows=(longer,))
    if not layout.states_sizes:
        yield Damage("shape-too-large", "size", longer, plain=True)
        if entry.kind in QUANTISED:
            yield Damage("part-of-a-block", "size", with_extent(extent - 1))
        return
    yield Damage("size-negated-too", "negative dimension", with_extent(-extent, size=-size))
    yield Damage("shape-too-large", "size", with_extent(extent + 1), plain=True)
    yield Damage("shape-too-small", "size", with_extent(extent - 1), plain=True)
    yield Damage("no-data", "size", encode(entry._replace(data=b"")))
    for excess in sorted({-width, -1, 1, width}):
        data = (bytes(entry.data) + bytes(width))[: size + excess]
        yield Damage(f"data{excess:+}", "size", encode(entry._replace(data=data)), plain=True)
    for label, excess in {"+1": 1, "-1": -1, "-plus-2^32": 2**32, "-plus-2^63": 2**63}.items():
        yield Damage(f"field{label}", "size", encode(entry.lying(size=size + excess)))


def _oddities(
    layout: Layout, job: Job, samples: Samples, entries: Sequence[TensorEntry]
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
