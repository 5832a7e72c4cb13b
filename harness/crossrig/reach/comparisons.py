"""Turns the comparisons that a subject made into changes that would make them go the other way."""

import math
import random
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_RECORD = struct.Struct("=IBBB48s48s")
"""As `comparison` in c/coverage/steering.c, where the kinds are numbered too."""
_VARIABLES, _CONSTANT, _BYTES, _FLOATS = range(4)
_MAGIC, _SMALL, _NEARBY, _COUNTERS = range(4)
"""The ranks of changes. The first is the likeliest to reach what no usual case does."""
_EDGES = 0, 1, 0x7F, 0x80, 0xFF
_INFINITIES = math.inf, -math.inf


class Swap(NamedTuple):
    """Bytes to look for in an input, and those to put there. Only texts may differ in length."""

    place: int
    has: bytes
    wanted: bytes
    of_floats: bool = False

    def places_in(self, data: bytes, most: int) -> Iterator[int]:
        at = -1
        for _ in range(most):
            if (at := data.find(self.has, at + 1)) < 0:
                return
            yield at

    def written_at(self, data: bytes, at: int) -> bytes:
        """The length stays. A text that is shorter than the one it replaces ends in a zero."""
        wanted = self.wanted + b"\0" * (len(self.wanted) < len(self.has))
        return overwritten(data, at, wanted)


class Resize(NamedTuple):
    """A number that may be in no bytes of an input, such as its length, and the one to give it."""

    place: int
    has: int
    wanted: int


Change = Swap | Resize


def overwritten(data: bytes, at: int, new: bytes) -> bytes:
    return (data[:at] + new + data[at + len(new) :])[: len(data)]


def random_patch(data: bytes, rng: random.Random) -> tuple[int, bytes]:
    """A place in data that is not empty, and what to write there."""
    at = rng.randrange(len(data))
    source = rng.randrange(len(data))
    patches = (
        bytes([data[at] ^ 1 << rng.randrange(8)]),
        bytes([(data[at] + rng.choice((-1, 1))) % 256]),
        bytes([rng.choice(_EDGES)]) * rng.choice((1, 2, 4)),
        rng.randbytes(rng.choice((1, 2, 4))),
        data[source : source + rng.choice((2, 4, 8))],
    )
    return at, rng.choice(patches)


def changes_for(comparisons: bytes) -> dict[int, list[Change]]:
    """By rank."""
    found: dict[int, dict[Change, None]] = {}
    for place, kind, first_size, second_size, first, second in _RECORD.iter_unpack(comparisons):
        operands = first[:first_size], second[:second_size]
        for rank, change in _changes(place, kind, *operands):
            found.setdefault(rank, {})[change] = None
    return {rank: list(changes) for rank, changes in found.items()}


def _changes(place: int, kind: int, first: bytes, second: bytes) -> Iterator[tuple[int, Change]]:
    if kind == _BYTES:
        pairs = (first, second), (second, first)
        yield from ((_MAGIC, Swap(place, has, wanted)) for has, wanted in pairs if has)
        return
    if kind == _FLOATS:
        yield from _float_swaps(place, first, second)
        return
    a, b = (int.from_bytes(each, "little", signed=True) for each in (first, second))
    if kind == _CONSTANT:
        rank = _SMALL if _fit(1, a) else _MAGIC
        wishes = [(rank, b, a), (rank + 1, b, a + 1), (rank + 1, b, a - 1)]
    else:
        rank = _COUNTERS if _fit(1, a, b) and len(first) > 1 else _NEARBY
        wishes = [(rank, a, b), (rank, b, a)]
    for rank, has, wanted in wishes:
        if has != wanted:
            yield from ((rank, swap) for swap in _swaps(place, len(first), has, wanted))
            if wanted >= 0 and kind == _CONSTANT:
                yield rank, Resize(place, has, wanted)


def _swaps(place: int, size: int, has: int, wanted: int) -> Iterator[Swap]:
    """C widens a narrow number before it compares it, and code may have reversed its bytes."""
    for width in (8, 4, 2, 1):
        if width <= size and _fit(width, has, wanted):
            old, new = ((x % 256**width).to_bytes(width, "little") for x in (has, wanted))
            yield Swap(place, old, new)
            yield Swap(place, old[::-1], new[::-1])


def _float_swaps(place: int, first: bytes, second: bytes) -> Iterator[tuple[int, Swap]]:
    """The hook does not say which is a constant. A float may have been widened to a double."""
    a, b = (np.frombuffer(each, f"<f{len(each)}")[0].item() for each in (first, second))
    if not (math.isfinite(a) and math.isfinite(b)):
        return
    for has, wanted in ((a, b), (b, a)):
        for width in (width for width in (4, 8) if width <= len(first)):
            with np.errstate(all="ignore"):
                old, new = (np.array(x, f"<f{width}") for x in (has, wanted))
                above, below = (np.nextafter(new, np.array(x, new.dtype)) for x in _INFINITIES)
            for rank, value in ((_SMALL, new), (_NEARBY, above), (_NEARBY, below)):
                yield rank, Swap(place, old.tobytes(), value.tobytes(), of_floats=True)


def _fit(width: int, *numbers: int) -> bool:
    return all(-(256**width) // 2 <= number < 256**width for number in numbers)
