"""The verdict's step that says which code ran, and holds a run to `--require-coverage`."""

from pathlib import Path

from crossrig.check import races
from crossrig.check.execute import Execution
from crossrig.check.plan import Plan, subject_suites
from crossrig.check.results import JUDGED, Gap, Results
from crossrig.check.unreached import reach
from crossrig.core.text import counted, listed
from crossrig.reach.counts import Counts, merged


def apply(plan: Plan, execution: Execution, results: Results) -> None:
    request, results.left_undone = plan.request, list(plan.left_undone)
    _add_counts(plan, execution, results)
    _add_unchecked_races(plan, results)
    if plan.unsteered:
        message = f"no inputs were steered into rare branches: {plan.unsteered.rstrip('.')}."
        results.add_gap(Gap("", f"{message} --no-steer accepts that.", request.allow_missing))
    for each in (each for each in plan.unbuilt if not each.finds_races):
        if each.is_gap:
            skipped = each.lacks_header and request.allow_missing
            results.add_gap(Gap(each.cell, each.message, skipped))
        else:
            results.left_undone.append(each.message)
    if plan.survey is None:
        if plan.cells and (request.require_coverage or (request.coverage and not plan.job.project)):
            message = "which code ran is unknown: no C or C++ source was compiled before the tests"
            results.add_gap(Gap("", message))
        return
    if results.shard or results.interrupted:
        return
    suites = [suite.name for suite in subject_suites(plan)]
    judged = {
        device.cell
        for device in results.devices.values()
        if any(
            n[status] for name, n in device.suites.items() if name in suites for status in JUDGED
        )
    }
    if not (cells := [cell for cell in plan.cells if cell.name in judged]):
        return
    models = {device.group: device.cpu for device in plan.devices}
    found = reach(plan.survey, cells, results.counts, models, plan.unbuilt, request.added_builds)
    results.reach = found
    if found.unknown:
        names = listed(x.function or f"{Path(x.file).name}:{x.line}" for x in found.unknown)
        hint = "" if request.wants_coverage else " --coverage counts them."
        message = f"which of {names} ran is unknown, since no lines were counted.{hint}"
        if request.require_coverage:
            results.add_gap(Gap("", message))
        else:
            results.left_undone.append(message)
    if request.require_coverage and found.unreached:
        pieces = counted(len(found.unreached), "piece")
        results.add_gap(Gap("", f"--require-coverage: {pieces} of CPU-specific code never ran"))


def _add_unchecked_races(plan: Plan, results: Results) -> None:
    """One gap gives the first reason. A report of a race is the one that says most."""
    reasons = sorted(results.cells_saying(lambda tally: tally.unchecked_races))
    reasons += [plan.unchecked_races] if plan.unchecked_races else []
    reasons += [each.message for each in plan.unbuilt if each.finds_races]
    is_whole = not (plan.request.case_filter or results.shard or results.failures)
    for cell in (cell for cell in plan.cells if is_whole):
        tallies = [x for part in results.parts if part.cell == cell.name for x in part.tallies]
        if cell.threads and (serial := races.left_serial(plan.job, cell.threads, tallies)):
            reasons.append(serial)
    if not reasons:
        return
    message = f"the code starts threads, and races were not ruled out: {reasons[0].rstrip('.')}."
    if plan.request.allow_unchecked_races:
        results.add_gap(Gap("", message, skipped=True))
    else:
        results.add_gap(Gap("", f"{message} --allow-unchecked-races accepts that."))


def _add_counts(plan: Plan, execution: Execution, results: Results) -> None:
    by_cell: dict[str, list[Counts]] = {}
    problems: dict[str, list[str]] = {}
    for measurement in execution.measurements:
        if measurement.counts:
            by_cell.setdefault(measurement.cell, []).append(measurement.counts)
        if measurement.problem:
            problems.setdefault(measurement.problem, []).append(measurement.cell)
    results.counts = {x.name: merged(by_cell[x.name]) for x in plan.cells if x.name in by_cell}
    results.shows_coverage = plan.request.wants_coverage
    for problem, cells in problems.items():
        names = ", ".join(dict.fromkeys(cells))
        if by_cell.keys() >= set(cells):
            results.warnings.append(f"the coverage of {names} may be too low: {problem}")
        elif plan.request.wants_coverage:
            message = f"no lines were counted on {names}: {problem}"
            results.add_gap(Gap(names, message, plan.request.allow_missing))
        else:
            results.left_undone.append(f"no lines were counted on {names}: {problem}")
