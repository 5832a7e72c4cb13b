"""Cuts a sequence into runs that each fit a limit."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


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
