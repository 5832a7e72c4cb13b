"""Runs some parts of a suite in this process, through the real plan, worker and verdict."""

from dataclasses import replace

import crossrig
from crossrig.cases.suite import Outcome, all_suites
from crossrig.check.execute import Execution, Worker
from crossrig.check.explaining import explain
from crossrig.check.known import Scope
from crossrig.check.plan import SUBJECT, Request
from crossrig.check.planning import make_plan
from crossrig.check.progress import Progress
from crossrig.check.verdict import judge
from crossrig.lab.coordinator import Coordinator, LeaseOptions
from crossrig.lab.groups import GroupLeaser, find_groups
from crossrig.suites.broadcast.parts import PIECE


def plan_for(lab, selectors, job, suites=(), allow_missing=False):
    inventory = lab._inventory
    chosen = [selectors] if isinstance(selectors, str) else selectors
    request = Request(job, suites, allow_missing)
    return make_plan(request, inventory, lambda: find_groups(inventory, chosen), lambda _: None)


def execute(lab, plan):
    worker = Worker(
        plan.job,
        plan.cells,
        plan.builds,
        GroupLeaser(lab._inventory, 600, 0, "test"),
        scope=Scope.of(plan),
    )
    return Execution(
        [
            worker.run_part(all_suites()[suite], part, cell)
            for suite, part in plan.parts
            for cell in plan.cells
        ]
    )


def check_parts(lab, selectors, job, suite, parts=None, runtime=None):
    """The results of some parts of a suite, by default all.

    `runtime` is the sources of a changed reference runtime. It gets the reference runtime's cases,
    which take a fifth of the time of a subject's.
    """
    plan = plan_for(lab, selectors, job, [suite])
    assert not plan.unmatched
    assert [device.problem for device in plan.devices if device.problem] == []
    if parts:
        assert set(parts) <= {part.partition(PIECE)[0] for _, part in plan.parts}
        plan = replace(plan, parts=[p for p in plan.parts if p[1].partition(PIECE)[0] in parts])
    if runtime:
        targets = {device.cell: device.target for device in plan.devices}
        builds = {
            cell: {SUBJECT: crossrig.build(runtime, target=target, cflags=job.cflags)}
            for cell, target in targets.items()
        }
        plan = replace(plan, builds=builds)
    results = judge(plan, execute(lab, plan))
    if job.explain and results.failures:
        coordinator = Coordinator(lab._inventory, LeaseOptions((), 600, 0))
        results.add_explanations(explain(plan, results, coordinator, Progress()))
    return results


def outcomes_of(results, device=None):
    """Every case's, from the run's records. It fails if a part did not finish."""
    assert [part.problem for part in results.parts if part.problem] == []
    failed = {(each.label, each.outcome.case): each.outcome for each in results.failures}
    return [
        failed.get((name, r.case)) or Outcome(r.case, r.status, "", r.function, r.dtype)
        for name, _, r in results.records()
        if device in (None, name)
    ]


def run_parts(*args, **keywords):
    return outcomes_of(check_parts(*args, **keywords))


def with_status(outcomes, status):
    return [outcome for outcome in outcomes if outcome.status == status]
