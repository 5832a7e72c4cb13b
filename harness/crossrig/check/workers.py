"""Chooses who runs a plan's tasks: this process, forked workers, or xdist's for `--tx`."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from crossrig.check import forked_workers
from crossrig.check.orders import TaskBoard, TaskRunner
from crossrig.check.plan import Plan
from crossrig.check.provenance import sources_digest
from crossrig.lab.coordinator import Coordinator, Participant
from crossrig.toolchain.artifact import Artifact

_MAX_WORKERS = 16
_FEW_FUNCTIONS = 3


def default_worker_count(plan: Plan) -> int:
    """One for each core that emulates, and one for each device elsewhere.

    An added build runs beside its baseline if a core is idle, unless a worker costs more than that.
    """
    groups = {cell.group for cell in plan.cells}
    here = sum(group.capacity for group in groups if group.specs[0].on_this_machine)
    elsewhere = sum(group.capacity for group in groups) - here
    if not (plan.request.case_filter or 0 < len(plan.job.functions) <= _FEW_FUNCTIONS):
        here += sum(x.is_added and x.group.specs[0].slot_for_each_worker for x in plan.cells)
    return min(min(here, len(os.sched_getaffinity(0))) + elsewhere, _MAX_WORKERS)


def run_tasks(
    plan: Plan, board: TaskBoard, coordinator: Coordinator, count: int | None, remote: Sequence[str]
) -> bool:
    """Gives every task a result, run or not. `remote` are xdist's specs. False if interrupted."""
    for builds in plan.builds.values():
        for artifact in (each for each in builds.values() if isinstance(each, Artifact)):
            coordinator.files[artifact.digest] = artifact.path
            coordinator.files |= {digest: path for path, digest in artifact.files}
    if count is None and not remote:
        count = default_worker_count(plan)
    reason, interrupted = "", False
    try:
        if remote:
            from crossrig.check import xdist_workers

            if plan.job.project:
                sources = sources_digest(plan.job.project.folder, outside_git=True)
                board.orders = replace(board.orders, sources=sources)
            reason = xdist_workers.run_tasks(
                board, coordinator, [*remote, *["popen"] * (count or 0)]
            )
        elif count and count > 1:
            reason = forked_workers.run_tasks(board, coordinator, count)
        else:
            _run_here(board, coordinator)
        problem = f"the workers did not start, or stopped early: {reason}"
    except KeyboardInterrupt:
        problem, interrupted = "the run was interrupted", True
    for index in list(board.unfinished):
        board.give_up(index, problem)
    return not interrupted


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drops what subjects and builds print. A crash's message has the end of it."""
    with (
        open(os.devnull, "w", errors="ignore") as nothing,  # noqa: PTH123
        contextlib.redirect_stdout(nothing),
        contextlib.redirect_stderr(nothing),
    ):
        yield


def _run_here(board: TaskBoard, coordinator: Coordinator) -> None:
    runner = TaskRunner(board.orders, Participant.alone(coordinator))
    with quiet():
        for index in list(board.unfinished):
            board.start(index)
            board.finish(index, runner.run(index))
    runner.close()
