"""Makes room in a trace that was cut short, by leaving out the functions that filled it.

Most of a long run is spent in a few functions, such as those of a checksum or a decompressor. Once
they are muted the rest fits, and their calls look like those of any library. That needs no new
build: c/tracing/record.c reads their tables' hashes, each between colons.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from crossrig.diagnosis.traces.trace import Trace, plain_name

VARIABLE = "CROSSRIG_MUTE"
_LEAST_SHARE = 0.02


def busiest(traces: Sequence[Trace]) -> set[str]:
    """The names of the functions that fill much of any trace that is cut."""
    names = set()
    for trace in (each for each in traces if each.is_cut):
        events = Counter[str]()
        for site, count in enumerate(np.bincount(trace.site_array).tolist()):
            events[plain_name(trace.sites[trace.first_sites[site]].name)] += count
        names |= {name for name, count in events.items() if count > _LEAST_SHARE * len(trace)}
    return names - {"main"}


def muting(trace: Trace, names: Collection[str]) -> str:
    """The variable's value for the build that made this trace."""
    tables = trace.table_hashes.items()
    hashes = (number for site, number in tables if plain_name(trace.sites[site].name) in names)
    return "".join(f":{number:x}:" for number in hashes)
