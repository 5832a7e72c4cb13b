"""Who wrote the bytes that an event of a trace reads."""

import math
import re
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_RESULT = -1
_LIBRARY_WRITES = {
    "fread": (0, (1, 2)),
    "fgets": (0, (1,)),
    "read": (1, (2,)),
    "pread": (1, (2,)),
    "recv": (1, (2,)),
    "strncpy": (0, (2,)),
    "sprintf": (0, (_RESULT,)),
    "snprintf": (0, (_RESULT,)),
    "vsnprintf": (0, (_RESULT,)),
    "malloc": (_RESULT, (0,)),
    "calloc": (_RESULT, (0, 1)),
    "realloc": (_RESULT, (1,)),
}
"""Which argument says where each writes, and which ones multiply to the length."""
_ONLY_READS = re.compile(
    r"(v?f?printf|f?puts|fwrite|write|free|memcmp|memchr|str(n?(case)?cmp|n?len|r?chr|str))"
)
_FURTHEST_LIBRARY_WRITE = 4096
_MOST_LIBRARY_CALLS = 300_000
_MOST_PIECES = 64
_MOST_COPIES = 16


class Piece(NamedTuple):
    """Adjacent bytes that have one history."""

    start: int
    """From the start of the bytes that were asked for."""
    size: int
    writer: int | None
    """A STORE or FILL, or the RESULT of a library's function. None if no event wrote them."""
    address: int
    """Where the writer put them."""
    copies: tuple[int, ...]
    """Those that brought them here, the latest first."""
    first_bytes: bytes = b""
    """What the earliest copy saw of them."""


class Memory:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        kinds = trace.kind_array
        events = np.flatnonzero(
            (kinds == SiteKind.STORE) | (kinds == SiteKind.COPY) | (kinds == SiteKind.FILL)
        )
        by_site = np.array([trace.size_at(site) for site in trace.sites], np.uint64)
        is_store = kinds[events] == SiteKind.STORE
        sizes = np.where(is_store, by_site[trace.site_array[events]], trace.value_array[events])
        others = np.array(self._library_writes(), np.uint64).reshape(-1, 3)
        every = np.concatenate([events, others[:, 0].astype(events.dtype)])
        order = np.argsort(trace.times[every], kind="stable")
        self._events = every[order]
        self._times = trace.times[self._events]
        self._starts = np.concatenate([trace.address_array[events], others[:, 1]])[order]
        self._ends = self._starts + np.concatenate([sizes, others[:, 2]])[order]

    def _library_writes(self) -> list[tuple[int, int, int]]:
        trace, writes = self._trace, []
        calls = trace.calls_of(re.compile("|".join(_LIBRARY_WRITES)), range(len(trace)))
        for call in calls[:_MOST_LIBRARY_CALLS]:
            place, factors = _LIBRARY_WRITES[trace.site(call).name]
            events = [*trace.arguments(call), call + 1]
            if trace.kind(call + 1) == SiteKind.RESULT and len(events) > max(place, *factors) + 1:
                size = math.prod(trace.values[events[at]] + (at == _RESULT) for at in factors)
                if "snprintf" in trace.site(call).name:
                    size = min(size, trace.values[events[1]])
                if trace.values[events[place]] and size < 1 << 31:
                    writes.append((call + 1, trace.values[events[place]], size))
        return writes

    def _last_write(self, address: int, size: int, before: int) -> int | None:
        """Its place among the writes. Most are near, so the search starts small."""
        time = int(self._trace.times[before - 1])
        first, end = self._times.searchsorted([time >> 32 << 32, time + 1])
        window = 128
        while end > first:
            start = max(first, end - window)
            hits = (self._starts[start:end] < address + size) & (self._ends[start:end] > address)
            if len(found := hits.nonzero()[0]):
                return int(start + found[-1])
            end, window = start, window * 8
        return None

    def pieces(self, address: int, size: int, before: int) -> list[Piece]:
        """In the order of their addresses. A long history is cut short."""
        trace, found = self._trace, list[Piece]()
        waiting = [(Piece(0, size, None, address, ()), before)]
        while waiting and len(found) < _MOST_PIECES:
            piece, before = waiting.pop()
            at = self._last_write(piece.address, piece.size, before)
            if at is None:
                found.append(piece)
                continue
            start, event = int(self._starts[at]), int(self._events[at])
            low = max(start - piece.address, 0)
            high = min(int(self._ends[at]) - piece.address, piece.size)
            if low > 0 or high < piece.size:
                parts = [(high, piece.size), (low, high), (0, low)]
                waiting += [(_part(piece, *part), before) for part in parts if part[0] < part[1]]
            elif self._is_stale(event, before) or (
                piece.copies and self._was_replaced(piece, event)
            ):
                found.append(piece)
            elif trace.kind(event) == SiteKind.COPY and len(piece.copies) < _MOST_COPIES:
                offset = piece.address - start
                seen = trace.values[event - 1].to_bytes(8, "little")[offset : offset + piece.size]
                source = trace.addresses[event - 1] + offset
                copies = (*piece.copies, event)
                waiting.append((Piece(piece.start, piece.size, None, source, copies, seen), event))
            elif trace.kind(event) == SiteKind.RESULT and trace.site(event).name == "realloc":
                old = trace.values[trace.arguments(event - 1)[0]]
                waiting.append((piece._replace(address=piece.address - start + old), event))
            else:
                found.append(piece._replace(writer=event))
        return found

    def _was_replaced(self, piece: Piece, write: int) -> bool:
        """True if a copy saw other bytes than this wrote, as when another device's have come."""
        trace, offset = self._trace, piece.address - self._trace.addresses[write]
        written = self.content([piece._replace(start=0, writer=write, first_bytes=b"")], piece.size)
        if trace.kind(write) == SiteKind.COPY:
            written = list(trace.values[write - 1].to_bytes(8, "little")[offset:])
        pairs = zip(written, piece.first_bytes, strict=False)
        return any(byte not in (None, seen) for byte, seen in pairs)

    def _is_stale(self, write: int, reader: int) -> bool:
        """True for a write to a variable of a call that has since returned."""
        trace = self._trace
        if "local" not in trace.site(write).notes:
            return False
        end = trace.end_of(trace.frame_of[write])
        is_over = trace.times[end] <= trace.times[reader - 1]
        return bool(is_over) and trace.kind(end) == SiteKind.RETURN

    def content(self, pieces: list[Piece], size: int) -> list[int | None]:
        """Each byte's value, where the trace tells it."""
        trace, content = self._trace, list[int | None]([None] * size)
        for piece in pieces:
            known = piece.first_bytes
            if (
                piece.writer is not None
                and (site := trace.site(piece.writer)).kind == SiteKind.STORE
            ):
                known = b""
                if site.bits > 0 and "long double" not in site.notes:
                    value = trace.values[piece.writer]
                    whole = value.to_bytes(trace.size(piece.writer), trace.target.byteorder)
                    known = whole[piece.address - trace.addresses[piece.writer] :][: piece.size]
            content[piece.start : piece.start + len(known)] = known
        return content

    def read_by(self, load: int) -> list[Piece]:
        """What a LOAD got. If that is not what the run had put there, a library has written it."""
        trace, size = self._trace, self._trace.size(load)
        pieces, site = self.pieces(trace.addresses[load], size, load), trace.site(load)
        overwritten = False
        if site.bits > 0 and "long double" not in site.notes:
            loaded = trace.values[load].to_bytes(size, trace.target.byteorder)
            pairs = zip(self.content(pieces, size), loaded, strict=True)
            overwritten = any(known not in (None, actual) for known, actual in pairs)
        if overwritten:
            writer = self.library_writer(trace.addresses[load], load)
            return [Piece(0, size, writer, trace.addresses[load], ())]
        return [self.with_library_writer(piece, load) for piece in pieces]

    def is_shared(self, load: int) -> bool:
        """True if another thread writes its first byte, which may be at any time."""
        trace, address = self._trace, self._trace.addresses[load]
        if len(trace.streams) == 1 or "local" in trace.site(load).notes:
            return False
        own = trace.stream(load)
        hits = (self._starts <= address) & (self._ends > address)
        hits &= (self._events < own.start) | (self._events >= own.stop)
        return bool(hits.any())

    def with_library_writer(self, piece: Piece, reader: int) -> Piece:
        if piece.writer is not None and self._trace.site(piece.writer).name != "malloc":
            return piece
        writer = self.library_writer(piece.address, piece.copies[-1] if piece.copies else reader)
        is_later = writer is not None and writer > (piece.writer or 0)
        return piece._replace(writer=writer) if is_later else piece

    def library_writer(self, address: int, before: int) -> int | None:
        """The RESULT of the last library's function that had a pointer to there, or just before."""
        results, pointers = self._library_pointers
        is_near = (pointers <= address) & (pointers + _FURTHEST_LIBRARY_WRITE > address)
        is_near &= (results < before) & (results >= self._trace.stream(before - 1).start)
        if not is_near.any():
            return None
        return int(results[is_near & (pointers == pointers[is_near].max())].max())

    @cached_property
    def _library_pointers(self) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """Each pointer that a library was given or gave, with the RESULT of that call."""
        trace = self._trace
        to_result = [-1] * len(trace.sites)
        for number, site in enumerate(trace.sites):
            is_known = site.name in _LIBRARY_WRITES or site.name.startswith("crossrig_")
            if site.kind == SiteKind.CALL and not is_known and not _ONLY_READS.fullmatch(site.name):
                for at in range(number - len(site.inputs), number + 2):
                    if trace.sites[at].bits == POINTER:
                        to_result[at] = number + 1 - at
        distances = trace.by_site(to_result, np.int16)
        events = np.flatnonzero(distances >= 0)
        results = np.minimum(events + distances[events], len(trace) - 1)
        is_library = trace.kind_array[results] == SiteKind.RESULT
        is_library &= trace.kind_array[results - 1] == SiteKind.CALL
        return results[is_library], trace.value_array[events[is_library]]


def _part(piece: Piece, low: int, high: int) -> Piece:
    return piece._replace(
        start=piece.start + low,
        size=high - low,
        address=piece.address + low,
        first_bytes=piece.first_bytes[low:high],
    )
