"""Lets a streaming call wait for news without outliving its client."""

import threading
from collections.abc import Callable

from crossrig_rpc.methods import Call


class Waiter:
    def __init__(self, changed: threading.Condition, call: Call) -> None:
        self._changed = changed
        self._over = False
        call.on_cancel(self._finish)

    def wait_for(self, news: Callable[[], object]) -> bool:
        """False if the call ended first."""
        with self._changed:
            self._changed.wait_for(lambda: self._over or news())
            return not self._over

    def _finish(self) -> None:
        with self._changed:
            self._over = True
            self._changed.notify_all()
