"""Does the same work for many items at once, in threads."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_GLANCE_SECONDS = 0.005


def in_parallel(
    work: Callable[[T], U], items: Sequence[T], *, often_cached: bool = False
) -> list[U]:
    """With `often_cached`, the items go one by one until one has to wait, as for a compiler.

    A look-up makes thousands of short system calls. Threads that do so side by side spend most of
    their time in handing the interpreter's lock to one another.
    """
    if len(items) <= 1:
        return [work(item) for item in items]
    pool = ThreadPoolExecutor(32)
    try:
        futures, one_by_one = [], often_cached
        for item in items:
            futures.append(pool.submit(work, item))
            if one_by_one:
                one_by_one = _ends_without_waiting(futures[-1])
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _ends_without_waiting(future: Future[U]) -> bool:
    """Returns False as soon as this process is mostly idle."""
    while True:
        used = time.process_time()
        if wait([future], _GLANCE_SECONDS).done:
            return True
        if time.process_time() - used < _GLANCE_SECONDS / 4:
            return False
