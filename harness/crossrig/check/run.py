"""Takes a request through the three steps. All of a run's input and output happens here."""

import functools
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from crossrig.cases.suite import Status
from crossrig.check.execute import Execution, PartResult
from crossrig.check.known import Review
from crossrig.check.known_file import KnownFile
from crossrig.check.measuring import measure
from crossrig.check.orders import Orders, Task, TaskBoard
from crossrig.check.plan import Plan, Request
from crossrig.check.plan_additions import with_late_cells
from crossrig.check.planning import make_plan
from crossrig.check.progress import Progress
from crossrig.check.results import Results
from crossrig.check.verdict import judge
from crossrig.check.workers import run_tasks
from crossrig.core.errors import InputError
from crossrig.diagnosis.findings import Failure
from crossrig.lab.coordinator import Coordinator
from crossrig.toolchain.cache import file_digest


def run_check(
    request: Request,
    coordinator: Coordinator,
    jobs: int | None = None,
    remote_workers: Sequence[str] = (),
) -> Results:
    started, progress = time.monotonic(), Progress()
    plan = make_plan(request, coordinator.inventory, lambda: coordinator.groups(()), progress.say)
    parts: list[PartResult] = []
    totals = Counter[Status]()

    def add(part: PartResult) -> None:
        parts.append(part)
        progress.finish(part.cell, f"{part.suite}/{part.part}")
        for tally in part.tallies:
            totals.update({status: tally.count(status) for status in ("passed", "failed")})
        progress.update(
            f"{len(parts)}/{len(plan.own_parts) * len(plan.cells)} parts: "
            f"{totals['passed']:,} passed, {totals['failed']:,} failed"
        )

    def start(task: Task) -> None:
        suite = next(suite for suite in plan.suites if suite.name == task.suite)
        activity = functools.partial(suite.activity, plan.job, task.cell.name, task.part)
        progress.start(task.cell.name, f"{task.suite}/{task.part}", activity)

    def run_instrumented(twin: Plan) -> list[PartResult]:
        progress.say(f"Counting the lines that run on {', '.join(x.name for x in twin.cells)}")
        done: list[PartResult] = []
        board = TaskBoard(Orders.of(twin), lambda _: None, done.append)
        if not run_tasks(twin, board, coordinator, jobs, remote_workers):
            raise KeyboardInterrupt
        return done

    def plan_late_cells() -> Plan | None:
        with progress.ticking("Looking for CPU-specific code in what the tests compiled"):
            return with_late_cells(plan, coordinator.inventory)

    def run_late_cells(done: frozenset[str]) -> bool:
        if not (late := [cell.name for cell in plan.cells if cell.name not in done]):
            return True
        progress.say(f"Running on {', '.join(late)} too, for what the tests compiled")
        board = TaskBoard(replace(Orders.of(plan), finished_cells=done), start, add)
        with progress.ticking(f"{len(parts)}/{len(plan.own_parts) * len(plan.cells)} parts"):
            return run_tasks(plan, board, coordinator, jobs, remote_workers)

    finished, measurements = True, []
    if plan.cells and plan.own_parts:
        names = ", ".join(suite.name for suite in plan.suites)
        board = TaskBoard(Orders.of(plan), start, add)
        try:
            seed = "" if plan.job.project else f" with seed {plan.job.seed}"
            progress.say(f"Running {names}{seed}")
            with progress.ticking(f"0/{len(plan.own_parts) * len(plan.cells)} parts"):
                finished = run_tasks(plan, board, coordinator, jobs, remote_workers)
            if finished and (wider := plan_late_cells()):
                ran = {(cell.name, cell.variant, cell.built_for) for cell in plan.cells}
                plan = wider
                done = frozenset(
                    x.name for x in plan.cells if (x.name, x.variant, x.built_for) in ran
                )
                parts[:] = [part for part in parts if part.cell in done]
                finished = run_late_cells(done)
            if finished:
                measurements = measure(plan, parts, run_instrumented)
            excuses = request.known or request.only_differences
            if finished and plan.job.project and excuses and totals["failed"]:
                from crossrig.check.known_crashes import add_crash_sites

                add_crash_sites(plan, parts, coordinator)
        except KeyboardInterrupt:  # Just before the workers start, or just after they end.
            finished = False
    seconds = time.monotonic() - started
    execution = Execution(parts, changed_files(plan), not finished, seconds)
    execution = replace(execution, measurements=measurements)
    results = conclude(plan, execution)
    if results.failures and plan.job.explain and finished:
        from crossrig.check.explaining import explain

        results.add_explanations(explain(plan, results, coordinator, progress))
        _add_shard_report(plan, replace(execution, explanations=results.explanations), results)
    return results


def _add_shard_report(plan: Plan, execution: Execution, results: Results) -> None:
    if plan.request.shard:
        from crossrig.check.merging import shard_report

        results.shard_report = shard_report(plan, execution)


def conclude(plan: Plan, execution: Execution) -> Results:
    """The verdict. With --update-known, the file is written first, and the run is judged by it."""
    results, file = judge(plan, execution), plan.request.known
    _add_shard_report(plan, execution, results)
    if not (file and file.update):
        return results
    if results.interrupted or results.bad_input or execution.changed_files:
        results.warnings.append(f"{file.path} was not updated, since the run did not finish")
        return results
    from crossrig.check.known_update import update

    def judge_by(known: KnownFile) -> Results:
        return judge(replace(plan, request=replace(plan.request, known=known)), execution)

    def reviewed(known: KnownFile) -> tuple[Sequence[Review], Sequence[Failure]]:
        found = results if known is file else judge_by(known)
        return found.reviews, [*found.failures, *found.unrun_tests]

    try:
        paths = [each.path for each in plan.files]
        updated, changes = update(file, reviewed, plan.devices, plan.job, paths)
    except InputError as error:
        results.bad_input = str(error)
        return results
    final = judge_by(updated)
    final.known_update = changes
    if any(not gap.skipped for gap in final.gaps):
        final.warnings.append(f"the run is incomplete, so {file.path} may lack some failures")
    if final.failures:
        final.warnings.append(
            "no entry can excuse a missing export, or a subject that cannot start"
        )
    return final


def changed_files(plan: Plan) -> list[str]:
    return [str(file.path) for file in plan.files if file_digest(file.path) != file.digest]
