"""Compares two saved reports: what newly fails, what is no longer tested, and what was fixed."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from crossrig.check.known import is_seeded
from crossrig.check.saved_report import SavedFailure, SavedReport
from crossrig.core.text import listed

_DRIFT = 0.05
"""The share of a suite's cases that another seed or release may take away."""
_UNTESTED_VALUES = {
    ("nan", '"unspecified"'),
    ("division_by_zero", '"unspecified"'),
    ("division_by_zero", '"never"'),
    ("wide_shifts", "false"),
}
"""These settings of a dialect replace values, and so leave the counts of cases as they were."""


@dataclass(frozen=True)
class Diff:
    newly_failing: list[SavedFailure]
    untested: list[str]
    no_longer_failing: list[SavedFailure]
    still_failing: int


def diff(old: SavedReport, new: SavedReport) -> Diff:
    same_seed = old.seed == new.seed

    def key(failure: SavedFailure) -> tuple[str, str, str]:
        if same_seed or not is_seeded(failure.case):
            return failure.device, failure.suite, failure.case
        return _kernel(failure)

    def causes(report: SavedReport) -> dict[tuple[str, str, str], set[str]]:
        found: dict[tuple[str, str, str], set[str]] = {}
        for each in report.failures:
            for where in (key(each), _kernel(each)):
                found.setdefault(where, set()).add(_kind(each.cause))
        return found

    before, after = causes(old), causes(new)

    def is_new(failure: SavedFailure) -> bool:
        had = before.get(key(failure), set())
        if had and key(failure) == _kernel(failure) and "unknown" in {*had, failure.cause}:
            return False  # A few random cases are too little to name a cause by.
        return had.isdisjoint(["", _kind(failure.cause)]) if failure.cause else not had

    newly = [each for each in new.failures if is_new(each)]
    gone = [each for each in old.failures if key(each) not in after]
    return Diff(newly, list(_untested(old, new)), gone, len(new.failures) - len(newly))


def _kind(cause: str) -> str:
    return re.sub("^crash-sig[a-z]+-", "crash-", cause)


def _kernel(failure: SavedFailure) -> tuple[str, str, str]:
    """Another seed has other random cases, so they are compared by their export and dtype."""
    return failure.device, failure.suite, "/".join(failure.case.split("/")[:-1][:2]) + "/"


def _judged(counts: Counter[str]) -> int:
    return counts["passed"] + counts["failed"] + counts["known"]


def _weaker_setup(old: SavedReport, new: SavedReport) -> Iterator[str]:
    """What can make a failure vanish while the same cases run on devices of the same names."""
    if old.sanitize and not new.sanitize:
        yield "undefined behaviour: the new run had no --sanitize"
    for name, settings in old.variants.items():
        if new.variants.get(name, settings) != settings:
            yield f"the variant {name} as it was: the new run built it with other settings"
    for device, cpu in old.cpus.items():
        if new.cpus.get(device, cpu) != cpu:
            yield f"{device} with {cpu}: the new run had {new.cpus[device]}"
    for (export, key), value in new.dialect.items():
        had = old.dialect.get((export, key), old.dialect.get(("", key)))
        if (key, value) in _UNTESTED_VALUES and had not in (value, '"never"'):
            yield f"the values that the new dialect's {export}{'.' * bool(export)}{key} leaves out"


def _untested(old: SavedReport, new: SavedReport) -> Iterator[str]:
    if new.filtered and new.filtered != old.filtered:
        yield f"the new run had {new.filtered}"
    if old.has_subject and not new.has_subject:
        yield "the subject: the new run tested crossrig's reference runtime"
    yield from _weaker_setup(old, new)
    drift = 0.0 if (old.seed, old.version) == (new.seed, new.version) else _DRIFT
    lost: set[tuple[str, str]] = set()
    for (device, suite), counts in old.counts.items():
        now = new.counts.get((device, suite), Counter())
        if _judged(counts) and not _judged(now):
            lost.add((device, suite))
            yield f"{suite} on {device}"
        elif _judged(now) < _judged(counts) * (1 - drift) or now["not_run"] > counts["not_run"]:
            left = f", and {now['not_run']:,} were not run" if now["not_run"] else ""
            fewer = f"{_judged(now):,} cases, from {_judged(counts):,}"
            yield f"{suite} on {device} judged {fewer}{left}"
    if old.judged is None or new.judged is None:
        if kernels := sorted(old.tested - new.tested):
            yield listed(f"{export} ({dtype})" if dtype else export for export, dtype in kernels)
    else:
        names: dict[tuple[str, str], list[str]] = {}
        for device, suite, name in sorted(old.judged - new.judged):
            if (device, suite) not in lost and (old.seed == new.seed or not is_seeded(name)):
                names.setdefault((device, suite), []).append(name)
        yield from (f"{suite} on {on}: {listed(each)}" for (on, suite), each in names.items())
    yield from (gap for gap in new.gaps if gap not in old.gaps)
