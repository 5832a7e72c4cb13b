"""Follows the pointer of an access back, to the statement that changed its type."""

import re
from collections.abc import Iterator

from crossrig.diagnosis.location import source_lines
from crossrig.diagnosis.traces.memory import Memory
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_POINTER_CAST = re.compile(
    r"\((?![\w\s]*(?:void|char|u?int8_t)\b)\s*[A-Za-z_][\w\s]*\*[\s*]*\)\s*[\w(&*]"
    r"|reinterpret_cast"
)
_LONGEST_HISTORY = 100


def source_of(trace: Trace, event: int) -> str:
    site = trace.site(event)
    return "".join(source_lines(site.file)[site.line - 1 : site.line])


def casts_a_pointer(trace: Trace, event: int) -> bool:
    """To a type that is wider than a byte."""
    is_noted = "pointer cast" in trace.site(event).notes
    return is_noted or has_a_pointer_cast(source_of(trace, event))


def has_a_pointer_cast(text: str) -> bool:
    return bool(_POINTER_CAST.search(text))


def cast_behind(trace: Trace, memory: Memory, access: int) -> int | None:
    """The latest statement that cast its pointer to a type that is wider than a byte."""
    events = filter(trace.is_users, history_of(trace, memory, access))
    return next((each for each in events if casts_a_pointer(trace, each)), None)


def where_type_is_lost(trace: Trace, memory: Memory, access: int) -> int | None:
    """For an access to bytes, the last statement that had a pointer to them as numbers."""
    events = filter(trace.is_users, history_of(trace, memory, access))
    return next((each for each in events if "typed" in trace.site(each).notes), None)


def history_of(
    trace: Trace, memory: Memory, access: int, most: int = _LONGEST_HISTORY
) -> Iterator[int]:
    """The access, and then the events through which its pointer came."""
    event, pointers = access, trace.address_inputs(access)
    for _ in range(most):
        yield event
        if event != access and trace.kind(event) == SiteKind.LOAD:
            writer = memory.pieces(trace.addresses[event], trace.size(event), event)[0].writer
            pointers = [] if writer is None else [writer]
        elif event != access:
            pointers = trace.inputs(event)
        pointers = [each for each in pointers if trace.site(each).bits == POINTER]
        if not pointers:
            return
        event = pointers[0]
