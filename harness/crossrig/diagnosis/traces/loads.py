"""Why a read of memory, or an element of an output, differs between two runs."""

from collections.abc import Sequence

from crossrig.diagnosis.traces import conversions, macros, origins
from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.helpers import is_reversed
from crossrig.diagnosis.traces.memory import Piece
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.probes import is_probe
from crossrig.diagnosis.traces.search import Search, first_of
from crossrig.diagnosis.traces.writes import (
    has_a_wrong_write,
    misplaced_write,
    suspect_writes,
    writes_correspond,
)
from crossrig.toolchain.rewriting.sites import SiteKind

_EVENTS_AFTER_A_COPY = 300


def why_load(run: Run, event: int, partner: int) -> Search:
    site = run.trace.site(event)
    ours, theirs = run.memory.read_by(event), run.other.memory.read_by(partner)
    differs, size = run.match(event) == Match.DIFFERS, run.trace.size(event)
    is_swapped = is_reversed(run.trace.values[event], run.other.trace.values[partner], size)
    # A library's call writes many bytes, so the same one does not mean the same place.
    writers = (piece.writer for piece in ours if piece.writer is not None)
    has_writers = any(run.trace.kind(each) != SiteKind.RESULT for each in writers)
    correspond = writes_correspond(run, ours, theirs)
    is_same_place = correspond and (has_writers or is_swapped)
    places = [] if is_same_place else _address_inputs(run, event, ours)
    indices = [each for each in places if run.match(each) in (Match.DIFFERS, Match.UNPAIRED)]
    probes = [each for each in indices if is_probe(run, each)]
    if origin := (yield from first_of(run, (e for e in indices if e not in probes))):
        return origin
    suspects = suspect_writes(run, ours, theirs, differs and not is_swapped)
    for suspect in suspects:
        if origin := (yield from suspect):
            if is_swapped and conversions.are_written_alike(run, ours[0], theirs[0]):
                return Origin(How.BYTES_AS_NUMBER, run, event, event)
            if is_swapped and conversions.is_the_readers_fault(run.trace, event, ours[0], origin):
                from_buffer = ours[0]._replace(writer=None, copies=ours[0].copies[:1])
                return _unconverted_read(run, event, from_buffer)
            is_unclear = conversions.takes_a_converted_number_apart(run, event, ours[0])
            return origin._replace(rival=event) if is_unclear and origin.how.is_own_code else origin
    pointers = [each for each in places if run.match(each) == Match.UNTOLD]
    if origin := (yield from first_of(run, pointers)):
        return origin
    if run.orders_differ and differs and _came_by_value(run, event, ours, correspond):
        origin = conversions.part_of_a_union(run, event)
    if origin:
        return origin
    is_variadic = macros.uses_va_arg(run.trace, event)
    if "hidden copy" in site.notes or is_variadic:
        return (yield from _passed_arguments(run, event))
    if not differs or len(indices) > len(probes) or "whole struct" in site.notes:
        return None
    if not correspond and (origin := (yield from misplaced_write(run, ours, theirs))):
        return origin
    if has_a_wrong_write(run, ours) or run.memory.is_shared(event):
        return None
    return _read_differently(run, event, ours, correspond, is_swapped)


def _came_by_value(wrong: Run, load: int, pieces: Sequence[Piece], correspond: bool) -> bool:
    """True if it may read a part of an argument, whose bytes the ABI has moved."""
    is_hidden = "hidden copy" in wrong.trace.site(load).notes
    return is_hidden or not correspond or has_a_wrong_write(wrong, pieces)


def _address_inputs(wrong: Run, event: int, pieces: Sequence[Piece]) -> list[int]:
    trace = wrong.trace
    sources = [copy - 1 for piece in pieces[:1] for copy in piece.copies]
    return [each for reader in (event, *sources) for each in trace.address_inputs(reader)]


def _passed_arguments(run: Run, event: int) -> Search:
    """For what a caller put on the stack, which no event shows."""
    calls = list(run.trace.with_callers(event))[1:4]
    given = (each for call in calls for each in run.trace.arguments(call))
    return (yield from first_of(run, (e for e in given if run.match(e) == Match.DIFFERS)))


def _read_differently(
    run: Run, event: int, pieces: Sequence[Piece], correspond: bool, is_swapped: bool
) -> Origin | None:
    trace = run.trace
    first = pieces[0]
    if "union" in trace.site(event).notes:  # What was stored in a part of it says the most.
        first = next((piece for piece in pieces if piece.writer and not piece.copies), first)
    is_new = first.writer is not None and trace.site(first.writer).name == "malloc"
    is_unset = first.writer is None and not first.copies and "local" in trace.site(event).notes
    if is_new or is_unset:
        return Origin(How.UNINITIALISED, run, event, event)
    table = first.copies[-1] if first.copies and first.writer is None else None
    has_other_bytes = run.orders_differ and correspond and not is_swapped and trace.size(event) > 1
    if table is not None and has_other_bytes and "typed" in trace.site(table - 1).notes:
        return Origin(How.NUMBER_AS_BYTES, run, table, event)  # They are constants.
    is_from_library = first.writer is not None and trace.kind(first.writer) == SiteKind.RESULT
    if run.orders_differ and (is_swapped or (correspond and not is_from_library)):
        return _unconverted_read(run, event, first)
    if is_from_library and correspond:
        return None  # The library's call was asked already.
    is_a_variable = "local" in trace.site(event).notes and not trace.site(event).address_inputs
    if is_a_variable and not correspond:
        return None  # Its place is fixed, so it is a write that went astray.
    return Origin(How.OTHER_BYTES, run, event, event)


def _unconverted_read(run: Run, load: int, piece: Piece) -> Origin | None:
    if neighbour := conversions.converted_neighbour(run, load, piece):
        return conversions.left_out(run, load, neighbour)
    return origins.reinterpretation(run, load, run.trace.size(load), piece)


def written_bytes(run: Run, ours: tuple[int, int], theirs: tuple[int, int], size: int) -> Search:
    """For a wrong element of an output. In each run it has an address, and an end."""
    pieces = run.memory.pieces(ours[0], size, ours[1])
    others = run.other.memory.pieces(theirs[0], size, theirs[1])
    if len(pieces) == 1 and pieces[0].writer is None and (count := len(pieces[0].copies)):
        # Ours came from outside the trace, so what led to the same bytes there says nothing.
        others = [piece._replace(writer=None, copies=piece.copies[:count]) for piece in others]
    correspond = writes_correspond(run, pieces, others)
    for suspect in suspect_writes(run, pieces, others, True):
        if origin := (yield from suspect):
            return origin
    if not correspond or not run.orders_differ:
        return (yield from misplaced_write(run, pieces, others))
    is_whole = len(pieces) == 1 and pieces[0].writer and run.trace.size(pieces[0].writer) == size
    if is_whole or has_a_wrong_write(run, pieces):
        return None
    if origin := (yield from misplaced_write(run, pieces, [])):
        return origin
    origin = origins.reinterpretation(run, None, size, pieces[0])
    return origin and (_idle_swap(run, origin.blamed) or origin)


def _idle_swap(run: Run, copy: int) -> Origin | None:
    """Code for this CPU's byte order that runs after the copy, and turns back with no write."""
    trace = run.trace
    later = range(copy, trace.end_of(trace.frame_of[copy]))[:_EVENTS_AFTER_A_COPY]
    own = [each for each in later if run.partner(each) is None]
    writes = (each for each in own if trace.kind(each) in (SiteKind.STORE, SiteKind.COPY))
    if any("local" not in trace.site(each).notes for each in writes):
        return None
    for test in (each for each in reversed(own) if trace.kind(each) == SiteKind.BRANCH):
        branch, call = run.parting(test), trace.caller(trace.frame_of[test])
        given = [trace.values[each] for each in trace.arguments(call)] if call else []
        has_the_copy = trace.frame_of[test] == trace.frame_of[copy]
        has_the_copy |= trace.addresses[copy] in given
        if has_the_copy and (branch is None or is_probe(run, branch)):
            return Origin(How.SKIPPED, run, test, None)
    return None
