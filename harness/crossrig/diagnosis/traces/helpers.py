"""Tells what a small function is for: by what it did in a run, and by what its name promises."""

import re
from collections.abc import Iterable

from crossrig.diagnosis.location import source_lines
from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_AN_ORDER = re.compile(
    r"(h?to|from|read|write|load|store|get|put|u|w)?[lb]e(toh)?|little|big|network|hton\w*|ntoh\w*"
)
_SWAPS = re.compile(r"(?i)swap|reverse")
_ACCESSES = re.compile(r"(?i)read|write|load|store|get|put|fetch|peek")
_CONVERSION = r"(?i:swap\w*|[lb]e\d*_?to\w+|ntoh\w+|from_?[lb]e\w*)"
_CALLED = re.compile(r"([\w:]+)\s*\(")
_EVENTS_OF_A_HELPER = 16
_LINES_OF_A_HELPER = 3


def names_an_order(function: str) -> bool:
    """True for read_le32, fromBigEndian and ntohl, but not for swap32 or table."""
    return any(_AN_ORDER.fullmatch(word.lower()) for word in _WORDS.findall(function))


def is_reversed(first: int, second: int, size: int) -> bool:
    if size < 2 or max(first, second) >> 8 * size:
        return False
    return first.to_bytes(size, "big") == second.to_bytes(size, "little")


def call_of(trace: Trace, event: int) -> int | None:
    """The user's statement that called the event's function."""
    call = trace.frame_of[event] - 1
    return call if trace.kind(call) == SiteKind.CALL and trace.is_users(call) else None


def argument_and_result(trace: Trace, frame: int) -> tuple[int, int] | None:
    """For a function from one number to another of the same width."""
    end = trace.end_of(frame)
    if trace.kind(end) != SiteKind.RETURN or trace.kind(frame - 1) != SiteKind.CALL:
        return None
    given = trace.arguments(frame - 1)
    if len(given) != 1 or not trace.site(given[0]).bits == trace.site(end).bits > 8:
        return None
    return trace.values[given[0]], trace.values[end]


def swaps(trace: Trace, frame: int) -> bool:
    """True if it returned its argument with the bytes reversed."""
    values = argument_and_result(trace, frame)
    return values is not None and is_reversed(*values, trace.size(trace.end_of(frame)))


def hands_back(trace: Trace, frame: int) -> bool:
    """True if it returned its argument, and computed nothing."""
    values = argument_and_result(trace, frame)
    if values is None or values[0] != values[1]:
        return False
    return not any("computed" in trace.site(e).notes for e in trace.rest_of_frame(frame).tolist())


def is_a_conversion(trace: Trace, frame: int) -> bool:
    """True if it did what a conversion of byte order does on one CPU or another."""
    return swaps(trace, frame) or hands_back(trace, frame)


def converts_soundly(run: Run, frame: int) -> bool:
    """True if one of the two runs swaps in this call, and the other leaves the number as it is."""
    ours, theirs, partner = run.trace, run.other.trace, run.partner(frame)
    if partner is None or not (is_a_conversion(ours, frame) and is_a_conversion(theirs, partner)):
        return False
    is_one_way = swaps(ours, frame) and hands_back(theirs, partner)
    return is_one_way or (hands_back(ours, frame) and swaps(theirs, partner))


def swapped_place(trace: Trace, frame: int) -> int | None:
    """The pointer of such a call as swap_words(words, count), which treats all its data alike."""
    call = call_of(trace, frame)
    if call is None or not _SWAPS.search(trace.function(frame)):
        return None
    pointers = [each for each in trace.arguments(call) if trace.site(each).bits == POINTER]
    sites = map(trace.site, trace.rest_of_frame(frame).tolist())
    stores = (site for site in sites if site.kind == SiteKind.STORE and "local" not in site.notes)
    is_uniform = len({site.line for site in stores if site.bits != 8}) <= 1
    return trace.values[pointers[0]] if len(pointers) == 1 and is_uniform else None


def names_a_conversion(statement: str) -> bool:
    return any(_SWAPS.search(name) or names_an_order(name) for name in _CALLED.findall(statement))


def is_a_broken_swap(trace: Trace, frame: int) -> bool:
    """True if its name promises the bytes reversed, and it returned something else."""
    promises = _SWAPS.search(trace.function(frame))
    return bool(promises and argument_and_result(trace, frame)) and not is_a_conversion(
        trace, frame
    )


def is_small(trace: Trace, frame: int) -> bool:
    events = trace.earlier_in_frame(trace.end_of(frame))
    return len({trace.site(each).line for each in events}) <= _LINES_OF_A_HELPER


def raw_access_bits(trace: Trace, frame: int) -> int:
    """The width of the number, for such a helper as read32() or write32(). Otherwise 0.

    It moves one number between its caller and memory, and neither computes nor promises an order.
    """
    events = range(frame + 1, trace.end_of(frame))
    if len(events) > _EVENTS_OF_A_HELPER or call_of(trace, frame) is None:
        return 0
    sites = [trace.site(each) for each in (*events, events.stop)]
    if any(site.kind <= SiteKind.BRANCH or "computed" in site.notes for site in sites):
        return 0
    if sites[-1].kind != SiteKind.RETURN or names_an_order(trace.function(frame)):
        return 0
    given = [trace.site(each).bits for each in trace.arguments(frame - 1)]
    if POINTER not in given:
        return 0
    return sites[-1].bits if sites[-1].bits > 0 else max([0, *given])


def widths_with_an_order(helper: str, files: Iterable[str], bits: int) -> set[int]:
    """For a raw helper of that width, the widths for which these files also have a portable way."""
    converted = re.compile(rf"{_CONVERSION}\s*\(\s*{re.escape(helper)}\s*\(")
    text = "\n".join(line for file in files for line in source_lines(file))
    widths = {bits} if converted.search(text) else set()
    for name in set(_CALLED.findall(text)):
        if _ACCESSES.search(name) and names_an_order(name):
            stated = re.findall(r"16|32|64", _ACCESSES.split(name)[-1]) or [str(bits)]
            widths.add(int(stated[0]))
    return widths
