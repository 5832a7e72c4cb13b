"""How bad a known failure was when it was recorded, and whether it is worse now. It is pure.

An entry's lists say where a bug shows, which cannot tell it from a new bug in the same place. So
an entry also holds what was seen there, in three ways:

- `seen` has the cases that failed. A run that has the very same cases must fail no other: see
  `known_cases`.
- The figures hold for every seed: the share of the cases that fail, and how wrong the answers are.
  They are compared with a slack for chance, for each cell, export and dtype.
- `says` has the lines with which a user's test failed. A further line, or one more of the same,
  is a further failure.
"""

import functools
import math
import operator
import re
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from crossrig.cases.suite import Job
from crossrig.check.known_cases import SeenCases
from crossrig.check.known_file import FIGURES, Entry, Globs, escaped, is_literal, unescaped
from crossrig.core.text import printable
from crossrig.diagnosis.findings import Failure
from crossrig.diagnosis.messages import telling_lines

Kernel = tuple[str, str, str, str]
"""A cell, a suite, an export and a dtype."""

OF_SPREAD = ("failing_share", "says")

_REPEATED = re.compile(r"(\d{1,9}) times: (.*)")
_SIGMAS = 6
_SPARE_CASES = 5
_ENOUGH_FOR_A_MEDIAN = 8
_SLOWDOWN_SLACK = 1.5


@dataclass(frozen=True)
class Sample:
    """The run from which limits are taken, or which is held to them."""

    job: Job = field(default_factory=Job)
    cell_of: Mapping[str, str] = field(default_factory=dict)
    """By a device's label."""
    judged: Mapping[Kernel, int] = field(default_factory=dict)
    """How many cases each had. Empty in a filtered run, whose shares would mean nothing."""
    test_suites: Collection[str] = ()
    """Those whose cases are the user's own tests."""
    needs_other_devices: Callable[[Failure], bool] = field(default=lambda _: True)
    """Whether a case may fail or not, as other devices take part."""

    @functools.cached_property
    def seen(self) -> SeenCases:
        return SeenCases(self.job, self.cell_of, self.needs_other_devices)


def is_unbounded(entry: Entry) -> bool:
    """Whether its limits leave open how far its bug may spread, under whichever seed."""
    return entry.limits.keys().isdisjoint(OF_SPREAD)


def _lines_of(failure: Failure) -> Counter[str]:
    return Counter(map(printable, telling_lines(failure).elements()))


class _Says:
    """Each item is a glob, after "N times: " if its line was printed more than once."""

    def __init__(self, items: Sequence[str]) -> None:
        self._counts, wild = Counter[str](), list[str]()
        for item in items:
            repeated = _REPEATED.fullmatch(item)
            readings = [(item, 1), *([(repeated[2], int(repeated[1]))] if repeated else [])]
            for glob, count in readings:
                if is_literal(glob):
                    self._counts[unescaped(glob)] = max(self._counts[unescaped(glob)], count)
                else:
                    wild.append(glob)
        self._wild = Globs(wild)

    def why_new(self, lines: Counter[str]) -> str:
        for line, count in lines.items():
            if count > (had := self._counts[line]) and line not in self._wild:
                if had:
                    return f"now says this {count:,} times, not {had:,}: {line}"
                return f"now also says: {line}"
        return ""


def may_say(entry: Entry, line: str) -> bool:
    return not _Says(entry.limits.get("says", ())).why_new(Counter([line]))


def limits_of(entry: Entry, failures: Sequence[Failure], sample: Sample) -> dict[str, Any]:
    """What an entry should hold of these failures, by the keys of its file."""
    if entry.is_for_flaky_test:
        return {}
    if entry.suite in sample.test_suites:
        said = functools.reduce(operator.or_, map(_lines_of, failures), Counter[str]())
        lines = [f"{count} times: " * (count > 1) + escaped(line) for line, count in said.items()]
        return {"says": tuple(sorted(lines))} if lines else {}
    limits: dict[str, Any] = {}
    for kernel, members in _by_kernel(failures, sample).items():
        figures = {name: _recorded(name, values) for name, values in _measures(members).items()}
        if judged := sample.judged.get(kernel):
            figures["failing_share"] = len(members) / judged
        for name, value in figures.items():
            limits[name] = max(limits.get(name, 0.0), _rounded_up(value))
    if seen := sample.seen.lines(entry, failures):
        limits["seen"] = seen
    return limits


def beyond(
    entry: Entry, failures: Sequence[Failure], sample: Sample
) -> Iterator[tuple[list[Failure], str]]:
    """Those of its failures that are worse than the entry holds, or other ones, with the reason."""
    if "says" in entry.limits:
        says = _Says(entry.limits["says"])
        for failure in failures:
            if why := says.why_new(_lines_of(failure)):
                yield [failure], f"{failure.outcome.case} {why}"
    for kernel, members in _by_kernel(failures, sample).items() if entry.limits else ():
        if why := _exceeded(entry, members, sample.judged.get(kernel), sample.job):
            cell, _, export, dtype = kernel
            yield members, f"in {' '.join(filter(None, [export, dtype]))} on {cell}, {why}"
    yield from sample.seen.others(entry, failures)


def updated(
    entry: Entry, seen_now: Mapping[str, Any], is_worse: bool, is_whole: bool
) -> dict[str, Any]:
    """The keys that --update-known changes. `is_whole` if the run had all the entry's cases."""
    changes = {key: value for key, value in seen_now.items() if key not in entry.limits}
    for key in seen_now.keys() & entry.limits.keys():
        old, new = entry.limits[key], seen_now[key]
        if key == "seen":
            # An empty one turns it off. One for another seed would only be noise in a diff.
            outdated = is_whole and old[0].partition("-")[0] == new[0].partition("-")[0]
            if any(old) and (is_worse or outdated):
                changes[key] = new
        elif is_worse and is_whole:
            changes[key] = new
        elif is_worse:
            changes[key] = tuple(sorted({*old, *new})) if key == "says" else max(old, new)
    return {key: value for key, value in changes.items() if value != entry.limits.get(key)}


def _by_kernel(failures: Sequence[Failure], sample: Sample) -> dict[Kernel, list[Failure]]:
    kernels: dict[Kernel, list[Failure]] = {}
    for each in failures:
        cell = sample.cell_of.get(each.label, each.label)
        kernel = cell, each.suite, each.outcome.function, each.outcome.dtype
        kernels.setdefault(kernel, []).append(each)
    return kernels


def _measures(failures: Sequence[Failure]) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for failure in failures:
        for name, value in failure.measures.items():
            if name in FIGURES:
                values.setdefault(name, []).append(value)
    return values


def _recorded(name: str, values: list[float]) -> float:
    """An error's upper decile is recorded and its median compared, as errors vary by orders."""
    if name == "wrong_share":
        return statistics.fmean(values)
    return sorted(values)[math.ceil(0.9 * len(values)) - 1]


def _rounded_up(value: float) -> float:
    """To two digits."""
    if not value:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / step - 1e-9) * step:.2g}")


def _exceeded(entry: Entry, failures: Sequence[Failure], judged: int | None, job: Job) -> str:
    count, limits = len(failures), entry.limits
    if judged and "failing_share" in limits:
        share = limits["failing_share"]
        if entry.profile != job.profile:  # The profiles mix their classes of case differently.
            share = min(max(3 * share, share + 0.25), 1.0)
        chance = _SIGMAS * math.sqrt(judged * share * (1 - share)) + _SPARE_CASES
        if count > judged * share + chance:
            had = limits["failing_share"]
            return f"{count:,} of {judged:,} cases fail, where {100 * had:.2g}% did"
    for name, values in _measures(failures).items():
        if name not in limits:
            continue
        now, had = statistics.median(values), limits[name]
        if name == "wrong_share":
            now, allowed = statistics.fmean(values), had + 0.1 + 1.5 / math.sqrt(len(values))
        elif name == "slowdown":
            allowed = had * _SLOWDOWN_SLACK
        else:
            allowed = had * (10 if len(values) >= _ENOUGH_FOR_A_MEDIAN else 100)
        if now > allowed:
            return f"the {name.replace('_', ' ')} is {now:.2g}, where it was {had:.2g}"
    return ""
