"""Draws the values of one leaf, by a named pattern and within the user's bounds."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crossrig.cases.compare import float_limits, is_float
from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.core.errors import InputError
from crossrig.subjects.functions.signature import Field
from crossrig.subjects.functions.spec import ValueBound

WIDEST = 40_000.0
"""It overflows 16 bits, and times 32,768 it still fits 32."""

Generator = np.random.Generator


@dataclass(frozen=True)
class Leaf:
    name: str
    field: Field
    bound: ValueBound
    scalar: bool
    portable: bool
    """Whether its values must fit the same C type on every target."""
    coarse: bool
    """Whether the function works with 16-bit floats, whose range and precision are small."""

    @cached_property
    def dtype(self) -> DType:
        narrowed = self.portable and self.field.note == "long"
        return dtypes.native(self.field.dtype.replace("64", "32") if narrowed else self.field.dtype)

    @cached_property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def choices(self) -> tuple[float, ...]:
        every = self.bound.one_of or self.field.choices
        if self.field.bit_count and not self.bound.one_of:
            least, greatest = self._whole_range
            every = tuple(each for each in every if least <= each <= greatest)
        return tuple(each for each in every if self.bound.min <= each <= self.bound.max) or every

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The least and greatest finite values that the type and the bounds allow."""
        if self.is_float:
            most = float_limits(self.dtype).most
            low, high = max(self.bound.min, -most), min(self.bound.max, most)
            low, high = self._inward(low, 1), self._inward(high, -1)
        else:
            least, greatest = self._whole_range
            low = math.ceil(min(max(self.bound.min, least), 2**65))
            high = math.floor(max(min(self.bound.max, greatest), -(2**65)))
        if low > high or not all(low <= each <= high for each in self.choices):
            raise InputError(f"the values given for {self.name} do not fit its type, {self.dtype}")
        return low, high

    @property
    def bit_count(self) -> int:
        return min(self.field.bit_count or 64, 8 * self.dtype.itemsize)

    @property
    def _whole_range(self) -> tuple[int, int]:
        least = -(1 << self.bit_count - 1) if self.dtype.kind == "i" else 0
        return least, least + (1 << self.bit_count) - 1

    def _inward(self, value: float, direction: int) -> float:
        with np.errstate(over="ignore"):
            near = np.array(value).astype(self.dtype)
            if (float(near) - value) * direction < 0:
                near = np.nextafter(near, np.array(direction * np.inf).astype(self.dtype))
        return float(near)

    def draw(self, pattern: str, shape: tuple[int, ...], rng: Generator) -> Array:
        if not (count := math.prod(shape)):
            return np.zeros(shape, self.dtype)
        low, high = self.limits
        if self.choices:
            pool = np.array(self.choices, self.dtype)
            fixed = {"max": pool.max(), "min": pool.min()}.get(pattern)
            return (rng.choice(pool, count) if fixed is None else np.full(count, fixed)).reshape(
                shape
            )
        if pattern in ("max", "min"):
            return np.full(shape, high if pattern == "max" else low, self.dtype)
        if pattern == "top bit":
            whole = "minus ones" if low < 0 else "max"
            return self.draw("negative" if self.is_float else whole, shape, rng)
        if pattern == "sparse":  # Code may skip a zero, or a whole block of them.
            drawn, run = self.draw("signed", (count,), rng), rng.choice([1, 4, 32])
            kept = np.repeat(rng.random(count // run + 1) < 0.5, run)[:count] | self.scalar
            return np.where(kept, drawn, self.draw("zeros", (count,), rng)).reshape(shape)
        if pattern in ("peak", "trough", "zeros") and self.is_float and self.scalar:
            return self.draw("signed", shape, rng)
        if pattern in ("peak", "trough"):
            return self._with_last_outstanding(pattern == "peak", count, rng).reshape(shape)
        if not self.is_float:
            return self._integers(pattern, count, rng).reshape(shape)
        with np.errstate(all="ignore"):
            return self._within(self._floats(pattern, count, rng), rng).reshape(shape)

    def _with_last_outstanding(self, upward: bool, count: int, rng: Generator) -> Array:
        """A maximum or a minimum that loses its last element is right on most other values."""
        drawn = self.draw("positive" if self.scalar else "signed", (count,), rng)
        low, high = self.limits
        if self.is_float:
            low, high = max(low, min(-8, drawn.min())), min(high, max(8, drawn.max()))
        if not self.scalar:
            drawn[drawn == (high if upward else low)] = drawn.min() if upward else drawn.max()
            drawn[-1] = high if upward else low
        return drawn

    def _between(self, low: int, high: int, count: int, rng: Generator) -> Array:
        """From the part of the range that is allowed, or else from the nearest that is."""
        least, most = map(int, self.limits)
        width = high - low
        low, high = max(low, least), min(high, most)
        if low > high:
            low, high = (
                (least, min(least + width, most))
                if low == least
                else (max(most - width, least), most)
            )
        return rng.integers(low, high, count, self.dtype, endpoint=True)

    def _integers(self, pattern: str, count: int, rng: Generator) -> Array:
        low, high = map(int, self.limits)
        bounded = math.isfinite(self.bound.min) and math.isfinite(self.bound.max)
        if pattern == "limits":
            edges = [
                sign * 2**bits + d
                for bits in (7, 8, 15, 16, 31, 32)
                for sign in (1, -1)
                for d in (-1, 0)
            ]
            pool = [low, high] * 4 + [low + 1, high - 1, 0, 1, -1, *edges]
            return rng.choice(np.array([x for x in pool if low <= x <= high], self.dtype), count)
        if self.scalar and not bounded and pattern in ("signed", "wide", "positive", "negative"):
            return self._between(1 if pattern == "positive" else -7, 7, count, rng)
        ranges = {
            "exact": (-3, 3),
            "zeros": (0, 0),
            "ones": (1, 1),
            "minus ones": (-1, -1),
            "ties": (0, 0) if self.scalar else (-100, 100),
            "spike": (0, 7),
            "positive": (1, 100) if not (self.scalar and bounded) else (low, high),
            "negative": (-100, -1),
        }
        drawn = self._between(*ranges.get(pattern, (low, high)), count, rng)
        if pattern == "wide":  # Every magnitude, where the whole range gives only the largest.
            shifts = rng.integers(0, 8 * self.dtype.itemsize, count).astype(self.dtype)
            return np.asarray(
                np.where(low <= drawn >> shifts, drawn >> shifts, drawn).clip(low, high)
            )
        return drawn

    def _floats(self, pattern: str, count: int, rng: Generator) -> Array:
        signs = np.copysign(1, rng.random(count) - 0.5)
        if pattern == "limits":
            return self._float_limits(count, rng)
        if pattern == "subnormal":
            eps, tiny, _ = float_limits(self.dtype)
            small = signs * tiny * eps ** rng.uniform(0.05, 1, count)
            return np.where(
                (rng.random(count) < 0.5) | self.scalar, small, rng.uniform(-4, 4, count)
            )
        if pattern == "large":
            return np.asarray(
                signs * (8.0 if self.coarse else WIDEST) ** rng.uniform(0.1, 1, count)
            )
        if pattern == "tiny":
            return np.asarray(signs * float_limits(self.dtype).eps ** rng.uniform(0.3, 1.1, count))
        if pattern == "zeros":
            return np.zeros(count)
        if pattern == "ones" or (pattern == "ties" and self.scalar):
            return np.ones(count)
        if pattern in ("exact", "exact or 0"):
            if self.scalar:
                return rng.choice([1.0, 1.0, 2.0, -1.0, *[0.0, 0.0] * (pattern != "exact")], count)
            most = 1 if self.coarse else 3
            return rng.integers(-most, most, count, endpoint=True).astype(float)
        if pattern in ("positive", "negative") or self.scalar:
            sign = {"positive": 1.0, "negative": -1.0}.get(pattern, signs)
            return np.asarray(sign * 2 ** rng.uniform(-1, 1, count))
        if pattern == "small":
            return np.asarray(signs * 2 ** rng.uniform(-1, 1, count) / (8 if self.coarse else 128))
        if pattern == "far below":
            return np.asarray(rng.uniform(-2, -1, count) * (4 if self.coarse else 128))
        if pattern == "ties":
            return np.asarray(signs * rng.integers(0, 16 if self.coarse else 200, count) / 2)
        if pattern == "wide":
            return self._wide(signs, rng)
        drawn = (
            rng.uniform(-4, 4, count) if pattern == "signed" else rng.uniform(-0.25, 0.25, count)
        )
        if pattern == "spike" and count:  # One term outweighs the rest.
            drawn[rng.choice([0, int(rng.integers(count))])] = rng.choice([8.0, 8.0, -8.0])
        return drawn

    def _wide(self, signs: Array, rng: Generator) -> Array:
        stated = [x for x, b in zip(self.limits, self.bound[:2], strict=True) if math.isfinite(b)]
        top = max([8.0 if self.coarse else WIDEST, *map(abs, stated)])
        drawn = signs * np.exp(rng.uniform(math.log(2**-8), math.log(top), signs.size))
        ends = rng.choice([*stated, 0.0], signs.size)
        return np.where(rng.random(signs.size) < 0.05, ends, drawn)

    def _float_limits(self, count: int, rng: Generator) -> Array:
        eps, tiny, most = float_limits(self.dtype)
        edges = [0.0, most, tiny, tiny * eps, tiny * (1 - eps), math.inf, math.nan, 1 + eps]
        # The edges of narrower types, and values that lie halfway between two of theirs.
        edges += [65504.0, 65520.0, 2**-14, 2**-24, 2**-25, 3 * 2**-25, 2**-17, 2**31, 3e9, 2**40]
        edges += [1 + odd * 2**-bits for odd in (1, 3) for bits in (8, 11, 24)]
        drawn = rng.choice(edges, count) * rng.choice([-1.0, 1.0], count)
        ordinary = rng.uniform(-4, 4, count)
        return np.where((rng.random(count) < 0.5) | self.scalar, drawn, ordinary)

    def _within(self, drawn: Array, rng: Generator) -> Array:
        if self.bound[:2] == ValueBound()[:2]:
            return drawn.astype(self.dtype)
        low, high = self.limits
        drawn = np.where((low <= drawn) & (drawn <= high), drawn, -drawn)
        start = min(max(low, -4.0), max(high - 8, low))
        end = max(min(high, start + max(8, abs(start))), start)
        drawn = np.where(
            (low <= drawn) & (drawn <= high), drawn, rng.uniform(start, end, drawn.size)
        )
        return np.asarray(np.clip(drawn, low, high).astype(self.dtype))

    def moved(self, values: Array, relative: Array) -> Array:
        """Each float times 1 + `relative`, within its bounds."""
        if not self.is_float or self.choices or not values.size:
            return values
        with np.errstate(all="ignore"):
            wide = values.astype(np.float64)
            near = np.where(np.isfinite(wide), np.clip(wide * (1 + relative), *self.limits), wide)
            return np.asarray(near.astype(self.dtype))

    def admits(self, values: Array) -> Array:
        """Marks those that are within its bounds."""
        if self.choices:
            return np.isin(values, self.choices)
        if self.bound == ValueBound() and not self.field.bit_count:
            return np.ones(values.shape, bool)
        with np.errstate(invalid="ignore"):
            return np.asarray((values >= self.limits[0]) & (values <= self.limits[1]))

    def allows(self, values: Array) -> bool:
        return not values.size or bool(self.admits(values).all())
