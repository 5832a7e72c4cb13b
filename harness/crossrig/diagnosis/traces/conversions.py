"""Tells a correct conversion of byte order from the statement that lacks one.

In a sound program numbers agree between two CPUs, and so do the bytes of a file or a packet. The
value between a swap and its copy to or from those bytes differs, and is meant to. So where one side
of a round trip forgets to convert, the first value that differs is on the side that is right.
The buffer between them decides: if its bytes agree the reader is wrong, and otherwise the writer.
"""

import re
from collections.abc import Sequence

from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.helpers import is_reversed, names_an_order
from crossrig.diagnosis.traces.memory import Piece
from crossrig.diagnosis.traces.origins import How, Origin, copies_a_struct
from crossrig.diagnosis.traces.pointers import casts_a_pointer, source_of
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import SiteKind

_TO_THE_WIRE = re.compile(r"(?i)hto(n|[lb]e)|cpu_to_|host_?to")
_EVENTS_OF_A_SWAP = 60
_EVENTS_SINCE_A_UNION_WAS_SET = 5000


def reads_a_buffer(trace: Trace, load: int, piece: Piece) -> bool:
    """True for `memcpy(&count, at, 4)` and `*(uint32_t *)at`, but not for a variable's own bits."""
    writer = piece.writer
    if writer is not None and trace.kind(writer) == SiteKind.RESULT:
        return trace.site(writer).name.removesuffix("64").endswith(("read", "recv"))
    is_a_variable = writer is not None and "local" in trace.site(writer).notes
    if is_a_variable and len(piece.copies) < 2 and trace.size(writer or 0) == trace.size(load):
        return False
    if piece.copies:
        return trace.size(piece.copies[0]) == trace.size(load) or _went_out_and_in(trace, piece)
    return casts_a_pointer(trace, load)


def _went_out_and_in(trace: Trace, piece: Piece) -> bool:
    """True if one copy made bytes of it, and another made numbers of those again."""
    return sum(not copies_a_struct(trace, copy) for copy in piece.copies) > 1


def _was_put_in_a_buffer(trace: Trace, piece: Piece) -> bool:
    """True for `memcpy(at, &count, 4)` and `*(uint32_t *)at = count`."""
    writer = piece.writer
    if writer is None or trace.kind(writer) != SiteKind.STORE:
        return False
    if "local" not in trace.site(writer).notes:
        return casts_a_pointer(trace, writer)
    return bool(piece.copies) and trace.size(piece.copies[-1]) == trace.size(writer)


def is_the_readers_fault(trace: Trace, load: int, piece: Piece, earlier: Origin) -> bool:
    """For a load of bytes that agree. `earlier` is why the number that was stored there differs."""
    is_a_swap = earlier.how in (How.OWN_CODE, How.LIBRARY, How.CONVERTED)
    if reads_a_buffer(trace, load, piece):
        return is_a_swap or (earlier.how.is_byte_order and _was_put_in_a_buffer(trace, piece))
    is_for_the_wire = _TO_THE_WIRE.search(source_of(earlier.run.trace, earlier.blamed))
    return is_a_swap and bool(is_for_the_wire) and "local" not in trace.site(load).notes


def are_written_alike(run: Run, ours: Piece, theirs: Piece) -> bool:
    """For bytes that agree. True if each run stored them by its own code in a write_le16()."""
    trace, own, other = run.trace, ours.writer, theirs.writer
    if own is None or other is None or ours.copies or run.other.partner(other) is not None:
        return False
    is_a_byte = trace.kind(own) == SiteKind.STORE and trace.size(own) == 1
    return is_a_byte and run.partner(own) is None and names_an_order(trace.function(own))


def native_read(run: Run, swap: Sequence[int], earlier: Sequence[int]) -> tuple[int, Piece] | None:
    """Among the `earlier` events that feed a swap, a read of a number that was left unconverted."""
    trace, results = run.trace, [run.trace.values[each] for each in swap]
    for load in (each for each in earlier if trace.kind(each) == SiteKind.LOAD):
        value, size = trace.values[load], trace.size(load)
        if is_reversed(value, value, size) or not any(is_reversed(value, r, size) for r in results):
            continue
        piece = run.memory.read_by(load)[0]
        if piece.writer is None or not reads_a_buffer(trace, load, piece):
            continue
        is_stored = trace.kind(piece.writer) == SiteKind.STORE and trace.size(piece.writer) == size
        if run.match(piece.writer if is_stored else load) == Match.SAME:
            return load, piece
    return None


def converted_neighbour(run: Run, load: int, piece: Piece) -> int | None:
    """A store by which another function converted the number beside this one, after their copy."""
    trace = run.trace
    if not piece.copies:
        return None
    frames = trace.frame_of[load], trace.frame_of[piece.copies[0]]
    stores = stores_beside(run, trace.addresses[load], trace.size(load), load)
    later = (e for e in stores if e > piece.copies[0] and trace.frame_of[e] not in frames)
    return next((each for each in later if swaps_in_place(run, each)), None)


def stores_beside(run: Run, address: int, size: int, before: int) -> list[int]:
    """Those that last wrote just below and just above these bytes."""
    places = address - 1, address + size
    writers = (run.memory.pieces(place, 1, before)[0].writer for place in places)
    return [e for e in writers if e is not None and run.trace.kind(e) == SiteKind.STORE]


def swaps_in_place(run: Run, store: int) -> bool:
    """True for such a store as `header->size = from_le32(header->size)`, where that swaps."""
    trace = run.trace
    if "local" in trace.site(store).notes:
        return False
    if trace.size(store) == 1:
        return run.partner(store) is None
    loads = (each for each in trace.earlier_in_frame(store) if trace.kind(each) == SiteKind.LOAD)
    old = next((each for each in loads if trace.addresses[each] == trace.addresses[store]), None)
    if old is None:
        return False
    return is_reversed(trace.values[old], trace.values[store], trace.size(store))


def left_out(run: Run, access: int, neighbour: int) -> Origin:
    """A list of fields lacks one. A loop may stop short, or may have been given the wrong count."""
    trace = run.trace
    others = trace.rest_of_frame(trace.frame_of[neighbour])
    is_in_a_loop = (trace.site_array[others] == trace.site_of[neighbour]).sum() > 1
    is_a_field = not is_in_a_loop and trace.size(neighbour) > 1
    call = trace.frame_of[neighbour] - 1
    has_a_count = trace.kind(call) == SiteKind.CALL and len(trace.arguments(call)) > 1
    rival = None if is_a_field and not has_a_count else access
    shown = access if trace.kind(access) == SiteKind.LOAD else None
    return Origin(How.LEFT_OUT, run, neighbour, shown, rival=rival)


def part_of_a_union(run: Run, load: int) -> Origin | None:
    """For a union that was passed by value, which each ABI does in a way that no event shows.

    Its number is known by its value: a store that agrees, of which each run has read its own part.
    """
    trace = run.trace
    if "union" not in trace.site(load).notes:
        return None
    for store in range(load, max(load - _EVENTS_SINCE_A_UNION_WAS_SET, 0), -1):
        if "union" in trace.site(store).notes and reads_a_part_of(run, load, store):
            return Origin(How.NUMBER_AS_BYTES, run, load, load, writer=store)
    return None


def reads_a_part_of(run: Run, load: int, store: int) -> bool:
    """True if each run reads what lies at one offset of a wider number, in its own byte order."""
    trace, theirs, size = run.trace, run.other.trace, run.trace.size(load)
    if trace.kind(store) != SiteKind.STORE or trace.site(store).bits <= 8 * size:
        return False
    partner = run.partner(load)
    if partner is None or run.match(store) != Match.SAME:
        return False
    parts = [
        side.values[event].to_bytes(size, side.target.byteorder)
        for side, event in ((trace, load), (theirs, partner))
    ]
    ours, other = (
        trace.values[store].to_bytes(trace.size(store), side.target.byteorder)
        for side in (trace, theirs)
    )
    places = range(0, len(ours), size)
    return any([ours[at : at + size], other[at : at + size]] == parts for at in places)


def takes_a_converted_number_apart(run: Run, load: int, piece: Piece) -> bool:
    """True if this CPU alone converted a number in place, and the load then reads one byte of it.

    The conversion may be needless, or the reader may not know of it. The traces cannot tell.
    """
    trace, writer = run.trace, piece.writer
    if (
        writer is None
        or trace.kind(writer) != SiteKind.STORE
        or "local" in trace.site(writer).notes
    ):
        return False
    if trace.size(writer) <= trace.size(load) or run.partner(writer) is not None:
        return False
    if not run.orders_differ:
        return False
    earlier = (e for e in trace.earlier_in_frame(writer) if trace.kind(e) == SiteKind.LOAD)
    return any(trace.addresses[each] == trace.addresses[writer] for each in earlier)


def joined_from_parts(run: Run, own_code: Sequence[int]) -> Origin | None:
    """Code for one CPU may read a number that both runs have filled in parts, through a cast.

    Its input then already differs, though the other run has no such read to compare.
    """
    trace = run.trace
    for load in (each for each in own_code if trace.kind(each) == SiteKind.LOAD):
        piece = run.memory.read_by(load)[0]
        writer = piece.writer
        if writer is None or piece.copies or trace.kind(writer) != SiteKind.STORE:
            continue
        is_a_part = 1 < trace.size(writer) < trace.size(load) and casts_a_pointer(trace, writer)
        if is_a_part and run.match(writer) == Match.SAME:
            return Origin(How.BYTES_AS_NUMBER, run, writer, None)
    return None


def fails_to_swap(origin: Origin, wrong: Run) -> bool:
    """True if the statement reads a number that a swap would make right, and gives something else.

    A correct swap of fewer bytes does not count, since that is only the wrong one to use.
    """
    trace, shown = wrong.trace, origin.shown
    partner = None if shown is None else wrong.partner(shown)
    if origin.run is not wrong or shown is None or partner is None:
        return False
    size, result, wanted = trace.size(shown), trace.values[shown], wrong.other.trace.values[partner]
    loads = (e for e in trace.on_its_line(origin.blamed) if trace.kind(e) == SiteKind.LOAD)
    given = next(
        (trace.values[e] for e in loads if is_reversed(trace.values[e], wanted, size)), None
    )
    if given is None or given in (result, wanted):
        return False
    return not any(is_reversed(given % 256**part, result, part) for part in (2, 4))


def is_swapped_at_once(run: Run, event: int) -> bool:
    """True if this run goes on to make the other's value of it, as a correct reader does."""
    partner, trace = run.partner(event), run.trace
    if partner is None:
        return False
    wanted = run.other.trace.values[partner]
    following = trace.value_array[event + 1 : event + _EVENTS_OF_A_SWAP].tolist()
    return is_reversed(trace.values[event], wanted, trace.size(event)) and wanted in following
