"""Spreads a plan's parts over xdist workers, apart from any pytest settings of the user's project.

This module is the pytest plugin of the controller and of each worker. It makes a test of each part
in each cell. A worker needs none of the controller's files: it is sent the job and the
text of the project's plugins, and fetches the pinned artifacts. Results return in pytest's reports.
"""

import contextlib
import functools
import gc
import io
import os
import pickle
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pytest

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, all_suites
from crossrig.check.execute import PartResult, Worker
from crossrig.check.known import Scope
from crossrig.check.plan import Builds, Plan
from crossrig.core import plugins
from crossrig.core.errors import InputError
from crossrig.lab.coordinator import Coordinator, Participant
from crossrig.lab.pytest_lab import PytestLab
from crossrig.toolchain import cache, compiler
from crossrig.toolchain.artifact import Artifact
from crossrig_devices import host_programs

_MAX_WORKERS = 16
_UNUSED_PLUGINS = "cacheprovider", "warnings", "unraisableexception", "threadexception", "logging"
OnStart = Callable[[str, str, str], None]
"""Takes a cell, a suite and a part."""


@dataclass(frozen=True)
class _Orders:
    """What a worker needs of the plan."""

    job: Job
    cells: Sequence[Cell]
    parts: Sequence[tuple[str, str]]
    builds: Mapping[str, Builds]
    plugin_sources: Mapping[str, bytes]
    scope: Scope

    def tests(self) -> list[tuple[Cell, str, str]]:
        return [(cell, suite, part) for suite, part in self.parts for cell in self.cells]


_ORDERS = pytest.StashKey[_Orders]()
_COORDINATOR = pytest.StashKey[Coordinator]()
_LAB = pytest.StashKey[PytestLab]()


class _PartItem(pytest.Item):
    def __init__(self, *, worker: Worker, cell: Cell, suite: str, part: str, **node: Any) -> None:
        super().__init__(**node)
        self.crossrig_group, self.crossrig_batch = cell.group, f"{suite}/{part}"
        self.result: PartResult | None = None
        self._worker, self._cell, self._suite, self._part = worker, cell, suite, part

    def runtest(self) -> None:
        orders, cell = self.config.stash[_ORDERS], self._cell
        try:
            plugins.load(orders.job.plugins, orders.plugin_sources)
            suite = all_suites()[self._suite]
        except InputError as error:
            problem = f"on a worker, {error}. Every worker needs the run's plugins."
            self.result = PartResult(cell.name, self._suite, self._part, problem=problem)
        else:
            self.result = self._worker.run_part(suite, self._part, cell)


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
    orders, participant = config.stash[_ORDERS], config.stash[_LAB].participate()
    fetch = functools.cache(functools.partial(_fetch, participant))
    worker = Worker(
        orders.job, orders.cells, orders.builds, participant.leaser, fetch, orders.scope
    )
    session.items = [
        _PartItem.from_parent(
            session,
            name=str(at),
            nodeid=str(at),
            worker=worker,
            cell=cell,
            suite=suite,
            part=part,
        )
        for at, (cell, suite, part) in enumerate(orders.tests())
    ]
    session.testscollected = len(session.items)
    # Thousands of cases are in flight at once, and scanning them took a quarter of the time.
    gc.freeze()
    gc.set_threshold(100_000)
    config.hook.pytest_collection_finish(session=session)
    return True


def _fetch(participant: Participant, artifact: Artifact) -> Artifact:
    if cache.file_digest(artifact.path) == artifact.digest:
        return artifact
    return replace(artifact, path=compiler.generated("artifact", participant.file(artifact.digest)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: _PartItem,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    report.sections.clear()  # What subjects printed: a crash's message has the end of it.
    if report.when == "call" and item.result:
        vars(report)["crossrig_result"], item.result = pickle.dumps(item.result), None
    return report


class _Controller:
    def __init__(
        self,
        orders: _Orders,
        coordinator: Coordinator,
        on_result: Callable[[PartResult], None],
        on_start: OnStart,
    ) -> None:
        self._on_start = on_start
        self.unfinished = dict(enumerate(orders.tests()))
        self.interrupted = False
        self._orders, self._coordinator, self._on_result = orders, coordinator, on_result

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        session.config.stash[_ORDERS] = self._orders
        session.config.stash[_COORDINATOR] = self._coordinator

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if test := self.unfinished.get(int(nodeid)):
            self._on_start(test[0].name, *test[1:])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if sent := vars(report).pop("crossrig_result", None):
            del self.unfinished[int(report.nodeid)]
            self._on_result(pickle.loads(sent))
        elif report.failed and int(report.nodeid) in self.unfinished:
            self.give_up(int(report.nodeid), f"crossrig itself failed:\n{report.longreprtext}")

    def pytest_keyboard_interrupt(self) -> None:
        self.interrupted = True

    def give_up(self, index: int, problem: str) -> None:
        cell, suite, part = self.unfinished.pop(index)
        self._on_result(PartResult(cell.name, suite, part, problem=problem))


def worker_specs(plan: Plan, count: int | None, remote: Sequence[str]) -> list[str]:
    """By default, one for each core that emulates, and one for each device elsewhere."""
    if count is None and not remote:
        groups = {cell.group for cell in plan.cells}
        here = sum(group.capacity for group in groups if group.specs[0].on_this_machine)
        elsewhere = sum(group.capacity for group in groups) - here
        count = min(min(here, len(os.sched_getaffinity(0))) + elsewhere, _MAX_WORKERS)
    return [] if count == 1 and not remote else [*remote, *["popen"] * (count or 0)]


def run_parts(
    plan: Plan,
    coordinator: Coordinator,
    workers: Sequence[str],
    on_result: Callable[[PartResult], None],
    on_start: OnStart = lambda *_: None,
) -> bool:
    """Gives every part a result, run or not. `workers` are xdist's specs. False if interrupted."""
    argv = ["--disable-plugin-autoload", "--noconftest", f"--config-file={os.devnull}"]
    argv += ["--rootdir=/", "-q", "--capture=sys", "--tb=short", "--assert=plain"]
    for plugin in (*(f"no:{name}" for name in _UNUSED_PLUGINS), "xdist", __name__):
        argv += ["-p", plugin]
    if workers:
        argv += ["--dist=load", "--max-worker-restart=4", *(f"--tx={spec}" for spec in workers)]
    for builds in plan.builds.values():
        coordinator.files |= {a.digest: a.path for a in builds.values() if isinstance(a, Artifact)}
    orders = _Orders(
        plan.job, plan.cells, plan.parts, plan.builds, plugins.file_sources(), Scope.of(plan)
    )
    controller, said = _Controller(orders, coordinator, on_result, on_start), io.StringIO()
    with (
        _without_pytest_variables(),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
    ):
        try:
            pytest.main(argv, [controller])
        except KeyboardInterrupt:  # Before pytest was ready to catch it.
            controller.interrupted = True
    last_line = "".join(said.getvalue().strip().splitlines()[-1:]).removeprefix("INTERNALERROR> ")
    problem = (
        "the run was interrupted"
        if controller.interrupted
        else f"the workers did not start, or stopped early: {last_line}"
    )
    for index in list(controller.unfinished):
        controller.give_up(index, problem)
    return not controller.interrupted


@contextlib.contextmanager
def _without_pytest_variables() -> Iterator[None]:
    saved = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("PYTEST_")}
    try:
        yield
    finally:
        os.environ.update(saved)
