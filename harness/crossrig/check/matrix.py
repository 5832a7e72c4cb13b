"""The user's own tests, by cell. Tests that behave alike go together, differences first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from crossrig.check.results import Results
from crossrig.core.text import listed
from crossrig.diagnosis.sharing import DeviceFacts, what_they_share

ABSENT = "absent"
"""The device has no such test."""
NO_TARGET_CODE = "host only"
"""The test passed, but ran none of the device's code."""
NOTHING_DUE = "no program"
"""The same, for a test in which none was due, such as one that only copies a file."""
FAILURES = ("failed", "crashed", "timed out", "flaky")
_OF_STATUS = {"passed": "passed", "unsupported": "skipped", "not_run": "not run"}
_KINDS = ("differs", "flaky", "fails", "not run", "known", "skipped on some", "skipped", "passes")
Marks = Mapping[str, str]
"""What became of one test, by cell."""


@dataclass
class Section:
    kind: str
    title: str
    rows: dict[str, Marks] = field(default_factory=dict)

    @property
    def is_notable(self) -> bool:
        return self.kind not in ("skipped", "passes")


def columns(results: Results) -> list[str]:
    """A cell that ran nothing has a gap, and no column."""
    ran = {results.devices[label].cell for label, _, _ in _marks(results)}
    return [cell for cell in dict.fromkeys(d.cell for d in results.devices.values()) if cell in ran]


def details(results: Results) -> dict[tuple[str, str], Mapping[str, Any]]:
    """What the suite told of each test, such as its `mark` and `output`, by cell and test."""
    parts = (part for part in results.parts if part.suite in results.listed_suites)
    return {
        (part.cell, name): told
        for part in parts
        for tally in part.tallies
        for name, told in tally.details.items()
    }


def _marks(results: Results) -> Iterator[tuple[str, str, str]]:
    """A device's label, a test and its result. Where a name comes twice, the later one stands."""
    if not results.listed_suites:
        return
    told = details(results)
    for label, suite, record in results.records():
        if suite in results.listed_suites:
            mark = told.get((results.devices[label].cell, record.case), {}).get("mark")
            if mark in (NO_TARGET_CODE, NOTHING_DUE):
                yield label, record.case, NO_TARGET_CODE
            else:
                yield label, record.case, _OF_STATUS.get(record.status, "known")
    for failure in results.failures:
        if failure.suite in results.listed_suites:
            yield failure.label, failure.outcome.case, failure.evidence.get("mark", "failed")


def sections(results: Results) -> list[Section]:
    unfinished = {part.cell for part in results.parts if part.problem}
    blank = {cell: "not run" if cell in unfinished else ABSENT for cell in columns(results)}
    rows: dict[str, dict[str, str]] = {}
    for label, case, mark in _marks(results):
        rows.setdefault(case, dict(blank))[results.devices[label].cell] = mark
    headings: dict[tuple[str, ...], tuple[str, str]] = {}
    found: dict[tuple[str, str], Section] = {}
    for case, marks in sorted(rows.items()):
        if (key := tuple(marks.values())) not in headings:
            headings[key] = _heading(results, marks)
        found.setdefault(headings[key], Section(*headings[key])).rows[case] = marks
    return sorted(found.values(), key=lambda each: (_KINDS.index(each.kind), each.title))


def _heading(results: Results, marks: Marks) -> tuple[str, str]:
    def where(*kinds: str) -> list[str]:
        return [cell for cell, mark in marks.items() if mark in kinds]

    passing = where("passed")

    def on(cells: list[str]) -> str:
        if len(cells) == len(marks) > 1:
            return "everywhere"
        if passing:
            others = [cell for cell in marks if cell not in cells and cell not in passing]
            shared = what_they_share(
                _facts(results, cells), _facts(results, passing), undecided=_facts(results, others)
            )
            if shared.startswith("all ") or "variant" in shared:
                return f"on {listed(cells)}: {shared}"
        return f"on {listed(cells)}"

    if failing := where("failed", "crashed", "timed out"):
        return "differs" if passing else "fails", f"fails {on(failing)}"
    if flaky := where("flaky"):
        return "flaky", f"flaky on {listed(flaky)}"
    if unrun := where("not run"):
        return "not run", f"not run on {listed(unrun)}"
    if known := where("known"):
        return "known", f"known to fail {on(known)}"
    if on_host := where(NO_TARGET_CODE):
        return "skipped on some", f"runs no code of the device's on {listed(on_host)}"
    if not passing and not where(ABSENT):
        return "skipped", "skipped everywhere"
    words = [f"{mark} {on(cells)}" for mark in ("skipped", ABSENT) if (cells := where(mark))]
    return ("skipped on some", "; ".join(words)) if words else ("passes", "passes everywhere")


def _facts(results: Results, cells: list[str]) -> list[DeviceFacts]:
    """One device stands for its pool."""
    by_cell = {d.cell: d for d in results.devices.values() if d.cell in cells and d.target}
    return [device.facts() for device in by_cell.values()]
