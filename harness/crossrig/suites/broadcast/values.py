"""Operand values, chosen so that a wrong index, order or width changes the answer."""

import functools
import math

import numpy as np

from crossrig.cases.compare import bits, float_limits, is_float, is_nan
from crossrig.cases.operator import Operator, Style
from crossrig.core.dtypes import Array, DType
from crossrig.suites.broadcast.shapes import Shape

_POOL_LENGTH = 8209
"""A prime, so that an index that wraps at a power of two lands on another value."""


def _array(numbers: list[int] | list[float], dtype: DType) -> Array:
    """Integers wrap, and floats round."""
    if is_float(dtype) or dtype.kind == "c":
        with np.errstate(over="ignore"):
            return np.array(numbers, np.float64).astype(dtype)
    return np.array([int(number) % 2**64 for number in numbers], np.uint64).astype(dtype)


def _half(dtype: DType) -> DType:
    """Of a complex dtype."""
    return np.dtype(f"f{dtype.itemsize // 2}")


def _distinct(array: Array) -> Array:
    return array[np.sort(np.unique(bits(array), return_index=True)[1])]


def random_bits(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Any values at all, but for signalling NaNs, which libm and the x87 treat as they please."""
    if dtype.kind == "b":
        return np.asarray(rng.random(count) < 0.5)
    if dtype.kind == "c":
        return random_bits(rng, _half(dtype), 2 * count).view(dtype)
    array = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype).copy()
    if is_float(dtype):
        array[is_nan(array)] = np.nan
    return array


def ordinary(rng: np.random.Generator, dtype: DType, style: Style, side: int, count: int) -> Array:
    """Values of both signs that use every byte, with no NaN, infinity or zero divisor."""
    if dtype.kind == "b":
        return random_bits(rng, dtype, count)
    if dtype.kind == "c":
        return ordinary(rng, _half(dtype), style, side, 2 * count).view(dtype)
    width = 8 * dtype.itemsize
    if style == "compare":
        # Few values, so that ties are common. The first two differ only in a part often lost.
        if is_float(dtype):
            few = _array([1.5, 1.5 + float_limits(dtype).eps, -10.25, -0.3], dtype)
        else:
            few = _array([3, 3 + 2 ** (width // 2), -10, 2 ** (width - 1) + 3], dtype)
        return few[rng.choice(4, count, p=[0.5, 0.2, 0.2, 0.1])]
    if is_float(dtype):
        wide = rng.uniform(1, 2, count) * 2.0 ** rng.integers(-2, 5, count)
        if (style, side) != ("power", 0):
            wide *= rng.choice([-1, 1], count)
        array = (wide / 10 if side and style in ("divisor", "power") else wide).astype(dtype)
    else:
        array = random_bits(rng, dtype, count)
        if side and style == "divisor":
            array >>= rng.integers(1, width - 2, count).astype(dtype)
            array[(array == 0) | (array == _array([-1], dtype))] = 3
        elif side and style in ("power", "shift"):
            array = rng.integers(1, 6 if style == "power" else width - 1, count).astype(dtype)
        elif style == "truth":
            array <<= rng.choice([0, width // 2], count).astype(dtype)
    if style == "truth":
        array[rng.random(count) < 0.5] = 0
    return np.asarray(array)


class Pool:
    """Ordinary values for one operand, the same in every run, handed out as read-only views."""

    def __init__(self, dtype: DType, style: Style, side: int) -> None:
        self.values = ordinary(np.random.default_rng(side), dtype, style, side, _POOL_LENGTH)
        self.values.flags.writeable = False
        seen = self.values != 0 if style == "truth" else self.values
        # Even an operand of two elements must show when it is read in the wrong place.
        self._starts: list[int] = np.flatnonzero(seen[:4000] != seen[1:4001]).tolist()

    def take(self, shape: Shape, turn: int) -> Array:
        start, count = self._starts[turn * 37 % len(self._starts)], math.prod(shape)
        if start + count > _POOL_LENGTH:
            return _repeated(self, count).reshape(shape)
        return self.values[start : start + count].reshape(shape)


pool = functools.cache(Pool)


@functools.lru_cache(maxsize=32)
def _repeated(source: Pool, count: int) -> Array:
    """Shared among ops, as a part's cases are all held at once."""
    array = np.resize(source.values, count)
    array.flags.writeable = False
    return array


@functools.cache
def pivot(op: Operator, dtype: DType, side: int) -> Array:
    """The one-element operand that lets the most of the other through: not False for `and`."""
    candidates = pool(dtype, op.style, side).values[:24, None]
    others = pool(dtype, op.style, 1 - side).values[:64]
    results = op.compute([others, candidates] if side else [candidates, others])
    changes = np.count_nonzero(bits(results)[:, 1:] != bits(results)[:, :-1], axis=1)
    if results.dtype == dtype and dtype.kind != "b":
        # One that always loses, as the least does in `maximum`, would never show either.
        changes[(bits(results) == bits(others)).all(axis=1)] = 0
    return np.asarray(candidates[int(np.minimum(changes, 48).argmax())])


@functools.cache
def _ends(op: Operator, *dtypes: DType) -> tuple[list[Array], Array]:
    """Candidates for each operand's last element, and the bits of their results."""
    ends = [pool(dtype, op.style, side).values[:64] for side, dtype in enumerate(dtypes)]
    return ends, bits(op.compute(ends))


def with_other_end(op: Operator, operands: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """The same operands, but for last elements that change the last result, if any can."""
    sides = range(len(operands))
    before = op.compute([each.flat[-1:] for each in operands])
    ends, results = _ends(op, *(each.dtype for each in operands))
    changes = results != bits(before)
    if not changes.any():
        return None
    # The fewer operands change, the surer it is that a stale or misplaced read shows.
    kept = sum(ends[side] == operands[side].flat[-1] for side in sides)
    best = int((changes * (1 + kept)).argmax())
    changed = tuple(each.copy() for each in operands)
    for side in sides:
        changed[side].flat[-1] = ends[side][best]
    return changed


@functools.cache
def specials(dtype: DType, style: Style, side: int) -> Array:
    """The values at the edges of a dtype, and those that narrower types cannot hold."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "c":
        halves = [0.0, -0.0, -7.0, math.nan, math.inf, float_limits(dtype).tiny / 2]
        return np.array([complex(a, b) for a in halves for b in halves], dtype)
    if is_float(dtype):
        eps, tiny, most = float_limits(dtype)
        signed = [math.nan, math.inf, 0.0, 1.0, 2.0, 7.0, 0.5, most, tiny * eps]
        edges = [tiny, -tiny * (1 - eps), 1 + eps, eps / 2, 2 / eps, 2.0**31, -(2.0**64)]
        numbers = [*signed, *(-each for each in signed), *edges, 0.1, 3.0, -2.5, 256.0]
        return _distinct(_array(numbers, dtype))
    width, limits = 8 * dtype.itemsize, np.iinfo(dtype)
    if side and style in ("power", "shift"):
        counts = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 127, 128, 255, 256, 257]
        beyond = [-1, limits.min, limits.max, 2**32] if style == "shift" else []
        return _distinct(_array([n for n in counts if n <= limits.max] + beyond, dtype))
    top = 2 ** (width - 1)
    narrower = [2**7, 2**8, 2**15, 2**16, 2**24, 2**24 + 1, 2**31, 2**32, 2**53, 2**53 + 1]
    whole = [0, 1, 2, 3, 7, -1, -2, -7, -10, top - 2, top - 1, top, top + 1]
    wide = [2**32 - 1, -(2**31), -(2**32)] if width == 64 else []
    return _distinct(_array(whole + [n for n in narrower if n < top] + wide, dtype))


@functools.cache
def hazards(dtype: DType, style: Style) -> list[tuple[str, Array]]:
    """The pairs that kernels most often get wrong, by name, to be tried in every kind of loop."""
    named: dict[str, list[int]] | dict[str, list[float]]
    if dtype.kind == "b":
        named = {f"{a},{b}": [a, b] for a in (0, 1) for b in (0, 1)}
    elif is_float(dtype) or dtype.kind == "c":
        tiny = float_limits(dtype).tiny
        named = {
            "nan,1": [math.nan, 1.0],
            "1,nan": [1.0, math.nan],
            "-7,2": [-7.0, 2.0],
            "inf,-0": [math.inf, -0.0],
            "tiny,0.5": [tiny, 0.5],
            "subnormals": [tiny / 2, tiny / 4],
        }
    else:
        top = 2 ** (8 * dtype.itemsize - 1)
        named = {"-7,2": [-7, 2], "7,0": [7, 0], "max,3": [top - 1, 3]}
        if style != "power":
            named |= {"7,-2": [7, -2], "min,-1": [top, -1]}
    return [(name, _array(pair, dtype)) for name, pair in named.items()]
