"""Which call wrote the bytes that a run reads back from a file.

A trace does not hold the names of files. So this follows the position in each open one, and takes
the latest write that covered the same position, unless that is known to have had other bytes.
"""

import math
import re
from functools import cached_property
from typing import NamedTuple

from crossrig.diagnosis.traces.memory import Memory, Piece
from crossrig.diagnosis.traces.trace import Trace, signed
from crossrig.toolchain.rewriting.sites import SiteKind

_RESULT = -1
_SEEK_SET, _SEEK_CUR, _SEEK_END = 0, 1, 2
_MOST_CALLS = 100_000


class _Transfer(NamedTuple):
    """The numbers of a function's arguments."""

    file: int
    buffer: int | None
    factors: tuple[int, ...]
    """Those that multiply to the number of bytes."""


_READS = {
    "fread": _Transfer(3, 0, (1, _RESULT)),
    "read": _Transfer(0, 1, (_RESULT,)),
    "fgetc": _Transfer(0, None, ()),
    "getc": _Transfer(0, None, ()),
}
_WRITES = {
    "fwrite": _Transfer(3, 0, (1, _RESULT)),
    "write": _Transfer(0, 1, (_RESULT,)),
    "fputc": _Transfer(1, None, ()),
    "putc": _Transfer(1, None, ()),
    "fprintf": _Transfer(0, None, (_RESULT,)),
}
_OPENS = "fopen", "open", "tmpfile", "mkstemp"
_SEEKS = "fseek", "fseeko", "lseek"
_FOLLOWED = re.compile(f"({'|'.join([*_READS, *_WRITES, *_OPENS, *_SEEKS, 'rewind'])})(64)?")


class _Span(NamedTuple):
    call: int
    buffer: int | None
    """The event of that argument."""
    position: int
    size: int


class WrittenBytes(NamedTuple):
    call: int
    buffer: int
    """The event of the argument that points to them."""
    offset: int
    size: int


class Files:
    def __init__(self, trace: Trace, memory: Memory) -> None:
        self._trace, self._memory = trace, memory

    def source_of(self, piece: Piece) -> WrittenBytes | None:
        """For bytes that a library's function put in memory."""
        trace, (reads, writes) = self._trace, self._spans
        read = reads.get(piece.writer - 1) if piece.writer else None
        if read is None or read.buffer is None:
            return None
        position = read.position + piece.address - trace.values[read.buffer]
        for write in reversed(writes):
            offset = position - write.position
            if write.call > read.call or write.buffer is None or not 0 <= offset < write.size:
                continue
            found = WrittenBytes(
                write.call, write.buffer, offset, min(piece.size, write.size - offset)
            )
            if self._may_hold(found, piece.first_bytes):
                return found
        return None

    def _may_hold(self, written: WrittenBytes, seen: bytes) -> bool:
        memory, address = self._memory, self._trace.values[written.buffer] + written.offset
        content = memory.content(memory.pieces(address, written.size, written.call), written.size)
        return all(byte in (None, other) for byte, other in zip(content, seen, strict=False))

    @cached_property
    def _spans(self) -> tuple[dict[int, _Span], list[_Span]]:
        """The reads by their calls, and the writes."""
        trace, reads, writes = self._trace, dict[int, _Span](), list[_Span]()
        positions: dict[int, int] = {}
        end = 0
        for call in trace.calls_of(_FOLLOWED, range(len(trace)))[:_MOST_CALLS]:
            if trace.kind(call + 1) != SiteKind.RESULT:  # It is the user's own function.
                continue
            name = trace.site(call).name.removesuffix("64")
            events = [*trace.arguments(call), call + 1]
            values = [trace.values[each] for each in events]
            if name in _OPENS:
                positions[values[_RESULT]] = 0
            elif name == "rewind":
                positions[values[0]] = 0
            elif name in _SEEKS:
                bases = {_SEEK_SET: 0, _SEEK_CUR: positions.get(values[0], 0), _SEEK_END: end}
                step = signed(values[1], trace.site(events[1]).bits)
                positions[values[0]] = bases.get(values[2], 0) + step
            else:
                transfer = _READS.get(name) or _WRITES[name]
                file = values[transfer.file]
                size = math.prod(values[at] for at in transfer.factors)
                if file not in positions or size >> 31:  # It is standard output, or it failed.
                    continue
                buffer = None if transfer.buffer is None else events[transfer.buffer]
                span = _Span(call, buffer, positions[file], size)
                positions[file] += size
                if name in _READS:
                    reads[call] = span
                else:
                    writes.append(span)
                    end = max(end, positions[file])
        return reads, writes
