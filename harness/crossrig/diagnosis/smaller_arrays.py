"""Simpler forms of a case that is made from named arrays: operands, or a file's tensors."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from crossrig.cases.case import Case, FailedCall
from crossrig.core.dtypes import Array
from crossrig.core.errors import Error
from crossrig.diagnosis.shrink import Step, shorter_lengths

Source = Mapping[str, Array]

_FEW_ARRAYS = 4
"""Only the first few are made plainer one by one."""


def _windows(extent: int, focus: int) -> Iterator[slice]:
    """Of each length: the one that ends at the wrong element, or else starts at the start."""
    for length in shorter_lengths(extent):
        start = max(0, min(focus, extent - 1) + 1 - length)
        yield slice(start, start + length)


def _cut(array: Array, back: int, part: slice | int) -> Array:
    """Cuts the axis `back` places from the end, unless the array is broadcast along it."""
    if array.ndim < back:
        return array
    if array.shape[-back] == 1:
        part = 0 if isinstance(part, int) else slice(None)
    return np.array(array[(..., part, *[slice(None)] * (back - 1))])


def _focus(failed: FailedCall, back: int) -> int:
    wrong = failed.mismatch.wrong
    if wrong is None or wrong.ndim < back:
        return 0
    return int(np.unravel_index(int(wrong.argmax()), wrong.shape)[-back])


def _smaller_together(failed: FailedCall, arrays: Source) -> Iterator[Source]:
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


def _smaller_operands(failed: FailedCall, source: Source) -> Iterator[Source]:
    yield from _smaller_together(failed, source)
    for name, array in source.items():
        for each in _smaller_together(failed, {name: array}) if array.size <= 32 else ():
            yield {**source, **each}


def _fewer_tensors(failed: FailedCall, source: Source) -> Iterator[Source]:
    names, blamed = list(source), failed.mismatch.name
    if len(names) > 1:
        if blamed is not None and blamed in source:
            yield {blamed: source[blamed]}
        for length in shorter_lengths(len(names)):
            for kept in (names[:length], names[-length:]):
                yield {name: source[name] for name in kept}
    for name in names[:_FEW_ARRAYS]:
        for each in _smaller_together(failed, {name: source[name]}):
            yield {**source, **each}
        for shorter in dict.fromkeys(
            ["w", *(name[:n] for n in shorter_lengths(len(name))), name[1:]]
        ):
            if shorter and shorter not in source and name != "w":
                yield {shorter if key == name else key: array for key, array in source.items()}


def _counting(position: int, _: FailedCall, source: Source) -> Iterator[Source]:
    """One array holds numbers that count up, from the plainest start to the most telling."""
    if position >= len(source):
        return
    name, array = list(source.items())[position]
    starts = [1 + 2 * position, 2]
    if array.dtype.kind != "u":
        starts += [-1, -7]
    if array.dtype.name.endswith("int64"):
        starts += [2**31, 2**32]
    for start in starts:
        numbers = np.arange(array.size) % 100 + start
        yield {**source, name: numbers.astype(array.dtype).reshape(array.shape)}


def _rebuilt(
    sources: Callable[[FailedCall, Source], Iterable[Source]], failed: FailedCall
) -> Iterator[Case]:
    case = failed.case
    if case.source is None or case.rebuild is None:
        return
    for source in sources(failed, case.source):
        # Not every cut is one that the format can hold.
        with contextlib.suppress(ValueError, Error):
            yield case.rebuild(source)


def array_steps(failed: FailedCall) -> Iterator[Step]:
    smaller = _smaller_operands if failed.case.operands else _fewer_tensors
    yield Step(functools.partial(_rebuilt, smaller), repeats=True)
    for position in range(_FEW_ARRAYS):
        yield Step(functools.partial(_rebuilt, functools.partial(_counting, position)))
