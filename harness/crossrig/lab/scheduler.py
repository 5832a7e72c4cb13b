"""Deals tests to xdist workers so that none queues for one device while another is idle."""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any

from xdist.scheduler import LoadScheduling

Routes = Mapping[str, tuple[str, int]]
"""Test -> the name and capacity of its lane."""


def choose_group(
    waiting: Mapping[str, int], capacity: Mapping[str, int], workers: Mapping[str, int]
) -> str:
    """Of the lanes with room for one more worker, the one furthest from done.

    `waiting` counts each lane's tests, and `workers` the others that are on it or about to be.
    The lane "" holds the tests that need no device: they fill in when no device is free.
    """

    def merit(lane: str) -> tuple[int, float]:
        if not lane:
            return 1, 0
        if workers.get(lane, 0) < capacity[lane]:
            return 2, waiting[lane] / capacity[lane]
        return 0, -workers[lane] / capacity[lane]

    return max(waiting, key=merit)


class GroupScheduling(LoadScheduling):  # type: ignore[misc]
    """Plain `--dist load` in a run that uses no device. Leases, not this, keep tests apart."""

    def __init__(self, config: Any, log: Any, routes: Callable[[], Routes]) -> None:
        super().__init__(config, log)
        self._routes = routes
        self._lane_of: list[str] = []
        self._capacity: dict[str, int] = {}
        self._queues: dict[str, deque[int]] = {}
        self._queued = 0

    def schedule(self) -> None:
        first, *others = self.node2collection.values()
        routes = self._routes()
        if self.collection is not None or not routes or any(each != first for each in others):  # type: ignore[has-type]
            super().schedule()
            return
        self.collection = first
        self.pending[:] = range(len(first))
        self._lane_of = [routes.get(test, ("", 0))[0] for test in first]
        for lane, capacity in routes.values():
            self._capacity[lane] = max(capacity, self._capacity.get(lane, 0))
        for depth in (1, 2):
            for node in self.nodes:
                self._deal(node, depth)
        self._finish_if_dealt()

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        if not self._lane_of:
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
                self._queues.setdefault(self._lane_of[index], deque()).append(index)
            self._queued = len(self.pending)
        workers = Counter(
            lane
            for other, held in self.node2pending.items()
            if other is not node
            for lane in {self._lane_of[index] for index in held}
        )
        while self.pending and len(self.node2pending[node]) < depth:
            waiting = {lane: len(queue) for lane, queue in self._queues.items() if queue}
            index = self._queues[choose_group(waiting, self._capacity, workers)].popleft()
            self.pending.remove(index)
            self._queued -= 1
            self.node2pending[node].append(index)
            node.send_runtest_some([index])
