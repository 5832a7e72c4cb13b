"""Has xdist deal tests as `dealing` chooses."""

from collections.abc import Callable
from typing import Any

from xdist.scheduler import LoadScheduling

from crossrig.lab.dealing import NO_ROUTE, Dealer, Routes


class GroupScheduling(LoadScheduling):  # type: ignore[misc]
    """Plain `--dist load` in a run that uses no device. Leases, not this, keep tests apart."""

    def __init__(self, config: Any, log: Any, routes: Callable[[], Routes]) -> None:
        super().__init__(config, log)
        self._routes = routes
        self._dealer: Dealer | None = None

    def schedule(self) -> None:
        first, *others = self.node2collection.values()
        routes = self._routes()
        if self.collection is not None or not routes or any(each != first for each in others):  # type: ignore[has-type]
            super().schedule()
            return
        self.collection = first
        self.pending[:] = range(len(first))
        self._dealer = Dealer([routes.get(test, NO_ROUTE) for test in first])
        for depth in (1, 2):
            for node in self.nodes:
                self._deal(self._dealer, node, depth)
        self._finish_if_dealt()

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        if self._dealer is None:
            super().check_schedule(node, duration)
        elif not node.shutting_down:
            # A worker starts a test only once it knows the next, so each holds two.
            self._deal(self._dealer, node, 2)
            self._finish_if_dealt()

    def _finish_if_dealt(self) -> None:
        if not self.pending:
            for node in self.nodes:
                node.shutdown()

    def _deal(self, dealer: Dealer, node: Any, depth: int) -> None:
        if dealer.waiting != len(self.pending):  # A worker has crashed, and returned its tests.
            dealer.set_waiting(self.pending)
        others = [held for other, held in self.node2pending.items() if other is not node]
        while self.pending and len(self.node2pending[node]) < depth:
            index = dealer.deal(node, others)
            self.pending.remove(index)
            self.node2pending[node].append(index)
            node.send_runtest_some([index])
