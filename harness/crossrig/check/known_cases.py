"""Which cases failed when an entry was recorded: its key `seen`. It is pure.

It has a line for each set of cells on which the same cases failed:

    SEED-RUN-DEVICES:FILTER COUNT CELL...

RUN is a digest of what decides a run's cases, and DEVICES one of the devices that took part. A line
says nothing about a run with another SEED or RUN. FILTER is a Bloom filter of the cases' names. It
can take a further case for one of its own, so COUNT is compared too.
"""

import base64
import hashlib
import math
import os
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from crossrig.cases.suite import Job
from crossrig.check.known_file import Entry
from crossrig.core.text import counted
from crossrig.core.version import VERSION
from crossrig.diagnosis.findings import Failure

_USUAL_BITS = 1 << 15
_LEAST_BITS_A_CASE, _MOST_BITS_A_CASE = 12, 36
_BY_CHANCE = ("timeout", "slower", "undefined-data-race")
"""Which cases fail for these causes differs from run to run."""


class _CaseSet(NamedTuple):
    bits: bytes
    size: int

    @classmethod
    def of(cls, cases: frozenset[str]) -> "_CaseSet":
        wanted = max(_LEAST_BITS_A_CASE * len(cases), _USUAL_BITS)
        wanted = min(wanted, _MOST_BITS_A_CASE * (len(cases) + 1))
        bits = bytearray(3 * math.ceil(wanted / 24))  # Base64 then needs no padding.
        for case in cases:
            for place in _places(case, 8 * len(bits), len(cases)):
                bits[place // 8] |= 1 << place % 8
        return cls(bytes(bits), len(cases))

    def has(self, case: str) -> bool:
        places = _places(case, 8 * len(self.bits), self.size)
        return all(self.bits[place // 8] >> place % 8 & 1 for place in places)


def _places(case: str, bit_count: int, case_count: int) -> list[int]:
    hashes = max(min(bit_count // case_count, _MOST_BITS_A_CASE) * 2 // 3, 1)
    digest = hashlib.shake_128(case.encode(errors="backslashreplace")).digest(4 * hashes)
    return [number % bit_count for number in struct.unpack(f"<{hashes}I", digest)]


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]


class SeenCases:
    def __init__(
        self, job: Job, cell_of: Mapping[str, str], needs_other_devices: Callable[[Failure], bool]
    ) -> None:
        """`cell_of` is by a device's label."""
        self._job, self._cell_of, self._needs_other_devices = job, cell_of, needs_other_devices
        # The builds that crossrig adds follow from the sources, so any edit may change them.
        self._baselines = {cell for cell in cell_of.values() if "+" not in cell}
        self._devices_key = _digest(sorted(self._baselines))

    def _run_key(self, entry: Entry) -> str:
        job = self._job
        settings = job.profile, job.dialect.to_json(), job.sanitize, job.build_for_cpu
        return f"{job.seed}-{_digest((VERSION, settings, sorted(entry.lists.items())))}"

    def _by_cell(self, failures: Sequence[Failure]) -> dict[str, list[Failure]]:
        """Without the cases whose names depend on the sources, or on the checkout's folder."""
        by_cell: dict[str, list[Failure]] = {}
        for failure in failures:
            outcome = failure.outcome
            if not outcome.category.endswith("steered") and not outcome.case.startswith(os.sep):
                cell = self._cell_of.get(failure.label, failure.label)
                by_cell.setdefault(cell, []).append(failure)
        return by_cell

    def lines(self, entry: Entry, failures: Sequence[Failure]) -> tuple[str, ...]:
        if any(cause.startswith(_BY_CHANCE) for cause in entry.lists["cause"]):
            return ()
        cells_of: dict[frozenset[str], list[str]] = {}
        for cell, members in sorted(self._by_cell(failures).items()):
            cells_of.setdefault(frozenset(each.outcome.case for each in members), []).append(cell)
        key, lines = f"{self._run_key(entry)}-{self._devices_key}", []
        for cases, cells in cells_of.items():
            encoded = base64.urlsafe_b64encode(_CaseSet.of(cases).bits).decode()
            lines.append(f"{key}:{encoded} {len(cases)} {' '.join(cells)}")
        return tuple(lines)

    def others(
        self, entry: Entry, failures: Sequence[Failure]
    ) -> Iterator[tuple[list[Failure], str]]:
        """Those of its failures whose cases passed when it was recorded, with the reason."""
        recorded: dict[str, _CaseSet] = {}
        same_devices = False
        for line in entry.limits.get("seen", ()):
            key, _, rest = line.partition(":")
            run_key, _, devices_key = key.rpartition("-")
            if run_key == self._run_key(entry) and " " in rest:
                encoded, count, *cells = rest.split(" ")
                cases = _CaseSet(base64.urlsafe_b64decode(encoded), int(count))
                recorded |= dict.fromkeys(cells, cases)
                same_devices = devices_key == self._devices_key
        for cell, members in self._by_cell(failures).items() if recorded else ():
            if not same_devices:
                members = [each for each in members if not self._needs_other_devices(each)]
            if cell in recorded:
                yield from _beyond(recorded[cell], members, cell)
            elif same_devices and cell in self._baselines:
                yield members, f"{cell} had no such failure"


def _beyond(
    recorded: _CaseSet, failures: list[Failure], cell: str
) -> Iterator[tuple[list[Failure], str]]:
    cases = {each.outcome.case for each in failures}
    if new := {case for case in cases if not recorded.has(case)}:
        others = [each for each in failures if each.outcome.case in new]
        example = others[0].outcome.case
        yield others, f"{counted(len(new), 'case')} that passed then now fail, such as {example}"
    elif len(cases) > recorded.size:
        yield failures, f"{len(cases):,} cases fail on {cell}, where {recorded.size:,} did"
