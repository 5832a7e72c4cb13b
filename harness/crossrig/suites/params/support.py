"""Which dtypes and ranks a subject offers, so that every class of case can be made from those."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from crossrig.calls.device import Library
from crossrig.calls.wire import Arguments
from crossrig.cases.case import Answer, Case, Refuses, Survives, judge
from crossrig.cases.crash_budget import crash_budget_for
from crossrig.cases.suite import Job
from crossrig.core.errors import CallError, Crashed, MemoryFault, Timeout, Unsupported
from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.values import QUANTISED, Item, arbitrary, block_values

RARE = frozenset(
    f"float8_{name}" for name in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")
)
"""The dtypes that crossrig.h does not name, so that a subject cannot be expected to know them."""

_MOST_DEATHS = 20
"""Enough to find the longest name by bisection."""
_EXTENTS = (3, 2, 1, 2, 1, 2, 2, 3)
_RANKS = (1, 2, 3, 4, 5, 6, 7, 8, 0)
_Batch = Callable[[Hashable, Callable[[], Iterable[Case | None]]], Iterable[Case | None]]


def possible_ranks(kind: str) -> tuple[int, ...]:
    """In the order in which they are preferred."""
    return _RANKS[:-1] if kind in QUANTISED else _RANKS


def in_blocks(kind: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape whose last dimension counts that many blocks, for a quantised kind."""
    return (*shape[:-1], shape[-1] * block_values(kind)) if shape else shape


def plain_shape(kind: str, rank: int, most: int | None = None) -> tuple[int, ...]:
    """Small, and not the same backwards. It has at most `most` values, or else one block."""
    extents = [5, *_EXTENTS][:rank][::-1]
    while most and math.prod(extents) > max(1, most // block_values(kind)):
        extents[extents.index(max(extents))] -= 1
    return in_blocks(kind, tuple(extents))


def allowed_ranks(layout: Layout, kind: str) -> list[int]:
    """Those that the dialect leaves."""
    rules = layout.rules
    ranks = possible_ranks(kind)
    return [rank for rank in ranks if rules.holds(plain_shape(kind, rank, rules.max_elements))]


@dataclass(frozen=True)
class Support:
    ranks: Mapping[str, Sequence[int]]
    """For each kind, the ranks that the subject does not decline, those that work first."""
    layout: Layout
    """Its dialect bounds the shapes."""

    @classmethod
    def full(cls, layout: Layout) -> "Support":
        return cls({kind: allowed_ranks(layout, kind) for kind in layout.kinds}, layout)

    def plain(self, kind: str, rank: int) -> tuple[int, ...]:
        return plain_shape(kind, rank, self.layout.rules.max_elements)

    @property
    def key(self) -> Hashable:
        """Equal for two subjects that get the same cases."""
        ranks = ((kind, *ranks) for kind, ranks in self.ranks.items())
        return self.layout.export, self.layout.byteorder, *ranks

    @property
    def kinds(self) -> list[str]:
        return [kind for kind, ranks in self.ranks.items() if ranks]

    def shape(self, kind: str, count: int) -> tuple[int, ...]:
        """A row of `count` values or blocks, in a rank that the subject offers.

        The count is the nearest that the dialect allows.
        """
        rules = self.layout.rules
        count = max(count, not rules.empty_tensors)
        if rules.max_elements:
            count = min(count, rules.max_elements // block_values(kind))
        rank = next((rank for rank in self.ranks[kind] if rank), 0)
        return in_blocks(kind, (1,) * (rank - 1) + (count,)) if rank else ()


class FormatProbe:
    """Asks a subject what it accepts, and judges nothing: cases do that afterwards."""

    def __init__(self, job: Job, lib: Library, batch: _Batch = lambda _, make: make()) -> None:
        """With a `SuiteContext.batch`, the questions are made once for all devices."""
        self.job, self.lib, self._crash_budget = job, lib, crash_budget_for(job, lib)
        self.batch = batch
        self._deaths = 0

    def _experiments(self, cases: Sequence[Case]) -> Iterator[Answer]:
        """Answers up to the first death. None once experiments have killed the runner too often.

        They have a count of their own. A loader that dies on damage would otherwise use up the
        crash budget's probes, and then seem to offer every dtype.
        """
        if self._deaths >= _MOST_DEATHS or not cases:
            return
        limited = self.lib.options(timeout=max(map(self._crash_budget.timeout, cases)))
        for answer in limited.replies(case.call for case in cases):
            if isinstance(answer.error, Timeout):
                self._deaths = _MOST_DEATHS
            self._deaths += isinstance(answer.error, Crashed | MemoryFault)
            yield answer
            if isinstance(answer.error, Timeout | Crashed | MemoryFault):
                return

    def passes(self, case: Case) -> bool:
        return self.passes_each([case])[0]

    def passes_each(self, cases: Sequence[Case]) -> list[bool]:
        """The same in one round trip. All fail from the first that kills the runner."""
        answers = zip(cases, self._experiments(cases), strict=False)
        passes = [not (answer.error or judge(case.expect, answer)) for case, answer in answers]
        return passes + [False] * (len(cases) - len(passes))

    def bears(self, case: Case) -> bool:
        """Whether it passes the case, or fairly declines it."""
        answers = list(self._experiments([case]))
        return bool(answers) and not judge(case.expect, answers[0])

    def accepts(self, function: str, arguments: Arguments) -> bool:
        """Whether a case would fail it for accepting this, or for reading past its end."""
        return any(self.accepts_each(function, [arguments]))

    def accepts_each(self, function: str, calls: Iterable[Arguments]) -> list[bool]:
        """The same in one round trip. The list ends with the first call that kills the runner."""
        expect = Refuses("damage")
        answers = self._experiments([Case("", function, each, expect) for each in calls])
        mismatches = (judge(expect, answer) for answer in answers)
        return [each is not None and each.symptom in ("accepted", "memory") for each in mismatches]

    def error(self, function: str, arguments: Arguments) -> Exception | None:
        return self.errors([Case("", function, arguments, Survives())])[0]

    def errors(self, cases: Sequence[Case]) -> list[Exception | None]:
        asked = [Case("", case.function, case.args, Survives()) for case in cases]
        return [answer.error for answer in self._crash_budget.probe(self.lib, asked)]


def probe_support(
    probe: FormatProbe,
    layout: Layout,
    make: Callable[[Mapping[str, Item]], Case],
    unknown: Callable[[str, str], bool],
) -> Support:
    """Tries each kind at each rank.

    A subject may refuse a dtype that it does not know with an error. `unknown(kind, reason)` says
    if an error is of that sort. It is believed only of a subject that does accept some dtype.
    """

    full = Support.full(layout)
    kinds = full.kinds

    def case_of(kind: str, ranks: Sequence[int]) -> Case | None:
        items = {f"w{rank}": arbitrary(kind, full.plain(kind, rank), 0, "") for rank in ranks}
        return make(items) if layout.holds(items) else None

    def attempt(*tries: tuple[str, Sequence[int]]) -> list[Exception | None]:
        key = full.key, repr(tries)
        cases = list(probe.batch(key, lambda: itertools.starmap(case_of, tries)))
        found = iter(probe.errors([case for case in cases if case]))
        return [next(found) if case else Unsupported("no file holds them all") for case in cases]

    errors: dict[str, dict[int, Exception | None]] = {}
    unsettled: list[tuple[str, int]] = []
    at_every_rank = attempt(*((kind, full.ranks[kind]) for kind in kinds))
    for kind, together in zip(kinds, at_every_rank, strict=True):
        errors[kind] = dict.fromkeys(full.ranks[kind], together)
        if together is not None and not isinstance(together, Timeout):
            unsettled += [(kind, rank) for rank in full.ranks[kind]]
    one_by_one = attempt(*((kind, [rank]) for kind, rank in unsettled))
    for (kind, rank), error in zip(unsettled, one_by_one, strict=True):
        errors[kind][rank] = error

    working = [kind for kind in kinds if None in errors[kind].values()]

    def offered(kind: str) -> list[int]:
        left = {
            rank: error
            for rank, error in errors[kind].items()
            if not isinstance(error, Unsupported)
            and not (isinstance(error, CallError) and rank > layout.most_rank)
        }
        if working and all(
            isinstance(error, CallError) and (kind in RARE or unknown(kind, error.reason))
            for error in left.values()
        ):
            return []
        return sorted(left, key=lambda rank: left[rank] is not None)

    ordered = sorted(kinds, key=lambda kind: kind not in working)
    return Support({kind: offered(kind) for kind in ordered}, layout)
