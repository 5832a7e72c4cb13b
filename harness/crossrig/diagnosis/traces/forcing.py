"""Gives one site of a traced program the values that it had in the other run.

That tests a trace's answer with no new build. If a wrong run passes once a statement has the right
run's values, or a right run fails with the wrong run's, then that difference is no harmless one.

c/tracing/record.c reads `FUNCTION:SITE:BYTES:FIRST:VALUES`, all in hex. `BYTES` is the size of a
store to make. `VALUES` has 16 digits for each time that the site runs, from its `FIRST` on, or 16
dashes where the site keeps its own value. Or it is `r` and a number of bytes, to reverse them all.
"""

import numpy as np

from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.representations import is_reversed_between_runs
from crossrig.diagnosis.traces.trace import Indices, Trace, signed
from crossrig.toolchain.rewriting.sites import SiteKind, TraceSite

VARIABLE = "CROSSRIG_FORCE"
_MOST_VALUES = 4000
"""Linux takes 128 KiB in one variable."""
_UNCHANGED = "-" * 16
_MOVES_OF_MEMORY = (SiteKind.SOURCE, SiteKind.COPY, SiteKind.FILL)


def forcings(run: Run, event: int) -> list[str]:
    """The ways in which `run` can get the other run's values, from this event on.

    The first is for every call of the event's function. A helper may also serve code that is right,
    so a second is just for calls from the same place. There is none if the value does not fit.
    """
    trace, theirs, partner = run.trace, run.other.trace, run.partner(event)
    if partner is None:
        return []
    site, other = trace.site(event), theirs.site(partner)
    if not _fits(site, other, theirs.values[partner]):
        return []
    later = _runs_of(theirs, partner)
    later = later[later >= partner][:_MOST_VALUES]
    mask = (1 << site.bits) - 1
    values = [f"{signed(theirs.values[each], other.bits) & mask:016x}" for each in later.tolist()]
    callers = _callers(theirs, later).tolist()
    from_one_place = [
        value if caller == callers[0] else _UNCHANGED
        for value, caller in zip(values, callers, strict=True)
    ]
    head = _site_of(run, event, first=int(_runs_of(trace, event).searchsorted(event)))
    return list(dict.fromkeys(head + "".join(each) for each in (values, from_one_place)))


def reversal(run: Run, event: int) -> list[str]:
    """For a site that runs too often to list its values, if they are the other's bytes reversed."""
    trace = run.trace
    if len(_runs_of(trace, event)) <= _MOST_VALUES or not is_reversed_between_runs(run, event):
        return []
    return [f"{_site_of(run, event, first=0)}r{trace.size(event)}"]


def _site_of(run: Run, event: int, first: int) -> str:
    trace = run.trace
    function = trace.first_sites[trace.site_of[event]]
    stored_bytes = trace.size(event) if _is_written_back(run, event) else 0
    numbers = trace.table_hashes[function], trace.site_of[event] - function, stored_bytes, first
    return "".join(f"{number:x}:" for number in numbers)


def _is_written_back(run: Run, event: int) -> bool:
    """A variable that only this run's code set is mended at its first read, for all later ones."""
    site = run.trace.site(event)
    if site.kind != SiteKind.LOAD or "local" not in site.notes:
        return site.kind == SiteKind.STORE
    writer = run.memory.read_by(event)[0].writer
    return writer is not None and run.partner(writer) is None


def _fits(site: TraceSite, other: TraceSite, value: int) -> bool:
    if min(site.bits, other.bits) <= 0 or site.kind in _MOVES_OF_MEMORY:
        return False
    if {"long double", "cannot be forced"} & {*site.notes, *other.notes}:
        return False
    if "float" in site.notes or "float" in other.notes:
        return site.bits == other.bits
    return -(1 << site.bits - 1) <= signed(value, other.bits) < 1 << site.bits


def _runs_of(trace: Trace, event: int) -> Indices:
    return np.flatnonzero(trace.site_array == trace.site_of[event]).astype(np.int32)


def _callers(trace: Trace, events: Indices) -> Indices:
    """For each event, the site just before its frame, which is nearly always the call."""
    return trace.site_array[trace.frame_array[events] - 1]
