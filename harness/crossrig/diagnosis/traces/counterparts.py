"""Compares the bytes that a run's own code reads with those that the other run has in their place.

Such a read has no partner. But both runs had the write of those bytes, or the pointer that led to
them, and the same distance from that gives the other run's address.

If the bytes there agree, the fault is in this code and not in what wrote them. If they differ, it
is the other way round.
"""

from typing import NamedTuple

from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.memory import Piece
from crossrig.diagnosis.traces.pointers import history_of
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_LONGEST_HISTORY = 20_000
_EVENTS_TO_A_PARTNER = 8
_FURTHEST = 1 << 26


class Counterpart(NamedTuple):
    load: int
    ours: list[Piece]
    theirs: list[Piece]
    agrees: bool


def of_load(run: Run, load: int) -> Counterpart | None:
    """None if this code wrote the bytes itself, or if the traces do not tell those of both runs."""
    trace, size = run.trace, run.trace.size(load)
    if trace.kind(load) != SiteKind.LOAD or trace.site(load).bits <= 0:
        return None
    ours = run.memory.read_by(load)
    writes = [piece.copies[0] if piece.copies else piece.writer for piece in ours]
    known = [each for each in writes if each is not None]
    if len(known) < len(writes) or (place := _their_place(run, load, known)) is None:
        return None
    theirs = run.other.memory.pieces(place[0], size, place[1])
    content = run.other.memory.content(theirs, size)
    if None in content:
        return None
    loaded = list(trace.values[load].to_bytes(size, trace.target.byteorder))
    return Counterpart(load, ours, theirs, content == loaded)


def _their_place(run: Run, load: int, writes: list[int]) -> tuple[int, int] | None:
    """The other run's address, and the event before which to look there."""
    trace, at = run.trace, int(run.paired.searchsorted(load))
    if not at:
        return None
    last = max(writes, key=lambda each: trace.times[each])
    partner, their_time = run.partner(last), int(run.other.paired[at - 1]) + 1
    if partner is not None and trace.kind(last) != SiteKind.RESULT:
        offset = trace.addresses[load] - trace.addresses[last]
        is_later = run.other.trace.times[partner] > run.other.trace.times[their_time - 1]
        return run.other.trace.addresses[partner] + offset, partner + 1 if is_later else their_time
    if trace.times[last] > trace.times[run.paired[at - 1]]:
        return None
    address = _by_its_pointer(run, load)
    return None if address is None else (address, their_time)


def _by_its_pointer(run: Run, load: int) -> int | None:
    trace = run.trace
    for event in history_of(trace, run.memory, load, _LONGEST_HISTORY):
        if trace.site(event).bits == POINTER and (partner := run.partner(event)) is not None:
            offset = trace.addresses[load] - trace.values[event]
            address = run.other.trace.values[partner] + offset
            return address if abs(offset) < _FURTHEST and address > 0 else None
    return None


def decodes_soundly(run: Run, event: int, read: list[Counterpart]) -> bool:
    """True if both runs make a number of their own bytes in the same order, as load_le32() does.

    `event` has that number, and `read` is of the bytes that this run took singly for it.
    """
    trace = run.trace
    following = range(event, min(event + _EVENTS_TO_A_PARTNER, len(trace)))
    takers = (each for each in following if trace.values[each] == trace.values[event])
    partner = next(filter(None, map(run.partner, takers)), None)
    read = sorted(read, key=lambda each: trace.addresses[each.load])
    if partner is None or len(read) < 2 or any(trace.size(each.load) != 1 for each in read):
        return False
    ours = bytes(trace.values[each.load] for each in read)
    theirs = bytes(run.other.memory.content(each.theirs, 1)[0] or 0 for each in read)
    numbers = trace.values[event], run.other.trace.values[partner]
    return any(
        numbers == (int.from_bytes(ours, order), int.from_bytes(theirs, order))
        for order in ("little", "big")
    )
