"""Finds the function in which each of a project's tests crashed, for a known-failures file.

A test may crash without a word. An entry that held only its signal would then excuse any other
crash in that test. So with such a file, each crashed test runs again with debug information.
"""

import contextlib
from collections.abc import Sequence

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Outcome, all_suites
from crossrig.check.case_trials import CaseReproducer, Rebuilder
from crossrig.check.execute import PartResult
from crossrig.check.plan import Plan
from crossrig.check.workers import quiet
from crossrig.core.errors import Error, Inconclusive
from crossrig.diagnosis.experiments import changes
from crossrig.diagnosis.experiments.trials import Budget, OutOfTime, Setup
from crossrig.lab.coordinator import Coordinator
from crossrig.lab.groups import GroupLeaser

_BUILD_SECONDS = 1800.0
_NOT_FOUND = "a function that was not found"
"""It differs from every name, so an entry that has one does not excuse such a crash."""


def add_crashing_functions(
    plan: Plan, parts: Sequence[PartResult], coordinator: Coordinator
) -> None:
    """Adds `crashes_in` to the evidence of each crashed test."""
    options, rebuilder = coordinator.options, Rebuilder(plan)
    leaser = GroupLeaser(coordinator.inventory, options.queue_timeout, options.priority, "")
    cells = {cell.name: cell for cell in plan.cells}

    def with_function(part: PartResult, outcome: Outcome) -> Outcome:
        evidence = outcome.evidence or {}
        # Without sources in C or C++, a test prints its own traceback.
        if evidence.get("mark") != "crashed" or not rebuilder.sources:
            return outcome
        suite, budget = all_suites()[part.suite], Budget(plan.job.timeout + _BUILD_SECONDS)
        reproducer = CaseReproducer(suite, part.part, outcome.case, rebuilder, leaser, budget)
        function = _NOT_FOUND
        with contextlib.suppress(Error, Inconclusive, OutOfTime), quiet():
            if backtrace := reproducer.run(_with_debugging(plan, cells[part.cell])).backtrace:
                function = backtrace[0].partition(" (")[0]
        return outcome._replace(evidence={**evidence, "crashes_in": function})

    for part in parts:
        for tally in part.tallies:
            tally.failures = [with_function(part, outcome) for outcome in tally.failures]


def _with_debugging(plan: Plan, cell: Cell) -> Setup:
    setup = Setup(cell.name, cell, plan.job.for_cell(cell.variant, cell.built_for), emulated=False)
    return setup.changed(changes.DEBUGGING.variant)
