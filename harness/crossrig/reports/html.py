"""`--html`: one page with no script and no outside file."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from markupsafe import Markup

from crossrig.cases.suite import Status
from crossrig.check import matrix
from crossrig.check.results import Results, dtype_order
from crossrig.core.sequences import runs_within
from crossrig.core.text import printable
from crossrig.diagnosis.example import ErrorMap
from crossrig.reports import outputs, what_ran, wording
from crossrig.reports.pages import html_templates

_FINDINGS_SHOWN = 200
_BAND_CHARACTERS = 125
_MAP_WIDTH, _MAP_HEIGHT = 256, 128
_CELL_PIXELS = 24
_TEST_STATES = {
    "passed": "passed",
    "skipped": "unsupported",
    "known": "known",
    "not run": "not_run",
    matrix.NO_TARGET_CODE: "unsupported",
    matrix.ABSENT: "none",
}


class Coverage(NamedTuple):
    """One suite's cases, summed over the devices."""

    suite: str
    dtypes: list[str]
    functions: dict[str, dict[str, Counter[Status]]]


class ShadedSpan(NamedTuple):
    """Neighbouring cells of an error map that have one shade."""

    x: int
    y: int
    width: int
    shade: int


def render(results: Results) -> str:
    environment = html_templates("crossrig.reports")
    environment.filters |= {
        "number": "{:,}".format,
        "state": _state,
        "clipped": wording.clipped,
        "prose": _prose,
    }
    return environment.get_template("report.html").render(
        results=results,
        findings=results.findings[:_FINDINGS_SHOWN],
        coverage=_coverage(results),
        tests=matrix.sections(results),
        outputs=outputs.of_failed_tests(results),
        test_states=_TEST_STATES,
        sources=what_ran.sources(results),
        wording=wording,
        no_counts=Counter(),
        compare_bytes=_compare_bytes,
        map_runs=_map_runs,
        map_scale=_map_scale,
    )


def _prose(text: str) -> Markup:
    """Escaped, with what stands between backticks as code."""
    pieces = re.split("`([^`]+)`", printable(text))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if at % 2 else piece
        for at, piece in enumerate(pieces)
    )


def _state(counts: Counter[Status]) -> str:
    worst_first: tuple[Status, ...] = "failed", "not_run", "known", "passed", "unsupported"
    return next((status for status in worst_first if counts[status]), "none")


def _coverage(results: Results) -> list[Coverage]:
    suites: dict[str, dict[str, dict[str, Counter[Status]]]] = {}
    for device in results.devices.values():
        for (suite, function, dtype, status), count in device.coverage.items():
            row = suites.setdefault(suite, {}).setdefault(function, {})
            row.setdefault(dtype, Counter())[status] += count
    tables = []
    for suite, functions in sorted(suites.items()):
        dtypes = sorted({dtype for row in functions.values() for dtype in row}, key=dtype_order)
        # In a table too wide for the page, a failure could scroll out of sight.
        for band in runs_within(dtypes, lambda name: max(len(name), 6) + 2, _BAND_CHARACTERS):
            rows = {name: row for name, row in sorted(functions.items()) if row.keys() & band}
            tables.append(Coverage(suite, band, rows))
    return tables


def _compare_bytes(mine: str, other: str) -> list[tuple[str, bool]]:
    """Each byte, and whether the other side has another there."""
    pairs = itertools.zip_longest(mine.split(), other.split())
    return [(byte, byte != theirs) for byte, theirs in pairs if byte]


def _map_runs(picture: ErrorMap) -> Iterator[ShadedSpan]:
    for y, row in enumerate(picture["cells"]):
        x = 0
        for shade, cells in itertools.groupby(row):
            width = len(list(cells))
            if shade != " ":
                yield ShadedSpan(x, y, width, int(shade))
            x += width


def _map_scale(picture: ErrorMap) -> tuple[int, int]:
    """A cell's width and height in pixels."""
    across = min(_MAP_WIDTH // picture["columns"], _CELL_PIXELS)
    return across, min(_MAP_HEIGHT // picture["rows"], max(across, _CELL_PIXELS // 2))
