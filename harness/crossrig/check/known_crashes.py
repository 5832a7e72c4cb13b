"""Finds where each of a project's tests crashed, for known failures and `--only-differences`.

A test may crash without a word, and its signal alone cannot tell that crash from another. So each
crashed test runs again with debug information, on the device where it crashed.
"""

import contextlib
from collections.abc import Sequence

from crossrig.cases.suite import Outcome, all_suites
from crossrig.check.case_trials import CaseReproducer, Rebuilder, setup_of
from crossrig.check.execute import PartResult
from crossrig.check.plan import Plan
from crossrig.check.workers import quiet
from crossrig.core.errors import Error, Inconclusive
from crossrig.diagnosis.experiments import changes
from crossrig.diagnosis.experiments.trials import Budget, OutOfTime
from crossrig.lab.coordinator import Coordinator
from crossrig.lab.groups import GroupLeaser

_BUILD_SECONDS = 1800.0
_FRAMES = 3
"""Many bugs die in one small helper, and only its callers tell them apart."""


def add_crash_sites(plan: Plan, parts: Sequence[PartResult], coordinator: Coordinator) -> None:
    """Adds `crash_site`, the innermost functions with their lines, to each test that has one."""
    options, rebuilder = coordinator.options, Rebuilder(plan)
    leaser = GroupLeaser(coordinator.inventory, options.queue_timeout, options.priority, "")

    def with_site(part: PartResult, label: str, outcome: Outcome) -> Outcome:
        evidence = outcome.evidence or {}
        if evidence.get("mark") != "crashed" or not rebuilder.sources:
            return outcome
        suite, budget = all_suites()[part.suite], Budget(plan.job.timeout + _BUILD_SECONDS)
        reproducer = CaseReproducer(suite, part.part, outcome.case, rebuilder, leaser, budget)
        setup = setup_of(plan, label).changed(changes.DEBUGGING.variant)
        with contextlib.suppress(Error, Inconclusive, OutOfTime), quiet():
            if backtrace := reproducer.run(setup).backtrace:
                return outcome._replace(evidence={**evidence, "crash_site": backtrace[:_FRAMES]})
        return outcome

    for part in parts:
        for tally in part.tallies:
            tally.failures = [with_site(part, tally.label, outcome) for outcome in tally.failures]
