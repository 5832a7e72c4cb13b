"""Deals tests to xdist workers so that none queues for one device while another is idle.

Tests may share a batch of cases, which is dear to make and is kept by the worker that made it. So
a worker takes its batch to every device before it starts another, and joins in on another worker's
batch only when none is left to start.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping
from typing import Any

from xdist.scheduler import LoadScheduling

Routes = Mapping[str, tuple[str, int, str]]
"""Test -> the name and capacity of its device group, and its batch if it has one."""
_NO_ROUTE = "", 0, ""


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


class GroupScheduling(LoadScheduling):  # type: ignore[misc]
    """Plain `--dist load` in a run that uses no device. Leases, not this, keep tests apart."""

    def __init__(self, config: Any, log: Any, routes: Callable[[], Routes]) -> None:
        super().__init__(config, log)
        self._routes = routes
        self._group_of: list[str] = []
        self._capacity: dict[str, int] = {}
        self._batch_of: list[str] = []
        self._queues: dict[str, dict[str, deque[int]]] = {}
        """The waiting tests, by batch and then by group."""
        self._current: dict[Any, str] = {}
        """Each worker's latest batch."""
        self._queued = 0

    def schedule(self) -> None:
        first, *others = self.node2collection.values()
        routes = self._routes()
        if self.collection is not None or not routes or any(each != first for each in others):  # type: ignore[has-type]
            super().schedule()
            return
        self.collection = first
        self.pending[:] = range(len(first))
        self._group_of = [routes.get(test, _NO_ROUTE)[0] for test in first]
        self._batch_of = [routes.get(test, _NO_ROUTE)[2] for test in first]
        for group, capacity, _ in routes.values():
            self._capacity[group] = max(capacity, self._capacity.get(group, 0))
        for depth in (1, 2):
            for node in self.nodes:
                self._deal(node, depth)
        self._finish_if_dealt()

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        if not self._group_of:
            super().check_schedule(node, duration)
        elif not node.shutting_down:
            # A worker starts a test only once it knows the next, so each holds two.
            self._deal(node, 2)
            self._finish_if_dealt()

    def _finish_if_dealt(self) -> None:
        if not self.pending:
            for node in self.nodes:
                node.shutdown()

    def _deal(self, node: Any, depth: int) -> None:
        if self._queued != len(self.pending):  # At the start, and when a crash returns tests.
            self._queues = {}
            for index in self.pending:
                queues = self._queues.setdefault(self._batch_of[index], {})
                queues.setdefault(self._group_of[index], deque()).append(index)
            self._queued = len(self.pending)
        workers = Counter(
            group
            for other, held in self.node2pending.items()
            if other is not node
            for group in {self._group_of[index] for index in held}
        )
        while self.pending and len(self.node2pending[node]) < depth:
            batch = choose_batch(self._queues, self._current.get(node), self._current.values())
            self._current[node], queues = batch, self._queues[batch]
            waiting = {group: len(queue) for group, queue in queues.items()}
            group = choose_group(waiting, self._capacity, workers)
            index = queues[group].popleft()
            if not queues[group]:
                del queues[group]
            if not queues:
                del self._queues[batch]
            self.pending.remove(index)
            self._queued -= 1
            self.node2pending[node].append(index)
            node.send_runtest_some([index])
