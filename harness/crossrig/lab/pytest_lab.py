"""Shares one lab among the processes of a pytest run. `crossrig check --tx` is such a run too.

Every pytest run imports this, so it imports the rest only when a test needs a device.
"""

import threading
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

import pytest

from crossrig_devices.host import require_linux

if TYPE_CHECKING:
    from crossrig.lab.coordinator import Coordinator, Participant
    from crossrig.lab.groups import DeviceGroup


class PytestLab:
    """A pytest plugin. `open_lab` is called at most once, and only on the controller."""

    def __init__(self, config: pytest.Config, open_lab: Callable[[], "Coordinator"]) -> None:
        self._config, self._open_lab = config, open_lab
        self._coordinator: Coordinator | None = None
        self._participant: Participant | None = None
        self._lock = threading.RLock()

    def coordinate(self) -> "Coordinator":
        require_linux()
        with self._lock:
            if self._coordinator is None:
                self._coordinator = self._open_lab()
            return self._coordinator

    def participate(self) -> "Participant":
        require_linux()
        from crossrig.lab.coordinator import Participant

        with self._lock:
            if self._participant is None:
                if channel := getattr(self._config, "workerinput", {}).get("crossrig"):
                    self._participant = Participant.as_worker(channel.send, channel.receive)
                else:
                    self._participant = Participant.alone(self.coordinate())
            return self._participant

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        routes = {
            item.nodeid: (group.name, group.capacity, vars(item).get("crossrig_batch", ""))
            for item in session.items
            if (group := group_of(item))
        }
        if routes:
            self.participate().route(routes)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Gives each xdist worker a line to the controller, which opens the lab if one asks."""
        channel = node.gateway.newchannel()

        def reply(question: bytes) -> None:
            from crossrig.lab.coordinator import answer

            response = answer(self.coordinate, question)
            if not channel.isclosed():
                channel.send(response)

        # Starting an agent is slow, and the callback's own thread carries all the worker's reports.
        channel.setcallback(lambda q: threading.Thread(target=reply, args=[q], daemon=True).start())
        node.workerinput["crossrig"] = channel

    @pytest.hookimpl(optionalhook=True, wrapper=True)
    def pytest_xdist_make_scheduler(
        self, config: pytest.Config, log: Any
    ) -> Generator[None, Any, Any]:
        from xdist.scheduler import LoadScheduling

        from crossrig.lab.scheduler import GroupScheduling

        scheduler = yield
        if type(scheduler) is not LoadScheduling:
            return scheduler
        return GroupScheduling(
            config, log, lambda: self._coordinator.routes if self._coordinator else {}
        )

    def pytest_unconfigure(self) -> None:
        if self._participant:
            self._participant.lab.close()
        if self._coordinator:
            self._coordinator.inventory.close()


def group_of(item: pytest.Item) -> "DeviceGroup | None":
    parameters = item.callspec.params if hasattr(item, "callspec") else vars(item)
    group: DeviceGroup | None = parameters.get(
        "crossrig_group", parameters.get("crossrig_module_group")
    )
    return group
