"""Random shapes and values. Ops that draw the same way share them."""

import functools
import math

import numpy as np

from crossrig.cases.operator import Style
from crossrig.core.dtypes import Array, DType
from crossrig.suites.broadcast import values
from crossrig.suites.broadcast.shapes import MAX_RANK, Layout


@functools.lru_cache(maxsize=8)
def layouts(arity: int, count: int, seed: int, batch: int) -> list[Layout]:
    """The first is flat, so that a subject of any rank meets arbitrary values."""
    rng = np.random.default_rng([seed % 2**64, batch, arity])
    found: list[Layout] = [((1031,),) * arity]
    while len(found) < count:
        rank = 1 + len(found) % MAX_RANK
        full = rng.integers(1, 5 if rank < 6 else 4, rank)
        full[rng.integers(rank)] = rng.integers(0, 2 + 300 // rank**2)
        layout = []
        for _ in range(arity):
            shape = np.where(rng.random(rank) < 0.35, 1, full)
            if rng.random() < 0.03:
                shape[rng.integers(rank)] += 2
            layout.append(tuple(shape[rng.integers(rank) if rng.random() < 0.3 else 0 :].tolist()))
        if full.prod() <= 4000:
            found.append(tuple(layout))
    return found


@functools.lru_cache(maxsize=256)
def operands(
    dtype: DType, style: Style, layout: Layout, seed: int, batch: int, turn: int
) -> tuple[Array, ...]:
    rng = np.random.default_rng([seed % 2**64, batch, turn])
    arrays = (
        [values.random_bits(rng, np.dtype(bool), math.prod(layout[0]))] if len(layout) == 3 else []
    )
    for side, shape in enumerate(layout[-2:]):
        count = math.prod(shape)
        bounded = side and style in ("power", "shift") and dtype.kind in "iu"
        if turn % 4 == 0 and not bounded:
            operand = values.random_bits(rng, dtype, count)
        else:
            operand = values.ordinary(rng, dtype, style, side, count)
        if turn % 2:
            special = rng.choice(values.specials(dtype, style, side), count)
            operand = np.where(rng.random(count) < 0.2, special, operand)
        arrays.append(operand)
    return tuple(each.reshape(shape) for each, shape in zip(arrays, layout, strict=True))
