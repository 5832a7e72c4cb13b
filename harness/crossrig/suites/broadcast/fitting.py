"""Fits the suite's shapes and values to a dialect, so that narrower rules cost no class of case."""

import itertools
from collections.abc import Iterator

import numpy as np

from crossrig.cases.compare import is_float, is_nan
from crossrig.cases.dialect import Rules
from crossrig.cases.operator import Operator, broadcasts
from crossrig.core.dtypes import Array
from crossrig.suites.broadcast.shapes import Layout, Pair, Shape

_AXES = ((1, 1), (2, 1), (2, 2), (3, 3), (4, 2), (6, 2), (6, 3))
"""One axis of the first operand and of the second."""


def fit_layout(rules: Rules, layout: Layout) -> Layout:
    """Drops the axes that are too many, and gives the result's shape to operands that need it."""
    if rules.max_rank is not None:
        layout = tuple(shape[max(len(shape) - rules.max_rank, 0) :] for shape in layout)
    if rules.result_shape(layout) is not None or not broadcasts(layout):
        return layout
    full = np.broadcast_shapes(*layout)
    if rules.stretches_any:  # With equal ranks, every such rule is NumPy's.
        return tuple((1,) * (len(full) - len(shape)) + shape for shape in layout)
    return (full,) * len(layout) if rules.broadcast == "none" else (full, *layout[1:])


def fit_operands(rules: Rules, operands: tuple[Array, ...]) -> tuple[Array, ...]:
    """The same for operands whose values were chosen for their places. It drops no axis."""
    layout = tuple(each.shape for each in operands)
    if rules.result_shape(layout) is not None or not broadcasts(layout):
        return operands
    if rules.stretches_any:
        return tuple(np.array(each, ndmin=max(map(len, layout))) for each in operands)
    grown = [each.copy() for each in np.broadcast_arrays(*operands)]
    return tuple(grown) if rules.broadcast == "none" else (grown[0], *operands[1:])


def with_rank(rules: Rules, operands: tuple[Array, ...], rank: int) -> tuple[Array, ...]:
    """Adds axes of length 1 where the rule would, for a subject that takes no lower rank."""
    if rules.broadcast == "outer":
        return tuple(each.reshape(each.shape + (1,) * (rank - each.ndim)) for each in operands)
    return tuple(np.array(each, ndmin=rank) for each in operands)


def fit_values(rules: Rules, op: Operator, operands: tuple[Array, ...]) -> tuple[Array, ...]:
    """Puts a 1 in the place of each value that the library leaves undefined."""
    if rules.nan == "unspecified":
        operands = tuple(_without(x, is_nan(x)) if _can_be_nan(x) else x for x in operands)
    *others, last = operands
    if op.style == "shift" and not rules.wide_shifts and last.dtype.kind != "b":
        last = _without(last, (last < 0) | (last >= 8 * last.itemsize))
    elif op.style == "divisor" and rules.division_by_zero != "numpy":
        if rules.division_by_zero == "never" or last.dtype.kind in "biu":
            last = _without(last, last == 0)
        if last.dtype.kind == "i" and (last == -1).any():  # The least integer over -1 traps too.
            others = [_without(x, x == np.iinfo(x.dtype).min) for x in others]
    return (*others, last)


def _can_be_nan(array: Array) -> bool:
    return is_float(array.dtype) or array.dtype.kind == "c"


def _without(array: Array, unwanted: Array) -> Array:
    return np.where(unwanted, np.ones((), array.dtype), array) if unwanted.any() else array


def tile(operand: Array, shape: Shape) -> Array:
    """Repeats it along each axis on which it is neither 1 nor as long as `shape`."""
    axes = zip(shape[len(shape) - operand.ndim :], operand.shape, strict=True)
    times = [1 if mine in (1, full) else full // mine for full, mine in axes]
    return np.tile(operand, times) if any(each != 1 for each in times) else operand


def small_tilings(most_rank: int) -> Iterator[Pair]:
    """Every way to tile, stretch or match on each axis, with each lower rank of the second."""
    for rank in range(1, most_rank + 1):
        for axes in itertools.product(_AXES, repeat=rank):
            first, second = zip(*axes, strict=True)
            if not broadcasts((first, second)):
                yield first, second
                leading = len(list(itertools.takewhile(lambda n: n == 1, second)))
                yield from ((first, second[lead:]) for lead in range(1, leading + 1))


def _one_axis_tiled(rank: int) -> Iterator[Pair]:
    for axis in range(rank):
        first = tuple(6 if each == axis else 2 + each % 2 * (rank < 5) for each in range(rank))
        yield first, tuple(2 if each == axis else n for each, n in enumerate(first))
        yield first, tuple(3 if each == axis else 1 for each in range(rank))
    yield (4,) * min(rank, 6), (2,) * min(rank, 6)


_TILES = (2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 1025)

# fmt: off
TILINGS: dict[str, list[Pair]] = {
    "tiled": [
        *small_tilings(2), *(pair for rank in range(3, 9) for pair in _one_axis_tiled(rank)),
        ((6, 10, 15), (3, 5, 3)), ((4, 6, 10, 9), (2, 3, 5, 3)), ((0, 4), (2, 2)), ((4, 0), (2, 0)),
    ],
    "tiled, length": [
        *(((n * times,), (n,)) for n in _TILES for times in (2, 3)),
        *(((2 * times,), (2,)) for times in _TILES),
        *(((3, 2 * n), (n,)) for n in _TILES[::2]), *(((4, 2 * n), (2, n)) for n in _TILES[1::2]),
        *(((2 * n, 3), (n, 3)) for n in (3, 16, 17, 257)), ((34, 34), (17, 17)),
    ],
    "tiled, large": [((131146,), (65573,)), ((65574,), (3,)), ((258, 258), (129, 2))],
}
# fmt: on
TILED_FILLS: list[Pair] = [((134,), (67,)), ((68,), (2,)), ((4, 67), (2, 67))]


def random_tiling(rng: np.random.Generator, shape: Shape) -> Shape:
    """A random divisor of each dimension."""
    return tuple(int(rng.choice([d for d in range(1, n + 1) if n % d == 0] or [1])) for n in shape)
