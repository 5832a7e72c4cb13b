"""The third step of a run: a pure function from the plan and its execution to the results.

Counting failures is the easy half. The rest looks for what was planned and has no evidence: a
device that was absent, a part that did not finish, a suite that judged nothing (`absence`), a
subject that declined what is hard (`declines`). Each of those is a gap, and a gap makes the run
incomplete, so that nothing passes by absence. Known failures are set apart last (`gating`).

A shard is held only to its own parts. What only the whole run can show is left to `merge`.
"""

from collections import Counter
from dataclasses import replace

from crossrig.check import absence, agreement, declines, gating, what_ran
from crossrig.check.execute import Execution, PartResult
from crossrig.check.plan import Plan, PlannedDevice
from crossrig.check.results import DeviceResult, Gap, Results
from crossrig.check.tally import DeviceTally


def judge(plan: Plan, execution: Execution) -> Results:
    """The order in which the parts finished makes no difference."""
    results = Results(
        plan.job,
        [suite.name for suite in plan.suites],
        provenance=plan.request.provenance,
        interrupted=execution.interrupted,
        seconds=execution.seconds,
        explanations=execution.explanations,
        shard=plan.request.shard,
        gaps=[Gap("", problem) for problem in execution.problems],
        listed_suites=[suite.name for suite in plan.suites if suite.lists_cases],
        judged_against=[suite.name for suite in plan.suites if suite.takes_against],
    )
    if plan.lacking_tools:
        results.warnings.append(plan.lacking_tools)
    _add_devices(plan, results)
    _add_parts(plan, execution, results)
    _hide_idle_suites(plan, results)
    plan = absence.with_readers(plan, results)
    results.files, results.tests_subject = plan.files, bool(plan.testing_suites)
    for path in execution.changed_files:
        results.add_gap(Gap("", f"{path} changed during the run. Run it again."))
    for text, cells in results.cells_saying(lambda tally: tally.doubts).items():
        results.add_gap(Gap(cells, f"on {cells}, {text}"))
    if not results.shard:
        agreement.apply(plan, results)
        asked = replace(plan, cells=[cell for cell in plan.cells if not cell.is_added])
        absence.add_unjudged(asked, results)
        absence.add_idle_variants(asked, results)
    elif not plan.cells:
        results.add_gap(Gap("", "no device could be used, so no case was judged"))
    if plan.job.speeds and all(each.emulated or each.problem for each in plan.devices):
        results.add_gap(Gap("", "--speeds needs a real device: an emulator's times prove nothing."))
    declines.add_gaps(plan, results)
    if plan.job.subjects and not results.shard:
        absence.add_declined_exports(plan, results)
        absence.add_passed_over(plan, results)
        results.warnings += [*absence.warnings(plan, results), *declines.warnings(results)]
    what_ran.apply(plan, execution, results)
    gating.apply(plan, results)
    return results


def _add_devices(plan: Plan, results: Results) -> None:
    usable = {cell.name for cell in plan.cells}
    for planned in plan.devices:
        results.devices[planned.label] = device = DeviceResult(**vars(planned))
        device.suites = {suite: Counter() for suite in results.suites}
        if device.problem and device.cell in usable:
            device.notes.append(f"left out of its pool: {device.problem}")
        elif device.problem:
            baseline = results.devices[device.name]
            where = device.name if device.problem == baseline.problem else device.label
            skipped = plan.request.allow_missing and not device.does_not_compile
            results.add_gap(Gap(where, device.problem, skipped))
    for name, problem in plan.unmatched.items():
        results.add_gap(Gap(name, problem, plan.request.allow_missing))


def _add_parts(plan: Plan, execution: Execution, results: Results) -> None:
    """A part that did not finish lacks the cases that it had in another cell, or at least one."""
    done = {(part.cell, part.suite, part.part): part for part in execution.parts}
    sizes: dict[tuple[str, str], int] = {}
    for finished in (part for part in execution.parts if not part.problem):
        key = finished.suite, finished.part
        sizes[key] = max(sizes.get(key, 0), _size(finished))
    usable = {cell.name for cell in plan.cells}
    first_devices: dict[str, PlannedDevice] = {}
    for device in plan.devices:
        first = first_devices.setdefault(device.cell, device)
        if first.problem and not device.problem:
            first_devices[device.cell] = device
    for suite, name in plan.own_parts:
        for cell, first in first_devices.items():
            part = done.get((cell, suite, name))
            part = part or PartResult(cell, suite, name, problem=f"{suite} did not run on {cell}")
            for tally in part.tallies:
                results.add_tally(suite, tally)
            if part.problem:
                last = part.tallies[-1].device if part.tallies else first.name
                left = max(sizes.get((suite, name), _size(part) + 1) - _size(part), 0)
                unrun = DeviceTally(
                    last, Counter({("", "", "not_run"): left}), variant=first.variant
                )
                results.add_tally(suite, unrun)
            if cell in usable:
                results.parts.append(part)
                _add_problem(plan, part, results)


def _hide_idle_suites(plan: Plan, results: Results) -> None:
    devices = results.devices.values()
    for name in (s.name for s in plan.suites if s.hidden_if_idle and s not in plan.asked_for):
        if not any(device.suites[name].total() for device in devices):
            results.suites.remove(name)
            for device in devices:
                del device.suites[name]


def _size(part: PartResult) -> int:
    return sum(tally.counts.total() for tally in part.tallies)


def _add_problem(plan: Plan, part: PartResult, results: Results) -> None:
    if part.problem and part.problem_kind == "input":
        results.bad_input = results.bad_input or part.problem
    elif part.problem:
        skipped = part.problem_kind == "missing" and plan.request.allow_missing
        if not any((gap.device, gap.skipped) == (part.cell, skipped) for gap in results.gaps):
            results.add_gap(Gap(part.cell, part.problem, skipped))
    elif any(tally.count("not_run") and not tally.doubts for tally in part.tallies):
        results.add_gap(Gap(part.cell, f"{part.suite} gave up on some cases on {part.cell}"))
