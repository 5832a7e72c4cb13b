"""The classes of shape. Each pair is listed once, and run in both orders."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

Shape = tuple[int, ...]
Pair = tuple[Shape, Shape]
Layout = tuple[Shape, ...]
"""A shape for each operand."""

MAX_RANK = 8

SMALL_SHAPES: list[Shape] = [
    shape for rank in range(4) for shape in itertools.product(range(4), repeat=rank)
]
"""Every shape up to rank 3 with dimensions 0 to 3."""


def _unordered(pairs: Iterable[Pair]) -> list[Pair]:
    return list({frozenset(pair): pair for pair in pairs}.values())


def _patterns(output: Shape, with_ones: bool) -> Iterator[Pair]:
    """Each way to reach `output`: on each axis either operand may be 1, or lack it if it leads."""
    choices = [[(n, n), (1, n), (n, 1), *([(1, 1)] if with_ones else [])] for n in output]
    for axes in itertools.product(*choices):
        first, second = zip(*axes, strict=True)
        yield first, second
        for lead in range(1, len(output)):
            if set(second[:lead]) == {1}:
                yield first, second[lead:]


def _high_rank(rank: int) -> Iterator[Pair]:
    full = (2, 3, 2, 2, 3, 2, 2, 3)[-rank:]

    def keep(axes: Sequence[int], source: Shape = full) -> Shape:
        return tuple(n if axis in axes else 1 for axis, n in enumerate(source))

    even, odd = range(0, rank, 2), range(1, rank, 2)
    yield keep(even, (2,) * rank), keep(odd, (2,) * rank)
    yield keep(odd), keep(even)[1:] if rank % 2 else keep(even)
    yield full, keep([1])[1:] if rank % 2 else keep([1])
    yield full, keep(range(1, rank))
    yield full, [full[-1:], keep([0]), (), full[-2:], keep(range(rank - 1))][rank - 4]


def _with_one_changed(rank: int, axis: int) -> Pair:
    return (2,) * rank, tuple(3 if each == axis else 2 for each in range(rank))


def _along(length: int) -> list[Pair]:
    """The loops that fast paths are written for: against a scalar, a row and a column."""
    single: Shape = () if length % 2 else (1,)
    return [((length,), single), ((2, length), (length,)), ((2, length), (2, 1))]


_POWERS_OF_TWO = [2**power for power in range(2, 13)]
_LENGTHS = sorted(
    {2, 6, 12, 24, 48, 100, 1000} | {n + d for n in _POWERS_OF_TWO for d in (-1, 0, 1)}
)

# fmt: off
CLASSES: dict[str, list[Pair]] = {
    "rank 0": [
        ((), ()), ((), (1,)), ((), (1, 1)), ((), (2,)), ((), (7,)), ((), (3, 5)), ((), (3, 4, 5)),
    ],
    "one element": [
        ((1,), (1,)), ((1,), (1, 1)), ((1, 1), (1, 1, 1)), ((1,), (1,) * MAX_RANK), ((2,), (1,)),
        ((7,), (1,)), ((7,), (1, 1)), ((3, 5), (1, 1, 1)),
    ],
    "zero": [
        ((0,), (1,)), ((0,), (0,)), ((0,), ()), ((0, 3), (1, 3)), ((0, 3), (3,)), ((3, 0), (3, 1)),
        ((3, 0), (0,)), ((0, 1), (1, 3)), ((1, 0), (3, 1)), ((0, 1), (1, 0)), ((0,), (3, 1)),
        ((2, 0, 3), (2, 1, 3)), ((2, 0, 3), (2, 0, 3)), ((0, 2, 3), (1,)),
        ((2, 1, 2, 1, 0), (1, 2, 1, 2, 1)),
    ],
    "rank 2": _unordered([((2, 4), (1, 4)), ((2, 4), (2, 4)), *_patterns((5, 7), True)]),
    "rank 3": _unordered([
        *_patterns((3, 4, 5), False),
        ((3, 1, 5), (3, 1, 1)), ((3, 1, 5), (1, 1, 5)), ((3, 4, 1), (4, 1)), ((1, 4, 5), (4, 5)),
    ]),
    "equal sizes": [
        ((4, 4), (4,)), ((4, 4), (4, 1)), ((4, 1), (4,)), ((4, 1), (1, 4)), ((3, 3, 3), (3, 1)),
        ((3, 3, 1), (3, 3)), ((3, 1, 4), (4, 3, 1, 1)), ((2, 1, 3), (1, 2, 3)),
    ],
    "high rank": [pair for rank in range(4, MAX_RANK + 1) for pair in _high_rank(rank)],
    "length": [((n,), (n,)) for n in _LENGTHS],
    "length, broadcast": [
        *(pair for n in (3, 8, 16, 17, 33, 64, 255, 256, 257, 1025) for pair in _along(n)),
        ((16,), ()), ((17,), (1,)), ((4097,), ()), ((17, 1), (1, 17)), ((16, 1), (1, 16)),
        ((17, 3), (3,)), ((257, 2), (257, 1)), ((2, 257, 2), (2, 1, 2)), ((3, 1, 17), (2, 1)),
        # For loops that take several rows at a time, or count them in a byte.
        ((15, 35), (35,)), ((15, 35), (15, 1)), ((15, 1), (35,)), ((257, 3), (3,)),
    ],
    "incompatible": [
        ((20,), (15,)), ((4,), (2,)), ((2,), (3,)), ((0,), (2,)), ((258,), (2,)), ((17,), (16,)),
        ((2, 3), (3, 2)), ((6,), (2, 3)), ((2, 3), (2,)), ((2, 3), (4, 3)), ((3, 2), (3, 4)),
        ((2, 1), (3, 4)), ((1, 2), (3, 4)), ((0, 2), (0, 3)), ((2, 0), (3, 0)), ((0, 3), (2, 3)),
        ((2, 3, 4), (2, 2, 4)), ((2, 3, 4), (3, 3, 4)), ((2, 3, 4), (2, 4)),
        _with_one_changed(4, 0), _with_one_changed(5, 0), _with_one_changed(6, 3),
        _with_one_changed(MAX_RANK, 0), _with_one_changed(MAX_RANK, MAX_RANK - 1),
    ],
}

MIRRORED = tuple(dict.fromkeys(
    (first[::-1], second[::-1])
    for pairs in CLASSES.values() for first, second in pairs
    if len(first) != len(second) and first and second
))
"""For a rule that aligns shapes at their first axis: each pair that leaves an axis out."""

RANK_4 = tuple(_unordered(_patterns((2, 3, 4, 5), False)))

FILLS: list[Pair] = [
    ((), ()), ((1,), (1,)), ((67,), (67,)), ((67,), (1,)), ((19,), ()), ((2, 67), (67,)),
    ((2, 67), (2, 1)),
]
"""For one pair of values throughout. The loops are longer than the widest vector."""

LARGE: list[Pair] = [
    ((65573,), (65573,)), ((2, 1, 32797), (1, 2, 32797)),
    ((65573,), (1,)), ((), (65573,)), ((259, 257), (257,)), ((259, 1), (259, 257)),
    ((259, 1), (1, 257)), ((257,), (259, 257)), ((259, 257), (259, 1)), ((1, 2), (65573, 2)),
]
"""Past a 16-bit index. They cost the most, so they run in one order, and the first matter most."""

HUGE: list[Pair] = [((1031, 1), (1, 1021)), ((2**20 + 37,), (2**20 + 37,))]

THREE_WAY: list[tuple[Shape, Shape, Shape]] = [
    ((3, 1, 1), (1, 4, 1), (1, 1, 5)), ((3, 4, 5), (4, 1), (5,)), ((5, 7), (7,), ()),
    ((0, 1), (1, 3), ()), ((1, 1, 1), (5,), (1, 5)), ((2,), (1,), (3,)), ((2, 1), (3,), (3, 3)),
]
"""For `where`, in every order. The last two are incompatible in one pair of operands only."""
# fmt: on
