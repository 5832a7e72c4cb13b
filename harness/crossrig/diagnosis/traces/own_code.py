"""Code that only one of two runs has, by #if or after a test of the CPU.

No partner says which of its statements is the first wrong one. So the one to blame is the one that
hands the value back to code that both runs have.
"""

import itertools
import re
from collections.abc import Sequence

from crossrig.diagnosis.location import source_lines
from crossrig.diagnosis.traces import helpers
from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.origins import returning_statement
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import SiteKind, TraceSite

_SPEAKS_OF_BYTE_ORDER = re.compile(r"(?i)endian|byte_?order|swap|(?<![a-z])[lb]e(?![a-z])|hto|toh")
_LINES_BEFORE_A_FUNCTION = 3
_LONGEST_TURN = 50
_LONGEST_GAP = 400
_LEAST_TELLING_VALUE = 1 << 16


def is_for_a_byte_order(trace: Trace, closure: Sequence[int]) -> bool:
    """True if it only moves bits about, or if its function names the byte order before it."""
    if not any("arithmetic" in trace.site(each).notes for each in closure):
        return True
    site, start = trace.site(closure[0]), trace.site(trace.frame_of[closure[0]])
    first = max(min(start.line, site.line) - _LINES_BEFORE_A_FUNCTION, 1)
    return any(map(_SPEAKS_OF_BYTE_ORDER.search, source_lines(site.file)[first - 1 : site.line]))


def statement_to_blame(run: Run, event: int, closure: Sequence[int], is_wrong: bool) -> int | None:
    """For an event that only this run has. `closure` has those from which its value comes.

    A function that the other run uses too is not what sets them apart, so its caller is taken.
    """
    trace = run.trace
    if is_wrong and _only_moves_bytes(trace, event):
        moves = (each for each in closure if trace.function(each) == trace.function(event))
        if any(trace.frame_of[each] != trace.frame_of[event] for each in moves):
            return trace.caller(trace.frame_of[event])  # It swaps them a second time.
    for each in trace.with_callers(_chooser(run, event)):
        frame = trace.frame_of[each]
        if run.partner(frame) is not None or int(run.keys[frame]) not in run.other.static_keys:
            return each if run.partner(each) is None else None
    return None


def only_reports(trace: Trace, event: int, closure: Sequence[int]) -> bool:
    """True for what a test does when a check fails that the compiler has decided."""
    is_a_test = trace.is_test(event) or trace.function(event) == "main"
    return is_a_test and all(trace.kind(each) != SiteKind.LOAD for each in closure)


def call_of_a_conversion(run: Run, event: int) -> int | None:
    """For an event in such a function as to_le32(), the call of it that both runs make."""
    trace, call = run.trace, None
    for each in trace.with_callers(event):
        frame = trace.frame_of[each]
        if not helpers.is_a_conversion(trace, frame) or helpers.call_of(trace, each) is None:
            break
        call = frame - 1
    return call if call is not None and helpers.converts_soundly(run, call + 1) else None


def rival_of(run: Run, blamed: int, closure: Sequence[int]) -> int | None:
    """An event of another function that computes a part of the value, and may be what is wrong.

    It is cleared if the other run uses it too or comes to its result, or if it is a mere helper.
    """
    trace, theirs = run.trace, run.other.trace
    computing = (each for each in closure if "computed" in trace.site(each).notes)
    for frame, event in {trace.frame_of[each]: each for each in computing}.items():
        if trace.function(frame) == trace.function(blamed) or not trace.is_users(frame):
            continue
        if int(run.keys[event]) in run.other.static_keys or helpers.is_a_conversion(trace, frame):
            continue
        has_branches = (trace.kind_array[trace.rest_of_frame(frame)] == SiteKind.BRANCH).any()
        if helpers.is_small(trace, frame) and not has_branches:
            continue
        result = trace.values[trace.end_of(frame)]
        if result < _LEAST_TELLING_VALUE or not (theirs.value_array == result).any():
            return event
    return None


def has_an_alternative(run: Run, event: int) -> bool:
    """For an event that only this run has. True if the other has code of its own at that point."""
    at, other = int(run.paired.searchsorted(event)), run.other
    if not 0 < at < len(run.paired):
        return False
    between = range(int(other.paired[at - 1]) + 1, int(other.paired[at]))[:_LONGEST_TURN]
    acting = (SiteKind.CALL, SiteKind.STORE, SiteKind.COPY)
    return any(other.trace.kind(e) in acting and other.partner(e) is None for e in between)


def parts_unseen(run: Run, event: int) -> bool:
    """True if the runs went to different lines before it, though both builds have both lines.

    No branch is recorded for a longjmp. What follows one is not own code.
    """
    ours, theirs = _lines_since_they_met(run, event)
    for own, other in zip(ours, theirs, strict=False):
        if own.line != other.line:
            return run.other.trace.has_code_at(own) and run.trace.has_code_at(other)
    return False


def both_run_its_line(run: Run, event: int) -> bool:
    line = run.trace.site(event).line
    return any(site.line == line for site in _lines_since_they_met(run, event)[1])


def _lines_since_they_met(run: Run, event: int) -> tuple[list[TraceSite], list[TraceSite]]:
    """A site for each line that this run, and the other, went through in the function they share.

    They start at the last paired event before this one. This run's end at the event.
    """
    trace, other = run.trace, run.other
    for each in trace.with_callers(event):
        frame = trace.frame_of[each]
        if (their_frame := run.partner(frame)) is not None:
            at = int(run.paired.searchsorted(each))
            end = int(other.paired[at]) if at < len(other.paired) else len(other.trace) - 1
            ours = _lines_in(trace, frame, int(run.paired[at - 1]), each)
            return ours, _lines_in(other.trace, their_frame, int(other.paired[at - 1]), end)
    return [], []


def _lines_in(trace: Trace, frame: int, first: int, last: int) -> list[TraceSite]:
    events = (trace.frame_array[first : last + 1] == frame).nonzero()[0][:_LONGEST_GAP] + first
    sites = (site for site in map(trace.site, events.tolist()) if site.kind != SiteKind.JOIN)
    return [next(group) for _, group in itertools.groupby(sites, lambda site: site.line)]


def cause_of_an_abort(run: Run, abort: int) -> int | None:
    """An assertion only checks what it is given. This is the caller that computed that.

    It is None unless only this run has that statement too.
    """
    trace = run.trace
    tests = (e for e in trace.earlier_in_frame(abort) if trace.kind(e) == SiteKind.BRANCH)
    event = next(tests, None)
    for _ in range(_LONGEST_TURN):
        if event is None or run.partner(event) is not None:
            break
        if trace.frame_of[event] < trace.frame_of[abort] and "computed" in trace.site(event).notes:
            return event
        if trace.kind(event) == SiteKind.LOAD:
            event = run.memory.read_by(event)[0].writer
        else:
            event = next(iter(trace.inputs(event)), None)
    return None


def is_in_a_swapping_loop(trace: Trace, event: int, branch: int) -> bool:
    """One move of a byte chooses nothing. What goes wrong is the loop's unit or its extent."""
    frame = trace.frame_of[event]
    if not _only_moves_bytes(trace, event) or trace.frame_of[branch] != frame:
        return False
    line = trace.site(event).line
    later = trace.rest_of_frame(event)[:_LONGEST_TURN].tolist()
    return any(trace.kind(e) == SiteKind.BRANCH and trace.site(e).line < line for e in later)


def start_of(run: Run, event: int) -> int:
    """The first event after the last one that both runs have, before this one that they do not."""
    trace = run.trace
    calls = trace.with_callers(event)
    start = next((e for e in calls if run.partner(trace.frame_of[e]) is not None), event)
    for earlier in trace.earlier_in_frame(start):
        if run.partner(earlier) is not None:
            break
        start = earlier
    return start


def _chooser(run: Run, event: int) -> int:
    """Moves into a function that computes the value, and out of one that only swaps bytes."""
    trace = run.trace
    if (inner := _inside_the_callee(run, event)) is not None:
        while (deeper := _inside_the_callee(run, inner)) is not None:
            inner = deeper
        return inner
    if _only_moves_bytes(trace, event):
        frames = (each for each in trace.with_callers(event))
        event = next((e for e in frames if run.partner(trace.frame_of[e]) is not None), event)
    while helpers.is_a_conversion(trace, frame := trace.frame_of[event]):
        partner = run.partner(frame)
        if partner and helpers.swaps(trace, frame) and helpers.swaps(run.other.trace, partner):
            break  # It has code of its own for each CPU, and swaps on both.
        event = frame - 1
    return event


def _inside_the_callee(run: Run, event: int) -> int | None:
    """If the statement only hands on what a function returns, the one there that computes it."""
    trace, site = run.trace, run.trace.site(event)
    result = event
    if site.kind != SiteKind.RESULT:
        inputs = trace.inputs(event)
        if len(inputs) != 1 or "computed" in site.notes or run.partner(inputs[0]) is not None:
            return None
        result = inputs[0]
    if trace.kind(result) != SiteKind.RESULT or not trace.is_traced_result(result):
        return None
    frame = trace.frame_of[result - 1]
    if not trace.is_users(frame) or helpers.is_a_conversion(trace, frame):
        return None
    # A small helper is seldom wrong, but it may be the wrong one for the statement that uses it.
    is_handed_on = site.kind in (SiteKind.RESULT, SiteKind.RETURN) or site.name == "retval"
    if is_handed_on or not helpers.is_small(trace, frame) or helpers.is_a_broken_swap(trace, frame):
        return returning_statement(trace, result - 1)
    return None


def _only_moves_bytes(trace: Trace, event: int) -> bool:
    site = trace.site(event)
    return (
        site.kind == SiteKind.STORE and site.bits == 8 and len(site.inputs) == 1 and not site.notes
    )
