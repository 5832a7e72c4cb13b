"""The sets of valid tensors that loaders and savers get. docs/reference/params.md lists them.

Every class is crossed with every kind that the subject offers, so a fault that is confined to one
of each never depends on chance.
"""

import random
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from crossrig.cases.suite import Job
from crossrig.suites.params import values
from crossrig.suites.params.steered import STEERED, steered_items
from crossrig.suites.params.support import RARE, Support, allowed_ranks, in_blocks, plain_shape
from crossrig.suites.params.values import Item

_ONE_OF_EACH_PATH = {"bool", "int8", "bfloat16", "float32", "int64", "complex64", "Q4_0", "Q6_K"}
"""The reference runtime moves all dtypes of a width with one piece of code. Nothing of the sort is
assumed of a user's subject."""
_ONE_VECTOR_AND_A_TAIL = (16, 17)

NAMES = {
    "empty": "",
    "non-ascii": "wé重🙂",
    "long": "layer." * 49 + "weight",
}
_MORE_NAMES = {
    "space": " a b ",
    "two-bytes": "é",
    "three-bytes": "重み",
    "four-bytes": "🙂",
    "extreme-bytes": "\x80\xff\u07ff\u0800\uffff\U0010ffff",
    "long-non-ascii": "重" * 100,
    "path": "../a/b:c.0",
    "format": "%s%n%d",
    "quotes": "a\"b\\c'\\",
    "json": '{"a":[1,2]},',
    "control": "a\nb\tc\r\b\f\x01\x7f",
    "markup": "</script><b>&",
}
_LIKE_NAMES = {
    "prefixes": ("ab", "a", "abc", ""),
    "letter-case": ("w", "W"),
    "normal-forms": ("\u00e9", "e\u0301"),
    "late-difference": ("x" * 62 + "b", "x" * 62 + "a"),
    "later-difference": ("x" * 300 + "b", "x" * 300 + "a"),
    "header-words": ("shape", "dtype", "data_offsets", "__metadata__x", "__meta", "_"),
}


class ParamsSample(NamedTuple):
    label: str
    category: str
    items: Mapping[str, Item]
    kind: str = ""
    """Empty if it mixes kinds."""


def around(*boundaries: int) -> list[int]:
    return sorted({each + step for each in boundaries for step in (-1, 0, 1)} - {-1, 0})


class Samples:
    """The same for one job and one support, on any device."""

    def __init__(self, job: Job, support: Support) -> None:
        self.support = support
        self._job, self._seed = job, job.seed
        self._long = job.profile == "long"
        self.thorough = self._long or bool(job.subjects)

    def tensor(self, kind: str, shape: tuple[int, ...], label: str = "") -> Item:
        return values.arbitrary(kind, shape, self._seed, f"{kind}{shape}{label}")

    def row(self, kind: str, count: int, label: str = "") -> Item:
        return self.tensor(kind, self.support.shape(kind, count), label)

    def deep_kinds(self) -> list[str]:
        """Those that meet every class. The others meet each rank, special values and two sizes."""
        return [kind for kind in self.support.kinds if self.thorough or kind in _ONE_OF_EACH_PATH]

    def __iter__(self) -> Iterator[ParamsSample]:
        """Each once, since a dialect may make two the same."""
        layout, seen = self.support.layout, set()
        for sample in self._all():
            key = sample.kind, sample.category, sample.label
            pointless = sample.category == "names" and not layout.has_names
            if key not in seen and not pointless and layout.holds(sample.items):
                seen.add(key)
                yield sample

    def _all(self) -> Iterator[ParamsSample]:
        for kind in self.support.ranks:  # offered or not, so that what is declined gets counted
            for rank in sorted(allowed_ranks(self.support.layout, kind)):
                yield self._one(kind, "ranks", self.support.plain(kind, rank))
        for kind in self.support.kinds:
            yield from self._special_values(kind)
        for kind in self.deep_kinds():
            yield from self._edge_shapes(kind)
            yield from self._neighbours(kind)
            yield from self._sizes(kind)
        for kind in self.support.kinds:
            if kind not in self.deep_kinds():
                for count in _ONE_VECTOR_AND_A_TAIL:
                    yield self._one(kind, "boundary sizes", self.support.shape(kind, count))
        if self.support.kinds:  # or a file of no tensors would pass a subject that loads nothing
            yield from self._names(self.support.kinds[0])
            yield from self._counts(self.support.kinds[0])
            yield from self._mixed()
            yield from self._steered()

    def _steered(self) -> Iterator[ParamsSample]:
        ranks = self.support.ranks
        for number, items in enumerate(steered_items(self._job, self.support.layout.format)):
            if all(item.ndim in ranks.get(values.kind_of(item), ()) for item in items.values()):
                kind = values.kind_of(next(iter(items.values())))
                yield ParamsSample(str(number), STEERED, items, kind)

    def _one(self, kind: str, category: str, shape: tuple[int, ...]) -> ParamsSample:
        label = "x".join(map(str, shape)) or "0-d"
        return ParamsSample(label, category, {"w": self.tensor(kind, shape)}, kind)

    def _special_values(self, kind: str) -> Iterator[ParamsSample]:
        if rank := len(self.support.shape(kind, 1)):
            for label, item in values.special(kind, thorough=self.thorough).items():
                most = self.support.layout.rules.max_elements
                kept = values.with_rank(values.first_values(item, most) if most else item, rank)
                yield ParamsSample(label, "special values", {"w": kept}, kind)

    def _edge_shapes(self, kind: str) -> Iterator[ParamsSample]:
        ranks = sorted(rank for rank in self.support.ranks[kind] if rank)
        shapes = []
        for rank in ranks if self.thorough else ranks[:3]:
            plain = plain_shape("float32", rank)
            shapes += [(*plain[:at], 0, *plain[at + 1 :]) for at in range(rank)]
            shapes += [(0,) * rank, (1,) * rank]
            if 1 < rank < 5:
                shapes += [(1,) * (rank - 1) + (7,), (7,) + (1,) * (rank - 1), (3,) * rank]
                shapes += [(257,) + (1,) * (rank - 2) + (3,)]
        if wide := [rank for rank in ranks if rank > 1]:
            # Valid files in which a dimension does not fit 16, 31 or 32 bits.
            for extent in (2**16 + 1, 2**31 + 1, 2**32 + 1):
                ones = (1,) * (wide[0] - 2)
                shapes += [(*ones, 0, extent), (extent, *ones, 0)][: 1 + self.thorough]
        if ranks[-1:] == [8]:
            shapes += [(2, *(1,) * (rank - 2), 3) for rank in (9, 32)]
        for shape in dict.fromkeys(shapes):
            yield self._one(kind, "edge shapes", in_blocks(kind, shape))

    def _sizes(self, kind: str) -> Iterator[ParamsSample]:
        """Both sides of each vector width, page and likely chunk, in values and in bytes."""
        if not self.support.shape(kind, 1):
            return
        block = values.block_values(kind)
        unit = block * values.value_bytes(kind)
        powers = [2**bits for bits in range(13) if 2**bits * block <= 4096]
        small = around(6, 12, *powers) if self.thorough else around(*powers[1:7], 4096 // unit)
        for count in small:
            yield self._one(kind, "boundary sizes", self.support.shape(kind, count))
        if not self.thorough:
            yield self._one(kind, "large sizes", self.support.shape(kind, 2**16 // block + 1))
            return
        counts = {
            *around(2**16 // block, 2**16 // unit),
            *(2**bits // block for bits in (13, 14, 15)),
        }
        if kind not in RARE or self._long:
            counts.update([2**20 // unit, 2**20 // unit + 1])
        if self._long:
            counts.update(around(2**18 // unit, 2**20 // unit, 2**20 // block), [2**24 // unit + 1])
        for count in sorted(counts - set(small)):
            yield self._one(kind, "large sizes", self.support.shape(kind, count))

    def _neighbours(self, kind: str) -> Iterator[ParamsSample]:
        """One tensor's place, name or size must not disturb the next."""
        for label, counts in {
            "odd-sizes": (3, 1, 5, 2, 17, 7),
            "same-size": (4, 4, 4),
            "empty-first": (0, 3),
            "empty-between": (3, 0, 0, 2),
            "empty-last": (3, 0),
        }.items():
            items = {f"w{at}": self.row(kind, count, str(at)) for at, count in enumerate(counts)}
            yield ParamsSample(label, "several tensors", items, kind)
        ranks = sorted(self.support.ranks[kind])
        shapes = [self.support.plain(kind, rank) for rank in ranks if rank < 5]
        items = {
            f"w{at}": self.tensor(kind, shape) for at, shape in enumerate(shapes[::-1] + shapes)
        }
        yield ParamsSample("mixed-ranks", "several tensors", items, kind)
        for label, name in NAMES.items():
            yield ParamsSample(label, "names", {name: self.row(kind, 3)}, kind)

    def _names(self, kind: str) -> Iterator[ParamsSample]:
        lengths = around(8, 16, 32, 64, 128, 256, 512, 1024, 4096, 2**16)
        if most := self.support.layout.rules.max_name_bytes:
            lengths += [min(most, 2**16)]
        text = "".join(f"{at}." for at in range(15_000))
        for label, names in {
            **{label: (name,) for label, name in _MORE_NAMES.items()},
            **{f"{length}-bytes": (text[:length],) for length in [*lengths, 1000]},
            **{f"{label}-between": ("z", name, "a") for label, name in NAMES.items()},
            **_LIKE_NAMES,
        }.items():
            items = {name: self.row(kind, 3, str(at)) for at, name in enumerate(names)}
            yield ParamsSample(label, "names", items, kind)

    def _counts(self, kind: str) -> Iterator[ParamsSample]:
        counts = [0, 2, *around(8, 16, 32, 64), 257]
        if self.thorough:
            counts += [127, 128, 129, 255, 256, 1000, 1025]
        if most := self.support.layout.rules.max_tensors:
            counts += [min(most, 4097)]
        for count in counts + [4097, 2**16 + 1] * self._long:
            items = {f"p{at}": self.row(kind, 1 + at % 3, str(at)) for at in range(count)}
            yield ParamsSample(str(count), "tensor counts", items, kind)

    def _mixed(self) -> Iterator[ParamsSample]:
        kinds = self.support.kinds
        for label, order in {"every-dtype": kinds, "every-dtype-backwards": kinds[::-1]}.items():
            yield ParamsSample(label, "mixed dtypes", {kind: self.row(kind, 3) for kind in order})
        first = kinds[0]
        for kind in self.deep_kinds()[1:]:
            items = {"a": self.row(first, 3), "b": self.row(kind, 5), "c": self.row(first, 2)}
            yield ParamsSample(f"{kind}-between", "mixed dtypes", items)
        rng, full = random.Random(self._seed), not self.support.layout.rules.empty_tensors
        for number in range(2000 if self._long else 20):
            items = {}
            for at in range(rng.randint(1, 6)):
                kind = rng.choice(kinds)
                rank = rng.choice(self.support.ranks[kind])
                most = max(2, round((2000 / values.block_values(kind)) ** (1 / max(rank, 1))))
                shape = tuple(rng.randint(rng.random() > 0.05 or full, most) for _ in range(rank))
                name = "".join(rng.choices("abc._é重", k=rng.randint(0, 12))) + str(at)
                items[name] = self.tensor(kind, in_blocks(kind, shape), name)
            yield ParamsSample(str(number), "seeded", items)
