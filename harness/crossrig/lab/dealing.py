"""Deals tests to workers so that none queues for one device while another is idle.

Tests may share a batch of cases, which is dear to make and is kept by the worker that made it. So
a worker takes its batch to every device before it starts another, and joins in on another worker's
batch only when none is left to start.
"""

from collections import Counter, deque
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

Route = tuple[str, int, str]
"""The name and capacity of a test's device group, and its batch if it has one."""
Routes = Mapping[str, Route]
"""By test."""
NO_ROUTE: Route = "", 0, ""


def choose_group(
    waiting: Mapping[str, int], capacity: Mapping[str, int], workers: Mapping[str, int]
) -> str:
    """Of the groups with room for one more worker, the one furthest from done.

    `waiting` counts each group's tests, and `workers` the others that are on it or about to be.
    The group "" holds the tests that need no device: they fill in when no device is free.
    """

    def merit(group: str) -> tuple[int, float]:
        if not group:
            return 1, 0
        if workers.get(group, 0) < capacity[group]:
            return 2, waiting[group] / capacity[group]
        return 0, -workers[group] / capacity[group]

    return max(waiting, key=merit)


def choose_batch(waiting: Collection[str], own: str | None, started: Collection[str]) -> str:
    """The worker's own while it has tests left, or else the first that nobody has started."""
    if own is not None and own in waiting:
        return own
    return next((batch for batch in waiting if batch not in started), next(iter(waiting)))


class Dealer:
    """Chooses each worker's next test. A test is known by its place among the routes."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self._routes = routes
        self._capacity: dict[str, int] = {}
        for group, capacity, _ in routes:
            self._capacity[group] = max(capacity, self._capacity.get(group, 0))
        self._queues: dict[str, dict[str, deque[int]]] = {}
        """The waiting tests, by batch and then by group."""
        self._current: dict[Hashable, str] = {}
        """Each worker's latest batch."""
        self.waiting = 0
        self.set_waiting(range(len(routes)))

    def set_waiting(self, tests: Collection[int]) -> None:
        self._queues, self.waiting = {}, len(tests)
        for test in tests:
            group, _, batch = self._routes[test]
            self._queues.setdefault(batch, {}).setdefault(group, deque()).append(test)

    def deal(self, worker: Hashable, held_by_others: Iterable[Iterable[int]]) -> int:
        """`held_by_others` has the tests of each other worker. Some test must be waiting."""
        workers = Counter(
            group for held in held_by_others for group in {self._routes[test][0] for test in held}
        )
        batch = choose_batch(self._queues, self._current.get(worker), self._current.values())
        self._current[worker], queues = batch, self._queues[batch]
        waiting = {group: len(queue) for group, queue in queues.items()}
        group = choose_group(waiting, self._capacity, workers)
        test = queues[group].popleft()
        if not queues[group]:
            del queues[group]
        if not queues:
            del self._queues[batch]
        self.waiting -= 1
        return test
