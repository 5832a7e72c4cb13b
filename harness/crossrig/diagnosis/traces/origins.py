"""What a search through two traces ends in, and which statement is then to blame.

The event at which two runs first differ is often in a helper that does just what it was told, such
as a byte swap or a copy of n bytes. The functions here move from there to the statement that chose.
"""

import enum
import re
from typing import NamedTuple

from crossrig.diagnosis.location import source_lines
from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.memory import Piece
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_POINTER_CAST = re.compile(
    r"\((?![\w\s]*(?:void|char|u?int8_t)\b)\s*[A-Za-z_][\w\s]*\*[\s*]*\)\s*[\w(&*]"
    r"|reinterpret_cast"
)
_CONVERSION = r"(?i:swap\w*|[lb]e\d*_?to\w+|ntoh\w+|from_?[lb]e\w*)"


class How(enum.Enum):
    COMPUTED = enum.auto()
    """The statement's inputs agree, and its result does not."""
    LIBRARY = enum.auto()
    """The same, of a function that is not traced."""
    BYTES_AS_NUMBER = enum.auto()
    NUMBER_AS_BYTES = enum.auto()
    COPIED = enum.auto()
    """Input goes to the output with its bytes in the same order."""
    OTHER_BYTES = enum.auto()
    """It reads memory that holds something else, though nothing that led to it differs."""
    NARROWED = enum.auto()
    """A number fits a signed `long` on one CPU, and turns negative on the other."""
    CPU_FEATURES = enum.auto()
    """It asks what the CPU can do. That is never to blame, but the code that it selects may be."""
    UNINITIALISED = enum.auto()
    SKIPPED = enum.auto()
    """A test in the code for one byte order keeps that code from running."""
    OWN_CODE = enum.auto()
    """Only one of the runs has the statement, by #if or by a test of the CPU."""

    @property
    def is_byte_order(self) -> bool:
        return self in (How.BYTES_AS_NUMBER, How.NUMBER_AS_BYTES, How.COPIED, How.SKIPPED)


class Origin(NamedTuple):
    how: How
    run: Run
    """The one whose events these are."""
    blamed: int
    shown: int | None
    """The event whose value is the evidence."""
    parting: int | None = None
    """For OWN_CODE, the branch at which the runs part, unless the preprocessor chose."""


def source_of(trace: Trace, event: int) -> str:
    site = trace.site(event)
    return "".join(source_lines(site.file)[site.line - 1 : site.line])


def casts_a_pointer(trace: Trace, event: int) -> bool:
    """To a type that is wider than a byte."""
    is_noted = "pointer cast" in trace.site(event).notes
    return is_noted or bool(_POINTER_CAST.search(source_of(trace, event)))


def is_reversed(first: int, second: int, size: int) -> bool:
    if size < 2 or max(first, second) >> 8 * size:
        return False
    return first.to_bytes(size, "big") == second.to_bytes(size, "little")


def as_seen_from(trace: Trace, event: int, frame: int) -> int | None:
    """The event itself if it is in that frame, or else that frame's call which led to it."""
    return next((each for each in trace.with_callers(event) if trace.frame_of[each] == frame), None)


def reinterpretation(run: Run, reader: int | None, size: int, piece: Piece) -> Origin | None:
    """For bytes that were written as one type and read as another. With no reader, it is output."""
    trace, writer = run.trace, piece.writer
    if writer is not None and trace.kind(writer) == SiteKind.STORE and trace.size(writer) > size:
        return Origin(How.NUMBER_AS_BYTES, run, _taker_apart(trace, reader, writer, piece), reader)
    mover = piece.copies[0] if piece.copies else writer
    if reader is None:
        if size == 1 and piece.copies:  # The output is bytes, so the first copy lost the type.
            mover = piece.copies[-1]
        how = How.COPIED if writer is None else How.BYTES_AS_NUMBER
        return None if mover is None else Origin(how, run, _chooser_of(trace, mover), None)
    if size == 1:  # The caller's own numbers.
        return Origin(How.NUMBER_AS_BYTES, run, mover if piece.copies and mover else reader, reader)
    blamed = reader
    if writer is not None and trace.kind(writer) == SiteKind.STORE and not piece.copies:
        if casts_a_pointer(trace, writer) and not casts_a_pointer(trace, reader):
            blamed = writer  # It fills the reader's number in parts.
    elif mover is not None and _fills_just_that(trace, mover, reader):
        blamed = _chooser_of(trace, mover)
        if _variable_lengths(trace, blamed):  # It still does not know the type.
            blamed = as_seen_from(trace, mover, trace.frame_of[reader]) or blamed
    elif mover is not None and (filler := _filler_of_numbers(trace, mover, reader)) is not None:
        # The bytes became numbers there. A reader in another function takes them on trust.
        blamed = reader if trace.frame_of[filler] == trace.frame_of[reader] else filler
    if _is_native_on_purpose(trace, reader):
        blamed = trace.frame_of[reader] - 1
    return Origin(How.BYTES_AS_NUMBER, run, blamed, reader)


def _is_native_on_purpose(trace: Trace, load: int) -> bool:
    """True in a helper such as read32(), if its file elsewhere converts what that returns.

    The helper is then meant to be raw, and it is the caller that has not converted.
    """
    frame = trace.frame_of[load]
    if trace.end_of(frame) != load + 1 or trace.kind(load + 1) != SiteKind.RETURN:
        return False
    is_plain = all(trace.kind(each) > SiteKind.JOIN for each in range(frame + 1, load))
    if not is_plain or trace.kind(frame - 1) != SiteKind.CALL or not trace.is_users(frame - 1):
        return False
    converted = re.compile(rf"{_CONVERSION}\s*\(\s*{re.escape(trace.function(load))}\s*\(")
    converts = any(map(converted.search, source_lines(trace.site(load).file)))
    return converts and trace.values[load] == trace.values[load + 1]


def _fills_just_that(trace: Trace, mover: int, load: int) -> bool:
    """True for memcpy(&count, ...) or fread(&count, ...), but not for the read of a whole file."""
    if trace.kind(mover) == SiteKind.COPY:
        return trace.size(mover) <= trace.size(load)
    if trace.kind(mover) != SiteKind.RESULT:
        return False
    values = [trace.values[each] for each in trace.arguments(trace.call_of(mover))]
    return trace.addresses[load] in values and trace.size(load) in values


def _filler_of_numbers(trace: Trace, mover: int, reader: int) -> int | None:
    """The statement that has a struct or an array of numbers filled as if it were mere bytes.

    None if the bytes went into a buffer, which the reader then takes for numbers.
    """
    if trace.kind(mover) == SiteKind.COPY:
        first, start = mover, trace.addresses[mover]
        if "typed" in trace.site(mover).notes:
            return mover
    elif trace.kind(mover) == SiteKind.RESULT:
        first = trace.call_of(mover)
        given = [trace.values[each] for each in trace.arguments(first)]
        start = max((each for each in given if each <= trace.addresses[reader]), default=0)
    else:
        return None
    calls = (e for e in trace.with_callers(first) if trace.kind(e) == SiteKind.CALL)
    for call in calls:
        typed = (each for each in trace.arguments(call) if "typed" in trace.site(each).notes)
        if any(trace.values[each] == start for each in typed):
            return call
    is_declared = "local" in trace.site(reader).notes and not casts_a_pointer(trace, reader)
    return _chooser_of(trace, mover) if is_declared else None


def _taker_apart(trace: Trace, reader: int | None, store: int, piece: Piece) -> int:
    if piece.copies:
        blamed = piece.copies[-1]
        if not trace.site(blamed).inputs:  # Its length is fixed, so it knows the type.
            return blamed
    elif reader is None or (
        "local" not in trace.site(store).notes and casts_a_pointer(trace, store)
    ):
        return store
    else:
        blamed = reader
    if "local" in trace.site(store).notes:  # The variable's owner handed it on as mere bytes.
        return as_seen_from(trace, blamed, trace.frame_of[store]) or blamed
    return _chooser_of(trace, blamed)


def _chooser_of(trace: Trace, mover: int) -> int:
    """A helper that moves the n bytes that it is given knows nothing of their type.

    So this goes out to the callers, for as long as they pass on both the place and the length.
    """
    if trace.kind(mover) == SiteKind.COPY:
        places = {trace.addresses[mover], trace.addresses[mover - 1]}
    elif trace.kind(mover) == SiteKind.RESULT:
        arguments = trace.arguments(trace.call_of(mover))
        places = {trace.values[each] for each in arguments if trace.site(each).bits == POINTER}
    else:
        return mover
    blamed = mover
    while lengths := _variable_lengths(trace, blamed):
        call = trace.frame_of[blamed] - 1
        if trace.kind(call) != SiteKind.CALL or not trace.is_users(call):
            break
        given = {trace.values[each] for each in trace.arguments(call)}
        if not (given & places and given & lengths):
            break
        blamed = call
    return blamed


def _variable_lengths(trace: Trace, event: int) -> set[int]:
    """A copy's length, or the numbers that a call is given, leaving out constants."""
    numbers = [event]
    if trace.kind(event) != SiteKind.COPY:
        call = event if trace.kind(event) == SiteKind.CALL else trace.call_of(event)
        numbers = [each for each in trace.arguments(call) if trace.site(each).bits > 0]
    return {trace.values[each] for each in numbers if trace.site(each).inputs}
