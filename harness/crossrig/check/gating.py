"""The verdict's last step: filters, known failures and `--only-differences`. It is pure.

It comes after the search for gaps, which therefore sees each failed case as judged, and no more.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossrig.cases.suite import Outcome, first_case
from crossrig.check import known, matrix
from crossrig.check.known import Attendance, Matcher, Spot, can_be_excused, cause_of
from crossrig.check.known_limits import Kernel, Sample
from crossrig.check.plan import Plan
from crossrig.check.results import Gap, Results
from crossrig.core.text import counted, listed
from crossrig.diagnosis.findings import Failure
from crossrig.diagnosis.messages import is_unlocated_crash, steady_text

_SOURCE_LINE = re.compile(r"[\w.-]+\.\w+:\d+")
_SKIPPED = "test-skipped", "a test is skipped here, and passes elsewhere"
_LEFT_OFF = "test-skipped", "tests are left off, and a flag would run them"
_ABSENT = "test-absent", "a test is absent here, and passes elsewhere"
_JUDGED = ("passed", "failed")


def apply(plan: Plan, results: Results) -> None:
    request = plan.request
    results.case_filter, results.known_file = request.case_filter, request.known
    if request.case_filter and plan.cells and not (results.bad_input or results.shard):
        for gap in _unmatched(plan, results):
            results.add_gap(gap)
    excused: list[Failure] = []
    unrun = _unrun_tests(results)
    if request.known:
        matcher = Matcher(request.known, plan.devices, plan.left_out)
        results.reviews = matcher.review(
            [*results.failures, *unrun],
            _sample(plan, results),
            lambda: _attendance(plan, results, matcher),
            request.case_filter,
        )
        excused = [failure for review in results.reviews for failure in review.failures]
        for doubt in known.doubts(request.known, results.reviews, "--update-known"):
            results.add_gap(Gap("", doubt))
    gone = set(map(id, excused))
    results.unrun_tests = [each for each in unrun if id(each) not in gone]
    for gap in _gaps_for(results, results.unrun_tests):
        results.add_gap(gap)
    excused = [each for each in excused if each.outcome.status == "failed"]
    if request.only_differences:
        results.set_aside = [each for each in _alike(plan, results) if id(each) not in gone]
        gone |= set(map(id, results.set_aside))
    results.failures = [each for each in results.failures if id(each) not in gone]
    for failure in (*excused, *(results.set_aside or ())):
        device, suite, outcome = results.devices[failure.label], failure.suite, failure.outcome
        device.suites[suite].update({"failed": -1, "known": 1})
        if outcome.function:
            device.coverage[suite, outcome.function, outcome.dtype, "failed"] -= 1
            device.coverage[suite, outcome.function, outcome.dtype, "known"] += 1


def _unrun_tests(results: Results) -> list[Failure]:
    """The user's tests that one cell skips or lacks and another passes, or that need a flag.

    They take the form of failures only so that an entry can accept them. The rest become gaps.
    """
    # A search for races that has left a test out says so itself.
    unchecked = {x.cell for x in results.parts if any(t.unchecked_races for t in x.tallies)}
    statuses: dict[tuple[str, str], dict[str, str]] = {}
    for label, suite, record in results.records() if results.listed_suites else ():
        if suite in results.listed_suites:
            by_cell = statuses.setdefault((suite, record.case), {})
            by_cell[results.devices[label].cell] = record.status
    # A cell that did not finish, or that found no test at all, has a gap already.
    finished = {cell for by_cell in statuses.values() for cell in by_cell}
    finished -= {part.cell for part in results.parts if part.problem}
    devices = {d.cell: d for d in results.devices.values() if d.cell in finished and not d.problem}
    told, unrun = matrix.details(results), []
    for (suite, case), by_cell in statuses.items():
        if left_off := [cell for cell in devices if "turned_on_by" in told.get((cell, case), {})]:
            outcome = Outcome(case, "unsupported", evidence={"cause": _LEFT_OFF})
            unrun += [
                Failure(devices[x].name, suite, outcome, devices[x].variant) for x in left_off
            ]
            continue
        inside = {
            cell: _left_out_of(told.get((cell, case), {}))
            for cell, status in by_cell.items()
            if status == "passed"
        }
        subtests = {cell: told.get((cell, case), {}).get("passed_inside", 0) for cell in inside}
        for cell, device in devices.items() if "passed" in by_cell.values() else ():
            is_due = told.get((cell, case), {}).get("mark") != matrix.NOTHING_DUE
            is_unrun = is_due and by_cell.get(cell, "unsupported") == "unsupported"
            is_unrun &= cell in by_cell or cell not in unchecked
            is_unrun |= cell in subtests and subtests[cell] < max(subtests.values())
            if is_unrun or (cell in inside and any(inside[cell] - x for x in inside.values())):
                cause = _SKIPPED if cell in by_cell else _ABSENT
                outcome = Outcome(case, "unsupported", evidence={"cause": cause})
                unrun.append(Failure(device.name, suite, outcome, device.variant))
    return unrun


def _left_out_of(told: Mapping[str, Any]) -> set[str]:
    """The subtests, sanitizers and optional libraries that a test passed without."""
    return {*told.get("skipped_inside", ()), *told.get("went_without", ())}


def _gaps_for(results: Results, unrun: Sequence[Failure]) -> Iterator[Gap]:
    names: dict[tuple[str, str], list[str]] = {}
    left_off: dict[tuple[str, str], list[str]] = {}
    told = matrix.details(results) if unrun else {}
    for each in unrun:
        cell, case = results.devices[each.label].cell, each.outcome.case
        if flag := told.get((cell, case), {}).get("turned_on_by"):
            left_off.setdefault((case, flag), []).append(cell)
            continue
        verb = "skips" if cause_of(each) == _SKIPPED[0] else "lacks"
        if told.get((cell, case), {}).get("mark") == matrix.NO_TARGET_CODE:
            verb = "runs none of its own code in"
        elif told.get((cell, case), {}).get("mark") == "passed":
            lacked = told[cell, case].get("went_without")
            how = "skips" if told[cell, case].get("skipped_inside") else "lacks"
            verb = f"goes without {listed(lacked, 3)} in" if lacked else f"{how} a subtest in"
        names.setdefault((cell, verb), []).append(case)
    for (cell, verb), tests in names.items():
        yield Gap(
            cell,
            f"{cell} {verb} {counted(len(tests), 'test')} that another device passes: "
            f"{listed(sorted(tests))}. If that is meant, --known FILE --update-known accepts it.",
        )
    for (case, flag), cells in left_off.items():
        yield Gap(
            ", ".join(cells),
            f"the run leaves out {case} on {listed(cells)}. To run that, give {flag}. "
            "If it is meant to be left out, --known FILE --update-known accepts it.",
        )


def _unmatched(plan: Plan, results: Results) -> Iterator[Gap]:
    chosen = plan.request.case_filter
    judged: set[tuple[str, str]] = set()
    met: dict[str, bool] = {}
    owed = {cell: set(cases) for cell, cases in chosen.failed_on.items()}
    for device, suite, record in results.records():
        cell = results.devices[device].cell
        met[cell] = met.get(cell, False) or record.status in _JUDGED
        if record.status in _JUDGED:
            judged.add((suite, record.case))
        if record.status in _JUDGED and cell in owed:
            owed[cell].discard((suite, record.case))
    for glob in chosen.globs:
        if not any(chosen.matches((glob,), *each) for each in judged):
            hint = "It must match a whole name, as 'add/float32/*' does. --cases FILE lists them."
            yield Gap("", f"--case {glob!r} matches no case that was judged. {hint}")
    wanted = {(s, case) for s, cases in chosen.failed.items() for case in cases}
    # A further fault has an outcome only for as long as it fails.
    gone = {(s, case) for s, case in wanted - judged if (s, first_case(case)) not in judged}
    if lacking := sorted(case for s, case in gone if chosen.keeps(s, case)):
        yield Gap(
            "",
            f"{counted(len(lacking), 'case')} that failed in {chosen.report} did not run, such as "
            f"{lacking[0]}. Give the subject, files, dialect and devices of that run.",
        )
    elif chosen.report and not wanted and not chosen.whole_suites:
        yield Gap("", f"no case failed in {chosen.report}, so --rerun has nothing to run")
    else:
        yield from _not_rerun(plan, results, owed)
    if judged and (idle := [cell for cell, any_judged in met.items() if not any_judged]):
        yield Gap(", ".join(idle), f"none of the chosen cases was judged on {listed(idle)}")
    if judged and (spared := [x.name for x in plan.cells if x.name not in met and not x.is_added]):
        results.warnings.append(f"none of the chosen cases is for {listed(spared)}")


def _not_rerun(
    plan: Plan, results: Results, owed: dict[str, set[tuple[str, str]]]
) -> Iterator[Gap]:
    """A pass on one device says nothing of a failure on another."""
    chosen, cells = plan.request.case_filter, {device.cell for device in plan.devices}
    for cell in (cell.name for cell in plan.cells):
        if cases := sorted(case for s, case in owed.get(cell, ()) if chosen.keeps(s, case)):
            yield Gap(
                cell,
                f"{counted(len(cases), 'case')} that failed on {cell} in {chosen.report} got no "
                f"answer there now, such as {cases[0]}",
            )
    for device in (each for each in plan.devices if each.cell in owed and not each.problem):
        if (had := chosen.qemu_cpus.get(device.cell)) and had != device.qemu_cpu:
            yield Gap(
                device.name, f"the cases failed on {device.name} with QEMU_CPU={had}. Set it."
            )
    if others := sorted(owed.keys() - cells):
        results.warnings.append(
            f"cases also failed on {listed(others)} in {chosen.report}, which this run leaves out"
            if owed.keys() & cells
            else f"the cases failed only on {listed(others)}, which this run leaves out"
        )


def _sample(plan: Plan, results: Results) -> Sample:
    judged = Counter[Kernel]()
    unfinished = {(part.cell, part.suite) for part in results.parts if part.problem}
    for device in () if plan.request.case_filter or results.shard else results.devices.values():
        for (suite, export, dtype, status), count in device.coverage.items():
            if status != "unsupported" and (device.cell, suite) not in unfinished:
                judged[device.cell, suite, export, dtype] += count
    cell_of = {label: device.cell for label, device in results.devices.items()}
    suites = {suite.name: suite for suite in plan.suites}

    def needs_other_devices(failure: Failure) -> bool:
        suite = suites.get(failure.suite)
        return suite is None or suite.needs_other_devices(failure.outcome.case)

    return Sample(plan.job, cell_of, judged, results.listed_suites, needs_other_devices)


def _attendance(plan: Plan, results: Results, matcher: Matcher) -> Attendance:
    # A shard has finished no suite, so it cannot tell that an entry is stale.
    seen, usable = Attendance(), {cell.name for cell in plan.cells if not results.shard}
    suites = {review.suite for review in plan.request.known.entries} if plan.request.known else ()
    seen.unfinished = {(d.cell, s) for d in plan.devices if d.cell not in usable for s in suites}
    late = {suite.name for suite in plan.suites if suite.names_ops_late}
    for part in (part for part in results.parts if part.suite in suites):
        for tally in part.tallies:
            seen.missed |= {Spot(tally.label, part.suite, *each, "") for each in tally.left_out}
            for r in tally.records:
                spot = Spot(tally.label, part.suite, r.function, r.dtype, r.category, r.case)
                if r.status == "unsupported":
                    seen.declined.add(matcher.coarse(spot))
                else:
                    (seen.judged if r.status in _JUDGED else seen.missed).add(matcher.coarse(spot))
                if r.status in _JUDGED and part.suite in late and not tally.untested:
                    seen.judged.update(matcher.as_listed_ops(spot))
        failures = (Failure("", "", each) for tally in part.tallies for each in tally.failures)
        if part.problem or not all(map(can_be_excused, failures)):
            seen.unfinished.add((part.cell, part.suite))
    return seen


def _how(failure: Failure) -> tuple[object, ...]:
    """Equal in two cells if the case failed in the same way in both."""
    it, cause = failure.outcome, cause_of(failure)
    title = (it.evidence or {}).get("cause", ("", ""))[1]
    untitled = it._replace(message=it.message.removesuffix(f" [{title}]"))
    text = steady_text(failure._replace(outcome=untitled))
    if it.answered:
        # The values tell, where the causes may not: each device's is drawn from all its failures.
        measures = failure.measures
        return text, measures.get("wrong_share"), measures.get("checksum")
    if is_unlocated_crash(failure):
        return (failure.label,)  # Nothing says where it crashed, so it is like no other.
    if cause.startswith("crash-sig"):  # The frames outside the subject differ between C libraries.
        return cause, *_SOURCE_LINE.findall(text)[:1]
    return cause, text, failure.evidence.get("digest"), *failure.evidence.get("crash_site", ())


def _alike(plan: Plan, results: Results) -> list[Failure]:
    """The failures that every device has, with the same wrong answer."""
    cells = {cell.name for cell in plan.cells}
    if sum(not cell.is_added for cell in plan.cells) < 2:
        results.add_gap(Gap("", "--only-differences needs two devices or more to compare"))
        return []
    by_case: dict[tuple[str, str], list[Failure]] = {}
    for failure in filter(can_be_excused, results.failures):
        by_case.setdefault((failure.suite, failure.outcome.case), []).append(failure)
    records = results.records() if by_case else ()
    met = Counter(key for _, suite, r in records if (key := (suite, r.case)) in by_case)
    alike, rare = list[Failure](), list[Failure]()
    for key, failures in by_case.items():
        if len(failures) == met[key] and len(set(map(_how, failures))) == 1:
            (alike if len(failures) == len(cells) else rare).extend(failures)

    def kind(failure: Failure) -> tuple[str, ...]:
        return *Spot.of(failure)[:4], cause_of(failure)

    # A case that only some devices get has no twin. It goes with the others of its cause.
    # Users' tests have nothing in common but that they fail.
    kinds = {kind(failure) for failure in alike if failure.suite not in results.listed_suites}
    return alike + [failure for failure in rare if kind(failure) in kinds]
