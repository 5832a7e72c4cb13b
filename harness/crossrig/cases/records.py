"""A record of every case that a device met, kept in a few bytes each."""

import itertools
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crossrig.cases.suite import Outcome, Status


class Record(NamedTuple):
    case: str
    status: Status
    function: str
    dtype: str
    category: str
    valid: bool
    """Whether the input is one that the subject should answer."""


@dataclass(frozen=True)
class Records:
    """Two are equal if they hold the same cases with the same statuses, in the same order."""

    _packed: bytes = b""
    """Compressed JSON. Neighbours that differ only in their names are stored as one run."""

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> "Records":
        runs = itertools.groupby(
            outcomes, lambda o: (o.status, o.function, o.dtype, o.category, bool(o.topics))
        )
        rows = [(key, [outcome.case for outcome in run]) for key, run in runs]
        return cls(zlib.compress(json.dumps(rows).encode(), 1)) if rows else cls()

    def __iter__(self) -> Iterator[Record]:
        for key, cases in json.loads(zlib.decompress(self._packed)) if self._packed else ():
            for case in cases:
                yield Record(case, *key)
