"""The user's own tests, by device. Tests that behave alike go together, differences first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from crossrig.check.results import Results
from crossrig.core.text import listed
from crossrig.diagnosis.sharing import DeviceFacts, known_features, what_they_share

ABSENT = "absent"
"""The device has no such test."""
FAILURES = ("failed", "crashed", "timed out", "flaky")
_OF_STATUS = {"passed": "passed", "unsupported": "skipped", "not_run": "not run"}
_KINDS = ("differs", "flaky", "fails", "not run", "known", "skipped on some", "skipped", "passes")
Cells = Mapping[str, str]
"""What became of one test, by device or pool."""


@dataclass
class Section:
    kind: str
    title: str
    rows: dict[str, Cells] = field(default_factory=dict)

    @property
    def is_notable(self) -> bool:
        return self.kind not in ("skipped", "passes")


def columns(results: Results) -> list[str]:
    """A device that ran nothing has a gap, and no column."""
    ran = {results.devices[device].group for device, _, _ in _cells(results)}
    return [g for g in dict.fromkeys(d.group for d in results.devices.values()) if g in ran]


def _cells(results: Results) -> Iterator[tuple[str, str, str]]:
    """Device, test and result. Where a name comes twice, the later one stands."""
    if not results.listed_suites:
        return
    for device, suite, record in results.records():
        if suite in results.listed_suites:
            yield device, record.case, _OF_STATUS.get(record.status, "known")
    for device, suite, it in results.failures:
        if suite in results.listed_suites:
            yield device, it.case, (it.evidence or {}).get("mark", "failed")


def sections(results: Results) -> list[Section]:
    groups = columns(results)
    unfinished = {part.group for part in results.parts if part.problem}
    blank = {group: "not run" if group in unfinished else ABSENT for group in groups}
    rows: dict[str, dict[str, str]] = {}
    for device, case, cell in _cells(results):
        rows.setdefault(case, dict(blank))[results.devices[device].group] = cell
    headings: dict[tuple[str, ...], tuple[str, str]] = {}
    found: dict[tuple[str, str], Section] = {}
    for case, cells in sorted(rows.items()):
        if (key := tuple(cells.values())) not in headings:
            headings[key] = _heading(results, cells)
        found.setdefault(headings[key], Section(*headings[key])).rows[case] = cells
    return sorted(found.values(), key=lambda each: (_KINDS.index(each.kind), each.title))


def _heading(results: Results, cells: Cells) -> tuple[str, str]:
    def where(*kinds: str) -> list[str]:
        return [group for group, cell in cells.items() if cell in kinds]

    passing = where("passed")

    def on(groups: list[str]) -> str:
        if len(groups) == len(cells) > 1:
            return "everywhere"
        if not passing:
            return f"on {listed(groups)}"
        shared = what_they_share(_facts(results, groups), _facts(results, passing))
        return f"on {listed(groups)}" + f": {shared}" * shared.startswith("all ")

    if failing := where("failed", "crashed", "timed out"):
        return "differs" if passing else "fails", f"fails {on(failing)}"
    if flaky := where("flaky"):
        return "flaky", f"flaky on {listed(flaky)}"
    if unrun := where("not run"):
        return "not run", f"not run on {listed(unrun)}"
    if known := where("known"):
        return "known", f"known to fail {on(known)}"
    if not passing:
        return "skipped", "skipped everywhere"
    words = [f"{cell} {on(groups)}" for cell in ("skipped", ABSENT) if (groups := where(cell))]
    return ("skipped on some", "; ".join(words)) if words else ("passes", "passes everywhere")


def _facts(results: Results, groups: list[str]) -> list[DeviceFacts]:
    """One device stands for its pool."""
    return list(
        {
            d.group: DeviceFacts(
                d.group,
                d.target.name,
                features=known_features(d.features, d.emulated),
                vector_bits=d.vector_bits,
            )
            for d in results.devices.values()
            if d.group in groups and d.target
        }.values()
    )
