"""What a worker is told of a plan, and how it carries that out, whoever started it.

A task is one part of a suite in one cell. A worker needs none of the controller's files: it is
sent the job and the text of the project's plugins, and fetches the pinned artifacts. The exception
is the project of `crossrig test`, whose tests may compile: a worker with a cache of its own builds
that from its own copy of the sources.
"""

import functools
import gc
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, all_suites
from crossrig.check.execute import PartResult, Worker
from crossrig.check.known import Scope
from crossrig.check.plan import Builds, Plan
from crossrig.check.provenance import sources_digest
from crossrig.core import plugins
from crossrig.core.errors import Error, InputError, describe_error
from crossrig.lab.coordinator import Participant
from crossrig.lab.dealing import Route
from crossrig.lab.keeping import KeepingLeaser
from crossrig.toolchain import cache, compiler
from crossrig.toolchain.artifact import Artifact

MOST_RESTARTS = 4
"""Of workers that crash, in one run."""


class Task(NamedTuple):
    cell: Cell
    suite: str
    part: str

    @property
    def route(self) -> Route:
        return self.cell.group.name, self.cell.group.capacity, f"{self.suite}/{self.part}"

    def unfinished(self, problem: str) -> PartResult:
        return PartResult(self.cell.name, self.suite, self.part, problem=problem)


@dataclass(frozen=True)
class Orders:
    job: Job
    cells: Sequence[Cell]
    parts: Sequence[tuple[str, str]]
    builds: Mapping[str, Builds]
    plugin_sources: Mapping[str, bytes]
    scope: Scope
    sources: str = ""
    """The digest of the project's, if some workers may have a copy of their own."""
    sure_suites: frozenset[str] = frozenset()
    """Those that have cases whatever the subject exports. Their parts come first."""
    finished_cells: frozenset[str] = frozenset()
    """Those that have had their tasks, and are here only for others to be compared with."""

    @classmethod
    def of(cls, plan: Plan) -> "Orders":
        sources = plugins.file_sources()
        parts, sure = plan.own_parts, frozenset[str]()
        if asked_for := frozenset(suite.name for suite in plan.asked_for):
            # The other suites may have nothing to test, which those that come first will show.
            sure = asked_for | {suite.name for suite in plan.suites if suite.only_measures}
            parts = sorted(parts, key=lambda part: (part[0] not in asked_for, part[0] not in sure))
        scope = Scope.of(plan)
        return cls(plan.job, plan.cells, parts, plan.builds, sources, scope, sure_suites=sure)

    def tasks(self) -> list[Task]:
        cells = [cell for cell in self.cells if cell.name not in self.finished_cells]
        return [Task(cell, suite, part) for suite, part in self.parts for cell in cells]


class TaskBoard:
    """The controller's record of the tasks, each of which is known by its index."""

    def __init__(
        self,
        orders: Orders,
        on_start: Callable[[Task], None],
        on_result: Callable[[PartResult], None],
    ) -> None:
        self.orders = orders
        self.unfinished = dict(enumerate(orders.tasks()))
        self._on_start, self._on_result = on_start, on_result

    def start(self, index: int) -> None:
        if task := self.unfinished.get(index):
            self._on_start(task)

    def finish(self, index: int, result: PartResult) -> None:
        del self.unfinished[index]
        self._on_result(result)

    def give_up(self, index: int, problem: str) -> None:
        if task := self.unfinished.get(index):
            self.finish(index, task.unfinished(problem))


class TaskRunner:
    """A worker's side. Close it, to release the devices that it has kept."""

    def __init__(self, orders: Orders, participant: Participant) -> None:
        self.tasks = orders.tasks()
        self._orders = orders
        options = participant.options
        self.leaser = KeepingLeaser(
            participant.inventory, options.queue_timeout, options.priority, options.run
        )
        fetch = functools.cache(functools.partial(_fetch, participant, orders))
        self._worker = Worker(
            orders.job, orders.cells, orders.builds, self.leaser, fetch, orders.scope
        )
        # Thousands of cases are in flight at once, and scanning them took a quarter of the time.
        gc.freeze()
        gc.set_threshold(100_000)

    def run(self, index: int) -> PartResult:
        task = self.tasks[index]
        try:
            plugins.load(self._orders.job.plugins, self._orders.plugin_sources)
            suite = all_suites()[task.suite]
        except InputError as error:
            return task.unfinished(f"on a worker, {error}. Every worker needs the run's plugins.")
        self.leaser.begin_part(task.cell.group)
        try:
            result = self._worker.run_part(suite, task.part, task.cell)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Such as a plugin's call of sys.exit.
            result = task.unfinished(f"crossrig itself failed: {describe_error(error)}")
        # Only the end of a lease clears away all that a suite's own programs left on the device.
        self.leaser.end_part(keep=suite.loads_subject and result.passed)
        return result

    def close(self) -> None:
        """Devices with a slot for each worker need no more than the end of the connection."""
        self.leaser.give_way()


def _build_project_here(orders: Orders, like: Artifact) -> Artifact:
    assert orders.job.project
    folder, host = orders.job.project.folder, socket.gethostname()
    if not folder.is_dir() or sources_digest(folder, outside_git=True) != orders.sources:
        raise Error(
            f"the worker on {host} has {'other' if folder.is_dir() else 'no'} sources in {folder}. "
            "Give each worker the same checkout, at the same path."
        )
    cell, name = next(
        (cell, name)
        for cell in orders.cells
        for name, built in orders.builds[cell.name].items()
        if built == like
    )
    suite, _, build = name.partition("/")
    job = orders.job.for_cell(cell.variant, cell.built_for)
    return all_suites()[suite].builds(job, like.target)[build]()


def _fetch(participant: Participant, orders: Orders, artifact: Artifact) -> Artifact:
    if cache.file_digest(artifact.path) == artifact.digest:
        return artifact
    if orders.job.project:
        return _build_project_here(orders, artifact)

    def copy_of(digest: str) -> Path:
        return compiler.generated("artifact", participant.file(digest))

    files = tuple((copy_of(digest), digest) for _, digest in artifact.files)
    return replace(artifact, path=copy_of(artifact.digest), files=files)
