"""A program may mean to hold a number in another byte order. The fault is then not where it does.

The runs first differ where such a number is made, and forcing it there cures the failure. These
rules notice when that statement may be right, and the one that takes the number is what is wrong.
"""

from collections.abc import Sequence

import numpy as np

from crossrig.diagnosis.traces import helpers
from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.origins import How, Origin, as_seen_from
from crossrig.toolchain.rewriting.sites import SiteKind

_MAY_MAKE_NETWORK_ORDER = How.BYTES_AS_NUMBER, How.LIBRARY, How.CONVERTED


def kept_in_network_order(origin: Origin, wrong: Run, way: Sequence[int]) -> Origin | None:
    """For a little-endian CPU that keeps such a number, which another function then uses as it is.

    Code is mostly written on such CPUs, where a missing conversion shows at every use. So it may
    well be this one use that lacks it. `way` has the events from the origin to the failure.
    """
    trace = wrong.trace
    if origin.how not in _MAY_MAKE_NETWORK_ORDER or trace.target.byteorder != "little":
        return None
    if origin.run is not wrong or not way or not is_reversed_between_runs(wrong, way[0]):
        return None
    was_kept = trace.frame_of[origin.blamed] != trace.frame_of[way[0]]
    for event in (each for each in way if wrong.match(each) == Match.DIFFERS):
        if not is_reversed_between_runs(wrong, event):
            is_elsewhere = trace.function(event) != trace.function(origin.blamed)
            is_a_rival = was_kept and is_elsewhere and trace.is_library(event)
            return origin._replace(rival=event) if is_a_rival else None
        was_kept |= trace.kind(event) == SiteKind.STORE and "local" not in trace.site(event).notes
    return None


def out_of_a_conversion_in_place(origin: Origin) -> Origin | None:
    """Such a function as header_to_native() is right to leave numbers where bytes were.

    The statement that called it is at fault, if later code still takes those for bytes.
    """
    run, trace, store, reader = origin.run, origin.run.trace, origin.writer, origin.shown
    if origin.how != How.NUMBER_AS_BYTES or store is None or reader is None:
        return None
    frame = trace.frame_of[store]
    if trace.frame_of[origin.blamed] != frame or reader < trace.end_of(frame):
        return None
    if not helpers.names_an_order(trace.function(frame)) or not _overwrites_its_input(run, origin):
        return None
    for call in trace.with_callers(reader):
        if (converting := as_seen_from(trace, store, trace.frame_of[call])) is not None:
            return origin._replace(blamed=converting) if trace.is_library(converting) else None
    return None


def _overwrites_its_input(run: Run, origin: Origin) -> bool:
    trace = run.trace
    write = origin.mover or origin.blamed
    loads = (each for each in trace.earlier_in_frame(write) if trace.kind(each) == SiteKind.LOAD)
    return any(trace.addresses[each] == trace.addresses[write] for each in loads)


def given_to_the_library(origin: Origin) -> Origin | None:
    """A test may make a number that is meant to differ, such as a tag of four letters.

    If the library read it and the test then compares it, the library may have changed its copy.
    """
    trace, write, load = origin.run.trace, origin.writer, origin.shown
    if origin.how != How.BYTES_AS_NUMBER or write is None or load is None:
        return None
    if not (trace.is_test(write) and trace.is_test(load)):
        return None
    between = slice(write, load)
    starts, address = trace.address_array[between], np.uint64(trace.addresses[load])
    reads = (trace.kind_array[between] == SiteKind.LOAD) & (starts == address)
    copies = np.flatnonzero(trace.kind_array[between] == SiteKind.SOURCE)
    lengths = trace.value_array[copies + write + 1]
    reads[copies] = (starts[copies] <= address) & (address < starts[copies] + lengths)
    reader = next(filter(trace.is_library, (np.flatnonzero(reads) + write).tolist()), None)
    return None if reader is None else origin._replace(rival=reader)


def is_reversed_between_runs(run: Run, event: int) -> bool:
    """True if the two runs have the same bytes for it, in opposite orders."""
    trace, partner = run.trace, run.partner(event)
    if partner is None or run.match(event) != Match.DIFFERS:
        return False
    return helpers.is_reversed(
        trace.values[event], run.other.trace.values[partner], trace.size(event)
    )
