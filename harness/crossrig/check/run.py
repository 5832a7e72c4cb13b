"""Takes a request through the three steps. All of a run's input and output happens here."""

import time
from collections import Counter
from collections.abc import Sequence

from crossrig.cases.suite import Status
from crossrig.check.execute import Execution, PartResult
from crossrig.check.plan import Plan, Request, make_plan
from crossrig.check.progress import Progress
from crossrig.check.results import Results
from crossrig.check.verdict import judge
from crossrig.check.workers import run_parts, worker_specs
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
        for tally in part.tallies:
            totals.update({status: tally.count(status) for status in ("passed", "failed")})
        progress.update(
            f"{len(parts)}/{len(plan.parts) * len(plan.groups)} parts: "
            f"{totals['passed']:,} passed, {totals['failed']:,} failed"
        )

    finished = True
    if plan.groups and plan.parts:
        names = ", ".join(suite.name for suite in plan.suites)
        progress.say(f"Running {names} with seed {plan.job.seed}")
        finished = run_parts(plan, coordinator, worker_specs(plan, jobs, remote_workers), add)
        progress.clear()
    seconds = time.monotonic() - started
    return judge(plan, Execution(parts, changed_files(plan), not finished, seconds))


def changed_files(plan: Plan) -> list[str]:
    return [str(file.path) for file in plan.files if file_digest(file.path) != file.digest]
