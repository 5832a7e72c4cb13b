"""Where in a wrong run's trace its failure shows. The search for the origin starts there."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.loads import written_bytes
from crossrig.diagnosis.traces.search import Search, first_of, library_call
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_ENDS = re.compile(r"_?exit|_Exit|abort|raise|__assert\w*|__cxa_throw")
_PRINTS = re.compile(r"v?[fd]?printf|f?puts|f?putc|putchar|f?write|_ZNSolsE.*|_ZStls.*")
_OUTPUT = re.compile("crossrig_output")
_REFUSES = re.compile("crossrig_error")
_GIVES_TO_PYTHON = re.compile(
    r"_?Py(Long|Float|Complex|Bool|Bytes|ByteArray|Unicode)_From\w+|_?Py_BuildValue\w*"
    r"|PyErr_(SetString|Format)"
)
_LAST_GIVEN = 20
_MOST_PRINTS = 3000
_MOST_OUTPUTS = 200


class WrongElement(NamedTuple):
    """The first of an output that is wrong."""

    offset: int
    data: bytes
    """As it lies in the wrong device's memory."""


def of_call(run: Run, element: WrongElement | None) -> Iterator[Search]:
    """For a subject's export or function."""
    trace = run.trace
    if trace.is_cut or run.other.trace.is_cut or not len(trace):
        return
    stream = trace.streams[0]
    if not _has_returned(run, stream):
        yield _at_death(run, stream)
        return
    if element:
        yield from _writers_of(run, element)
        return
    for side in (run, run.other):
        refusals = side.trace.calls_of(_REFUSES, side.trace.streams[0])
        yield first_of(side, [each for each in refusals if side.partner(each) is None])
    yield first_of(run, [each for each in [stream[-1]] if _is_wrong(run, each)])
    for call in trace.calls_of(_OUTPUT, stream)[:_MOST_OUTPUTS]:
        yield library_call(call, False)


def of_memory_fault(run: Run) -> Iterator[Search]:
    """For a call that touched what it must not. Its outputs say nothing of that."""
    trace = run.trace
    is_whole = len(trace) and not (trace.is_cut or run.other.trace.is_cut)
    if is_whole and not _has_returned(run, trace.streams[0]):
        yield _at_death(run, trace.streams[0])


def _is_wrong(run: Run, event: int) -> bool:
    return run.match(event) in (Match.DIFFERS, Match.UNPAIRED)


def _has_returned(run: Run, stream: range) -> bool:
    trace = run.trace
    return (
        trace.kind(stream[-1]) == SiteKind.RETURN
        and trace.caller(trace.frame_of[stream[-1]]) is None
    )


def _writers_of(run: Run, element: WrongElement) -> Iterator[Search]:
    """Tries the element's place in each buffer that may be the output."""
    trace, theirs, size = run.trace, run.other.trace, len(element.data)
    end, their_end = trace.streams[0].stop, theirs.streams[0].stop
    found = []
    for event in _buffers(run):
        if (partner := run.partner(event)) is None:
            continue
        is_copy = trace.kind(event) == SiteKind.COPY
        ours = (trace.addresses if is_copy else trace.values)[event] + element.offset
        other = (theirs.addresses if is_copy else theirs.values)[partner] + element.offset
        pieces = run.memory.pieces(ours, size, end)
        content = run.memory.content(pieces, size)
        fits = all(
            byte in (None, actual) for byte, actual in zip(content, element.data, strict=True)
        )
        every = [*pieces, *run.other.memory.pieces(other, size, their_end)]
        if fits and any(piece.writer is not None or piece.copies for piece in every):
            found.append((None in content, -event, (ours, end), (other, their_end)))
    certain = [each for each in found if not each[0]]
    for _, _, own_place, other_place in sorted(certain or found):
        yield written_bytes(run, own_place, other_place, size)


def _buffers(run: Run) -> list[int]:
    """The events that give an output's start: a thunk's arguments and result, or an export's."""
    trace = run.trace
    events = [call + 1 for call in trace.calls_of(_OUTPUT, trace.streams[0])]
    is_given = [
        int(
            trace.sites[first].name.startswith("crossrig_thunk_")
            and (
                site.kind == SiteKind.COPY
                or (site.kind == SiteKind.ARGUMENT and site.bits == POINTER)
            )
        )
        for site, first in zip(trace.sites, trace.first_sites, strict=True)
    ]
    events += np.flatnonzero(trace.by_site(is_given, np.int8)).tolist()
    return events[-_MOST_OUTPUTS:]


def _at_death(run: Run, stream: range) -> Search:
    """The run has crashed in its last event's statement, or has gone where the other did not."""
    trace, last = run.trace, stream[-1]
    if run.parting(last) is not None or last in run.rejoins:
        return (yield run, last)
    statement = trace.on_its_line(last)
    if trace.kind(last) != SiteKind.CALL:
        done = (at for at, event in enumerate(statement) if trace.kind(event) == SiteKind.STORE)
        statement = statement[: next(done, len(statement))]
    # The faulting access was never recorded, so only what it was computed from is known.
    differing = [each for each in statement if run.match(each) == Match.DIFFERS]
    pointers = [each for each in statement if trace.site(each).bits == POINTER]
    return (yield from first_of(run, [*differing, *pointers]))


def of_test(run: Run, crashed: bool) -> Iterator[Search]:
    """For a program that failed by how it ended, or else by what it printed."""
    trace, is_whole = run.trace, not (run.trace.is_cut or run.other.trace.is_cut)
    endings = [_ending(run, s, crashed) for s in trace.streams if s] if is_whole else []
    if found := [each for each in endings if each]:
        yield from found
        return
    # Past the end of either trace, nothing has a partner.
    compared = range(int(run.paired[-1]) if len(run.paired) else 0)
    for call in trace.calls_of(_PRINTS, compared)[:_MOST_PRINTS]:
        yield library_call(call, False)
    theirs = run.other
    missing = theirs.trace.calls_of(_PRINTS, range(int(theirs.paired[-1]) if compared else 0))
    yield first_of(theirs, (each for each in missing if theirs.partner(each) is None))


def of_extension(run: Run, crashed: bool) -> Iterator[Search]:
    """For a Python test. An assertion ends it, so the last values that C gave it are suspect."""
    trace = run.trace
    if trace.is_cut or run.other.trace.is_cut:
        return
    for stream in filter(None, trace.streams):
        if crashed and not _has_returned(run, stream):
            yield _at_death(run, stream)
        for call in reversed(trace.calls_of(_GIVES_TO_PYTHON, stream)[-_LAST_GIVEN:]):
            yield library_call(call, False)


def _ending(run: Run, stream: range, crashed: bool) -> Search | None:
    """None if this process ended as it did in the right run."""
    trace = run.trace
    if run.partner(stream.start) is None:
        return None
    for call in trace.calls_of(_ENDS, stream)[-1:]:
        is_final = trace.site(call).name != "__cxa_throw" or call == stream[-1]
        if is_final and (wrong := [e for e in (*trace.arguments(call), call) if _is_wrong(run, e)]):
            return first_of(run, wrong[-1:] if run.partner(call) is None else wrong)
        if is_final:
            return None
    entries = np.flatnonzero(trace.kind_array[stream.start : stream.stop] == SiteKind.ENTER)
    is_main = np.array([site.name == "main" for site in trace.sites])
    mains = entries[is_main[trace.site_array[entries + stream.start]]] + stream.start
    if len(mains) and trace.kind(end := trace.end_of(int(mains[0]))) == SiteKind.RETURN:
        return first_of(run, [end]) if _is_wrong(run, end) else None
    return _at_death(run, stream) if crashed and not _has_returned(run, stream) else None
