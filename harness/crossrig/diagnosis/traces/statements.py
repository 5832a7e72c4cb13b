"""Why a statement that both runs have gives each another value."""

from collections.abc import Sequence

from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.probes import is_probe
from crossrig.diagnosis.traces.search import Search, first_of
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind, TraceSite

_NO_NUMBER = {"address as number", "pointer difference", "whole struct"}


def why_statement(run: Run, event: int, partner: int) -> Search:
    site = run.trace.site(event)
    inputs = {each: run.match(each) for each in run.trace.inputs(event)}
    differing = [e for e, match in inputs.items() if match == Match.DIFFERS]
    suspects = [(run, each) for each in differing if not is_probe(run, each)]
    suspects += [(run, each) for each, match in inputs.items() if match == Match.UNPAIRED]
    theirs = run.other.trace.inputs(partner)
    suspects += [(run.other, each) for each in theirs if run.other.partner(each) is None]
    features = None
    for suspect in suspects:
        origin = yield suspect
        if origin and origin.how == How.CPU_FEATURES:  # It may select code that is run.
            features = origin
        elif origin:
            is_raw_unit = origin.shown == suspect[1] and "bit-field" in site.notes
            return Origin(How.COMPUTED, run, event, event) if is_raw_unit else origin
    if features:
        return features
    untold = [each for each, match in inputs.items() if match == Match.UNTOLD]
    if origin := (yield from first_of(run, untold)):
        return origin
    narrowed = [each for each in untold if run.is_narrowed(each)]
    if narrowed and "takes a sign" in site.notes and run.match(event) == Match.DIFFERS:
        return first_narrowing(run, narrowed[0])
    if suspects or _NO_NUMBER.intersection(site.notes) or any(at < 0 for at in site.inputs):
        return None
    if run.match(event) == Match.DIFFERS or _steps_differ(run, event, partner, untold):
        if any(_is_recorded_in_part(run.trace.site(each)) for each in untold):
            return None
        has_pointers = any(run.trace.site(each).bits == POINTER for each in untold)
        if site.kind == SiteKind.BRANCH and has_pointers and not _wraps_round(run, event):
            return None  # It is the order of two addresses.
        return Origin(How.COMPUTED, run, event, event)
    return None


def first_narrowing(run: Run, event: int) -> Origin | None:
    """Where a `long` was first given the number that is too large for it on one CPU."""
    trace = run.trace
    while True:
        sources = trace.inputs(event)
        if trace.kind(event) == SiteKind.LOAD:
            sources = [p.writer for p in run.memory.read_by(event) if p.writer is not None]
        if (earlier := next(filter(run.is_narrowed, sources), None)) is None:
            break
        event = earlier
    return Origin(How.NARROWED, run, event, event)


def _steps_differ(run: Run, event: int, partner: int, untold: Sequence[int]) -> bool:
    """True for `at += sizeof(long)`."""
    site = run.trace.site(event)
    if site.bits != POINTER or len(untold) != 1 or "offset" in site.notes:
        return False
    base, ours, theirs = run.partner(untold[0]), run.trace.values, run.other.trace.values
    if "byte offset" not in site.notes or base is None:
        return False
    return ours[event] - ours[untold[0]] != theirs[partner] - theirs[base]


def _wraps_round(run: Run, branch: int) -> bool:
    """True for `at + length > end`, where the sum is past the last address on one CPU alone."""
    partner = run.partner(branch)
    assert partner is not None
    wraps = []
    for trace, event in ((run.trace, branch), (run.other.trace, partner)):
        inputs = trace.inputs(event)
        base = max((trace.values[e] for e in inputs if trace.site(e).bits == POINTER), default=0)
        step = max((trace.values[e] for e in inputs if trace.site(e).bits > 0), default=0)
        wraps.append(base + step >= 1 << trace.target.pointer_bits)
    return wraps[0] != wraps[1]


def _is_recorded_in_part(site: TraceSite) -> bool:
    """For a value that cannot be compared. A vector or a long double may differ unseen."""
    return site.bits == 0 or "float" in site.notes
