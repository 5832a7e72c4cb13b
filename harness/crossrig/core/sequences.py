"""Cuts a sequence into runs, or takes a sample of it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
Sliceable = TypeVar("Sliceable", bound=Any)


def evenly_spaced(items: Sliceable, most: int) -> Sliceable:
    """At most so many items of a sequence or an array, starting with the first."""
    sample: Sliceable = items[:: 1 + len(items) // most]
    return sample


def runs_within(
    items: Iterable[T], cost: Callable[[T], int], limit: int, most_items: int | None = None
) -> Iterator[list[T]]:
    """The costs in each run add up to `limit` at most. An item that is over it comes alone."""
    run: list[T] = []
    used = 0
    for item in items:
        size = cost(item)
        if run and (used + size > limit or len(run) == most_items):
            yield run
            run, used = [], 0
        run.append(item)
        used += size
    if run:
        yield run
