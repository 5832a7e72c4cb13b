"""Chooses the sizes at which a function is tried.

Each size in turn takes every length up to a few vectors, and those round each larger block, while
the others stay small and unequal. Then they all grow together. A size that must be a multiple of
something counts in those multiples.
"""

import bisect
import contextlib
import functools
import math
import random
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from crossrig.core.errors import InputError
from crossrig.subjects.functions.grammar import divisors_in, evaluate, names_in
from crossrig.subjects.functions.signature import Signature
from crossrig.subjects.functions.spec import FunctionSpec, SizeBound, ValueBound

Sizes = dict[str, int]

MOST_ELEMENTS = 70_000
"""In one buffer, unless the user's bounds ask for more. A 16-bit index cannot reach them all."""
HUGE = 66_001
MOST_BYTES = 1 << 28

_BLOCKS = (48, 64, 96, 128, 192, 256, 512, 1024, 2048, 4096)
_LENGTHS = (*range(35), 39, 40, 41, 56, 80, 1000, *(n + d for n in _BLOCKS for d in (-1, 0, 1)))
_FEWER = (*range(19), 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129, 257, 513, 1025)
_MOST_STEPS = 600_000
"""The product of all sizes, which is the work of a matmul."""
_MOST_SIZE = 1 << 31
_EVERY_LENGTH = 160
_LONGEST_SWEPT = 8200
_BAD_ARITHMETIC = (ArithmeticError, TypeError, ValueError)


def bound_at(bound: ValueBound, known: Mapping[str, int]) -> ValueBound:
    """With the ends that depend on sizes worked out."""
    ends = {key: evaluate(text, known) for key, text in bound.by_sizes}
    return bound._replace(**ends, by_sizes=())


def solve_sizes(
    signature: Signature, sizes: dict[str, int], axes: Sequence[tuple[str, int]]
) -> None:
    """Adds each size that is the only unknown of some extent, which grows with it."""
    for text, length in sorted(axes, key=lambda axis: len(axis[0])) * len(signature.sizes):
        known = {**signature.constants, **sizes}
        unknown = [name for name in names_in(text) if name not in known]
        if len(unknown) == 1:
            with contextlib.suppress(ArithmeticError):
                size = bisect.bisect_left(
                    range(_MOST_SIZE), length, key=lambda n: evaluate(text, known | {unknown[0]: n})
                )
                if size < _MOST_SIZE:
                    sizes[unknown[0]] = size


class SizeRules:
    def __init__(self, spec: FunctionSpec, signature: Signature) -> None:
        self._spec, self._signature, self.names = spec, signature, signature.sizes
        self._bounds = {name: dict(spec.sizes).get(name, SizeBound()) for name in self.names}
        self._buffers = [each for each in signature.variables if each.extents]
        self._passed = [
            (each.text, np.iinfo(number.dtype) if "int" in number.dtype else None)
            for step in signature.steps
            for each in step.all_arguments()
            if each.kind == "value" and (number := each.type.number)
            if {*names_in(each.text)} <= {*self.names, *signature.constants}
            if {*names_in(each.text)} & {*self.names}
        ]
        texts = [text for each in self._buffers for text in each.extents]
        divided = [pair for text in texts for pair in divisors_in(text)]
        self._units = {
            name: [bound.multiple_of, *(by for each, by in divided if each == name)]
            for name, bound in self._bounds.items()
        }

    def unit(self, name: str, sizes: Mapping[str, int]) -> int:
        known = {**self._signature.constants, **sizes}
        return math.lcm(*(evaluate(text, known) for text in self._units[name])) or 1

    def _limits(self, name: str, sizes: Mapping[str, int]) -> tuple[int, float]:
        bound, known = self._bounds[name], {**self._signature.constants, **sizes}
        return evaluate(bound.min, known), evaluate(bound.max, known) if bound.max else math.inf

    def from_counts(self, counts: Mapping[str, int]) -> Sizes | None:
        """Each size is so many of its unit. One that is out of bounds is folded into them."""
        sizes = dict(counts)
        try:
            for _ in range(len(sizes)):  # Bounds may name other sizes.
                for name, count in counts.items():
                    unit, (low, high) = self.unit(name, sizes), self._limits(name, sizes)
                    least = -(-max(low, 0) // unit)
                    if count < least:
                        count += least
                    if count * unit > high:
                        count = least + count % max(int(high) // unit - least + 1, 1)
                    sizes[name] = count * unit
        except _BAD_ARITHMETIC:
            return None
        return sizes if self.allows(sizes) else None

    def allows(self, sizes: Mapping[str, int]) -> bool:
        known = {**self._signature.constants, **sizes}
        try:
            for name, size in sizes.items():
                low, high = self._limits(name, sizes)
                if not max(low, 0) <= size <= high or size % self.unit(name, sizes):
                    return False
            for text, limits in self._passed:
                value = evaluate(text, known)
                if limits and not limits.min <= value <= limits.max:
                    return False
            for buffer in self._buffers:
                shape = [evaluate(text, known) for text in buffer.extents]
                if not all(isinstance(n, int) and 0 <= n <= MOST_BYTES for n in shape):
                    return False
                if math.prod(shape) * buffer.type.size > MOST_BYTES:
                    return False
            for name, bound in self._spec.values:  # As with an index into nothing.
                extents = self._signature.variable(name.partition(".")[0]).extents
                if bound.by_sizes and all(evaluate(text, known) for text in extents):
                    ends = bound_at(bound, known)
                    if ends.min > ends.max:
                        return False
        except _BAD_ARITHMETIC:
            return False
        return True

    def largest_buffer(self, sizes: Mapping[str, int]) -> int:
        known = {**self._signature.constants, **sizes}
        counts = (math.prod(evaluate(x, known) for x in each.extents) for each in self._buffers)
        return max(counts, default=1)

    def _counts(self, rng: random.Random, long: bool) -> Iterator[Sizes]:
        names = self.names
        for name in names:
            lengths = [*(_LENGTHS if len(names) == 1 or long else (*_FEWER, 4099))]
            lengths += [rng.randrange(35, 300) for _ in range(4)] + [rng.randrange(300, 4000)]
            for length in [*lengths, *(range(35, 300) if long else ())]:
                small = rng.sample(range(1, 6 + len(names)), len(names))
                # Larger ones serve where an extent is a difference, as in y[n - k + 1].
                for extra in (0, length):
                    counts = {x: n + extra for x, n in zip(names, small, strict=True)}
                    if self.from_counts(counts := counts | {name: length}):
                        yield counts
                        break
        if len(names) > 1:
            yield from (dict.fromkeys(names, n) for n in (0, 1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33))
            for most in (5, 12, 20, 40) * (40 if long else 10):
                yield {name: rng.randint(1, most) for name in names}
            for _ in range(4):
                yield {name: rng.choice((4, 8, 16, 32)) for name in names}
            for large in (65, 70, 129, 131, 257) * 2:
                two = rng.sample(names, 2)
                yield {
                    x: large - 2 * two.index(x) if x in two else rng.randint(2, 9) for x in names
                }
            yield {name: 65 + at for at, name in enumerate(names)}

    @functools.cached_property
    def _least(self) -> tuple[int, int]:
        """The largest buffer and the work of the smallest call that is not empty."""
        sizes = self.from_counts(dict.fromkeys(self.names, 1)) or dict.fromkeys(self.names, 1)
        return self.largest_buffer(sizes) if self.allows(sizes) else 1, math.prod(sizes.values())

    def _affordable(self, sizes: Sizes) -> bool:
        elements, steps = self._least
        return (
            self.largest_buffer(sizes) <= max(MOST_ELEMENTS, 4 * elements)
            and math.prod(sizes.values()) <= max(_MOST_STEPS, 16 * steps)
            and all(
                size <= max(_LONGEST_SWEPT, 9 * self.unit(x, sizes), 4 * self._limits(x, sizes)[0])
                for x, size in sizes.items()
            )
        )

    def stated_maximums(self) -> Iterator[Sizes]:
        """Each size that has a `max` at that, with the others at their least."""
        for name, bound in self._bounds.items():
            if bound.max and (ones := self.from_counts(dict.fromkeys(self.names, 1))):
                top = int(self._limits(name, ones)[1]) // self.unit(name, ones)
                if edge := self.from_counts({**dict.fromkeys(self.names, 1), name: top}):
                    yield edge

    def chosen(self, rng: random.Random, long: bool) -> list[Sizes]:
        """Smallest first."""
        found = [sizes for each in self._counts(rng, long) if (sizes := self.from_counts(each))]
        found = list(filter(self._affordable, found))
        # The user's own limits are edges too.
        found += [edge for edge in self.stated_maximums() if self.largest_buffer(edge) <= 1 << 20]
        if not self.names and self.allows({}):
            return [{}]
        if not any(all(sizes.values()) for sizes in found):
            raise InputError(
                f"no sizes above 0 fit {self._spec.call}. Check its extents, and the bounds in "
                f"`sizes`. A buffer holds at most {MOST_BYTES >> 20} MiB."
            )
        distinct = {tuple(sizes.values()): sizes for sizes in found}
        return sorted(distinct.values(), key=lambda x: (self.largest_buffer(x), *x.values()))

    def in_between(self, chosen: list[Sizes]) -> Iterator[Sizes]:
        """With one size, the lengths that give every tail after one and two unrolled blocks."""
        for count in range(_EVERY_LENGTH) if len(self.names) == 1 else ():
            sizes = self.from_counts({self.names[0]: count})
            if sizes and sizes not in chosen and sizes[self.names[0]] == count:
                yield sizes

    def huge(self) -> Iterator[Sizes]:
        """For each size, one that overflows a 16-bit index, or a 32-bit sum of bytes' products."""
        ones = dict.fromkeys(self.names, 1)
        for name in self.names if (least := self.from_counts(ones)) else ():
            sizes = self.from_counts({**ones, name: HUGE // self.unit(name, least or ones) + 1})
            if sizes and sizes[name] >= HUGE and self.largest_buffer(sizes) <= 4 * MOST_ELEMENTS:
                yield sizes
