"""Steps of the search through the writes and copies from which some bytes come."""

from collections.abc import Iterable, Sequence

from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.memory import Piece
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.search import Search, first_of, library_call, written_to_a_file
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind


def writes_correspond(wrong: Run, ours: Sequence[Piece], theirs: Sequence[Piece]) -> bool:
    """Whether the same statements wrote and copied them in both runs."""
    events = {each for piece in ours for each in (piece.writer, *piece.copies)} - {None}
    wanted = {each for piece in theirs for each in (piece.writer, *piece.copies)} - {None}
    return {wrong.partner(each) for each in events if each is not None} == wanted


def has_a_wrong_write(wrong: Run, pieces: Sequence[Piece]) -> bool:
    return any(_is_wrong_write(wrong, piece) for piece in pieces)


def _is_wrong_write(wrong: Run, piece: Piece) -> bool:
    if piece.writer is None or wrong.trace.kind(piece.writer) == SiteKind.RESULT:
        return False
    return wrong.match(piece.writer) in (Match.DIFFERS, Match.UNPAIRED)


def suspect_writes(
    run: Run, ours: Sequence[Piece], theirs: Sequence[Piece], bytes_differ: bool
) -> Iterable[Search]:
    """A search for each write or copy of these bytes that may differ, the likeliest first."""
    other = run.other
    writers = list(dict.fromkeys(p.writer for p in ours if p.writer is not None))
    copies = list(dict.fromkeys(copy for piece in ours for copy in piece.copies))
    results = [each for each in writers if run.trace.kind(each) == SiteKind.RESULT]
    for wanted in (Match.DIFFERS, Match.UNPAIRED):
        chosen = [e for e in (*writers, *copies) if run.match(e) == wanted and e not in results]
        is_struct = [e for e in chosen if e in copies and wanted == Match.DIFFERS]
        if not writes_correspond(run, ours, theirs) or not is_struct:
            yield first_of(run, chosen)
        else:  # A longer copy that holds the same bytes is no fault.
            yield first_of(run, [each for each in chosen if each not in is_struct])
    unpaired = [e for piece in theirs for e in (*piece.copies, piece.writer) if e is not None]
    yield first_of(other, (each for each in unpaired if other.partner(each) is None))
    longer = (each for piece in theirs for each in piece.copies)
    yield first_of(other, (e for e in longer if not copies and _differs(other, e)))
    sources = [run.files.source_of(piece) for piece in ours] if bytes_differ else []
    for written in filter(None, sources):
        yield written_to_a_file(written)
    for result in () if any(sources) else results:
        if run.trace.site(result).name not in ("malloc", "calloc"):
            yield library_call(run.trace.call_of(result), bytes_differ)
    stores = [each for each in writers if each not in results]
    yield first_of(run, (each for each in stores if run.match(each) == Match.UNTOLD))


def misplaced_write(wrong: Run, ours: Sequence[Piece], theirs: Sequence[Piece]) -> Search:
    """Each write is right, but one of them has the wrong place or length."""
    for run, pieces in ((wrong, ours), (wrong.other, theirs)):
        trace = run.trace
        for piece in pieces:
            sources = [copy - 1 for copy in piece.copies]
            events = [e for e in (*piece.copies, *sources, piece.writer) if e is not None]
            inputs = [each for event in events for each in trace.address_inputs(event)]
            inputs += piece.copies
            suspects = (each for each in inputs if run.match(each) != Match.SAME)
            if origin := (yield from first_of(run, suspects)):
                return origin
    stores = (piece.writer for piece in ours if piece.writer is not None and not piece.copies)
    stray = next((each for each in stores if _is_at_another_offset(wrong, each)), None)
    return None if stray is None else Origin(How.OTHER_PLACE, wrong, stray, None)


def _is_at_another_offset(run: Run, store: int) -> bool:
    """From its one pointer. Between word sizes the layout of a struct differs, and is meant to."""
    partner, theirs = run.partner(store), run.other.trace
    if partner is None or run.trace.target.pointer_bits != theirs.target.pointer_bits:
        return False
    offsets = []
    for trace, event in ((run.trace, store), (theirs, partner)):
        bases = [each for each in trace.address_inputs(event) if trace.site(each).bits == POINTER]
        offsets.append([trace.addresses[event] - trace.values[base] for base in bases])
    is_a_store = run.trace.kind(store) == SiteKind.STORE
    return is_a_store and len(offsets[0]) == 1 and offsets[0] != offsets[1]


def _differs(run: Run, event: int) -> bool:
    return run.match(event) == Match.DIFFERS
