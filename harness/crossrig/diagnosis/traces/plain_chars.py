"""Finds the declaration that keeps a negative number in a plain `char`.

The runs first differ where the byte is widened. For text that is the fault. But where the byte is
meant as a number, such as -1 for "none", every use of it is right and its type is not.
"""

import re

from crossrig.diagnosis.location import source_lines
from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.pointers import source_of
from crossrig.diagnosis.traces.trace import Trace, signed
from crossrig.toolchain.rewriting.sites import SiteKind

_NEGATIVE = re.compile(r"(^|[=,{(?:]|return)\s*-\s*\d|\bEOF\b")
_LONGEST_WAY = 40
_LINES_OF_A_TABLE = 4


def to_the_declaration(origin: Origin) -> Origin:
    run, trace = origin.run, origin.run.trace
    way = _way_of_the_byte(run, origin.blamed) if widens_differently(run, origin.blamed) else []
    if not way:
        return origin
    moved = origin._replace(how=How.PLAIN_CHAR)
    for event in way:
        if place := trace.noted_place(event, "typedef"):
            return moved._replace(declaration=place)
    first = way[-1]
    if (place := trace.noted_place(first, "table")) and _has_negative_numbers(*place):
        return moved._replace(declaration=place)
    if _makes_a_number(trace, first) and not trace.is_test(first):
        if trace.kind(first) == SiteKind.RETURN or trace.site(first).name == "retval":
            return moved._replace(blamed=trace.frame_of[first])
        if len(way) > 1 and "local" in trace.site(first).notes:
            if place := trace.noted_place(way[-2], "declared"):
                return moved._replace(blamed=first, declaration=place, is_local=True)
        elif len(way) > 1 and (place := trace.noted_place(way[-2], "declared")):
            return moved._replace(declaration=place)
    if not _has_a_sign_in_the_right_run(origin) and (place := _taker_of_unsigned(trace, way)):
        return moved._replace(declaration=place, is_local=True)
    if _has_a_sign_in_the_right_run(origin) and (place := _field_of(trace, way)):
        return moved._replace(declaration=place)  # Only a number needs the sign that it lacks.
    returns = [each for each in way if trace.kind(each) == SiteKind.RETURN]
    is_made = trace.kind(first) != SiteKind.LOAD and _has_a_sign_in_the_right_run(origin)
    if (is_made or trace.is_test(origin.blamed)) and returns and trace.is_library(returns[0]):
        return moved._replace(blamed=trace.frame_of[returns[0]])
    made = next(filter(trace.is_library, way), None)
    if trace.is_test(origin.blamed) and made is not None:
        return _out_of_a_test(origin, way, made)
    return origin


def _out_of_a_test(origin: Origin, way: list[int], made: int) -> Origin:
    """A test reads a byte that the library made. The type may be the choice of either."""
    trace = origin.run.trace
    if _has_a_sign_in_the_right_run(origin):
        for event in way:
            place = trace.noted_place(event, "declared") or trace.noted_place(event, "table")
            if place and not trace.is_test_file(place[0]):
                return origin._replace(how=How.PLAIN_CHAR, declaration=place)
    return origin._replace(rival=made)


def _has_a_sign_in_the_right_run(origin: Origin) -> bool:
    """The right run may be the same CPU with -fsigned-char, so its target does not tell."""
    partner = origin.run.partner(origin.blamed)
    return partner is not None and "sext byte" in origin.run.other.trace.site(partner).notes


def widens_differently(run: Run, event: int) -> bool:
    partner, theirs = run.partner(event), run.other.trace
    is_by_a_flag = run.trace.target == theirs.target
    has_other_sign = run.trace.target.signed_char != theirs.target.signed_char
    if partner is None or not (has_other_sign or is_by_a_flag):
        return False
    unshared = set(run.trace.site(event).notes) ^ set(theirs.site(partner).notes)
    return bool(unshared & {"sext byte", "zext byte"})


def _way_of_the_byte(run: Run, event: int) -> list[int]:
    """The events through which a byte with its top bit set came unchanged, the latest first."""
    trace, way = run.trace, list[int]()
    while len(way) < _LONGEST_WAY and not (way and "computed" in trace.site(event).notes):
        sources = trace.inputs(event)
        if trace.kind(event) == SiteKind.LOAD:
            piece = run.memory.read_by(event)[0]
            sources = [] if piece.writer is None else [piece.writer]
        sources = [e for e in sources if trace.site(e).bits == 8 and trace.values[e] >= 0x80]
        if len(sources) != 1:
            break
        event = sources[0]
        way.append(event)
    return way


def _taker_of_unsigned(trace: Trace, way: list[int]) -> tuple[str, int] | None:
    """The `char` variable or parameter that is widened, if it was given an `unsigned char`."""
    loads = [each for each in way if trace.kind(each) == SiteKind.LOAD]
    if len(loads) < 2 or "local" not in trace.site(loads[0]).notes or trace.is_test(loads[0]):
        return None
    is_unsigned = "unsigned char" in trace.site(loads[1]).notes
    return trace.noted_place(loads[0], "declared") if is_unsigned else None


def _field_of(trace: Trace, way: list[int]) -> tuple[str, int] | None:
    """The declaration of the first field or global variable that held the byte."""
    shared = (each for each in reversed(way) if "local" not in trace.site(each).notes)
    places = (trace.noted_place(each, word) for each in shared for word in ("declared", "field"))
    return next(filter(None, places), None)


def _makes_a_number(trace: Trace, event: int) -> bool:
    """True for `return -1`, and for `c = next()` where that is negative."""
    if trace.kind(event) not in (SiteKind.STORE, SiteKind.RETURN):
        return False
    sources = [each for each in trace.inputs(event) if trace.site(each).bits > 8]
    if not sources:
        return bool(_NEGATIVE.search(source_of(trace, event)))
    return any(signed(trace.values[each], trace.site(each).bits) < 0 for each in sources)


def _has_negative_numbers(file: str, line: int) -> bool:
    text = "\n".join(source_lines(file)[line - 1 : line - 1 + _LINES_OF_A_TABLE])
    return bool(re.search(r"[{,]\s*-\s*\d", text.partition(";")[0]))
