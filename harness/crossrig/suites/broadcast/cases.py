"""The cases for one op and dtype: every class of shape, size and value, crossed."""

import functools
import itertools
import math
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from crossrig.cases.case import (
    MANY_ELEMENTS,
    Case,
    Expectation,
    Refuses,
    Survives,
    Topic,
    size_topics,
)
from crossrig.cases.compare import is_float, is_nan
from crossrig.cases.dialect import STANDARD, Rules
from crossrig.cases.operator import Operator, all_operators, broadcasts
from crossrig.core.dtypes import Array, DType
from crossrig.suites.broadcast import fitting, seeded, shapes, values
from crossrig.suites.broadcast.expect import Computes
from crossrig.suites.broadcast.ops import C_DIVISION
from crossrig.suites.broadcast.shapes import MAX_RANK, Layout, Pair

T = TypeVar("T")

_BOOL = np.dtype(bool)
_BROADCASTING = Topic("an operand that is broadcast", "broadcast=none")
_TAILS = Topic(f"an odd number of elements over {MANY_ELEMENTS}")
_VERY_LONG = Topic("a tensor of over 1,000 elements", "max_elements=N")
_NAN = Topic("a NaN operand", "nan=unspecified")
_TILING = Topic("an operand that is tiled", "broadcast=second-to-first")


@dataclass(frozen=True)
class Depth:
    """How much each op and dtype gets."""

    every: int = 1
    """Use every Nth shape of each class. Each op starts at its own offset."""
    large: int = len(shapes.LARGE)
    huge: bool = False
    seeded: int = 12


@functools.cache
def _arrange(pairs: tuple[Pair, ...], arity: int) -> list[Layout]:
    """Each shape of each pair at each operand."""
    orders = {1: ["a", "b"], 2: ["ab", "ba"], 3: ["abb", "bab", "bba", "baa", "aba", "aab"]}[arity]
    layouts = (tuple(pair[letter == "b"] for letter in order) for pair in pairs for order in orders)
    return list(dict.fromkeys(layouts))


class _Description(NamedTuple):
    text: str
    """As it reads in a case's id."""
    valid: bool
    tiled: bool
    topics: tuple[Topic, ...]


@functools.cache
def _describer(rules: Rules) -> Callable[[Layout], _Description | None]:
    return functools.lru_cache(maxsize=32768)(functools.partial(_describe, rules))


def _describe(rules: Rules, layout: Layout) -> _Description | None:
    """None if the dialect leaves the layout out."""
    if not rules.allows(layout):
        return None
    text = "".join(f"[{','.join(map(str, shape))}]" for shape in layout)
    if (result := rules.result_shape(layout)) is None:
        return _Description(text, False, False, ())
    size, tiled = math.prod(result), rules.broadcast == "repeat" and not broadcasts(layout)
    stretched = size > 1 and any(math.prod(shape) < size for shape in layout)
    topics = [_TILING] * (size > 0) if tiled else [_BROADCASTING] * stretched
    topics += [_TAILS] * (size > MANY_ELEMENTS and size % 2 == 1) + [_VERY_LONG] * (size > 1000)
    return _Description(text, True, tiled, (*size_topics(size), *topics))


class KernelCases:
    """Makes the cases of one op and dtype."""

    def __init__(
        self,
        op: Operator,
        dtype: DType,
        quirks: tuple[str, ...] = (),
        reference: bool = False,
        rules: Rules = STANDARD,
        export: str = "",
    ) -> None:
        self.op, self.dtype, self._quirks, self._reference = op, dtype, quirks, reference
        self.dtype_name: str = dtype.name
        self.export, self.rules = export or op.name, rules
        self._standard, self._describe = rules == STANDARD, _describer(rules)
        self._tiles = rules.broadcast == "repeat" and op.arity > 1
        self.prefix = f"{self.export}/{self.dtype_name}/"
        self.least_rank = 0
        """Operands get leading 1s up to this rank, for a subject that takes no lower one."""
        self._pools = [values.pool(dtype, op.style, side) for side in range(min(op.arity, 2))]
        if op.arity == 3:
            self._pools.insert(0, values.pool(_BOOL, "plain", 2))
        self._two_valued = op.arity < 3 and (
            dtype == _BOOL or op.style in ("compare", "truth") or op.ufunc in ("maximum", "minimum")
        )
        self._offset = zlib.crc32(self.prefix.encode())
        self._names = ["x"] if op.arity == 1 else ["condition", "a", "b"][-op.arity :]

    @property
    def key(self) -> Hashable:
        """Equal for two kernels that make the same cases."""
        return self.prefix, self._quirks, self._reference, self.least_rank, self.rules

    def in_dtype(self, dtype: DType) -> "KernelCases":
        """The same export, for operands that are promoted to that dtype."""
        op = all_operators()["divide"] if self.op is C_DIVISION and is_float(dtype) else self.op
        return KernelCases(op, dtype, self._quirks, self._reference, self.rules, self.export)

    def probe(self, rank: int) -> Iterator[Case]:
        """The plainest case of a rank, if the dialect has one."""
        extent = 2 if self.rules.holds((2,) * rank) else 1
        operands = self._operands(((extent,) * rank,) * self.op.arity, rank)
        return self._cases("each rank", operands, pad=False)

    def probes(self) -> list[Case]:
        return [case for rank in range(MAX_RANK + 1) for case in self.probe(rank)]

    def cases(self, depth: Depth, seed: int) -> Iterator[Case]:
        return itertools.chain(self.small_cases(depth, seed), self.large_cases(depth))

    def small_cases(self, depth: Depth, seed: int) -> Iterator[Case]:
        for category, pairs in shapes.CLASSES.items():
            layouts = _arrange(self._sample(pairs, depth), self.op.arity)
            yield from self._shaped(category, layouts)
            if self._two_valued and depth.every == 1 and category not in ("zero", "incompatible"):
                yield from self._further_draws(category, layouts)
        if self.op.arity == 3:
            triples = self._sample(shapes.THREE_WAY, depth)
            orders = (order for each in triples for order in itertools.permutations(each))
            yield from self._shaped("three shapes", orders)
        for category, pairs in fitting.TILINGS.items() if self._tiles else ():
            layouts = [self._first_and_rest(pair) for pair in pairs]
            yield from self._shaped(category, layouts)
            if self._two_valued and category != "tiled, large":
                yield from self._shaped(category, layouts, draw=1)
        if self.rules.broadcast == "outer" and self.op.arity > 1:
            yield from self._shaped("first axes aligned", _arrange(shapes.MIRRORED, self.op.arity))
        yield from self._changing_dimension()
        yield from self._special_tables(depth)
        yield from self._special_scalars(depth)
        yield from self._hazards(depth)
        yield from self.seeded(depth.seeded, seed)

    def extras(self, depth: Depth) -> Iterator[Case]:
        """The layouts that `cases` leaves out for their cost."""
        yield from self._shaped("rank 4", _arrange(shapes.RANK_4, self.op.arity))
        done = set(self._fitted(map(self._in_order, shapes.LARGE[: depth.large])))
        layouts = dict.fromkeys(self._fitted(map(self._in_order, shapes.LARGE)))
        yield from self._shaped("large", [each for each in layouts if each not in done])

    def small_pairs(self) -> Iterator[Case]:
        """Every pair of small shapes, valid or not."""
        pairs: Iterable[Layout] = itertools.product(
            shapes.SMALL_SHAPES, repeat=min(self.op.arity, 2)
        )
        if self.op.arity == 3:
            pairs = ((pair[turn % 2], *pair) for turn, pair in enumerate(pairs))
        yield from self._shaped("small pairs", pairs)
        if self._tiles:
            yield from self._shaped(
                "small tilings", map(self._first_and_rest, fitting.small_tilings(4))
            )

    def huge(self, category: str, count: int) -> Iterator[Case]:
        for case in self._shaped(category, map(self._in_order, shapes.HUGE[:count])):
            case.timeouts = 5
            yield case

    def seeded(self, count: int, seed: int, batch: int = 0) -> Iterator[Case]:
        """Random shapes up to rank 8, holding ordinary, special and arbitrary values."""
        for turn, layout in enumerate(seeded.layouts(self.op.arity, count, seed, batch)):
            layouts = {"seeded": self._fit(layout)}
            if self._tiles:
                rng, first = (
                    np.random.default_rng([seed % 2**64, batch, turn]),
                    layouts["seeded"][0],
                )
                first = (*first[:-1], first[-1] * int(rng.integers(2, 5))) if first else first
                pair = first, fitting.random_tiling(rng, first)
                layouts["seeded, tiled"] = self._first_and_rest(pair)
            for category, each in layouts.items():
                operands = seeded.operands(self.dtype, self.op.style, each, seed, batch, turn)
                yield from self._cases(category, operands, f"{seed}.{batch}.{turn}")

    def rebuild(self, source: Mapping[str, Array]) -> Case:
        operands = tuple(source.values())
        if self.rules.allows([each.shape for each in operands]):
            for case in self._cases("shrunk", operands):
                return case
        raise ValueError("the dialect leaves these operands out")

    def plain_case(self, category: str, operands: tuple[Array, ...], label: str) -> Case | None:
        """The case with these operands, fitted to the dialect. None if it has no one answer."""
        case = next(self._cases(category, operands, label), None)
        return case if case and isinstance(case.expect, Computes) else None

    def ordinary_operands(self, pairs: tuple[Pair, ...]) -> Iterator[tuple[Array, ...]]:
        """For each pair of shapes, in each order."""
        for turn, layout in enumerate(self._fitted(_arrange(pairs, self.op.arity))):
            yield self._operands(layout, turn)

    def _sample(self, entries: Sequence[T], depth: Depth) -> tuple[T, ...]:
        return tuple(entries[self._offset % min(depth.every, len(entries)) :: depth.every])

    def _in_order(self, pair: Pair) -> Layout:
        if self.op.arity == 1:
            return (np.broadcast_shapes(*pair),)
        return (pair[1], *pair)[-self.op.arity :]

    def _first_and_rest(self, pair: Pair) -> Layout:
        return (pair[0], *[pair[1]] * (self.op.arity - 1))

    def _fit(self, layout: Layout) -> Layout:
        return layout if self._standard else fitting.fit_layout(self.rules, layout)

    def _fitted(self, layouts: Iterable[Layout]) -> Iterable[Layout]:
        """Two that differ under NumPy's rules may be one under the dialect's."""
        return layouts if self._standard else dict.fromkeys(map(self._fit, layouts))

    def _cases(
        self, category: str, operands: tuple[Array, ...], label: str = "", pad: bool = True
    ) -> Iterator[Case]:
        """One as a rule, and none if the dialect leaves the shapes out."""
        given = operands
        if not self._standard:
            given = fitting.fit_operands(self.rules, operands)
            if given is not operands:  # Two cases may now have the same shapes.
                label += "".join(f"/{each.size}" for each in operands)
            operands = fitting.fit_values(self.rules, self.op, given)
        described = self._describe(tuple([operand.shape for operand in operands]))
        if described is None:
            return
        if self.least_rank and pad:
            operands = fitting.with_rank(self.rules, operands, self.least_rank)
        name = f"{self.prefix}{category}/{described.text}{label and '/'}{label}"
        yield self._case(
            name, category, operands, self._expectation(operands, described), described
        )
        if self._must_refuse(given) and described.valid:
            operands = fitting.with_rank(self.rules, given, self.least_rank)
            refusal = Refuses("an integer divisor of 0")
            yield self._case(f"{name}/by 0", "division by zero", operands, refusal, described)

    def _must_refuse(self, operands: tuple[Array, ...]) -> bool:
        return (
            self.rules.division_by_zero == "error"
            and self.op.style == "divisor"
            and self.dtype.kind in "biu"
            and operands[0].size > 0
            and bool((operands[-1] == 0).any())
        )

    def _expectation(self, operands: tuple[Array, ...], described: _Description) -> Expectation:
        if not described.valid:
            shown = tuple(str(operand.shape) for operand in operands)
            what = f"shapes {' and '.join(shown)}, which do not broadcast"
            return Refuses(what, shown if self._reference else ())
        if self.op.style == "power" and self.dtype.kind == "i" and (operands[1] < 0).any():
            return Survives()  # NumPy raises for a negative power of an integer.
        keeps_rank, judges_nan = self.rules.keeps_rank, self.rules.nan == "numpy"
        outer = self.rules.broadcast == "outer"
        return Computes(
            self.op.name, operands, self._quirks, described.tiled, keeps_rank, judges_nan, outer
        )

    def _case(
        self,
        name: str,
        category: str,
        operands: tuple[Array, ...],
        expect: Expectation,
        described: _Description,
    ) -> Case:
        source = dict(zip(self._names, operands, strict=True))
        case = Case(name, self.export, operands, expect, self.dtype_name, category, source)
        case.rebuild, case.covers = self.rebuild, described.topics
        if category == "special fill" and is_float(self.dtype) and is_nan(operands[-1]).any():
            case.covers += (_NAN,)
        return case

    def _operands(self, layout: Layout, turn: int) -> tuple[Array, ...]:
        operands = [each.take(shape, turn) for each, shape in zip(self._pools, layout, strict=True)]
        if self.op.arity == 2 and (operands[0].size == 1) != (operands[1].size == 1):
            side = int(operands[1].size == 1)
            operands[side] = values.pivot(self.op, self.dtype, side).reshape(layout[side])
        return tuple(operands)

    def _shaped(self, category: str, layouts: Iterable[Layout], draw: int = 0) -> Iterator[Case]:
        label = str(draw or "")
        for turn, layout in enumerate(self._fitted(layouts)):
            operands = self._operands(layout, turn + 101 * draw)
            yield from self._cases(category, operands, label)
            if self.op.arity == 3 and operands[0].size == 1:
                inverse = np.asarray(~operands[0]), *operands[1:]
                yield from self._cases(category, inverse, f"inverse{label}")

    def _further_draws(self, category: str, layouts: Iterable[Layout]) -> Iterator[Case]:
        """Where a result has only two possible values, a wrong one is right half the time."""
        for turn, layout in enumerate(self._fitted(layouts)):
            operands = self._operands(layout, turn)
            if other := values.with_other_end(self.op, operands):
                yield from self._cases(category, other, "other end")
            if 1 < np.broadcast(*operands).size <= 16:
                for draw in (1, 2):
                    yield from self._cases(
                        category, self._operands(layout, turn + 101 * draw), str(draw)
                    )

    def _valued(self, category: str, first: Array, second: Array, label: str) -> Iterator[Case]:
        """Gives two arrays of values to an op of any arity."""
        if self.op.arity == 1:
            yield from self._cases(category, (first,), label)
        elif self.op.arity == 2:
            yield from self._cases(category, (first, second), label)
        else:
            condition = self._pools[0].take(np.broadcast_shapes(first.shape, second.shape), 0)
            yield from self._cases(category, (condition, first, second), label)
            yield from self._cases(
                category, (np.asarray(~condition), first, second), f"{label}/inverse"
            )

    def _changing_dimension(self) -> Iterator[Case]:
        """Like calls in a row, for a kernel that keeps its plan from the last one."""
        for turn, (a, b) in enumerate([(2, 2), (1, 2), (2, 2), (2, 1), (1, 1), (3, 1)]):
            operands = self._operands(self._fit(self._in_order(((a, 4), (b, 4)))), turn)
            yield from self._cases("changing dimension", operands, str(turn))

    def _specials(self) -> tuple[Array, Array]:
        style = self.op.style
        return values.specials(self.dtype, style, 0), values.specials(self.dtype, style, 1)

    def _special_tables(self, depth: Depth) -> Iterator[Case]:
        """Every pair of special values, through each kind of loop."""
        a, b = (np.resize(each, max(each.size, 19)) for each in self._specials())
        rows, columns = np.meshgrid(a, b, indexing="ij")
        tables = {
            "2-d": (rows, columns),
            "outer": (a[:, None], b),
            "outer, turned": (a, b[:, None]),
            "row": (rows, b),
            "row first": (a, columns.T.copy()),
            "column": (rows.T.copy(), b[:, None]),
            "column first": (a[:, None], columns),
            "rank 3": (a[:, None, None], np.stack([b, b[::-1]])),
            "rank 5": (np.stack([a, a[::-1]])[:, None, :, None, None], b[:, None, None, None]),
        }
        if self._tiles and self.op.arity == 2:
            tables["tiled"] = np.repeat(a, b.size), b
            tables["tiled rows"] = np.repeat(a, b.size)[:, None], b[:, None]
        chosen = [("flat", (rows.ravel(), columns.ravel()))]
        chosen += self._sample(list(tables.items()), depth)
        for label, (first, second) in chosen:
            yield from self._valued("special values", first, second, label)
        if self.op.style == "power" and self.dtype.kind == "i":
            yield from self._cases("special values", (a, -np.ones_like(a)), "negative")

    def _special_scalars(self, depth: Depth) -> Iterator[Case]:
        """Each special value alone, against all of them and some ordinary ones."""
        specials = self._specials()
        for side in range(min(self.op.arity, 2)):
            ordinary = values.pool(self.dtype, self.op.style, 1 - side).take((17,), side)
            others = np.concatenate([specials[1 - side], ordinary])
            for index in self._sample(range(specials[side].size), depth):
                single = specials[side][index : index + 1].reshape((1,) * (index % 2))
                first, second = (others, single) if side else (single, others)
                yield from self._valued("special scalar", first, second, str(index))

    def _hazards(self, depth: Depth) -> Iterator[Case]:
        """One pair of values all along a loop, so that its body and its tail both meet it."""
        layouts = _arrange(self._sample(shapes.FILLS, depth), min(self.op.arity, 2))
        layouts = [
            *self._fitted(layouts),
            *fitting.TILED_FILLS * (self._tiles and self.op.arity == 2),
        ]
        for label, pair in values.hazards(self.dtype, self.op.style):
            for layout in layouts:
                first, second = np.full(layout[0], pair[0]), np.full(layout[-1], pair[1])
                yield from self._valued("special fill", first, second, label)

    def large_cases(self, depth: Depth) -> Iterator[Case]:
        chosen = shapes.LARGE[: depth.large]
        if depth.every > 1:  # One kernel in four gets one.
            chosen = shapes.LARGE[self._offset % (4 * len(shapes.LARGE)) :][:1]
        yield from self._shaped("large", dict.fromkeys(map(self._in_order, chosen)))
        if depth.huge:
            yield from self.huge("huge", len(shapes.HUGE))
