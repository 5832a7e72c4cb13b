"""Makes a failing case as small and plain as it can be while it still fails the same way.

It tries cuts and plainer values one at a time, and keeps each that still fails. Every try is a call
to the device, so tries, time and bytes all have a budget. When one runs out, the smallest case so
far is the example.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from crossrig.cases.case import Case, Failed
from crossrig.core.dtypes import Array
from crossrig.core.errors import Error

Source = Mapping[str, Array]

MOST_SECONDS = 15.0
_MOST_TRIES = 300
_MOST_BYTES = 64 << 20
"""Of the arrays in all tries together."""
_now = time.monotonic
_FEW_ELEMENTS = 4


def _lengths(extent: int) -> list[int]:
    """Shorter lengths, least first: those around vector widths, then ever closer to `extent`."""
    powers = [2**power for power in range(extent.bit_length())]
    lengths = {3, *powers, *(n + 1 for n in powers), *(extent - n for n in powers)}
    return sorted(length for length in lengths if 0 < length < extent)


def _windows(extent: int, focus: int) -> Iterator[slice]:
    """Of each length: the one that ends at the wrong element, or else starts at the start."""
    for length in _lengths(extent):
        start = max(0, min(focus, extent - 1) + 1 - length)
        yield slice(start, start + length)


def _cut(array: Array, back: int, part: slice | int) -> Array:
    """Cuts the axis `back` places from the end, unless the array is broadcast along it."""
    if array.ndim < back:
        return array
    if array.shape[-back] == 1:
        part = 0 if isinstance(part, int) else slice(None)
    return np.array(array[(..., part, *[slice(None)] * (back - 1))])


def _focus(failed: Failed, back: int) -> int:
    wrong = failed.mismatch.wrong
    if wrong is None or wrong.ndim < back:
        return 0
    return int(np.unravel_index(int(wrong.argmax()), wrong.shape)[-back])


def _smaller_together(failed: Failed, arrays: Source) -> Iterator[Source]:
    """Cuts that keep arrays lined up as broadcasting lines them up."""
    for back in range(max((each.ndim for each in arrays.values()), default=0), 0, -1):
        extents = {each.shape[-back] for each in arrays.values() if each.ndim >= back}
        parts: list[slice | int] = [*_windows(max(extents), _focus(failed, back))]
        if 0 not in extents:
            parts.insert(0, min(_focus(failed, back), min(extents - {1}, default=1) - 1))
        if failed.mismatch.wrong is None and max(extents) > 1:
            # With no wrong element to aim at, the cause may lie in the far half.
            parts.append(slice(max(extents) // 2, None))
        for part in parts:
            yield {name: _cut(each, back, part) for name, each in arrays.items()}


def _smaller_operands(failed: Failed, source: Source) -> Iterator[Source]:
    yield from _smaller_together(failed, source)
    for name, array in source.items():
        for each in _smaller_together(failed, {name: array}) if array.size <= 32 else ():
            yield {**source, **each}


def _fewer_tensors(failed: Failed, source: Source) -> Iterator[Source]:
    names, blamed = list(source), failed.mismatch.name
    if len(names) > 1:
        if blamed is not None and blamed in source:
            yield {blamed: source[blamed]}
        for length in _lengths(len(names)):
            for kept in (names[:length], names[-length:]):
                yield {name: source[name] for name in kept}
    for name in names[:_FEW_ELEMENTS]:
        for each in _smaller_together(failed, {name: source[name]}):
            yield {**source, **each}
        for shorter in dict.fromkeys(["w", *(name[:n] for n in _lengths(len(name))), name[1:]]):
            if shorter and shorter not in source and name != "w":
                yield {shorter if key == name else key: array for key, array in source.items()}


def _plainer_values(source: Source) -> Iterator[Callable[[Source], Source]]:
    """Changes to try once each, in order."""

    def counting(name: str, first: int) -> Callable[[Source], Source]:
        array = source[name]
        numbers = (np.arange(array.size) % 100 + first).astype(array.dtype).reshape(array.shape)
        return lambda now: {**now, name: numbers}

    for index, name in enumerate(list(source)[:_FEW_ELEMENTS]):
        # The last change that still fails is the one that stays.
        wide = (2**32, 2**31) if source[name].dtype.name.endswith("int64") else ()
        for first in (*wide, -7, -1, 2, 1 + 2 * index):
            if first > 0 or source[name].dtype.kind != "u":
                yield counting(name, first)


class _Shrinker:
    def __init__(self, failed: Failed, retry: Callable[[Case], Failed | None]) -> None:
        self.failed, self._retry, self._tries = failed, retry, 0
        self._bytes, self._deadline = 0, _now() + MOST_SECONDS

    @property
    def spent(self) -> bool:
        return self._tries >= _MOST_TRIES or self._bytes > _MOST_BYTES or _now() > self._deadline

    def adopts(self, source: Source) -> bool:
        rebuild = self.failed.case.rebuild
        if rebuild is None or self.spent:
            return False
        self._tries += 1
        self._bytes += sum(each.nbytes for each in source.values())
        try:
            case = rebuild(source)
        except (ValueError, Error):  # Not every cut is one that the format can hold.
            return False
        again = self._retry(case)
        self.failed = again or self.failed
        return again is not None


def shrink(failed: Failed, retry: Callable[[Case], Failed | None]) -> Failed:
    """`retry` runs a case, and returns its failure if that is of the same kind."""
    shrinker = _Shrinker(failed, retry)
    smaller = _smaller_operands if failed.case.operands else _fewer_tensors
    while (source := shrinker.failed.case.source) is not None:
        cuts = itertools.takewhile(lambda _: not shrinker.spent, smaller(shrinker.failed, source))
        if not any(map(shrinker.adopts, cuts)):
            for change in itertools.takewhile(
                lambda _: not shrinker.spent, _plainer_values(source)
            ):
                shrinker.adopts(change(shrinker.failed.case.source or {}))
            break
    return shrinker.failed
