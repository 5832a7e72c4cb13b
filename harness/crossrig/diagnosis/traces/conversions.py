"""Tells a correct conversion of byte order from the statement that lacks one.

In a sound program numbers agree between two CPUs, and so do the bytes of a file or a packet. The
value between a swap and its copy to or from those bytes differs, and is meant to. So where one side
of a round trip forgets to convert, the first value that differs is on the side that is right.
The buffer between them decides: if its bytes agree the reader is wrong, and otherwise the writer.
"""

import re
from collections.abc import Sequence

from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.memory import Piece
from crossrig.diagnosis.traces.origins import (
    How,
    Origin,
    casts_a_pointer,
    is_reversed,
    source_of,
)
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import SiteKind

_TO_THE_WIRE = re.compile(r"(?i)hto(n|[lb]e)|cpu_to_|host_?to")
_EVENTS_OF_A_SWAP = 60


def reads_a_buffer(trace: Trace, load: int, piece: Piece) -> bool:
    """True for `memcpy(&count, at, 4)` and `*(uint32_t *)at`, but not for a variable's own bits."""
    writer = piece.writer
    if writer is not None and trace.kind(writer) == SiteKind.RESULT:
        return trace.site(writer).name.removesuffix("64").endswith(("read", "recv"))
    is_a_variable = writer is not None and "local" in trace.site(writer).notes
    if is_a_variable and len(piece.copies) < 2 and trace.size(writer or 0) == trace.size(load):
        return False
    if piece.copies:
        return trace.size(piece.copies[0]) == trace.size(load)
    return casts_a_pointer(trace, load)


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
    is_a_swap = earlier.how in (How.OWN_CODE, How.LIBRARY)
    if reads_a_buffer(trace, load, piece):
        return is_a_swap or (earlier.how.is_byte_order and _was_put_in_a_buffer(trace, piece))
    is_for_the_wire = _TO_THE_WIRE.search(source_of(earlier.run.trace, earlier.blamed))
    return is_a_swap and bool(is_for_the_wire) and "local" not in trace.site(load).notes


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


def is_left_by_a_swap(run: Run, load: int, piece: Piece) -> bool:
    """True if another function, with code for this CPU alone, converted the element before.

    Its loop may stop short, or it may have been given the wrong count. The traces cannot tell.
    """
    trace, size = run.trace, run.trace.size(load)
    writer = run.memory.pieces(trace.addresses[load] - size, size, load)[0].writer
    if not piece.copies or writer is None or trace.kind(writer) != SiteKind.STORE:
        return False
    frames = trace.frame_of[load], trace.frame_of[piece.copies[0]]
    is_apart = writer > piece.copies[0] and trace.frame_of[writer] not in frames
    return is_apart and run.partner(writer) is None and "local" not in trace.site(writer).notes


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


def is_swapped_at_once(run: Run, event: int) -> bool:
    """True if this run goes on to make the other's value of it, as a correct reader does."""
    partner, trace = run.partner(event), run.trace
    if partner is None:
        return False
    wanted = run.other.trace.values[partner]
    following = trace.value_array[event + 1 : event + _EVENTS_OF_A_SWAP].tolist()
    return is_reversed(trace.values[event], wanted, trace.size(event)) and wanted in following
