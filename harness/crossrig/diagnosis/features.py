"""What sets a failing case apart. A finding names what all of its cases have."""

from collections.abc import Callable, Mapping

from crossrig.cases.case import Case
from crossrig.core.dtypes import Array

Source = Mapping[str, Array]

_FEATURES: dict[str, Callable[[Source], bool]] = {
    "no tensors": lambda source: not source,
    "an empty name": lambda source: "" in source,
    "an empty tensor": lambda source: any(each.size == 0 for each in source.values()),
    "a tensor of rank 0": lambda source: any(each.ndim == 0 for each in source.values()),
    "a name that is not ASCII": lambda source: not "".join(source).isascii(),
    "a long name": lambda source: any(len(name.encode(errors="replace")) > 30 for name in source),
    "a tensor of one element": lambda source: any(each.size == 1 for each in source.values()),
}


def features(case: Case) -> list[str]:
    """What it has that most cases lack, most telling first."""
    if case.source is None:
        return []
    rank = max((each.ndim for each in case.source.values()), default=0)
    found = [feature for feature, holds in _FEATURES.items() if holds(case.source)]
    counts = [2**power for power in range(10, 2, -1) if len(case.source) > 2**power]
    found = [f"over {count} tensors" for count in counts] + found
    return found + [f"rank {least} or more" for least in range(min(rank, 8), 3, -1)]
