"""Matches each `va_arg` with the argument that it takes, which every ABI passes in its own way."""

import numpy as np

from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import VA_ARG, SiteKind


def arguments_taken(run: Run, load: int) -> list[tuple[int, int]]:
    """Each `va_arg` of a call up to this one, with its argument.

    Empty unless the other run bears that out, which it does not if the list is read twice.
    """
    ours, partner = _taken(run.trace, load), run.partner(load)
    if partner is None:
        return []
    theirs = _taken(run.other.trace, partner)
    is_in_step = len(ours) == len(theirs) and all(_gets(run.other.trace, *pair) for pair in theirs)
    return ours if is_in_step else []


def of_another_width(run: Run, taken: list[tuple[int, int]]) -> Origin | None:
    """The call chose the type, unless it is a test's. The first such one shifts all that follow."""
    trace = run.trace
    for load, argument in taken:
        if trace.size(load) != trace.size(argument):
            blamed = load if trace.is_test(argument) else argument
            return Origin(How.VARIADIC, run, blamed, taken[-1][0], writer=argument, mover=load)
    return None


def _gets(trace: Trace, load: int, argument: int) -> bool:
    narrower = min(trace.size(load), trace.size(argument))
    return (trace.values[load] ^ trace.values[argument]) % (1 << 8 * narrower) == 0


def _taken(trace: Trace, load: int) -> list[tuple[int, int]]:
    frame = _variadic_frame(trace, load)
    if frame is None or trace.kind(frame - 1) != SiteKind.CALL:
        return []
    is_taking = np.array([site.name == VA_ARG for site in trace.sites])
    since = np.flatnonzero(is_taking[trace.site_array[frame : load + 1]]) + frame
    loads = [each for each in since.tolist() if _variadic_frame(trace, each) == frame]
    arguments = trace.arguments(frame - 1)[_named_parameters(trace, frame) :]
    return list(zip(loads, arguments, strict=False)) if len(loads) <= len(arguments) else []


def _variadic_frame(trace: Trace, event: int) -> int | None:
    frames = (trace.frame_of[each] for each in trace.with_callers(event))
    return next((frame for frame in frames if _named_parameters(trace, frame)), None)


def _named_parameters(trace: Trace, frame: int) -> int:
    """0 if it has no others."""
    notes = (note for note in trace.site(frame).notes if note.startswith("variadic after "))
    return int(next(notes, "0").split()[-1])
