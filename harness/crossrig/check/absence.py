"""Looks over a finished check for what it did not test, so that nothing passes by absence."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from crossrig.cases.suite import Outcome
from crossrig.check.results import DeviceResult, DeviceTally, Gap, Results
from crossrig.core.text import suggestion
from crossrig.reports.wording import listed
from crossrig.subjects.settings import unsanitized_files
from crossrig.suites import all_suites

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


def account_for_absence(results: Results, lanes: Sequence[str], wanted: Sequence[str]) -> None:
    """`lanes` are those that ran, and `wanted` the suites that the user asked for."""
    empty: dict[str, list[str]] = {}
    for lane in lanes:
        devices = [device for device in results.devices.values() if device.lane == lane]
        loaded = next((device for device in devices if device.exports is not None), None)
        if loaded:
            _require_exports(results, loaded)
        if not any(gap.device == lane for gap in results.gaps) and not results.bad_input:
            for reason in _unjudged(results, devices, loaded, wanted):
                empty.setdefault(reason, []).append(lane)
    for reason, where in empty.items():
        names = ", ".join(where)
        results.add_gap(Gap(names, reason.replace(_WHERE, names, 1)))
    if not results.gaps and not results.suites:
        results.add_gap(Gap("", "no suite had anything to test"))
    judged = results.total("passed") + results.total("failed")
    if not judged and not results.bad_input and all(gap.skipped for gap in results.gaps):
        results.add_gap(Gap("", "every device was skipped, so no case was judged"))
    if results.job.subjects:
        results.warnings += _warnings(results)


def known_exports() -> frozenset[str]:
    return frozenset[str]().union(*(suite.exports for suite in all_suites().values()))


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
    results: Results,
    devices: list[DeviceResult],
    loaded: DeviceResult | None,
    wanted: Sequence[str],
) -> Iterator[str]:
    judged, by_export = Counter[str](), Counter[str]()
    for device in devices:
        judged.update({suite: n["passed"] + n["failed"] for suite, n in device.suites.items()})
        for (_, function, _, status), count in device.coverage.items():
            by_export[function] += count if status in ("passed", "failed") else 0
    if (testing := _testing(results)) and not any(judged[suite] for suite in testing):
        yield f"no case was judged on {_WHERE}{_why_nothing(results, loaded)}"
        return
    for suite in wanted:
        if not judged[suite]:
            unfed = suite == "models" and not results.job.models
            yield f"the suite {suite} judged no case on {_WHERE}{': it needs --model' * unfed}"
    if results.job.require and loaded is None:
        yield f"--require was not checked on {_WHERE}: no suite of this run loads the subject"
    testable = _in_reach(results).intersection((loaded and loaded.exports) or ())
    for name in results.job.require:
        if name in testable and not by_export[name]:
            yield f"{name!r} is required, but it supported no case on {_WHERE}"


def _testing(results: Results) -> list[str]:
    """The suites of this run whose cases say something of the subject."""
    apart = ("platform", "models") if results.job.subjects else ("platform",)
    return [suite for suite in results.suites if suite not in apart]


def _in_reach(results: Results) -> frozenset[str]:
    """The exports that the suites of this run test."""
    suites = (suite for name, suite in all_suites().items() if name in results.suites)
    return frozenset[str]().union(*(suite.exports for suite in suites))


def _why_nothing(results: Results, loaded: DeviceResult | None) -> str:
    if loaded is None or not results.job.subjects:
        return ""
    exports = loaded.exports or ()
    if not exports:
        return ': the subject exports nothing. Add a line such as CROSSRIG_EXPORT("add", my_add).'
    if tested := [name for name in exports if name in _in_reach(results)]:
        return f": the subject supports no case. {listed(tested)} answered CROSSRIG_UNSUPPORTED."
    suites = ", ".join(_testing(results))
    return (
        f": the subject exports nothing that the suites ({suites}) know, only {listed(exports)}. "
        "They test NumPy's ufunc names such as add, where, and load_params_tvm and its like."
    )


def _warnings(results: Results) -> Iterator[str]:
    loaded = [device for device in results.devices.values() if device.exports is not None]
    exports = sorted({name for device in loaded for name in device.exports or ()})
    known, tested = known_exports(), results.tested()
    if not _testing(results):
        yield "no suite of this run tests the subject"
    for name in exports:
        if name not in known and (meant := near_miss(name, known)) and meant not in exports:
            yield f"no suite knows the export {name!r}, so it is untested. Did you mean {meant!r}?"
    if tested and not results.gaps:
        reach = _in_reach(results)
        if idle := [name for name in exports if name in reach and name not in tested]:
            yield f"{listed(idle)} supported no case"
    for device in loaded:
        if lacking := [name for name in exports if name not in (device.exports or ())]:
            yield f"on {device.name} the subject lacks {listed(lacking)}, which it has elsewhere"
    yield from _declined_in_places(loaded)
    if files := unsanitized_files(results.job):
        yield f"--sanitize checks nothing in {listed(files)}: compile with -fsanitize=undefined"


def _declined_in_places(devices: list[DeviceResult]) -> Iterator[str]:
    """An export that opts out on one CPU must not ride on its passes elsewhere."""
    judged: dict[str, set[tuple[str, str]]] = {device.lane: set() for device in devices}
    declined: dict[str, set[tuple[str, str]]] = {lane: set() for lane in judged}
    for device in devices:
        for (_, function, dtype, status), count in device.coverage.items():
            if count and status != "not_run" and function in (device.exports or ()):
                (declined if status == "unsupported" else judged)[device.lane].add(
                    (function, dtype)
                )
    somewhere = set[tuple[str, str]]().union(*judged.values())
    for lane in judged:
        if pairs := sorted((declined[lane] - judged[lane]) & somewhere):
            names = listed(
                f"{function} ({dtype})" if dtype else function for function, dtype in pairs
            )
            yield f"on {lane} the subject declines every case of {names}, which it takes elsewhere"


def _require_exports(results: Results, device: DeviceResult) -> None:
    exports = device.exports or ()
    for name in dict.fromkeys(results.job.require):
        if name not in exports:
            message = f"{name!r} is required, but not exported.{suggestion(name, exports)}"
            cause = "missing-export", "a required export is missing", "Add its CROSSRIG_EXPORT."
            failure = Outcome(f"require/{name}", "failed", message, name, "", {"cause": cause})
            share = DeviceTally(device.name, Counter({(name, "", "failed"): 1}), [failure])
            results.add_share("exports", share)
            if "exports" not in results.suites:
                results.suites.append("exports")
