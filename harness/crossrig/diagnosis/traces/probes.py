"""Tells a test of the CPU, which is meant to differ, from a value that is wrong."""

from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.memory import Piece
from crossrig.toolchain.rewriting.sites import SiteKind

TELLS_FEATURES = ("getauxval", "__cpu_model", "__cpu_features2")
_LARGEST_PROBE = 24
_LARGEST_FEATURE_TEST = 80
_BYTES_OF_A_COPY = 256


def is_probe(run: Run, event: int) -> bool:
    """True if it only tells which CPU this is, as a byte of the constant 1 does."""
    trace = run.trace
    waiting, asks_the_cpu = [event], False
    for _ in range(_LARGEST_PROBE):
        if not waiting:
            return asks_the_cpu
        current = waiting.pop()
        site, match = trace.site(current), run.match(current)
        is_library = site.kind == SiteKind.RESULT and not trace.is_traced_result(current)
        if is_library or any(at < 0 for at in site.inputs):
            return False
        if match == Match.DIFFERS and trace.values[current] > 0xFF:
            return False
        waiting += trace.inputs(current) + trace.address_inputs(current)
        if match == Match.UNPAIRED and (branch := run.parting(current)) is not None:
            waiting.append(branch)
        if site.kind == SiteKind.LOAD:
            pieces = run.memory.read_by(current)
            writers = [piece.writer for piece in pieces if piece.writer is not None]
            is_part = all(trace.size(each) > trace.size(current) for each in writers)
            if not writers:  # Only a constant that it names itself is known to be a number.
                is_part = not site.address_inputs or run.is_a_flag(current)
            asks_the_cpu |= match == Match.DIFFERS and site.bits == 8 and is_part
            waiting += writers
            if not (writers or site.address_inputs or "local" in site.notes):
                asks_the_cpu |= run.is_a_flag(current)  # A global that is a constant.
        elif site.kind == SiteKind.RETURN and match != Match.SAME:
            is_fixed = match == Match.UNPAIRED or not site.inputs
            asks_the_cpu |= is_fixed and trace.values[current] <= 1
        elif site.kind == SiteKind.STORE and not site.inputs:
            asks_the_cpu |= run.is_a_flag(current)
    return False


def is_of_constants(run: Run, event: int) -> bool:
    """True if its value is made in a few steps from constants and the CPU's features alone."""
    trace, waiting = run.trace, [event]
    for _ in range(_LARGEST_FEATURE_TEST):
        if not waiting:
            return True
        current = waiting.pop()
        sources = sources_of(run, current)
        is_read = trace.kind(current) == SiteKind.LOAD and not sources and trace.values[current]
        if is_read and trace.site(current).name not in TELLS_FEATURES:
            return False
        waiting += sources
    return False


def sources_of(run: Run, event: int) -> list[int]:
    """The events from which its value comes directly, through memory too."""
    trace, sources = run.trace, run.trace.inputs(event)
    pieces: list[Piece] = []
    if trace.kind(event) == SiteKind.LOAD:
        pieces = run.memory.read_by(event)
    elif trace.kind(event) == SiteKind.COPY:
        size = min(trace.size(event), _BYTES_OF_A_COPY)
        pieces = run.memory.pieces(trace.addresses[event - 1], size, event)
    elif trace.kind(event) == SiteKind.RESULT and not sources:
        return list(trace.arguments(trace.call_of(event)))
    sources += [piece.writer for piece in pieces if piece.writer is not None]
    return sources + [c for piece in pieces for c in piece.copies if run.partner(c) is None]
