"""Finds where a run reads memory as one type after writing it as another.

An optimiser may assume that this never happens, so a trace of unoptimised code, whose answers are
right, still shows the statement that makes the optimised code wrong.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from crossrig.core.sequences import evenly_spaced
from crossrig.diagnosis.traces.memory import Memory
from crossrig.diagnosis.traces.pointers import cast_behind
from crossrig.diagnosis.traces.trace import Trace, plain_name
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_LOADS_TRIED = 6
"""Of each site."""


class Pun(NamedTuple):
    cast: int
    """The statement that casts the pointer."""
    store: int
    load: int

    def is_in(self, trace: Trace, function: str) -> bool:
        """Whether its accesses are in that function, or in one that could be inlined into it."""
        near = (list(trace.with_callers(event))[:2] for event in (self.store, self.load))
        return any(plain_name(trace.function(each)) == function for calls in near for each in calls)


def type_of(trace: Trace, event: int) -> str:
    site = trace.site(event)
    if site.bits == POINTER:
        return "pointer"
    return f"{site.bits}-bit {'float' if 'float' in site.notes else 'integer'}"


def puns(trace: Trace) -> list[Pun]:
    """One for each statement that casts."""
    memory, found = Memory(trace), dict[tuple[str, int], Pun]()
    for load in _sample_of_loads(trace):
        for piece in memory.pieces(trace.addresses[load], trace.size(load), load):
            store = piece.writer
            if store is None or piece.copies or trace.kind(store) != SiteKind.STORE:
                continue
            if trace.site(store).bits in (0, 8) or type_of(trace, store) == type_of(trace, load):
                continue
            casts = [cast for each in (load, store) if (cast := cast_behind(trace, memory, each))]
            for cast in casts[:1]:
                found.setdefault(trace.site(cast)[1:3], Pun(cast, store, load))
    return list(found.values())


def _sample_of_loads(trace: Trace) -> Iterator[int]:
    """Loads of bytes are left out, since those may alias anything."""
    may_pun = [
        int(
            site.kind == SiteKind.LOAD
            and site.bits not in (0, 8)
            and "bit-field" not in site.notes
            and (site.bits != POINTER or "pointer cast" in site.notes)
        )
        for site in trace.sites
    ]
    loads = np.flatnonzero(trace.by_site(may_pun, np.int8))
    loads = loads[np.argsort(trace.site_array[loads], kind="stable")]
    for own in np.split(loads, np.flatnonzero(np.diff(trace.site_array[loads])) + 1):
        yield from evenly_spaced(own, _LOADS_TRIED).tolist()
