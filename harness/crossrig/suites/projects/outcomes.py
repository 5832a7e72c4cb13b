"""Turns the results of a project's tests into the run's outcomes. No secret passes through here."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from crossrig.cases.suite import Outcome
from crossrig.core.text import listed
from crossrig.diagnosis.messages import steady_digest
from crossrig.packing.host_tools import key_of, results_folder
from crossrig.suites.projects.parts import Part
from crossrig.suites.projects.results import (
    Result,
    about_withheld,
    excerpt,
    tidied,
    unshown_failures,
)
from crossrig.suites.projects.tracebacks import location_in

_CAUSES = {
    "failed": ("test-failed", "a test fails"),
    "crashed": ("test-crashed", "a test crashes"),
    "timed out": ("test-timed-out", "a test does not end", "If it is only slow, raise --timeout."),
    "flaky": ("test-flaky", "a test is flaky: it failed, then passed"),
}
_LACKS_AN_INSTRUCTION = re.compile(r"\bSIGILL\b|Illegal instruction")
_ABOUT_SIGILL = (
    "SIGILL is an instruction that the CPU lacks, or a trap in the code. Look for -march=native "
    "and its like in the build, and check the feature that a dispatch tests."
)
_WHY_CHARACTERS = 3000
_PASSING_CHARACTERS, _PASSING_LINES = 2000, 15


def outcomes(part: Part, results: Iterator[Result], if_empty: str) -> Iterator[Outcome]:
    """`if_empty` is advice for when there is no test."""
    context, project = part.context, part.project
    unrun: dict[str, list[str]] = {}
    host_only: dict[str, list[str]] = {}
    failed_outputs, went_without = [], part.manifest.went_without
    for found in results:
        result = _hidden(part, found)
        part.done += 1
        evidence: dict[str, Any] = {"mark": result.how}
        if result.seconds is not None:
            evidence["seconds"] = result.seconds
        if result.threads:
            evidence["threads"] = result.threads
        if result.threads == "races hidden" and context.cell.threads:
            context.unchecked_races(f"the TSAN_OPTIONS or suppressions of {result.name} hide some")
        if result.how == "unstarted":
            unrun.setdefault(result.why, []).append(result.name)
            yield Outcome(result.name, "not_run")
        elif result.how in _CAUSES or result.how == "no-start":
            failed_outputs.append(result.output)
            yield _failure(part, result, evidence)
        else:
            if result.how == "host only":
                host_only.setdefault(result.why, []).append(result.name)
            if lines := result.output[-_PASSING_CHARACTERS:].splitlines():
                evidence["output"] = "\n".join(lines[-_PASSING_LINES:])
            if result.skipped_inside:
                evidence["skipped_inside"] = list(map(part.secrets.hide, result.skipped_inside))
            if result.passed_inside:
                evidence["passed_inside"] = result.passed_inside
            if result.turned_on_by:
                evidence["turned_on_by"] = part.secrets.hide(result.turned_on_by)
            elif lacked := [*went_without, *result.went_without]:
                evidence["went_without"] = list(dict.fromkeys(lacked))
            status = "passed" if result.how == "passed" else "unsupported"
            yield Outcome(result.name, status, result.why, evidence=evidence)  # type: ignore[arg-type]
    for note in dict.fromkeys(part.notes):
        context.note(part.secrets.hide(note))
    for why, names in unrun.items():
        context.incomplete(f"{listed(names, 3)} did not run: {why}")
    for why, names in host_only.items():
        context.note(f"{listed(names, 3)} is no evidence for this device: {why}")
    if not part.done and project.shards == 1 and not project.filtered:
        context.note(f"no test was found to run. {if_empty}".strip())
    if failed_outputs and (note := about_withheld(part.manifest.withheld, failed_outputs)):
        context.note(note)


def _hidden(part: Part, result: Result) -> Result:
    """Secrets go before anything is cut, so that no piece of one is left."""
    hide = part.secrets.hide
    return replace(
        result,
        name=part.secrets.hide_in_name(result.name),
        why=hide(result.why)[:_WHY_CHARACTERS],
        output=hide(tidied(result.output)),
        telling=hide(result.telling),
    )


def _failure(part: Part, result: Result, evidence: dict[str, Any]) -> Outcome:
    shown = excerpt(result.output, result.telling)
    if shown != result.output.expandtabs(4):
        cell = part.context.cell
        evidence["log"] = str(_saved(part, result))
        # Known failures and --only-differences must also see what was cut.
        evidence["unshown"] = unshown_failures(result.output, shown)
        evidence["digest"] = steady_digest(result.output, (cell.name, cell.group.name))
    if location := location_in(result.output, part.project.folder, result.name):
        evidence["location"] = location
    if result.how == "no-start":
        evidence |= {"mark": "failed", "is_failed_start": True}
    else:
        evidence["cause"] = _CAUSES[result.how]
        if _LACKS_AN_INSTRUCTION.search(f"{result.why}\n{shown}"):
            evidence["notes"] = [_ABOUT_SIGILL]
    return Outcome(result.name, "failed", f"{result.why}\n{shown}".strip(), evidence=evidence)


def _saved(part: Part, result: Result) -> Path:
    """In the cache, since the project's folder stays as it is."""
    cell = quote(part.context.cell.name, safe="@+")
    folder = results_folder(part.project.folder) / "logs"
    (folder / cell).mkdir(parents=True, exist_ok=True)
    plain = quote(os.fsencode(result.name), safe="").replace("%", "_")[:80]
    path = folder / cell / f"{plain}-{key_of(result.name)[:6]}.log"
    path.write_text(f"{result.output}\n", errors="replace")
    return path
