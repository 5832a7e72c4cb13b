"""Looks over the results for what was asked for and not judged: a suite, an export, a variant."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from crossrig.calls.files import PATH_SUFFIX
from crossrig.cases.case import export_of
from crossrig.cases.suite import Outcome
from crossrig.check.declines import unsupported_gap
from crossrig.check.plan import Plan
from crossrig.check.results import JUDGED, DeviceResult, Gap, Results
from crossrig.check.tally import DeviceTally
from crossrig.core.text import listed, suggestion
from crossrig.subjects.variants import Variant, label
from crossrig.toolchain.artifact import Artifact

_WHERE = "\0"
"""Stands for the devices in a reason, so that those with the same one share a line."""
_LONG_NAME = 8
_SHORT_FOR = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power", "rem": "remainder",
    "max": "maximum", "min": "minimum", "floordiv": "floor_divide", "select": "where",
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal", "and": "logical_and", "or": "logical_or", "xor": "logical_xor",
    "plus": "add", "minus": "subtract", "load": "load_params_tvm", "save": "save_params_tvm",
    "loadparams": "load_params_tvm", "saveparams": "save_params_tvm",
    "loadparamdict": "load_params_tvm", "saveparamdict": "save_params_tvm",
}  # fmt: skip


def with_readers(plan: Plan, results: Results) -> Plan:
    """Settles whose code read each file, which may depend on what the subject exports."""
    suites = {suite.name: suite for suite in plan.suites}
    loaded = {d.label: frozenset(d.exports) for d in results.devices.values() if d.exports}
    files, judged = [], _judged_classes(results, {file.suite for file in plan.files})
    for file in plan.files:
        if file.suite:
            file = replace(file, was_read=(file.suite, file.category) in judged)
        if plan.job.subjects and loaded and (suite := suites.get(file.suite)):
            others = [
                name
                for name, exports in loaded.items()
                if not suite.subject_reads(plan.job, file.path, exports)
            ]
            file = replace(file, read_by_subject=len(others) < len(loaded))
            if others and file.read_by_subject:
                where = ", ".join(others)
                message = f"on {where} the subject lacks the export that reads {file.path}"
                results.add_gap(Gap(where, message))
        files.append(file)
    return replace(plan, files=files)


def _judged_classes(results: Results, suites: Collection[str]) -> set[tuple[str, str]]:
    """Each suite with each of its classes that had a case judged, and with "" if any did."""
    found = set[tuple[str, str]]()
    for part in (part for part in results.parts if part.suite in suites):
        for tally in (t for t in part.tallies if t.count("passed") or t.count("failed")):
            found.add((part.suite, ""))
            found.update(
                (part.suite, name) for *_, name, declined in tally.categories if not declined
            )
    return found


def add_unjudged(plan: Plan, results: Results) -> None:
    empty: dict[str, list[str]] = {}
    for cell in (each.name for each in plan.cells):
        devices = [device for device in results.devices.values() if device.cell == cell]
        loaded = next((device for device in devices if device.exports is not None), None)
        if loaded:
            _require_exports(results, loaded)
        if plan.request.case_filter:  # It was asked to leave things out: see `gating`.
            continue
        if not any(gap.device == cell for gap in results.gaps) and not results.bad_input:
            for reason in _unjudged(plan, devices, loaded):
                empty.setdefault(reason, []).append(cell)
    for reason, where in empty.items():
        names = ", ".join(where)
        results.add_gap(Gap(names, reason.replace(_WHERE, names, 1)))
    if plan.job.subjects and not plan.testing_suites:
        others = [suite.name for suite in plan.suites if not suite.only_measures]
        if others:
            message = (
                f"the subject was never called: {listed(others)} ran on crossrig's reference "
                "runtime. Add a suite that tests the subject, or leave --subject out."
            )
            results.add_gap(Gap("", message))
    if not results.gaps and not results.suites:
        results.add_gap(Gap("", "no suite had anything to test"))
    judged = results.total("passed") + results.total("failed") or plan.request.case_filter
    if not judged and not results.bad_input and all(gap.skipped for gap in results.gaps):
        results.add_gap(Gap("", "every device was skipped, so no case was judged"))


def add_declined_exports(plan: Plan, results: Results) -> None:
    """An export that declines every case must not ride on the passes of the others."""
    if plan.request.case_filter or results.bad_input:
        return
    if not all(gap.skipped for gap in results.gaps):  # That gap may be the reason.
        return
    declined = {
        export
        for device in results.devices.values()
        for (_, function, _, status), count in device.coverage.items()
        if count and status == "unsupported"
        if (export := export_of(function, device.exports or ())) in (device.exports or ())
    }
    if not (idle := sorted(declined.difference(results.tested()))):
        return
    message = f"{listed(idle)} supported no case."
    exports = {name for device in results.devices.values() for name in device.exports or ()}
    own = [name for name in idle if _other_half(name) and name not in plan.known_exports]
    if not all(_has_other_half(name, exports) for name in own):
        message += " A format of your own needs both save_params_NAME and load_params_NAME."
    results.add_gap(unsupported_gap(plan, "", message))


def add_passed_over(plan: Plan, results: Results) -> None:
    """What the user plainly meant to have checked must not ride on the passes of the rest."""
    if files := plan.unsanitized:
        message = (
            f"--sanitize checks nothing in {listed(files)}: compile with -fsanitize=undefined."
        )
        results.add_gap(unsupported_gap(plan, "", message))
    if plan.request.case_filter:
        return
    loaded = [device for device in results.devices.values() if device.exports]
    exports = {name for device in loaded for name in device.exports or ()}
    reach = _in_reach(plan, *loaded)
    for name in sorted(exports - plan.known_exports - reach - results.tested().keys()):
        meant = near_miss(name, reach)
        if meant and meant not in exports and is_misspelling(name, meant):
            message = f"{name!r} looks like a misspelling of {meant!r}, and no suite tested it."
            results.add_gap(unsupported_gap(plan, "", message))


def is_misspelling(name: str, meant: str) -> bool:
    """Stricter than `near_miss`, since `cosh` and `add_bias` may be exports in their own right."""
    written, right = (sorted(re.sub("[^a-z0-9]", "", each.lower())) for each in (name, meant))
    apart = (Counter(written) - Counter(right)) + (Counter(right) - Counter(written))
    return apart.total() <= (1 if min(len(written), len(right)) >= _LONG_NAME else 0)


def _other_half(name: str) -> str:
    """A saver's loader, or a loader's saver. Empty for any other export."""
    verb, found, format = name.removesuffix(PATH_SUFFIX).partition("_params_")
    other = {"save": "load", "load": "save"}.get(verb)
    return f"{other}_params_{format}" if found and other else ""


def _has_other_half(name: str, exports: Collection[str]) -> bool:
    other = _other_half(name)
    return bool(other) and (other in exports or other + PATH_SUFFIX in exports)


def add_idle_variants(plan: Plan, results: Results) -> None:
    """A variant that ran nowhere is a gap, even where missing devices are allowed."""
    for variant in plan.job.variants if plan.cells else ():
        name, needs = variant.name, ""
        if variant.finds_races:
            needs = "a 64-bit device that is not emulated, such as this machine"
        elif variant.build_for_cpu:
            needs = "a device that is a named CPU, as from --device TARGET@all"
        rows = [device for device in results.devices.values() if device.variant == name]
        if not any(n[status] for row in rows for n in row.suites.values() for status in JUDGED):
            why = f": it needs {needs}" if needs and not rows else ""
            results.add_gap(Gap("", f"the variant {name} was tested on no device{why}"))
        elif _builds_like_the_baseline(plan, variant):
            message = f"the variant {name} changes nothing: it builds what the baseline builds"
            if plan.job.project:  # Its programs may be prebuilt, or its build may drop the flags.
                results.add_gap(Gap("", message))
            else:
                results.warnings.append(message)
        elif left := [d for d in results.device_names() if label(d, name) not in results.devices]:
            results.warnings.append(f"the variant {name} left out {listed(left)}: it needs {needs}")
    if plan.job.variants and plan.prebuilt:
        results.warnings.append(f"no variant changes the prebuilt {listed(plan.prebuilt)}")


def _builds_like_the_baseline(plan: Plan, variant: Variant) -> bool:
    def digests(cell: str) -> set[str]:
        return {b.digest for b in plan.builds.get(cell, {}).values() if isinstance(b, Artifact)}

    cells = [cell for cell in plan.cells if cell.variant == variant]
    return all(digests(c.name) and digests(c.name) == digests(c.group.name) for c in cells)


def near_miss(name: str, known: Collection[str]) -> str | None:
    """The known name that an unknown export was probably meant to have."""
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name[:200]).lower())
    by_letters = {each.replace("_", ""): each for each in sorted(known)} | _SHORT_FOR
    if endings := siblings(name, known):  # What they share with it would make any of them close.
        stem, _, own = name.removesuffix(PATH_SUFFIX).rpartition("_")
        close = difflib.get_close_matches(own[:200].lower(), endings, n=1, cutoff=0.75)
        return f"{stem}_{close[0]}{PATH_SUFFIX * name.endswith(PATH_SUFFIX)}" if close else None
    # A prefix or a suffix, as in my_add and add_f32.
    for part in (words, words[1:], words[:-1], words[1:-1]):
        found = by_letters.get("".join(part))
        if found and (part is words or "".join(part) not in ("load", "save", "and", "or")):
            return found
    letters = "".join(words)
    close = difflib.get_close_matches(letters, by_letters.keys() - _SHORT_FOR, n=1, cutoff=0.8)
    mixed_up = [key for key in by_letters if sorted(key) == sorted(letters)]
    return next((by_letters[key] for key in (*close, *mixed_up)), None)


def siblings(name: str, known: Collection[str]) -> list[str]:
    """The last words of the known names that differ from this one only there, as formats do."""
    stem = name.removesuffix(PATH_SUFFIX).rpartition("_")[0]
    parts = (each.rpartition("_") for each in known if "_" in stem)
    endings = sorted(last for start, _, last in parts if start == stem)
    return endings if len(endings) > 1 else []


def _unjudged(
    plan: Plan, devices: list[DeviceResult], loaded: DeviceResult | None
) -> Iterator[str]:
    judged, by_export = Counter[str](), Counter[str]()
    for device in devices:
        judged.update({suite: n["passed"] + n["failed"] for suite, n in device.suites.items()})
        for (_, function, _, status), count in device.coverage.items():
            export = export_of(function, device.exports or ())
            by_export[export] += count if status in ("passed", "failed") else 0
    if devices[0].cell == plan.job.against:  # It gave the answers by which others were judged.
        judged.update(suite.name for suite in plan.suites if suite.takes_against)
        by_export.update(n for s in plan.suites if s.takes_against for n in s.exports_for(plan.job))
    if plan.testing_suites and not any(judged[suite.name] for suite in plan.testing_suites):
        yield f"no case was judged on {_WHERE}{_why_nothing(plan, loaded)}"
        return
    for suite in plan.asked_for:
        if not judged[suite.name]:
            unfed = suite.needs and suite not in plan.suites
            hint = f": it needs {suite.needs}" if unfed else ""
            yield f"the suite {suite.name} judged no case on {_WHERE}{hint}"
    if plan.job.require and loaded is None:
        yield f"--require was not checked on {_WHERE}: no suite of this run loads the subject"
    for name in plan.job.require:
        if name not in ((loaded and loaded.exports) or ()) or by_export[name]:
            continue
        if name in _in_reach(plan, loaded):
            yield f"{name!r} is required, but it supported no case on {_WHERE}"
        else:
            remedy = (
                "Add its suite with --suite"
                if name in plan.known_exports
                else "Give it a name that a suite knows, or test it with a plugin"
            )
            yield f"{name!r} is required, but no suite of this run called it on {_WHERE}. {remedy}."


def _in_reach(plan: Plan, *devices: DeviceResult | None) -> frozenset[str]:
    """The exports that the suites of this run test. Some are known only by having had a case."""
    called = {key[1] for device in devices if device for key in device.coverage}
    return frozenset[str]().union(
        *(suite.exports_for(plan.job) | suite.exports_among(called) for suite in plan.suites)
    )


def _why_nothing(plan: Plan, loaded: DeviceResult | None) -> str:
    if loaded is None or not plan.job.subjects:
        return ""
    exports = loaded.exports or ()
    if not exports:
        return ': the subject exports nothing. Add a line such as CROSSRIG_EXPORT("add", my_add).'
    if reached := [name for name in exports if name in _in_reach(plan, loaded)]:
        called = {export_of(key[1], exports) for key in loaded.coverage}
        if not (tested := [name for name in reached if name in called]):
            return ""
        return f": the subject supports no case. {listed(tested)} answered CROSSRIG_UNSUPPORTED."
    suites = ", ".join(suite.name for suite in plan.testing_suites)
    return (
        f": the subject exports nothing that the suites ({suites}) know, only {listed(exports)}. "
        "They test NumPy's ufunc names such as add, where, and load_params_tvm and its like."
    )


def warnings(plan: Plan, results: Results) -> Iterator[str]:
    loaded = [device for device in results.devices.values() if device.exports is not None]
    exports = sorted({name for device in loaded for name in device.exports or ()})
    known, tested = plan.known_exports | _in_reach(plan, *loaded), results.tested()
    if all(suite.only_measures for suite in plan.suites):
        yield "no suite of this run tests the subject"
    for name in (name for name in exports if name not in tested):
        if name not in known and (meant := near_miss(name, known)) and meant not in exports:
            yield f"no suite knows the export {name!r}, so it is untested. Did you mean {meant!r}?"
        elif name in known or _has_other_half(name, exports):
            continue
        elif endings := siblings(name, known):
            yield (
                f"no suite knows the export {name!r}, so it is untested. Such a name ends in one "
                f"of {', '.join(endings)}, or in a plugin's format. A format of your own needs "
                "both save_params_NAME and load_params_NAME."
            )
    if tested and not results.gaps and not plan.request.case_filter:
        reach = _in_reach(plan, *loaded)
        if idle := [name for name in exports if name in reach and name not in tested]:
            called = {export_of(key[1], exports) for device in loaded for key in device.coverage}
            if unfed := [name for name in idle if name not in called]:
                hint = ". A loader may need a file, from --params."
                yield f"{listed(unfed)} got no case{hint * any('load' in each for each in unfed)}"
    for name in dict(plan.job.dialect.exports):
        if loaded and name not in exports:
            yield f"the dialect names {name!r}, which is not exported.{suggestion(name, exports)}"
    for device in loaded:
        if lacking := [name for name in exports if name not in (*(device.exports or ()), *tested)]:
            yield f"on {device.label} the subject lacks {listed(lacking)}, which it has elsewhere"


def _require_exports(results: Results, device: DeviceResult) -> None:
    exports = device.exports or ()
    for name in dict.fromkeys(results.job.require):
        if name not in exports:
            message = f"{name!r} is required, but not exported.{suggestion(name, exports)}"
            cause = "missing-export", "a required export is missing", "Add its CROSSRIG_EXPORT."
            failure = Outcome(f"require/{name}", "failed", message, name, "", {"cause": cause})
            tally = DeviceTally(device.name, Counter({(name, "", "failed"): 1}), [failure])
            tally.variant = device.variant
            results.add_tally("exports", tally)
            if "exports" not in results.suites:
                results.suites.append("exports")
