"""Spreads tasks over xdist workers, for `--tx`, apart from the project's own pytest settings.

This module is the pytest plugin of the controller and of each worker. It makes a test of each
task, and results return in pytest's reports.
"""

import contextlib
import io
import os
import pickle
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pytest

from crossrig.check.execute import PartResult
from crossrig.check.orders import MOST_RESTARTS, Orders, TaskBoard, TaskRunner
from crossrig.lab.coordinator import Coordinator
from crossrig.lab.pytest_lab import PytestLab
from crossrig_devices import host_programs

_UNUSED_PLUGINS = "cacheprovider", "warnings", "unraisableexception", "threadexception", "logging"

_ORDERS = pytest.StashKey[Orders]()
_COORDINATOR = pytest.StashKey[Coordinator]()
_LAB = pytest.StashKey[PytestLab]()
_RUNNER = pytest.StashKey[TaskRunner]()


class _TaskItem(pytest.Item):
    def __init__(self, **node: Any) -> None:
        super().__init__(**node)
        task = self.config.stash[_RUNNER].tasks[int(self.name)]
        self.crossrig_group, self.crossrig_batch = task.cell.group, task.route[2]
        self.result: PartResult | None = None

    def runtest(self) -> None:
        self.result = self.config.stash[_RUNNER].run(int(self.name))


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_LAB] = PytestLab(config, lambda: config.stash[_COORDINATOR])
    config.pluginmanager.register(config.stash[_LAB])
    host_programs.show_commands_if_asked()
    if sent := getattr(config, "workerinput", {}).get("crossrig_orders"):
        config.stash[_ORDERS] = pickle.loads(sent)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["crossrig_orders"] = pickle.dumps(node.config.stash[_ORDERS])


def pytest_collection(session: pytest.Session) -> bool:
    """Replaces the search of folders, which a worker on another host may not have."""
    config = session.config
    runner = TaskRunner(config.stash[_ORDERS], config.stash[_LAB].participate())
    config.stash[_RUNNER] = runner
    names = map(str, range(len(runner.tasks)))
    session.items = [_TaskItem.from_parent(session, name=name, nodeid=name) for name in names]
    session.testscollected = len(session.items)
    config.hook.pytest_collection_finish(session=session)
    return True


def pytest_sessionfinish(session: pytest.Session) -> None:
    if runner := session.config.stash.get(_RUNNER, None):
        runner.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: _TaskItem,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    report.sections.clear()  # What subjects printed: a crash's message has the end of it.
    if report.when == "call" and item.result:
        vars(report)["crossrig_result"], item.result = pickle.dumps(item.result), None
    return report


class _Controller:
    def __init__(self, board: TaskBoard, coordinator: Coordinator) -> None:
        self.interrupted = False
        self._board, self._coordinator = board, coordinator

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        session.config.stash[_ORDERS] = self._board.orders
        session.config.stash[_COORDINATOR] = self._coordinator

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._board.start(int(nodeid))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        index = int(report.nodeid)
        if sent := vars(report).pop("crossrig_result", None):
            self._board.finish(index, pickle.loads(sent))
        elif report.failed:
            self._board.give_up(index, f"crossrig itself failed:\n{report.longreprtext}")

    def pytest_keyboard_interrupt(self) -> None:
        self.interrupted = True


def run_tasks(board: TaskBoard, coordinator: Coordinator, specs: Sequence[str]) -> str:
    """`specs` are xdist's. Gives the reason for any task that is left unfinished."""
    argv = ["--disable-plugin-autoload", "--noconftest", f"--config-file={os.devnull}"]
    argv += ["--rootdir=/", "-q", "--capture=sys", "--tb=short", "--assert=plain"]
    for plugin in (*(f"no:{name}" for name in _UNUSED_PLUGINS), "xdist", __name__):
        argv += ["-p", plugin]
    argv += ["--dist=load", f"--max-worker-restart={MOST_RESTARTS}"]
    argv += [f"--tx={spec}" for spec in specs]
    controller, said = _Controller(board, coordinator), io.StringIO()
    with (
        _without_pytest_variables(),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
    ):
        pytest.main(argv, [controller])
    if controller.interrupted:
        raise KeyboardInterrupt
    return "".join(said.getvalue().strip().splitlines()[-1:]).removeprefix("INTERNALERROR> ")


@contextlib.contextmanager
def _without_pytest_variables() -> Iterator[None]:
    saved = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("PYTEST_")}
    try:
        yield
    finally:
        os.environ.update(saved)
