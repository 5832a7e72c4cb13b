"""Why a function that is not traced has another effect in each of two runs."""

import re
from collections.abc import Generator, Sequence

from crossrig.diagnosis.traces import conversions, origins
from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.files import WrittenBytes
from crossrig.diagnosis.traces.memory import Piece
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.probes import sources_of
from crossrig.diagnosis.traces.search import (
    Question,
    Search,
    first_of,
    library_call,
)
from crossrig.diagnosis.traces.statements import first_narrowing
from crossrig.diagnosis.traces.writes import (
    has_a_wrong_write,
    suspect_writes,
    writes_correspond,
)
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_NOISY = re.compile(
    r"_*(.*time.*|clock.*|.*rand.*|get(pid|ppid|tid|entropy|rusage|env|cwd)|mk[sd]temp|tmp(nam|file)"
    r"|pthread_.*|fork|wait.*|open|socket|accept|f?stat|uname)(64)?"
)
_READS_A_FILE = re.compile(r"(fread|p?read|recv|fgets|f?getc|getline|fscanf|ftell.?|.seek.?)(64)?")
_MOVES_IN_A_FILE = re.compile(r"(f?write|f?putc|fputs|fread|read|.seek.?)(64)?")
_FILLS_A_STRING = re.compile(r"_ZNS\w+(append|assign|write|C[12])EPKc[ijlm]\w*")
"""C++'s strings and streams are compiled into its library. These take a pointer and a length."""
_READS_A_STRING = re.compile(r"memcmp|_ZNK?St7__cxx11\w+")
_TAKES_TEXT = re.compile(r"\w*(printf|scanf|strto\w+|ato[ifl]+)")
"""What other functions find behind their pointers is not known, so they are never blamed."""
_LENGTH_ARGUMENTS = {"memcmp": (2,), "memchr": (2,), "fwrite": (1, 2), "write": (2,)}
_LENGTH_ARGUMENTS |= {"PyBytes_FromStringAndSize": (1,), "_PyLong_FromByteArray": (1,)}
_TAKES_A_LONG = ("PyLong_FromLong", "PyLong_FromSsize_t")
_BYTES_COMPARED = 256
_MOST_FILE_CALLS = 200
_EVENTS_BEFORE_A_SWAP = 24


def why_call(run: Run, call: int, effect_differs: bool) -> Search:
    trace = run.trace
    if trace.kind(call) != SiteKind.CALL:  # It has called back.
        call = trace.call_of(call + 1)
    name, arguments = trace.site(call).name, trace.arguments(call)
    if run.partner(call) is None:
        return (yield run, call)
    if _NOISY.fullmatch(name):
        return None
    differing = [each for each in arguments if run.match(each) == Match.DIFFERS]
    if origin := (yield from first_of(run, differing)):
        return origin
    if name in _TAKES_A_LONG and run.is_narrowed(arguments[0]):
        return first_narrowing(run, arguments[0])
    is_explained = bool(differing)
    for argument in (each for each in arguments if trace.site(each).bits == POINTER):
        origin, bytes_differ = yield from _pointed_to(run, call, argument)
        if origin:
            return origin
        is_explained |= bytes_differ
    if _READS_A_FILE.fullmatch(name):
        if not effect_differs:
            return None
        return (yield from _earlier_calls(run, call, _MOVES_IN_A_FILE))
    if effect_differs and not is_explained and _READS_A_STRING.fullmatch(name):
        return (yield from _earlier_calls(run, call, _FILLS_A_STRING))
    has_pointers = any(trace.site(each).bits == POINTER for each in arguments)
    if is_explained or not effect_differs or (has_pointers and not _TAKES_TEXT.fullmatch(name)):
        return None
    result = run.after(call) - 1
    if origin := (yield from unconverted_write(run, run, [result, *arguments])):
        return origin
    their_result = run.partner(result)  # It may be the other run that swaps.
    if their_result is not None and run.other.trace.kind(their_result - 1) == SiteKind.CALL:
        swap = [their_result, *run.other.trace.arguments(their_result - 1)]
        if origin := (yield from unconverted_write(run, run.other, swap)):
            return origin
    shown = result if run.match(result) == Match.DIFFERS else None
    if shown is None and trace.is_test(call):  # Its bytes may only be read from another offset.
        return None
    return Origin(How.LIBRARY, run, call, shown)


def why_written(wrong: Run, written: WrittenBytes) -> Search:
    if wrong.partner(written.call) is None:
        return (yield wrong, written.call)
    origin, _ = yield from _pointed_to(wrong, *written)
    return origin


def _earlier_calls(wrong: Run, call: int, names: re.Pattern[str]) -> Search:
    """For bytes that were kept where no event shows them."""
    for earlier in wrong.trace.calls_of(names, range(call))[:_MOST_FILE_CALLS]:
        if origin := (yield from library_call(earlier, False)):
            return origin
    return None


def _pointed_to(
    run: Run, call: int, argument: int, offset: int = 0, size: int = _BYTES_COMPARED
) -> Generator[Question, Origin | None, tuple[Origin | None, bool]]:
    """Looks at the bytes that a library's function reads. It also says if any differ."""
    trace, partner = run.trace, run.partner(argument)
    name, given = trace.site(call).name, trace.arguments(call)
    is_written = argument == given[0] and re.search("sn?printf|cpy|read|gets", name)
    if partner is None or is_written or not trace.values[argument]:
        return None, False
    factors = _LENGTH_ARGUMENTS.get(name)
    if _FILLS_A_STRING.fullmatch(name):
        if argument != given[1]:
            return None, False
        factors = (2,)
    if factors and len(given) > max(factors):
        size = min(
            size,
            trace.values[given[factors[0]]] * (trace.values[given[2]] if factors[1:] else 1),
        )
    sides = []
    for side, event in ((run, argument), (run.other, partner)):
        pieces = side.memory.pieces(side.trace.values[event] + offset, size, event)
        pieces = [side.memory.with_library_writer(piece, event) for piece in pieces]
        sides.append(pieces if factors else _of_a_string(side, pieces, size))
    ours, theirs = sides
    contents = run.memory.content(ours, size), run.other.memory.content(theirs, size)
    pairs = enumerate(zip(*contents, strict=True))
    at = next((at for at, pair in pairs if None not in pair and pair[0] != pair[1]), None)
    if at is not None:
        ours, theirs = ([p for p in side if p.start <= at < p.start + p.size] for side in sides)
    else:  # Only the bytes that the trace does not tell may differ.
        ours = [piece for piece in ours if contents[0][piece.start] is None]
        theirs = [piece for piece in theirs if contents[1][piece.start] is None]
    for suspect in suspect_writes(
        run, ours, theirs, at is not None or ("cmp" in name and _formatted(run, ours))
    ):
        if origin := (yield from suspect):
            return origin, True
    if at is None or has_a_wrong_write(run, ours):
        return None, at is not None
    if run.orders_differ and writes_correspond(run, ours, theirs):
        if ours[0].writer is not None:
            return origins.reinterpretation(run, call, 1, ours[0]), True
        if ours[0].copies and "typed" in trace.site(ours[0].copies[-1] - 1).notes:
            return Origin(How.NUMBER_AS_BYTES, run, ours[0].copies[-1], call), True  # Constants.
    return (yield run, argument), True


def unconverted_write(wrong: Run, run: Run, swap: Sequence[int]) -> Search:
    """A swap of a number that agrees is right if the writer should have converted it too."""
    earlier = list(swap)
    for event in earlier:
        if len(earlier) < len(swap) + _EVENTS_BEFORE_A_SWAP:
            sources = (each for each in sources_of(run, event) if each not in earlier)
            earlier += [each for each in sources if run.match(each) != Match.DIFFERS]
    found = conversions.native_read(run, swap, earlier) if wrong.orders_differ else None
    if found is None:
        return None
    piece = found[1]
    assert piece.writer is not None
    if run.trace.kind(piece.writer) == SiteKind.STORE:
        return origins.reinterpretation(run, None, 1, piece)
    call = run.trace.call_of(piece.writer)
    ours = call if run is wrong else run.partner(call)
    return None if ours is None else (yield from _earlier_calls(wrong, ours, _MOVES_IN_A_FILE))


def _of_a_string(run: Run, pieces: Sequence[Piece], size: int) -> list[Piece]:
    """Those up to the end of a C string. What follows it is not read."""
    trace, content, kept = run.trace, run.memory.content(list(pieces), size), list[Piece]()
    for piece in pieces:
        is_store = piece.writer is not None and trace.kind(piece.writer) == SiteKind.STORE
        if is_store and piece.writer is not None and trace.size(piece.writer) != 1:
            break
        kept.append(piece)
        if 0 in content[piece.start : piece.start + piece.size] or not (is_store or piece.copies):
            break
    return kept


def _formatted(run: Run, pieces: Sequence[Piece]) -> bool:
    """True if printf or its like wrote these bytes, and their length differs between the runs."""
    writers = (piece.writer for piece in pieces if piece.writer is not None)
    return any(
        "printf" in run.trace.site(each).name and run.match(each) == Match.DIFFERS
        for each in writers
    )
