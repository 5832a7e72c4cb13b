"""Finds a swap beside a raw copy which does the same for both byte orders.

The runs first differ at the copy. But a copy and a swap together are the usual way to convert, and
the copy is right if the swap is what fails to follow the CPU.
"""

from crossrig.diagnosis.traces import conditionals, helpers
from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_EVENTS_AROUND = 60


def to_an_idle_swap(origin: Origin) -> Origin | None:
    run, trace = origin.run, origin.run.trace
    start = max(origin.blamed - _EVENTS_AROUND, 0)
    for frame in range(start, min(origin.blamed + _EVENTS_AROUND, len(trace))):
        if trace.kind(frame) != SiteKind.ENTER or not trace.is_library(frame):
            continue
        promises = helpers.names_a_conversion(f"{trace.function(frame)}()")
        if not (promises and _is_given_the_number(origin, frame) and _is_built_alike(run, frame)):
            continue
        site, last = trace.site(frame), trace.site(trace.end_of(frame)).line
        line = conditionals.byte_order_test_within(site.file, site.line, last)
        if line := line or conditionals.byte_order_test_above(site.file, site.line):
            place, is_local = (site.file, line), line > site.line
            return origin._replace(
                how=How.SAME_SIDE, blamed=frame, declaration=place, is_local=is_local
            )
        if _does_nothing(trace, frame):
            return origin._replace(rival=frame)
    return None


def _is_given_the_number(origin: Origin, frame: int) -> bool:
    """True if its one argument is the number that is copied, or points to that."""
    trace = origin.run.trace
    if helpers.call_of(trace, frame) is None or trace.frame_of[origin.blamed] == frame:
        return False
    given = trace.arguments(frame - 1)
    if len(given) != 1:
        return False
    ends = [each for each in (origin.shown, origin.writer) if each is not None]
    accesses = [each for each in ends if trace.kind(each) in (SiteKind.LOAD, SiteKind.STORE)]
    numbers = [each for each in accesses if trace.size(each) > 1]
    values = trace.addresses if trace.site(given[0]).bits == POINTER else trace.values
    return any(values[each] == trace.values[given[0]] for each in numbers)


def _is_built_alike(run: Run, frame: int) -> bool:
    """True if both builds have the same code for the function, and neither run calls or tests."""
    partner = run.partner(frame)
    if partner is None:
        return False
    steps = []
    for side, start in ((run, frame), (run.other, partner)):
        events = side.trace.rest_of_frame(start)
        if (side.trace.kind_array[events] <= SiteKind.BRANCH).any():
            return False
        steps.append(side.keys[events].tolist())
    return bool(steps[0] == steps[1])


def _does_nothing(trace: Trace, frame: int) -> bool:
    sites = [trace.site(each) for each in trace.rest_of_frame(frame).tolist()]
    writes = (site for site in sites if site.kind in (SiteKind.STORE, SiteKind.COPY))
    is_computed = any("computed" in site.notes for site in sites)
    has_a_result = sites[-1].bits > 0 if sites else False
    if is_computed or (has_a_result and not helpers.hands_back(trace, frame)):
        return False
    return all("local" in site.notes for site in writes)
