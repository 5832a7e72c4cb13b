"""Why only one of two runs has an event.

It is put down to the branch at which the runs parted, or else to code that only one build has.
"""

import re
from collections.abc import Generator

import numpy as np

from crossrig.diagnosis.traces import conversions, counterparts, macros, origins, own_code
from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.counterparts import Counterpart
from crossrig.diagnosis.traces.library_calls import unconverted_write
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.probes import is_of_constants, is_probe, sources_of
from crossrig.diagnosis.traces.search import (
    Question,
    Search,
    first_of,
    written_to_a_file,
)
from crossrig.diagnosis.traces.writes import suspect_writes
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_ABORTS = re.compile(r"abort|__assert\w*")
_ABI_TEMPORARY = re.compile(r"coerce|retval|agg\.|tmp|byval|indirect-arg|\d+$")
_LARGEST_CLOSURE = 300
_MOST_COMPARED = 16
_SAMPLED_READS = 200


def why_unpaired(wrong: Run, run: Run, event: int) -> Search:
    trace, branch = run.trace, run.parting(event)
    if branch is None and own_code.parts_unseen(run, event):
        return None
    origin, is_own_code = yield from parted_at(wrong, run, branch)
    if not is_own_code:
        return origin
    if origin and is_of_constants(run, event):  # It notes a feature, or picks a function.
        return origin
    closure, entering, read = _closure(run, event)
    for earlier_branch in dict.fromkeys(map(run.parting, closure)):
        origin, is_own_code = yield from parted_at(wrong, run, earlier_branch)
        if origin and not is_own_code:
            return origin
    site = trace.site(event)
    is_abi = _is_of_the_abi(run, event)
    is_plumbing = (is_abi and branch is None) or macros.uses_va_arg(trace, event)
    # Code for one byte order is there to undo just such a difference.
    converts = not is_plumbing and own_code.is_for_a_byte_order(trace, closure)
    if run is wrong and (origin := (yield from _wrong_input(wrong, event, read))):
        return origin
    for earlier in entering:
        origin = yield run, earlier
        if origin is None or origin.how == How.CPU_FEATURES:
            continue
        if not (converts and _may_be_undone(run, event, earlier, origin)):
            return origin
    if is_plumbing:
        return (yield from first_of(run, (e for e in closure if run.partner(e) is not None)))
    if wrong.orders_differ and (origin := conversions.joined_from_parts(run, closure)):
        return origin
    if converts and (origin := (yield from unconverted_write(wrong, run, closure))):
        return origin
    if not closure[1:] and site.kind == SiteKind.CALL and branch is not None:
        return Origin(How.COMPUTED, run, branch, branch)  # An assertion about the CPU.
    if wrong.orders_differ and (call := own_code.call_of_a_conversion(run, event)):
        ours = call if run is wrong else run.partner(call)
        assert ours is not None
        return Origin(How.CONVERTED, wrong, ours, wrong.after(ours) - 1)
    blamed = own_code.statement_to_blame(run, event, closure, run is wrong)
    if site.kind == SiteKind.CALL and _ABORTS.fullmatch(site.name):
        blamed = own_code.cause_of_an_abort(run, event) or blamed
    if blamed is None:
        return None
    if branch is not None and own_code.is_in_a_swapping_loop(trace, blamed, branch):
        blamed = branch
    rival = own_code.rival_of(run, blamed, closure)
    if branch is None and own_code.only_reports(trace, blamed, closure):
        rival = blamed
    return Origin(How.OWN_CODE, run, blamed, None, branch, rival=rival)


def _may_be_undone(run: Run, event: int, entering: int, origin: Origin) -> bool:
    """False for a number that another function has spoiled, so that no swap would make it right."""
    trace, partner = run.trace, run.partner(entering)
    if not origin.how.is_byte_order or partner is None:
        return False
    is_beside = origin.run.trace.function(origin.blamed) == trace.function(event)
    if is_beside or trace.size(entering) == 1:
        return True
    values = trace.values[entering], run.other.trace.values[partner]
    ours, theirs = (value.to_bytes(8, "little").strip(b"\0") for value in values)
    return ours in (theirs, theirs[::-1])


def _wrong_input(run: Run, event: int, read: list[Counterpart]) -> Search:
    """Code that only this run has is not to blame if the bytes that it reads already differ."""
    trace = run.trace
    differing = [each for each in read if not each.agrees]
    for written in filter(None, (run.files.source_of(each.ours[0]) for each in differing)):
        origin = yield from written_to_a_file(written)
        if origin and origin.how != How.CPU_FEATURES:
            return origin
    if not differing or not own_code.has_an_alternative(run, differing[0].load):
        return None
    is_cleared = counterparts.decodes_soundly(run, event, read)
    for load, ours, theirs, _ in differing:
        writer = ours[0].writer
        is_a_byte = writer is not None and trace.size(writer) == 1
        for suspect in suspect_writes(run, ours, theirs, True) if is_cleared or is_a_byte else ():
            if origin := (yield from suspect):
                return origin
        is_a_number = writer is not None and run.match(writer) == Match.SAME
        if is_cleared and is_a_number and run.orders_differ:
            origin = origins.reinterpretation(run, load, 1, ours[0])
            return origin and origin._replace(shown=None)
    return None


def parted_at(
    wrong: Run, run: Run, branch: int | None
) -> Generator[Question, Origin | None, tuple[Origin | None, bool]]:
    """Why a branch differs. It also says if the runs are meant to have different code."""
    ours = branch if branch is None or run is wrong else run.partner(branch)
    if ours is None or is_probe(wrong, ours):
        return None, True
    origin = yield wrong, ours
    return origin, origin is not None and origin.how == How.CPU_FEATURES


def _closure(run: Run, event: int) -> tuple[list[int], list[int], list[Counterpart]]:
    """The unpaired events that it is computed from, and the differing ones that feed those.

    It also gives what they read from buffers. Bytes that agree are not followed further.
    """
    trace, closure, entering, seen = run.trace, [event], [], {event}
    read: list[Counterpart] = []
    for current in closure:
        is_compared = len(read) < _MOST_COMPARED and "local" not in trace.site(current).notes
        if is_compared and (counterpart := counterparts.of_load(run, current)):
            read.append(counterpart)
            if counterpart.agrees:
                continue
        for source in (each for each in sources_of(run, current) if each not in seen):
            seen.add(source)
            match = run.match(source)
            is_struct = match == Match.UNTOLD and trace.site(source).bits != POINTER
            if (match == Match.UNPAIRED or is_struct) and len(closure) < _LARGEST_CLOSURE:
                closure.append(source)
            elif match == Match.DIFFERS:
                entering.append(source)
    if len(closure) == _LARGEST_CLOSURE:
        entering += _other_inputs(run, event)
    return closure, entering, read


def _other_inputs(run: Run, event: int) -> list[int]:
    """For code that is too long to follow: earlier writes that differ, of a sample of its reads."""
    trace = run.trace
    start = int(run.paired[max(int(run.paired.searchsorted(event)) - 1, 0)])
    is_shared = trace.by_site([int("local" not in site.notes) for site in trace.sites], np.int8)
    is_a_read = (trace.kind_array[start:event] == SiteKind.LOAD) & (is_shared[start:event] > 0)
    loads = np.flatnonzero(is_a_read) + start
    sample = loads[:: len(loads) // _SAMPLED_READS + 1].tolist()
    writers = dict.fromkeys(run.memory.read_by(load)[0].writer for load in sample)
    earlier = (each for each in writers if each is not None and each < start)
    return [
        each
        for each in earlier
        if run.match(each) == Match.DIFFERS or run.parting(each) is not None
    ]


def _is_of_the_abi(run: Run, event: int) -> bool:
    """True for a step that only passes a value to or from a function, as each CPU does it."""
    trace, site = run.trace, run.trace.site(event)
    if site.kind == SiteKind.ARGUMENT or {"hidden copy", "whole struct"} & set(site.notes):
        return True
    if any(at < 0 for at in site.inputs):
        return True
    inputs = trace.inputs(event)
    if len(inputs) == 1 and trace.kind(inputs[0]) == SiteKind.RESULT:
        return run.partner(inputs[0]) is not None and "computed" not in site.notes
    is_a_return_statement = site.name == "retval" and site.kind == SiteKind.STORE and site.bits != 0
    return bool(_ABI_TEMPORARY.match(site.name)) and not is_a_return_statement
