"""Which failures a known-failures file excuses, and which of its entries are stale. It is pure.

An entry excuses a failed case, and nothing else: no gap, no case that did not run, and no failure
that stands for cases that could not start. Seeded classes draw from the same inputs as the fixed
ones, so an entry covers them whatever classes it lists, and in one that mixes dtypes, whatever
dtypes. A few random cases are also too little to name a cause by, so there alone `unknown` stands
in for any cause of wrong values.

Within those bounds, an entry excuses only what is no worse than its limits: see `known_limits`.
One that has no limits, as in a file of version 1, cannot tell. So the run is then incomplete,
as it is for a crash whose function is not known.

An entry is stale if all its cases ran and none failed with its cause. So is one export, dtype,
case, device or variant that it lists, or a bug that is half fixed could come back unseen.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from crossrig.cases.case import Case
from crossrig.cases.suite import Job, Outcome
from crossrig.check import known_limits
from crossrig.check.case_filter import CaseFilter
from crossrig.check.known_file import Entry, KnownFile, pattern, unescaped
from crossrig.check.known_limits import Sample
from crossrig.check.plan import Plan, PlannedDevice
from crossrig.core.text import listed
from crossrig.diagnosis.findings import Failure
from crossrig.diagnosis.messages import CRASHES_IN, is_unlocated_crash
from crossrig.lab.lab_device import PROBED_TAGS
from crossrig.lab.selectors import MAYBE, NO, YES, Selector, Term
from crossrig.subjects.variants import BASELINE_NAME
from crossrig_devices.targets import find_target

_VAGUE = ("unknown", "undiagnosed")
_NOT_OF_VALUES = re.compile(
    "crash|undefined|accepted|refused|timeout|out-of-bounds|input-changed|rank|operand-shape"
    "|wrong-(shape|dtype|outputs)|.*-accepted"
)
_PARTS = ("export", "dtype", "case", "device", "variant")
_Values = tuple[str, ...] | None
_ENOUGH_FOR_A_CAUSE = 32
_ANY_FUNCTION = "<any function>"
_NEAR_MISSES = 100
"""How many kinds of failure an idle entry is held against."""


class Spot(NamedTuple):
    """Where a case lies, in the terms of an entry."""

    device: str
    """Its label, which has the variant."""
    suite: str
    export: str
    dtype: str
    category: str
    case: str

    @classmethod
    def of(cls, failure: Failure) -> "Spot":
        it = failure.outcome
        return cls(failure.label, failure.suite, it.function, it.dtype, it.category, it.case)


@dataclass
class Attendance:
    """What a run did and did not try, from which an entry is told to be stale."""

    judged: set[Spot] = field(default_factory=set)
    missed: set[Spot] = field(default_factory=set)
    """Given up on, or filtered out."""
    declined: set[Spot] = field(default_factory=set)
    unfinished: set[tuple[str, str]] = field(default_factory=set)
    """Each cell and suite that may have more cases than it shows."""


@dataclass
class Review:
    """What became of one entry."""

    entry: Entry
    failures: list[Failure] = field(default_factory=list)
    """Those that it excused."""
    stale: bool = False
    stale_parts: dict[str, list[str]] = field(default_factory=dict)
    """By key, the values that no longer fail, if the entry as a whole is not stale."""
    passed_on: list[str] = field(default_factory=list)
    """Where some of its cases ran, if none failed."""
    declined: bool = False
    """Whether it is stale, and some of its cases were declined."""
    near_miss: str = ""
    """If it excused nothing: the one key that keeps it from some failure, as a typo would."""
    worse: list[Failure] = field(default_factory=list)
    """Those with its cause that are beyond its limits, and that no other entry excused."""
    why_worse: str = ""
    new_limits: dict[str, Any] = field(default_factory=dict)
    """The keys that --update-known would change. Only it, or an entry with no limits, has them."""

    @property
    def is_stale(self) -> bool:
        return self.stale or bool(self.stale_parts)

    @property
    def may_hide_worse(self) -> bool:
        """Whether it excused failures without the limits that --update-known would give it."""
        if not (self.failures and self.new_limits and known_limits.is_unbounded(self.entry)):
            return False
        # Cases with no export have no share, so an entry for those never gets one.
        return not self.entry.limits or any(x in self.new_limits for x in known_limits.OF_SPREAD)


def cause_of(failure: Failure) -> str:
    return str(failure.evidence.get("cause", _VAGUE)[0])


def is_seeded(category: str) -> bool:
    return "seeded" in category or "random" in category


def is_failed_start(it: Outcome) -> bool:
    """Whether a part, or a program of the user's tests, died outside any case."""
    if it.evidence and it.evidence.get("is_failed_start"):
        return True
    return it.status == "failed" and it.case.endswith("/start") and not (it.function or it.evidence)


def can_be_excused(failure: Failure) -> bool:
    """A missing export or a failed start cannot be a known failure: their cases never ran."""
    return cause_of(failure) != "missing-export" and not is_failed_start(failure.outcome)


def _match_term(device: PlannedDevice, term: Term) -> int:
    tags = {*device.tags, *(device.target.tags if device.target else ())}
    tags |= {"emulated" if device.emulated else "native"} if device.emulated is not None else set()
    named = find_target(term.word)
    holds = {
        "name": term.word == device.name.lower(),
        "pool": term.word == (device.pool or "").lower(),
        "tag": term.word in tags,
        "cpu": bool(device.cpu)
        and term.word in (device.cpu, f"{device.target}@{device.cpu}", f"{device.target}@all"),
        "target": bool(named and device.target and named.name == device.target.name),
    }
    if holds[term.kind] if term.kind else any(holds.values()):
        return YES
    unprobed = device.target is None and term.kind not in ("name", "pool")
    return MAYBE if unprobed and (named or term.word in PROBED_TAGS) else NO


def match_device(selectors: Iterable[str], device: PlannedDevice) -> int:
    return max(_selector(s).matches(functools.partial(_match_term, device)) for s in selectors)


_selector = functools.cache(Selector)


def applies_on(entry: Entry, device: PlannedDevice) -> bool:
    return _applies(entry.lists.get("device"), entry.lists.get("variant"), device)


def _applies(selectors: _Values, variants: _Values, device: PlannedDevice) -> bool:
    if variants and not pattern(variants).fullmatch(device.variant or BASELINE_NAME):
        return False
    return selectors is None or match_device(selectors, device) == YES


@dataclass(frozen=True)
class Scope:
    """What a worker needs to know of the filters and the known failures."""

    case_filter: CaseFilter = field(default_factory=CaseFilter)
    entries: Mapping[str, Sequence[Entry]] = field(default_factory=dict)
    """By cell."""
    recording: bool = False
    """Whether any failure is about to become a known one."""

    @classmethod
    def of(cls, plan: Plan) -> "Scope":
        file = plan.request.known
        entries = {
            device.cell: [entry for entry in file.entries if applies_on(entry, device)]
            for device in plan.devices
            if file and not device.problem
        }
        return cls(plan.request.case_filter, entries, bool(file and file.update))

    def _near(self, cell: str, suite: str, case: Case) -> Iterator[Entry]:
        it = Outcome.of(case, "failed")
        spot = Spot("", suite, it.function, it.dtype, it.category, it.case)
        return (entry for entry in self.entries.get(cell, ()) if _may_excuse(entry, spot))

    def runs(self, cell: str, suite: str, case: Case) -> bool:
        """A cause is drawn from all like failures, so a filter leaves an entry's cases to run."""
        chosen = self.recording or self.case_filter.keeps(suite, case.id)
        return chosen or any(self._near(cell, suite, case))

    def may_run(self, suite: str, prefix: str) -> bool:
        """False only if `runs` is false of every case whose name starts so, in every cell."""
        entries = (entry for each in self.entries.values() for entry in each)
        known = self.recording or any(entry.suite == suite for entry in entries)
        return known or self.case_filter.keeps_some(suite, prefix)

    def accepts_death(self, cell: str, suite: str, case: Case, hung: bool) -> bool:
        """Its cause is not yet known, so this only decides whether the crash budget pays for it."""
        return self.recording or any(
            entry.has_cause("timeout") if hung else entry.lists["cause"] != ("timeout",)
            for entry in self._near(cell, suite, case)
        )


def covers(entry: Entry, spot: Spot) -> bool:
    """Whatever the device and the cause."""
    return (
        entry.suite == spot.suite
        and entry.allows("export", spot.export)
        and entry.allows("dtype", spot.dtype)
        and (entry.allows("class", spot.category) or is_seeded(spot.category))
        and entry.allows("case", spot.case)
    )


def _may_excuse(entry: Entry, spot: Spot) -> bool:
    """A seeded case that has no one dtype may hold any of the entry's."""
    if is_seeded(spot.category) and not spot.dtype and "dtype" in entry.lists:
        spot = spot._replace(dtype=unescaped(entry.lists["dtype"][0]))
    return covers(entry, spot)


def _may_be_its_cause(entry: Entry, spot: Spot, cause: str) -> bool:
    causes = entry.lists["cause"]
    if not is_seeded(spot.category) or _NOT_OF_VALUES.match(cause):
        return False
    if cause in _VAGUE:
        return not all(map(_NOT_OF_VALUES.match, causes))
    return entry.has_cause(_VAGUE[0])


def _of_another_cause(entry: Entry, failures: Iterable[Failure]) -> Iterator[list[Failure]]:
    """Those of each export that has enough to name a cause by, and none with the entry's."""
    by_export: dict[tuple[str, ...], list[Failure]] = {}
    for failure in failures:
        by_export.setdefault(Spot.of(failure)[:4], []).append(failure)
    for members in by_export.values():
        has_its_own = any(entry.has_cause(cause_of(each)) for each in members)
        if len(members) >= _ENOUGH_FOR_A_CAUSE and not has_its_own:
            yield members


class _Spots:
    """Finds an entry's spots without a look at every one, if the entry names its cases."""

    def __init__(self, spots: Iterable[Spot]) -> None:
        self._by_suite: dict[str, list[Spot]] = {}
        self._by_case: dict[tuple[str, str], list[Spot]] = {}
        for spot in spots:
            self._by_suite.setdefault(spot.suite, []).append(spot)
            self._by_case.setdefault((spot.suite, spot.case), []).append(spot)

    def near(self, entry: Entry) -> list[Spot]:
        if (cases := entry.named_cases) is None:
            return self._by_suite.get(entry.suite, [])
        return [spot for case in cases for spot in self._by_case.get((entry.suite, case), ())]


class Matcher:
    def __init__(
        self,
        file: KnownFile,
        devices: Iterable[PlannedDevice],
        left_out: Sequence[PlannedDevice] = (),
    ) -> None:
        """`left_out` are the lab's devices that the run did not choose."""
        self._entries, self._left_out = file.entries, left_out
        self._devices = {device.label: device for device in devices}
        self._by_case = {entry.suite for entry in file.entries if "case" in entry.lists}
        self._labels = functools.cache(self._labels_for)
        self._matches = functools.cache(self._matches_for)
        self._is_updating = file.update
        self._order = {entry: at for at, entry in enumerate(file.entries)}
        self._index: dict[tuple[str, str | None], list[Entry]] = {}
        """By suite, and by each case that they name. None stands for any case."""
        for entry in file.entries:
            for case in entry.named_cases or (None,):
                self._index.setdefault((entry.suite, case), []).append(entry)

    def coarse(self, spot: Spot) -> Spot:
        """Without the case's name where no entry looks at it, which leaves few distinct spots."""
        return spot if spot.suite in self._by_case else spot._replace(case="")

    def as_listed_ops(self, spot: Spot) -> Iterator[Spot]:
        """For a case that tests all of an export's ops: it, as each that an entry lists."""
        export = spot.export.partition(":")[0]
        for entry in self._entries:
            kernels = (k for k in entry.lists.get("export", ()) if k.startswith(f"{export}:"))
            for kernel, dtype in itertools.product(kernels, entry.lists.get("dtype", ("",))):
                yield self.coarse(spot)._replace(export=kernel, dtype=dtype)

    def matching(self, failure: Failure) -> list[Entry]:
        """Whatever their limits. Those that name its cause come first."""
        if not can_be_excused(failure):
            return []
        key = self.coarse(Spot.of(failure)), cause_of(failure), failure.outcome.answered
        return self._matches(*key)

    def _labels_for(self, selectors: _Values, variants: _Values) -> frozenset[str]:
        devices = self._devices.values()
        return frozenset(each.label for each in devices if _applies(selectors, variants, each))

    def _labels_of(self, entry: Entry) -> frozenset[str]:
        return self._labels(entry.lists.get("device"), entry.lists.get("variant"))

    def _holds(self, entry: Entry, spot: Spot) -> bool:
        return covers(entry, spot) and spot.device in self._labels_of(entry)

    def _matches_for(self, spot: Spot, cause: str, answered: bool) -> list[Entry]:
        indexed = (self._index.get((spot.suite, case), []) for case in (spot.case, None))
        candidates = sorted(itertools.chain(*indexed), key=self._order.__getitem__)
        near = [e for e in candidates if _may_excuse(e, spot) and spot.device in self._labels_of(e)]
        exact = [entry for entry in near if entry.has_cause(cause)]
        others = [e for e in near if answered and e not in exact]
        return exact + [entry for entry in others if _may_be_its_cause(entry, spot, cause)]

    def review(
        self,
        failures: Sequence[Failure],
        sample: Sample,
        attendance: Callable[[], Attendance],
        case_filter: CaseFilter | None = None,
    ) -> list[Review]:
        """One for each entry. `attendance` is dear, and is called only if some entry is idle."""
        matched: dict[Entry, list[Failure]] = {entry: [] for entry in self._entries}
        others: dict[tuple[Spot, str], None] = {}
        for failure in failures:
            entries = self.matching(failure)
            if not entries and len(others) < _NEAR_MISSES and can_be_excused(failure):
                others[self.coarse(Spot.of(failure)), cause_of(failure)] = None
            for entry in entries:
                matched[entry].append(failure)
        reviews = self._hold_to_limits(failures, matched, sample, case_filter or CaseFilter())

        seen = functools.cache(attendance)
        judged = functools.cache(lambda: _Spots(seen().judged))
        for entry, review in reviews.items():
            own = (each for each in matched[entry] if entry.has_cause(cause_of(each)))
            hits = _Spots({self.coarse(Spot.of(each)) for each in own})
            is_hit = bool(hits.near(entry))
            idle = [
                (key, value, part)
                for key, value, part in _parts(entry)
                if len(entry.lists[key]) > 1 and not self._within(part, hits)
            ]
            if is_hit and not idle:
                continue
            spots = self._within(entry, judged())
            if not is_hit:
                review.passed_on = sorted({spot.device for spot in spots})
                review.near_miss = self._near_miss(entry, others)
            if not _can_tell(entry, sample.job, {spot.category for spot in spots}):
                continue
            review.stale = not is_hit and self._all_ran(entry, judged(), seen())
            for key, value, part in () if review.stale else idle:
                if self._all_ran(part, judged(), seen()):
                    review.stale_parts.setdefault(key, []).append(value)
            if review.stale:
                review.declined = any(self._holds(entry, spot) for spot in seen().declined)
        return list(reviews.values())

    def _within(self, entry: Entry, spots: _Spots) -> list[Spot]:
        return [spot for spot in spots.near(entry) if self._holds(entry, spot)]

    def _hold_to_limits(
        self,
        failures: Sequence[Failure],
        matched: Mapping[Entry, Sequence[Failure]],
        sample: Sample,
        case_filter: CaseFilter,
    ) -> dict[Entry, Review]:
        """Each failure goes to the first entry whose limits it is within."""
        reasons: dict[Entry, dict[int, str]] = {entry: {} for entry in matched}
        for entry, members in matched.items():
            for worse, why in known_limits.beyond(entry, members, sample):
                reasons[entry] = dict.fromkeys(map(id, worse), why) | reasons[entry]
            for strangers in _of_another_cause(entry, members):
                reasons[entry] |= dict.fromkeys(map(id, strangers), "")
            # The few cases of a rerun cannot show again what put them beyond the limits.
            for each in members if case_filter.report and entry.limits else ():
                cell = self._devices[each.label].cell
                if (each.suite, each.outcome.case) in case_filter.failed_on.get(cell, ()):
                    why = f"{each.outcome.case} was no known failure in {case_filter.report}"
                    reasons[entry].setdefault(id(each), why)
        reviews = {entry: Review(entry) for entry in matched}
        for failure in failures:
            entries = self.matching(failure)
            if holding := [entry for entry in entries if id(failure) not in reasons[entry]]:
                reviews[holding[0]].failures.append(failure)
            elif entries and entries[0].has_cause(cause_of(failure)):
                review = reviews[entries[0]]
                review.worse.append(failure)
                review.why_worse = review.why_worse or reasons[entries[0]][id(failure)]
        for entry, review in reviews.items():
            if matched[entry] and (self._is_updating or known_limits.is_unbounded(entry)):
                seen_now = known_limits.limits_of(entry, matched[entry], sample)
                is_whole = not case_filter and not self._reaches_further(entry.lists.get("device"))
                is_worse = bool(review.worse)
                review.new_limits = known_limits.updated(entry, seen_now, is_worse, is_whole)
        return reviews

    def _near_miss(self, entry: Entry, failures: Iterable[tuple[Spot, str]]) -> str:
        for spot, cause in failures:
            values = {"export": spot.export, "dtype": spot.dtype, "class": spot.category}
            values["case"] = spot.case
            apart = {key: value for key, value in values.items() if not entry.allows(key, value)}
            if not entry.has_cause(cause):
                apart["cause"] = cause
            device = self._devices[spot.device]
            if not _applies(entry.lists.get("device"), None, device):
                apart["device"] = device.name
            if not _applies(None, entry.lists.get("variant"), device):
                apart["variant"] = device.variant or BASELINE_NAME
            if entry.suite != spot.suite:
                apart["suite"] = spot.suite
            if len(apart) == 1:
                key, value = apart.popitem()
                return f"A failure matches it in all but its {key}, which is {value!r}."
        return ""

    def _all_ran(self, entry: Entry, judged: _Spots, seen: Attendance) -> bool:
        spots = self._within(entry, judged)
        selectors = entry.lists.get("device")
        cells = {self._devices[label].cell for label in self._labels_of(entry)}
        if not spots or self._reaches_further(selectors):
            return False
        if any(not self._within(part, judged) for _, _, part in _parts(entry)):
            return False
        ran_on = {self._devices[spot.device].cell for spot in spots}
        if entry.named_cases is not None:
            pairs = {(self._devices[spot.device].cell, spot.case) for spot in spots}
            return len(pairs) == len(cells) * len({spot.case for spot in spots})
        return (
            ran_on == cells
            and not any((cell, entry.suite) in seen.unfinished for cell in cells)
            and not any(self._holds(replace(entry, lists=_any_case(entry)), s) for s in seen.missed)
        )

    def _reaches_further(self, selectors: tuple[str, ...] | None) -> bool:
        """Whether it may stand for a device that this run did not have."""
        groups = {device.group for device in self._devices.values()}
        absent = [each for each in self._left_out if each.pool not in groups]
        if selectors is None:
            return bool(absent)
        absent += [each for each in self._devices.values() if each.target is None]
        everyone = [*self._devices.values(), *self._left_out]
        return any(match_device(selectors, device) != NO for device in absent) or any(
            term.word not in PROBED_TAGS and all(_match_term(d, term) != YES for d in everyone)
            for selector in selectors
            for term in _selector(selector).terms
            if "not" not in selector.lower().split()
        )


def _any_case(entry: Entry) -> dict[str, tuple[str, ...]]:
    return {key: values for key, values in entry.lists.items() if key != "case"}


def _parts(entry: Entry) -> Iterator[tuple[str, str, Entry]]:
    """The entry, narrowed to each value that it lists."""
    for key in _PARTS:
        for value in entry.lists.get(key, ()):
            is_all = len(entry.lists[key]) == 1
            yield (
                key,
                value,
                entry if is_all else replace(entry, lists={**entry.lists, key: (value,)}),
            )


def _can_tell(entry: Entry, job: Job, classes: Collection[str]) -> bool:
    """Whether this run had the cases that once failed."""
    if (entry.profile == "long" and job.profile != "long") or (entry.sanitize and not job.sanitize):
        return False
    if entry.build_for_cpu and not job.build_for_cpu:
        return False
    if entry.is_for_flaky_test:  # A pass proves nothing.
        return False
    named = entry.lists.get("class", ())
    if entry.seed != job.seed and (entry.seed is not None or all(map(is_seeded, named or classes))):
        return False
    return all(
        any(replace(entry, lists={"class": (name,)}).allows("class", each) for each in classes)
        for name in named
    )


def describe(entry: Entry) -> str:
    def names(key: str) -> str:
        return listed([each or f"no {key}" for each in entry.lists.get(key, ())], 4)

    what = " ".join(filter(None, [names("export"), names("dtype") and f"({names('dtype')})"]))
    where = names("device").replace("name=", "").replace("pool=", "")
    words = [entry.suite, names("case") or what, where and f"on {where}"]
    if "variant" in entry.lists:
        words.append(f"with {names('variant')}")
    return f"{' '.join(filter(None, words))}: {names('cause')}"


def doubts(file: KnownFile, reviews: Sequence[Review], flag: str) -> Iterator[str]:
    """Why some entry that excused a failure could not have told it from a new one."""
    if lines := [str(review.entry.line) for review in reviews if review.may_hide_worse]:
        yield (
            f"{file.path}: the entries at line {listed(lines)} hold no limits, so nothing shows "
            f"that their failures are no worse than they were. Run once with {flag}, on a commit "
            "whose failures are all known."
        )
    for review in reviews:
        crashes = filter(is_unlocated_crash, review.failures)
        crash = next((each for each in crashes if not _takes_any_crash(review.entry, each)), None)
        if crash is None:
            continue
        if cause_of(crash).startswith("crash-"):
            remedy = "Build it with its symbols. Or, to accept a crash in any function, write "
            remedy += f'cause = "{cause_of(crash)}*".'
        else:
            remedy = f'To accept a crash in any function, add "{CRASHES_IN}*" to its `says`.'
        yield (
            f"{file.path}, line {review.entry.line}: the function in which {crash.outcome.case} "
            f"crashes on {crash.label} was not found, so a new crash would look the same. {remedy}"
        )


def _takes_any_crash(entry: Entry, crash: Failure) -> bool:
    """True if the user has written a wildcard in the function's place."""
    if cause_of(crash).startswith("crash-"):
        return entry.allows("cause", f"{cause_of(crash)}-{_ANY_FUNCTION}")
    return known_limits.may_say(entry, CRASHES_IN + _ANY_FUNCTION)


def remarks(file: KnownFile, reviews: Iterable[Review], flag: str) -> Iterator[tuple[str, str]]:
    """A label and a line for each entry. `flag` is the one that updates the file."""
    unchecked = []
    for review in reviews:
        entry = review.entry
        place = f"{file.path}, line {entry.line}: {describe(entry)}"
        if review.failures:
            counts = Counter(entry.has_cause(cause_of(each)) for each in review.failures)
            others = f", {counts[False]:,} of them seeded, with a cause that differs"
            reason = f" ({entry.reason})" if entry.reason else ""
            what = "failed" if review.failures[0].outcome.status == "failed" else "did not run"
            yield "known", f"{place}{reason}: {counts.total():,} {what}{others * (False in counts)}"
        if review.worse:
            remedy = f"If that is the same bug, run with {flag}."
            yield "WORSE", f"{place}. It does not excuse what is new: {review.why_worse}. {remedy}"
        if review.stale:
            but = ", but some of its cases are declined, which may hide the bug" * review.declined
            how = " with that cause" if review.failures else ""
            text = f"{place}. It no longer fails{how}{but}. Remove the entry, or run with {flag}."
            yield "STALE", f"{text} {review.near_miss}".rstrip()
        elif review.stale_parts:
            parts = "; ".join(f"{key} {listed(v)}" for key, v in review.stale_parts.items())
            yield "STALE", f"{place}. It no longer fails for {parts}. Remove that, or use {flag}."
        elif review.near_miss and not review.failures:
            yield "note", f"{place}. It excused nothing. {review.near_miss}"
        elif review.passed_on and not review.failures:
            yield (
                "note",
                f"{place}. It did not fail on {listed(review.passed_on)}, but this run lacks some "
                "of its cases or devices.",
            )
        elif not review.failures and not review.worse:
            unchecked.append(str(entry.line))
    if unchecked:
        yield "note", f"{file.path}: no case was excused by the entries at line {listed(unchecked)}"
