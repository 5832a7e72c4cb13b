"""Finds out which dtypes, ranks, names and counts a pair takes, and makes its samples.

Nothing is judged here. What any one cell takes is sent to all, so that a fault on one CPU cannot
pass for a limit of the format.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from crossrig.calls.device import Library
from crossrig.cases.case import Answer, Case, judge
from crossrig.cases.crash_budget import small_crash_budget
from crossrig.core.errors import CallError, Unsupported
from crossrig.core.text import listed
from crossrig.suites.params.exchange.expectations import file_of
from crossrig.suites.params.exchange.pairs import Pair
from crossrig.suites.params.loading import beyond_limits
from crossrig.suites.params.samples import ParamsSample, Samples
from crossrig.suites.params.steered import STEERED
from crossrig.suites.params.support import Support
from crossrig.suites.params.values import arbitrary, kind_of

_MOST_NEEDED = 4
"""A format may need several tensors in each file, such as weights and a bias."""
_MAY_BE_LIMITED = {
    "names", "tensor counts", "several tensors", "mixed dtypes", "seeded", "edge shapes", STEERED
}  # fmt: skip
_OF_A_PUBLIC_FORMAT = {"ranks", "several tensors", "mixed dtypes"}
"""The other classes add nothing to the parts in which the host judges each side by itself."""


class Terms(NamedTuple):
    ranks: Mapping[str, Sequence[int]]
    """For each dtype that is taken. Those that work come first."""
    named: bool | None = None
    """Whether names come back. None if no file loaded."""
    least: int = 1
    """The fewest tensors that a file may have."""
    takes_more: bool = False
    """Whether a file with more than that gives them all back."""
    declines_more: bool = False

    def offers(self, sample: ParamsSample) -> bool:
        items = sample.items.values()
        return all(len(item.shape) in self.ranks.get(kind_of(item), ()) for item in items)

    def describe(self) -> str:
        ranks = sorted({rank for each in self.ranks.values() for rank in each})
        count = f"{self.least}{' or more' * self.takes_more}"
        return (
            f"{listed(self.ranks)}; rank {', '.join(map(str, ranks))}; tensors in a file: {count}; "
            + ("no names" if self.named is False else "with names")
        )


def merged(all_terms: Iterable[Terms]) -> Terms:
    taking = [terms for terms in all_terms if terms.ranks]
    ranks: dict[str, list[int]] = {}
    for terms in taking:
        for kind, own in terms.ranks.items():
            ranks[kind] = list(dict.fromkeys([*ranks.get(kind, ()), *own]))
    named = [terms.named for terms in taking if terms.named is not None]
    least = min((terms.least for terms in taking), default=1)
    takes_more = any(terms.takes_more for terms in taking)
    declines_more = all(terms.declines_more for terms in taking)
    return Terms(ranks, any(named) if named else None, least, takes_more, declines_more)


def answers(pair: Pair, lib: Library, cases: Sequence[Case]) -> list[Answer | None]:
    """In the cases' order. After many crashes, the like ones have None."""
    found = dict(small_crash_budget(pair.job).answers(lib, cases))
    return [found[case] for case in cases]


def padded(sample: ParamsSample, least: int) -> ParamsSample:
    """With copies of its last tensor, up to the count that the format needs."""
    if not 0 < len(sample.items) < least:
        return sample
    last = list(sample.items.values())[-1]
    more = {f"w{at}": last for at in range(2 * least) if f"w{at}" not in sample.items}
    return sample._replace(items=dict([*sample.items.items(), *more.items()][:least]))


class _Trial(NamedTuple):
    """One sample, saved and loaded on one cell."""

    sample: ParamsSample
    taken: bool
    works: bool = False
    names: Sequence[str | None] | None = None
    """As the loader gave them."""


def _try(pair: Pair, lib: Library, samples: Sequence[ParamsSample]) -> list[_Trial]:
    saver, loader = pair.saver(lib), pair.loader(lib)
    saved: list[Answer | None] = [None] * len(samples)
    if saver:
        saved = answers(pair, lib, [pair.save_case(saver, sample) for sample in samples])
    files = [file_of(answer) for answer in saved]
    # A saver that dies has not declined, and the case that shows it must be sent.
    trials = [
        _Trial(sample, bool(answer and not isinstance(answer.error, Unsupported | CallError)))
        for sample, answer in zip(samples, saved, strict=True)
    ]
    if pair.is_public or not loader:
        return trials
    cases = {}
    for at, (sample, own) in enumerate(zip(samples, files, strict=True)):
        if (file := pair.saved_by_host(sample) if own is None else own) is not None:
            cases[at] = pair.load_case(loader, sample, file)
    for at, answer in zip(cases, answers(pair, lib, list(cases.values())), strict=True):
        if answer is None:
            continue
        # An error may be how it declines the host's file, but not one that it saved itself.
        refuses_host = files[at] is None and isinstance(answer.error, CallError)
        taken = not (isinstance(answer.error, Unsupported) or refuses_host)
        works = answer.error is None and not judge(cases[at].expect, answer)
        trials[at] = _Trial(samples[at], taken, works, None if answer.error else answer.names)
    return trials


def survey(pair: Pair, lib: Library) -> Terms:
    pair = pair.with_names(False)  # Until they are known to be kept.
    full = Support.full(pair.layout)
    plain = [
        ParamsSample("", "", {"w": arbitrary(kind, full.plain(kind, rank), 0, "")}, kind)
        for kind in full.kinds
        for rank in (full.ranks[kind] if pair.job.subjects else [1])
    ]
    for least in range(1, _MOST_NEEDED + 1):
        samples = list(filter(pair.holds, (padded(sample, least) for sample in plain)))
        if taken := [trial for trial in _try(pair, lib, samples) if trial.taken]:
            break
    else:
        return Terms({})
    ranks: dict[str, list[int]] = {}
    taken.sort(key=lambda trial: not trial.works)
    for trial in taken:
        ranks.setdefault(trial.sample.kind, []).append(len(trial.sample.items["w"].shape))
    if pair.is_public:
        return Terms(ranks, True, least, True)
    first = taken[0]
    renamed = {f"b{at}": item for at, item in enumerate(first.sample.items.values())}
    (other,) = _try(pair, lib, [first.sample._replace(items=renamed)])
    more = _try(pair, lib, list(filter(pair.holds, [padded(first.sample, least + 1)])))
    named = None
    if first.names is not None and other.names is not None:
        named = list(first.names) != list(other.names)
    elif first.names is not None:  # It insists on names of its own.
        named = list(first.names) == list(first.sample.items)
    takes_more = any(len(trial.names or ()) > least for trial in more)
    return Terms(ranks, named, least, takes_more, not any(trial.taken for trial in more))


def samples_for(pair: Pair, terms: Terms) -> Iterator[ParamsSample]:
    ranks = {**terms.ranks, **{k: [] for k in pair.layout.kinds if k not in terms.ranks}}
    for sample in Samples(pair.job, Support(ranks, pair.layout)):
        if pair.is_public and not (sample.category in _OF_A_PUBLIC_FORMAT and terms.offers(sample)):
            continue
        if not pair.job.subjects and sample.category != "ranks":
            continue
        # Glue for a fixed count of tensors seldom expects to get none.
        is_pointless = not sample.items and (terms.least > 1 or not terms.takes_more)
        is_pointless |= terms.declines_more and len(sample.items) > terms.least
        # Only an empty tensor can have so long an axis, and few formats have room for it.
        is_pointless |= any(max(i.shape, default=0) >= 2**31 for i in sample.items.values())
        if not is_pointless and pair.holds(whole := padded(sample, terms.least)):
            yield whole


def may_be_refused(pair: Pair, terms: Terms, sample: ParamsSample) -> bool:
    """Whether an error could be a limit of the format, so long as every device gives it."""
    if not terms.offers(sample):
        return bool(terms.ranks)  # A pair that refuses everything has no limits, but a fault.
    return sample.category in _MAY_BE_LIMITED or beyond_limits(pair.layout, sample.items)


def own_cases(pair: Pair, lib: Library) -> tuple[list[Case], list[Case]]:
    """The saver's cases, and the loader's with the files that this same device saves."""
    terms = survey(pair, lib)
    pair, saver, loader = (
        pair.with_names(terms.named is not False),
        pair.saver(lib),
        pair.loader(lib),
    )
    samples = list(filter(terms.offers, samples_for(pair, terms)))
    saves = [pair.save_case(saver, sample) for sample in samples] if saver else []
    files = map(file_of, answers(pair, lib, saves)) if saver else map(pair.saved_by_host, samples)
    loads = [
        pair.load_case(loader, sample, file, "itself")
        for sample, file in zip(samples, files, strict=True)
        if loader and file is not None
    ]
    return saves, loads
