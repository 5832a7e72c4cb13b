"""The third step of a run: a pure function from the plan and its execution to the results.

Counting failures is the easy half. The rest looks for what was planned and has no evidence: a
device that was absent, a part that did not finish, a suite that judged nothing. Each of those is a
gap, and a gap makes the run incomplete, so that nothing passes by absence.
"""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterator

from crossrig.cases.suite import Outcome
from crossrig.check.execute import DeviceTally, Execution, PartResult
from crossrig.check.plan import Plan
from crossrig.check.results import DeviceResult, Gap, Results
from crossrig.core.text import listed, suggestion

_WHERE = "\0"
"""Stands for the devices in a reason, so that those with the same one share a line."""
_SHORT_FOR = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power", "rem": "remainder",
    "max": "maximum", "min": "minimum", "floordiv": "floor_divide", "select": "where",
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal", "and": "logical_and", "or": "logical_or", "xor": "logical_xor",
    "plus": "add", "minus": "subtract", "load": "load_params_tvm", "save": "save_params_tvm",
    "loadparams": "load_params_tvm", "saveparams": "save_params_tvm",
    "loadparamdict": "load_params_tvm", "saveparamdict": "save_params_tvm",
}  # fmt: skip


def judge(plan: Plan, execution: Execution) -> Results:
    """The order in which the parts finished makes no difference."""
    results = Results(
        plan.job,
        [suite.name for suite in plan.suites],
        tests_subject=bool(_testing(plan)),
        interrupted=execution.interrupted,
        seconds=execution.seconds,
    )
    _add_devices(plan, results)
    _add_parts(plan, execution, results)
    for path in execution.changed_files:
        results.add_gap(Gap("", f"{path} changed during the run. Run it again."))
    _add_unjudged(plan, results)
    if plan.job.subjects:
        results.warnings += _warnings(plan, results)
    return results


def _add_devices(plan: Plan, results: Results) -> None:
    usable = {group.name for group in plan.groups}
    for planned in plan.devices:
        results.devices[planned.name] = device = DeviceResult(**vars(planned))
        device.suites = {suite: Counter() for suite in results.suites}
        if device.problem and device.group in usable:
            device.notes.append(f"left out of its pool: {device.problem}")
        elif device.problem:
            results.add_gap(Gap(device.name, device.problem, plan.allow_missing))
    for name, problem in plan.unmatched.items():
        results.add_gap(Gap(name, problem, plan.allow_missing))


def _add_parts(plan: Plan, execution: Execution, results: Results) -> None:
    """A part that did not finish lacks the cases that it had on another device, or at least one."""
    done = {(part.group, part.suite, part.part): part for part in execution.parts}
    sizes: dict[tuple[str, str], int] = {}
    for finished in (part for part in execution.parts if not part.problem):
        key = finished.suite, finished.part
        sizes[key] = max(sizes.get(key, 0), _size(finished))
    usable = {group.name: group.specs[0].name for group in plan.groups}
    first_devices = {device.group: device.name for device in reversed(plan.devices)} | usable
    for suite, name in plan.parts:
        for group in dict.fromkeys(device.group for device in plan.devices):
            part = done.get((group, suite, name))
            part = part or PartResult(group, suite, name, problem=f"{suite} did not run on {group}")
            for tally in part.tallies:
                results.add_tally(suite, tally)
            if part.problem:
                device = part.tallies[-1].device if part.tallies else first_devices[group]
                left = max(sizes.get((suite, name), _size(part) + 1) - _size(part), 0)
                results.add_tally(suite, DeviceTally(device, Counter({("", "", "not_run"): left})))
            if group in usable:
                results.parts.append(part)
                _add_problem(plan, part, results)


def _size(part: PartResult) -> int:
    return sum(tally.counts.total() for tally in part.tallies)


def _add_problem(plan: Plan, part: PartResult, results: Results) -> None:
    if part.problem and part.problem_kind == "input":
        results.bad_input = results.bad_input or part.problem
    elif part.problem:
        skipped = part.problem_kind == "missing" and plan.allow_missing
        if not any((gap.device, gap.skipped) == (part.group, skipped) for gap in results.gaps):
            results.add_gap(Gap(part.group, part.problem, skipped))
    elif any(tally.count("not_run") for tally in part.tallies):
        results.add_gap(Gap(part.group, f"{part.suite} gave up on some cases on {part.group}"))


def _add_unjudged(plan: Plan, results: Results) -> None:
    empty: dict[str, list[str]] = {}
    for group in (each.name for each in plan.groups):
        devices = [device for device in results.devices.values() if device.group == group]
        loaded = next((device for device in devices if device.exports is not None), None)
        if loaded:
            _require_exports(results, loaded)
        if not any(gap.device == group for gap in results.gaps) and not results.bad_input:
            for reason in _unjudged(plan, devices, loaded):
                empty.setdefault(reason, []).append(group)
    for reason, where in empty.items():
        names = ", ".join(where)
        results.add_gap(Gap(names, reason.replace(_WHERE, names, 1)))
    if not results.gaps and not results.suites:
        results.add_gap(Gap("", "no suite had anything to test"))
    judged = results.total("passed") + results.total("failed")
    if not judged and not results.bad_input and all(gap.skipped for gap in results.gaps):
        results.add_gap(Gap("", "every device was skipped, so no case was judged"))


def near_miss(name: str, known: Collection[str]) -> str | None:
    """The known name that an unknown export was probably meant to have."""
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name[:200]).lower())
    by_letters = {each.replace("_", ""): each for each in sorted(known)} | _SHORT_FOR
    # A prefix or a suffix, as in my_add and add_f32.
    for part in (words, words[1:], words[:-1], words[1:-1]):
        found = by_letters.get("".join(part))
        if found and (part is words or "".join(part) not in ("load", "save", "and", "or")):
            return found
    letters = "".join(words)
    close = difflib.get_close_matches(letters, by_letters.keys() - _SHORT_FOR, n=1, cutoff=0.8)
    mixed_up = [key for key in by_letters if sorted(key) == sorted(letters)]
    return next((by_letters[key] for key in (*close, *mixed_up)), None)


def _unjudged(
    plan: Plan, devices: list[DeviceResult], loaded: DeviceResult | None
) -> Iterator[str]:
    judged, by_export = Counter[str](), Counter[str]()
    for device in devices:
        judged.update({suite: n["passed"] + n["failed"] for suite, n in device.suites.items()})
        for (_, function, _, status), count in device.coverage.items():
            by_export[function] += count if status in ("passed", "failed") else 0
    if (testing := _testing(plan)) and not any(judged[suite] for suite in testing):
        yield f"no case was judged on {_WHERE}{_why_nothing(plan, loaded)}"
        return
    for suite in plan.asked_for:
        if not judged[suite.name]:
            unfed = suite.needs and suite not in plan.suites
            hint = f": it needs {suite.needs}" if unfed else ""
            yield f"the suite {suite.name} judged no case on {_WHERE}{hint}"
    if plan.job.require and loaded is None:
        yield f"--require was not checked on {_WHERE}: no suite of this run loads the subject"
    testable = _in_reach(plan).intersection((loaded and loaded.exports) or ())
    for name in plan.job.require:
        if name in testable and not by_export[name]:
            yield f"{name!r} is required, but it supported no case on {_WHERE}"


def _testing(plan: Plan) -> list[str]:
    """The suites of this run whose cases say something of the subject."""
    return [suite.name for suite in plan.suites if suite.tests_subject(plan.job)]


def _in_reach(plan: Plan) -> frozenset[str]:
    """The exports that the suites of this run test."""
    return frozenset[str]().union(*(suite.exports for suite in plan.suites))


def _why_nothing(plan: Plan, loaded: DeviceResult | None) -> str:
    if loaded is None or not plan.job.subjects:
        return ""
    exports = loaded.exports or ()
    if not exports:
        return ': the subject exports nothing. Add a line such as CROSSRIG_EXPORT("add", my_add).'
    if tested := [name for name in exports if name in _in_reach(plan)]:
        return f": the subject supports no case. {listed(tested)} answered CROSSRIG_UNSUPPORTED."
    suites = ", ".join(_testing(plan))
    return (
        f": the subject exports nothing that the suites ({suites}) know, only {listed(exports)}. "
        "They test NumPy's ufunc names such as add, where, and load_params_tvm and its like."
    )


def _warnings(plan: Plan, results: Results) -> Iterator[str]:
    loaded = [device for device in results.devices.values() if device.exports is not None]
    exports = sorted({name for device in loaded for name in device.exports or ()})
    known, tested = plan.known_exports, results.tested()
    if not _testing(plan):
        yield "no suite of this run tests the subject"
    for name in exports:
        if name not in known and (meant := near_miss(name, known)) and meant not in exports:
            yield f"no suite knows the export {name!r}, so it is untested. Did you mean {meant!r}?"
    if tested and not results.gaps:
        reach = _in_reach(plan)
        if idle := [name for name in exports if name in reach and name not in tested]:
            yield f"{listed(idle)} supported no case"
    for device in loaded:
        if lacking := [name for name in exports if name not in (device.exports or ())]:
            yield f"on {device.name} the subject lacks {listed(lacking)}, which it has elsewhere"
    yield from _declined_in_places(loaded)
    if files := plan.unsanitized:
        yield f"--sanitize checks nothing in {listed(files)}: compile with -fsanitize=undefined"


def _declined_in_places(devices: list[DeviceResult]) -> Iterator[str]:
    """An export that opts out on one CPU must not ride on its passes elsewhere."""
    judged: dict[str, set[tuple[str, str]]] = {device.group: set() for device in devices}
    declined: dict[str, set[tuple[str, str]]] = {group: set() for group in judged}
    for device in devices:
        for (_, function, dtype, status), count in device.coverage.items():
            if count and status != "not_run" and function in (device.exports or ()):
                (declined if status == "unsupported" else judged)[device.group].add(
                    (function, dtype)
                )
    somewhere = set[tuple[str, str]]().union(*judged.values())
    for group in judged:
        if pairs := sorted((declined[group] - judged[group]) & somewhere):
            names = listed(
                f"{function} ({dtype})" if dtype else function for function, dtype in pairs
            )
            yield f"on {group} the subject declines every case of {names}, which it takes elsewhere"


def _require_exports(results: Results, device: DeviceResult) -> None:
    exports = device.exports or ()
    for name in dict.fromkeys(results.job.require):
        if name not in exports:
            message = f"{name!r} is required, but not exported.{suggestion(name, exports)}"
            cause = "missing-export", "a required export is missing", "Add its CROSSRIG_EXPORT."
            failure = Outcome(f"require/{name}", "failed", message, name, "", {"cause": cause})
            tally = DeviceTally(device.name, Counter({(name, "", "failed"): 1}), [failure])
            results.add_tally("exports", tally)
            if "exports" not in results.suites:
                results.suites.append("exports")
