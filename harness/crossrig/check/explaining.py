"""Has each finding looked into, once the verdict stands. See diagnosis/experiments.

This runs in the main process, once for a finding however many devices share it. Known failures
are set apart by then, and so cost nothing. Whatever goes wrong here, the findings stay.
"""

import contextlib
from collections.abc import Iterator

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Suite, all_suites
from crossrig.check.case_trials import CaseReproducer, Rebuilder, setup_of, trial_of
from crossrig.check.plan import Plan
from crossrig.check.progress import Progress
from crossrig.check.results import Results
from crossrig.check.workers import quiet
from crossrig.core.errors import Error, describe_error
from crossrig.core.text import counted
from crossrig.diagnosis.experiments.bench import Bench
from crossrig.diagnosis.experiments.calls import CallsReproducer
from crossrig.diagnosis.experiments.changes import differing_traits
from crossrig.diagnosis.experiments.inquiry import Inquiry
from crossrig.diagnosis.experiments.trials import Budget, OutOfTime, Reproducer, Setup
from crossrig.diagnosis.explained import Explained
from crossrig.diagnosis.findings import Failure, Finding
from crossrig.diagnosis.replay import own_replay
from crossrig.lab.coordinator import Coordinator
from crossrig.lab.groups import GroupLeaser, find_groups
from crossrig.subjects.inputs import sort_inputs

_MOST_FINDINGS = 10
_MOST_TESTS = 30
_QUEUE_SECONDS = 30.0
_NOT_EXPLAINED = ("timeout", "test-timed-out", "test-flaky", "undiagnosed", "undefined-")
"""Each trial of these is slow or proves nothing, or the sanitizer has said it all."""


def explain(
    plan: Plan, results: Results, coordinator: Coordinator, progress: Progress
) -> list[Explained]:
    found: list[Explained] = []
    if not (plan.job.subjects or plan.job.project):
        return found
    if plan.job.subjects and sort_inputs(plan.job.subjects).python:  # Its errors have their lines.
        return found
    try:
        explainer = _Explainer(plan, results, coordinator, progress)
        if wanted := list(explainer.wanted()):
            progress.say(
                f"Looking for the cause of {counted(len(wanted), 'failure')}, for up to "
                f"{plan.job.explain:g} s, or longer on a busy machine. --explain 0 skips this."
            )
        with progress.ticking("experiments"), quiet():
            for finding, failure in wanted:
                found.append(Explained(failure.suite, failure.outcome.case, failure.label))
                explainer.look_into(finding, failure, found[-1])
    except OutOfTime:
        results.warnings.append(
            f"experiments stopped after {plan.job.explain:g} s, so a finding may lack its line. "
            "--explain SECONDS allows more."
        )
    except KeyboardInterrupt:
        results.warnings.append("experiments were interrupted, so a finding may lack its line")
    except Exception as error:
        results.warnings.append(f"experiments could not be made: {describe_error(error)}")
    return found


class _Explainer:
    def __init__(
        self, plan: Plan, results: Results, coordinator: Coordinator, progress: Progress
    ) -> None:
        self._plan, self._results, self._progress = plan, results, progress
        self._inventory, options = coordinator.inventory, coordinator.options
        wait = min(options.queue_timeout, _QUEUE_SECONDS, plan.job.explain)
        self._leaser = GroupLeaser(self._inventory, wait, options.priority, "")
        self._budget, self._rebuilder = Budget(plan.job.explain), Rebuilder(plan)

    def wanted(self) -> Iterator[tuple[Finding, Failure]]:
        """A finding's example. Of tests, each one, since they are grouped by what is found."""
        tests = 0
        for finding in self._results.findings[:_MOST_FINDINGS]:
            suite = all_suites().get(finding.suite)
            if not suite or finding.cause.startswith(_NOT_EXPLAINED):
                continue
            if not suite.lists_cases:
                is_alone = finding.replay or not (finding.example or suite.compares_devices)
                if is_alone and suite.loads_subject and self._is_the_subjects(suite, finding):
                    yield finding, finding.failures[0]
                continue
            by_case = {each.outcome.case: each for each in reversed(finding.failures)}
            for case, failure in sorted(by_case.items()):
                is_whole = not case.endswith("/start") and not suite.needs_other_devices(case)
                if is_whole and tests < _MOST_TESTS:
                    tests += 1
                    yield finding, failure

    def _is_the_subjects(self, suite: Suite, finding: Finding) -> bool:
        """A model runs on the subject if that reads its format, and else on the reference."""
        if suite.tests_subject(self._plan.job):
            return True
        replay = own_replay(finding.replay) if finding.replay else None
        return bool(replay and replay.calls and replay.job.subjects and not replay.model)

    def look_into(self, finding: Finding, failure: Failure, found: Explained) -> None:
        self._budget.check()
        try:
            self._inquire(finding, failure, found)
        except OutOfTime:
            raise
        except Exception as error:
            found.notes.append(f"The experiments failed: {describe_error(error)}")

    def _inquire(self, finding: Finding, failure: Failure, found: Explained) -> None:
        case, judge = failure.outcome.case, None
        reproducer: Reproducer
        if finding.replay:
            replay = own_replay(finding.replay)
            reproducer = CallsReproducer(replay, self._leaser)
            judge = replay.peer and self._setup(replay.peer.name)
        else:
            reproducer = self._case_reproducer(failure)

        def say(text: str) -> None:
            self._progress.update(f"{case}: {text}")

        failing = [self._setup(f.label) for f in finding.failures if f.outcome.case == case]
        if finding.replay:
            failing = list(map(self._setup, finding.cells))
        passing = [*map(self._setup, finding.spared_cells), *([judge] if judge else [])]
        wrong, right = _nearest_pair(failing, passing)
        bench = Bench(reproducer, self._budget, say, found.experiments)
        first = trial_of(failure.outcome)
        if finding.replay:
            again = bench.run("the case as it is", lambda: wrong)
            if not (again and again.failed):  # The example is of another cell's failure.
                wrong, right = _nearest_pair([self._setup(failure.label)], passing)
                again = bench.run("the case as it is", lambda: wrong)
            if not (again and again.failed):
                return
            first = again
        Inquiry(bench, found, wrong, right, failing, self._spare, judge).run(first)
        if judge and found.wrong_on == [judge.name]:  # So are those that agreed with it.
            found.wrong_on = list(dict.fromkeys([judge.name, *finding.spared_cells]))

    def _case_reproducer(self, failure: Failure) -> CaseReproducer:
        parts = (part for part in self._results.parts if part.suite == failure.suite)
        case = failure.outcome.case
        part = next(p for p in parts for t in p.tallies if any(f.case == case for f in t.failures))
        suite = all_suites()[failure.suite]
        return CaseReproducer(suite, part.part, case, self._rebuilder, self._leaser, self._budget)

    def _setup(self, label: str) -> Setup:
        return setup_of(self._plan, label)

    def _spare(self, selector: str) -> Setup | None:
        """The devices of a user's lab that the run did not choose are left alone."""
        if not self._inventory.built_in:
            return None
        groups = [g for g in find_groups(self._inventory, [selector]) if g.name == selector]
        if not groups or groups[0].problem:
            return None
        device = self._inventory.device_for(groups[0].specs[0])
        with contextlib.suppress(Error):
            device.probe()
            assert device.target
            cell = Cell(groups[0], device.target, device.features)
            job = self._plan.job.for_cell(cell.variant, None)
            return Setup(selector, cell, job, bool(device.emulated))
        return None


def _nearest_pair(failing: list[Setup], passing: list[Setup]) -> tuple[Setup, Setup | None]:
    """The fewer the differences between two runs, the fewer are harmless."""

    def distance(pair: tuple[Setup, Setup]) -> tuple[object, ...]:
        wrong, right = pair
        traits = differing_traits(wrong.target, right.target)
        layout = len([trait for trait in traits if "char" not in trait])
        builds = bool(wrong.job.variant), wrong.job.variant != right.job.variant
        return builds[0], layout, wrong.target != right.target, builds[1], right.emulated

    pairs = [(wrong, right) for wrong in failing for right in passing]
    if not pairs:
        return min(failing, key=lambda each: (bool(each.job.variant), each.emulated)), None
    return min(pairs, key=distance)
