"""Pairs the events of two runs of one program, which were built for different CPUs.

The runs are walked side by side along their *path*: entries, calls, branches and returns, each
known by its position in the source. Where a branch goes different ways the runs have *parted*, and
the walk goes on where the two ways meet. Code that only one build has is stepped over. Other events
are paired only when asked for, within the gap between two paired events of the path.
"""

import enum
import math
import struct
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crossrig.diagnosis.traces.files import Files
from crossrig.diagnosis.traces.memory import Memory
from crossrig.diagnosis.traces.trace import Trace, plain_name, signed
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind, TraceSite


class Match(enum.Enum):
    SAME = enum.auto()
    DIFFERS = enum.auto()
    UNTOLD = enum.auto()
    """The values cannot be compared, as two addresses cannot."""
    UNPAIRED = enum.auto()
    """The other run has no such event."""


class Run:
    """A trace, as one of a pair."""

    other: "Run"

    def __init__(self, trace: Trace, keys: dict[object, int]) -> None:
        self.trace, self.memory = trace, Memory(trace)
        self.files = Files(trace, self.memory)
        site_keys = [
            keys.setdefault(_key(site, trace.sites[first].name), len(keys))
            for site, first in zip(trace.sites, trace.first_sites, strict=True)
        ]
        self.static_keys = set(site_keys)
        self.keys = trace.by_site(site_keys, np.int32)
        self.path = np.flatnonzero(trace.kind_array <= SiteKind.RETURN)
        is_branch = trace.kind_array[self.path] == SiteKind.BRANCH
        ways = np.where(is_branch, trace.value_array[self.path] & np.uint64(0xFFFFFFFF), 0)
        self.steps = self.keys[self.path].astype(np.int64) << 32 | ways.astype(np.int64)
        """For each event of the path: its key, and the way that a branch took."""
        self.paired = np.zeros(0, np.int64)
        """The events of the path that have a partner, at the same index in the other run."""
        self.rejoins: dict[int, int] = {}
        """For each branch at which the runs part, the event at which they have met again."""

    @property
    def orders_differ(self) -> bool:
        return self.trace.target.byteorder != self.other.trace.target.byteorder

    def partner(self, event: int) -> int | None:
        at = int(self.paired.searchsorted(event))
        if at < len(self.paired) and self.paired[at] == event:
            return int(self.other.paired[at])
        frame = self.trace.frame_of[event]
        place = int(self.paired.searchsorted(frame))
        is_in_paired_frame = place < len(self.paired) and self.paired[place] == frame
        if self.trace.kind(event) <= SiteKind.RETURN or not is_in_paired_frame:
            return None
        key = self.keys[event]
        ours = self._in_gap(at, key, frame)
        theirs = self.other._in_gap(at, key, int(self.other.paired[place]))
        return theirs[ours.index(event)] if len(ours) == len(theirs) else None

    def _in_gap(self, at: int, key: object, frame: int) -> list[int]:
        start = int(self.paired[at - 1]) + 1
        end = int(self.paired[at]) if at < len(self.paired) else len(self.trace)
        found = (self.keys[start:end] == key).nonzero()[0] + start
        events: list[int] = found[self.trace.frame_array[found] == frame].tolist()
        return events

    def parting(self, event: int) -> int | None:
        """The branch because of which only this run has the event. None if the code differs."""
        at = int(self.paired.searchsorted(event))
        branch = int(self.paired[at - 1]) if at else -1
        return branch if event < self.rejoins.get(branch, -1) else None

    def match(self, event: int) -> Match:
        partner = self.partner(event)
        if partner is None:
            return Match.UNPAIRED
        theirs = self.other.trace
        site, other = self.trace.site(event), theirs.site(partner)
        if "vector" in site.notes and "vector" in other.notes and not self.orders_differ:
            if self.trace.size(event) != theirs.size(partner):
                return Match.UNTOLD
            is_same = self.trace.values[event] == theirs.values[partner]
            return Match.SAME if is_same else Match.DIFFERS
        return _compare(site, self.trace.values[event], other, theirs.values[partner])

    def is_a_flag(self, event: int) -> bool:
        """True if it is 0 in one run and 1 in the other."""
        partner = self.partner(event)
        if partner is None:
            return False
        return {self.trace.values[event], self.other.trace.values[partner]} == {0, 1}

    def has_the_same_low_half(self, event: int) -> bool:
        """True if its low 32 bits agree, as they do where one run cuts the number short."""
        partner = self.partner(event)
        if partner is None:
            return False
        return (self.trace.values[event] ^ self.other.trace.values[partner]) % 2**32 == 0

    def is_narrowed(self, event: int) -> bool:
        """True if a `long` has the same bits at both widths, and the narrower's top one is set.

        Those are two numbers if the type is signed, which only a later use of it tells.
        """
        partner, site = self.partner(event), self.trace.site(event)
        if partner is None or "float" in site.notes:
            return False
        widths = site.bits, self.other.trace.site(partner).bits
        value = self.trace.values[event]
        has_same_bits = min(widths) > 0 and value == self.other.trace.values[partner]
        return has_same_bits and signed(value, widths[0]) != signed(value, widths[1])

    def first_differences(self, most: int) -> list[int]:
        """For each site whose values differ, the first event at which they do."""
        events = sorted(self._first_by_site.values())[:most]
        return [event for event in events if self.match(event) == Match.DIFFERS]

    def first_difference_like(self, event: int) -> int | None:
        """The first event of the same site whose values differ, if that is an earlier one."""
        first = self._first_by_site.get(self.trace.site_of[event], event)
        return first if first < event and self.match(first) == Match.DIFFERS else None

    @cached_property
    def _first_by_site(self) -> dict[int, int]:
        likely = np.flatnonzero(self._may_differ(from_end=False) | self._may_differ(from_end=True))
        sites, first = np.unique(self.trace.site_array[likely], return_index=True)
        return dict(zip(sites.tolist(), likely[first].tolist(), strict=True))

    def differences_at_the_end(self, count: int) -> list[int]:
        """Among that many of the last events that both runs have recorded."""
        end = int(self.paired[-1]) if len(self.paired) else 0
        events = range(max(end - count, 0), end)
        return [event for event in events if self.match(event) == Match.DIFFERS]

    def _may_differ(self, from_end: bool) -> NDArray[np.bool_]:
        """A quick guess for all events: each is paired by its distance from the shared path."""
        trace, theirs = self.trace, self.other.trace
        is_number = trace.by_site([int(site.bits > 0) for site in trace.sites], np.int8)
        events = np.flatnonzero(is_number[: self.paired[-1] + 1 if len(self.paired) else 0])
        at = self.paired.searchsorted(events, "left" if from_end else "right") - (not from_end)
        partners = (events + (self.other.paired - self.paired)[at]).clip(0, len(theirs) - 1)
        differs = self.keys[events] == self.other.keys[partners]
        differs &= _numbers(trace, events) != _numbers(theirs, partners)
        found = np.zeros(len(trace), np.bool_)
        found[events[differs]] = True
        return found

    def after(self, event: int) -> int:
        """The event that follows all that this one of the path starts."""
        trace, site = self.trace, self.trace.site(event)
        if site.kind in (SiteKind.RESULT, SiteKind.RETURN):
            return event + 1
        rest = trace.rest_of_frame(event)
        if site.kind == SiteKind.CALL and len(rest):
            return int(rest[0]) + 1
        start, window = 0, 64
        while site.join >= 0 and start < len(rest):
            wanted = trace.first_sites[trace.site_of[event]] + site.join
            if len(
                found := (trace.site_array[rest[start : start + window]] == wanted).nonzero()[0]
            ):
                return int(rest[start + found[0]])
            start, window = start + window, window * 8
        return self.leaving(event) + (site.kind == SiteKind.ENTER)

    def leaving(self, event: int) -> int:
        """The RETURN of its frame, or else the event with which an outer frame goes on."""
        trace = self.trace
        for inner in trace.with_callers(event):
            frame = trace.frame_of[inner]
            if inner != event and len(rest := trace.rest_of_frame(inner)):
                return int(rest[0])
            if trace.kind(trace.end_of(frame)) == SiteKind.RETURN:
                return trace.end_of(frame)
        return trace.stream(event).stop


def _key(site: TraceSite, function: str) -> object:
    name = site.name
    if site.kind in (SiteKind.CALL, SiteKind.RESULT):
        # C++ spells size_t differently on each target, and 32-bit targets have fopen64.
        name = "" if name.startswith("_Z") else name.removesuffix("64")
    elif site.kind in (SiteKind.SOURCE, SiteKind.COPY, SiteKind.FILL):
        name = ""  # A struct that is returned has a name of the ABI's choosing.
    elif name == "retval":
        name = ""  # Another ABI has the caller give the place for it.
    elif site.kind != SiteKind.ARGUMENT:
        name = plain_name(name).rstrip("0123456789")  # Clang numbers the names that repeat.
    return site.kind, Path(site.file).name, plain_name(function), site.line, site.column, name


def _numbers(trace: Trace, events: NDArray[np.int64]) -> NDArray[np.int64]:
    """Their values with signs, so that -1 is the same at any width."""
    unused = np.array([(64 - site.bits) % 64 for site in trace.sites], np.int8)
    shifts = unused[trace.site_array[events]]
    numbers: NDArray[np.int64] = trace.value_array[events].view(np.int64) << shifts >> shifts
    return numbers


def as_float(value: int, bits: int) -> float:
    code = {16: "e", 32: "f", 64: "d"}[bits]
    number: float = struct.unpack(f"<{code}", value.to_bytes(bits // 8, "little"))[0]
    return number


def _compare(ours: TraceSite, our_value: int, theirs: TraceSite, their_value: int) -> Match:
    if ours.bits == POINTER == theirs.bits and bool(our_value) != bool(their_value):
        return Match.DIFFERS
    if ours.bits <= 0 or theirs.bits <= 0:
        return Match.UNTOLD
    if "float" in ours.notes and "float" in theirs.notes:
        first, second = as_float(our_value, ours.bits), as_float(their_value, theirs.bits)
        is_same = repr(first) == repr(second)
        if math.isnan(first) and is_same and ours.bits == theirs.bits:
            # Each CPU gives a new NaN its own sign, but the rest may be a payload.
            is_same = (our_value ^ their_value) % 2 ** (ours.bits - 1) == 0
        if is_same and "long double" in (*ours.notes, *theirs.notes):  # It was rounded to a double.
            return Match.UNTOLD
        return Match.SAME if is_same else Match.DIFFERS
    if signed(our_value, ours.bits) == signed(their_value, theirs.bits):
        return Match.SAME
    if our_value != their_value:
        return Match.DIFFERS
    # A `long` has the same bits at two widths, and the top one of the narrower is set.
    return Match.DIFFERS if "signed" in ours.notes else Match.UNTOLD


def align(wrong: Trace, right: Trace, check_time: Callable[[], None]) -> Run:
    """Gives the wrong run, whose `other` is the right one."""
    keys: dict[object, int] = {}
    ours, theirs = Run(wrong, keys), Run(right, keys)
    ours.other, theirs.other = theirs, ours
    stretches: list[tuple[int, int, int]] = []
    for own, other in zip(wrong.streams, right.streams, strict=False):
        stretches += _walk(ours, own, theirs, other, check_time)
    table = np.array(stretches, np.int64).reshape(-1, 3)
    counts = table[:, 2]
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    for column, run in enumerate((ours, theirs)):
        run.paired = run.path[np.repeat(table[:, column], counts) + within]
    return ours


def _walk(
    ours: Run, own: range, theirs: Run, other: range, check_time: Callable[[], None]
) -> list[tuple[int, int, int]]:
    """The stretches that the paths share: where each starts in each, and its length."""
    i, our_end = ours.path.searchsorted([own.start, own.stop]).tolist()
    j, their_end = theirs.path.searchsorted([other.start, other.stop]).tolist()
    stretches, window = [], 64
    our_joins, their_joins = dict[int, int](), dict[int, int]()
    while i < our_end and j < their_end:
        check_time()
        count = min(window, our_end - i, their_end - j)
        unequal = (ours.steps[i : i + count] != theirs.steps[j : j + count]).nonzero()[0]
        count = int(unequal[0]) if len(unequal) else count
        stretches.append((i, j, count))
        i, j, window = i + count, j + count, 64 if len(unequal) else window * 8
        if not len(unequal):
            continue
        first, second = int(ours.path[i]), int(theirs.path[j])
        if ours.keys[first] == theirs.keys[second]:
            stretches.append((i, j, 1))
            ends = ours.after(first), theirs.after(second)
            is_left = _is_thrown(ours, first, ends[0]) or _is_thrown(theirs, second, ends[1])
            ours.rejoins[first], theirs.rejoins[second] = (
                (own.stop, other.stop) if is_left else ends
            )
            first, second = ends
        elif _call_the_same(ours.trace.site(first), theirs.trace.site(second)):
            stretches.append((i, j, 1))
            first, second = first + 1, second + 1
        elif _is_own_code(ours, first):
            first = _step_over(ours, first, our_joins)
        elif _is_own_code(theirs, second):
            second = _step_over(theirs, second, their_joins)
        elif ours.trace.kind(first) == SiteKind.ENTER:
            first = ours.after(first)
        elif theirs.trace.kind(second) == SiteKind.ENTER:
            second = theirs.after(second)
        elif (join := our_joins.get(ours.trace.frame_of[first], 0)) > first:
            first = join
        elif (join := their_joins.get(theirs.trace.frame_of[second], 0)) > second:
            second = join
        elif (ends := (ours.leaving(first), theirs.leaving(second))) != (first, second):
            first, second = ends
        else:
            first, second = first + 1, second + 1
        i, j = int(ours.path.searchsorted(first)), int(theirs.path.searchsorted(second))
    return stretches


def _is_thrown(run: Run, branch: int, after: int) -> bool:
    """True if an exception or a longjmp left its function. What catches that is due to it too."""
    trace = run.trace
    end = trace.end_of(trace.frame_of[branch])
    return trace.kind(end) != SiteKind.RETURN and end < after < trace.stream(branch).stop


def _call_the_same(ours: TraceSite, theirs: TraceSite) -> bool:
    """One function that two builds call from different lines still runs the same code."""
    is_call = ours.kind == theirs.kind and ours.kind in (SiteKind.CALL, SiteKind.RESULT)
    return is_call and ours.name == theirs.name != ""


def _step_over(run: Run, event: int, joins: dict[int, int]) -> int:
    """A branch that only one build has may lead to code that both have, so the walk goes in.

    `joins` gets the way out, by frame, for when it does not.
    """
    if run.trace.kind(event) != SiteKind.BRANCH:
        return run.after(event)
    frame = run.trace.frame_of[event]
    joins[frame] = max(joins.get(frame, 0), run.after(event))
    return event + 1


def _is_own_code(run: Run, event: int) -> bool:
    return int(run.keys[event]) not in run.other.static_keys
