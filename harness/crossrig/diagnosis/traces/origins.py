"""What a search through two traces ends in, and which statement is then to blame.

The event at which two runs first differ is often in a helper that does just what it was told, such
as a byte swap or a copy of n bytes. The functions here move from there to the statement that chose.
"""

import enum
from typing import NamedTuple

from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.helpers import raw_access_bits
from crossrig.diagnosis.traces.memory import Piece
from crossrig.diagnosis.traces.pointers import cast_behind, casts_a_pointer, where_type_is_lost
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind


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
    OTHER_PLACE = enum.auto()
    """It writes at another offset, though all that it computes that from agrees."""
    NARROWED = enum.auto()
    """A number fits a signed `long` on one CPU, and turns negative on the other."""
    CPU_FEATURES = enum.auto()
    """It asks what the CPU can do. That is never to blame, but the code that it selects may be."""
    UNINITIALISED = enum.auto()
    SKIPPED = enum.auto()
    """A test in the code for one byte order keeps that code from running."""
    OWN_CODE = enum.auto()
    """Only one of the runs has the statement, by #if or by a test of the CPU."""
    OWN_MACRO = enum.auto()
    """Each build has its own definition of a macro, and the two give different answers."""
    CONVERTED = enum.auto()
    """The statement calls a correct conversion of byte order, for a number that agreed."""
    LEFT_OUT = enum.auto()
    """A function converts a struct's byte order, but not that of the field which is read."""
    IGNORES_ORDER = enum.auto()
    """A function that is there to follow the CPU's byte order does not."""
    SAME_SIDE = enum.auto()
    """Builds for both byte orders take the same side of an #if that asks for the order."""
    OTHER_SIDE = enum.auto()
    """Builds for one byte order take different sides of such an #if."""
    PLAIN_CHAR = enum.auto()
    """A declaration keeps a negative number in a plain `char`."""
    VARIADIC = enum.auto()
    """A `va_arg` takes an argument at another width than it was given."""
    BIT_FIELD = enum.auto()
    """A declaration has its bit-fields in one order for CPUs of both byte orders."""
    MISNAMED_TYPE = enum.auto()
    """A typedef does not have the number of bits that its name states."""
    PARAMETER = enum.auto()
    """A function's parameter is too narrow for a test's argument."""

    @property
    def is_own_code(self) -> bool:
        return self in (How.OWN_CODE, How.CONVERTED)

    @property
    def is_byte_order(self) -> bool:
        changes_type = self in (How.BYTES_AS_NUMBER, How.NUMBER_AS_BYTES, How.COPIED, How.SKIPPED)
        return changes_type or self in (How.LEFT_OUT, How.IGNORES_ORDER, How.SAME_SIDE)


class Macro(NamedTuple):
    name: str
    file: str
    line: int
    has_parameters: bool
    body: str


class Origin(NamedTuple):
    how: How
    run: Run
    """The one whose events these are."""
    blamed: int
    shown: int | None
    """The event whose value is the evidence."""
    parting: int | None = None
    """For OWN_CODE, the branch at which the runs part, unless the preprocessor chose."""
    writer: int | None = None
    """For bytes that change their type, the event that put them where they are read."""
    mover: int | None = None
    """For those, the first copy that they went through."""
    declaration: tuple[str, int] | None = None
    """A file and line that are named in place of the blamed event's own."""
    is_local: bool = False
    """True if that declaration is in the blamed event's function."""
    rival: int | None = None
    """Another event that may as well be the fault. Neither is then named as the line."""
    macro: Macro | None = None
    """One that the blamed statement uses, and that is named in its place."""


def returning_statement(trace: Trace, returned: int) -> int:
    """A function with several `return`s returns at its closing brace."""
    loads = [each for each in trace.inputs(returned) if trace.site(each).name == "retval"]
    earlier = trace.earlier_in_frame(loads[0]) if loads else ()
    return next((each for each in earlier if trace.site(each).name == "retval"), returned)


def as_seen_from(trace: Trace, event: int, frame: int) -> int | None:
    """The event itself if it is in that frame, or else that frame's call which led to it."""
    return next((each for each in trace.with_callers(event) if trace.frame_of[each] == frame), None)


def reinterpretation(run: Run, reader: int | None, size: int, piece: Piece) -> Origin | None:
    """For bytes that were written as one type and read as another. With no reader, it is output."""
    trace = run.trace
    copies = tuple(copy for copy in piece.copies if not copies_a_struct(trace, copy))
    if piece.writer is not None or reader is not None or copies:
        piece = piece._replace(copies=copies)
    origin = _reinterpretation(run, reader, size, piece)
    writer = piece.copies[0] if piece.copies else piece.writer
    if origin and origin.how == How.NUMBER_AS_BYTES:
        writer = piece.writer
    mover = piece.copies[-1] if piece.copies else None
    return origin and origin._replace(writer=writer, mover=mover)


def copies_a_struct(trace: Trace, copy: int) -> bool:
    """True for an assignment of one, which keeps the types of its fields."""
    return all("struct" in trace.site(each).notes for each in (copy - 1, copy))


def _reinterpretation(run: Run, reader: int | None, size: int, piece: Piece) -> Origin | None:
    trace, writer = run.trace, piece.writer
    if writer is not None and trace.kind(writer) == SiteKind.STORE and trace.size(writer) > size:
        return Origin(How.NUMBER_AS_BYTES, run, _taker_apart(run, reader, writer, piece), reader)
    mover = piece.copies[0] if piece.copies else writer
    if reader is None:
        if size == 1 and piece.copies:  # The output is bytes, so the first copy lost the type.
            mover = piece.copies[-1]
        how = How.COPIED if writer is None else How.BYTES_AS_NUMBER
        return None if mover is None else Origin(how, run, chooser_of(trace, mover), None)
    if size == 1:  # The numbers are constants, or the caller's own.
        if piece.copies and "typed" not in trace.site(piece.copies[0]).notes:
            return Origin(How.NUMBER_AS_BYTES, run, piece.copies[0], reader)
        blamed = where_type_is_lost(trace, run.memory, reader) or reader
        return Origin(How.NUMBER_AS_BYTES, run, blamed, reader)
    blamed = reader
    if writer is not None and trace.kind(writer) == SiteKind.STORE and not piece.copies:
        blamed = _filler_in_parts(run, writer, reader)
    elif mover is not None and _fills_just_that(trace, mover, reader):
        is_own = (
            "local" in trace.site(reader).notes and trace.frame_of[mover] == trace.frame_of[reader]
        )
        blamed = mover if is_own else chooser_of(trace, mover)
        if _variable_lengths(trace, blamed):  # It still does not know the type.
            blamed = as_seen_from(trace, mover, trace.frame_of[reader]) or blamed
    elif mover is not None and (filler := _filler_of_numbers(trace, mover, reader)) is not None:
        # The bytes became numbers there. A reader in another function takes them on trust.
        blamed = reader if trace.frame_of[filler] == trace.frame_of[reader] else filler
    elif piece.copies and _reads_on_trust(run, reader, piece.copies[0]):
        return Origin(
            How.BYTES_AS_NUMBER, run, reader, reader, rival=chooser_of(trace, piece.copies[0])
        )
    return Origin(How.BYTES_AS_NUMBER, run, blamed, reader)


def _reads_on_trust(run: Run, load: int, copy: int) -> bool:
    """True if another function put the bytes there, and nothing has cast their pointer since."""
    trace = run.trace
    filler = chooser_of(trace, copy)
    if trace.frame_of[filler] == trace.frame_of[load] or not trace.is_library(filler):
        return False
    cast = cast_behind(trace, run.memory, load)
    return (cast is None or cast < copy) and not raw_access_bits(trace, trace.frame_of[load])


def _filler_in_parts(run: Run, store: int, load: int) -> int:
    """For a number whose bytes were written by narrower stores."""
    trace = run.trace
    if casts_a_pointer(trace, load) or "union" in trace.site(load).notes:
        return load
    writers = (piece.writer for piece in run.memory.read_by(load))
    stores = [each if each and trace.kind(each) == SiteKind.STORE else None for each in writers]
    if all(each is not None and casts_a_pointer(trace, each) for each in stores):
        return store  # It fills the whole number, so it was given what it expects.
    is_apart = trace.frame_of[store] != trace.frame_of[load]
    if is_apart and "local" in trace.site(load).notes:  # Its owner gave it out as another type.
        return as_seen_from(trace, store, trace.frame_of[load]) or load
    if is_apart and (call := _giver_of_a_wider_number(run, store)) is not None:
        return call
    if casts_a_pointer(trace, store):
        return store
    is_a_byte = trace.size(store) == 1
    return (is_a_byte and where_type_is_lost(trace, run.memory, store)) or load


def _giver_of_a_wider_number(run: Run, store: int) -> int | None:
    """For a store through a `void *`, the library's call that gave the address of a number."""
    trace = run.trace
    last = where_type_is_lost(trace, run.memory, store)
    if last is None or trace.kind(last) != SiteKind.ARGUMENT:
        return None
    return last if trace.is_library(last) else None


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
    return chooser_of(trace, mover) if is_declared else None


def _taker_apart(run: Run, reader: int | None, store: int, piece: Piece) -> int:
    trace = run.trace
    if reader is not None and all("union" in trace.site(e).notes for e in (reader, store)):
        return reader
    if piece.copies:
        blamed = piece.copies[-1]
        if not trace.site(blamed).inputs:  # Its length is fixed, so it knows the type.
            return blamed
    elif reader is None or _is_put_in_a_buffer(run, store, reader):
        return store
    else:
        blamed = reader
    if "union" in trace.site(blamed).notes:
        return blamed
    access = blamed - 1 if piece.copies else blamed
    if (last := where_type_is_lost(trace, run.memory, access)) is not None:
        return blamed if last == access else last
    if "local" in trace.site(store).notes:  # The variable's owner handed it on as mere bytes.
        return as_seen_from(trace, blamed, trace.frame_of[store]) or blamed
    return chooser_of(trace, blamed)


def _is_put_in_a_buffer(run: Run, store: int, reader: int) -> bool:
    """False if the reader had a pointer to numbers too. The store's cast is then an allocator's."""
    trace = run.trace
    cast = cast_behind(trace, run.memory, store)
    if "local" in trace.site(store).notes or cast is None:
        return False
    if as_seen_from(trace, store, trace.frame_of[cast]) not in (store, trace.frame_of[store] - 1):
        return False  # So far out, it is the cast of a struct that holds the number.
    last = where_type_is_lost(trace, run.memory, reader)
    return last is None or "to numbers" not in trace.site(last).notes


def chooser_of(trace: Trace, mover: int) -> int:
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
        if trace.kind(call) != SiteKind.CALL or not trace.is_library(call):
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
