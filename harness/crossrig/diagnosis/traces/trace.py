"""One run's events. An event is known by its index, and a frame by the index of its ENTER."""

import bisect
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crossrig.toolchain.rewriting.sites import POINTER, SiteKind, TraceSite, is_users_file
from crossrig_devices.targets import Target

VARIABLE = "CROSSRIG_TRACE"
"""Names the file in which a traced program records."""
_TABLE_MARK = 0x7461626C65217E7E
_EVENT_BYTES = 24
_LONGEST_STATEMENT = 400
_OF_A_TEST = re.compile(r"(?i)(^|[/_.-])(unit_?)?test|tests?\.\w+$")
Indices = NDArray[np.int32]


class Trace:
    def __init__(
        self, data: bytes, target: Target, name: str, own_path: Callable[[str], str] = str
    ) -> None:
        """`name` is what reports call the run. `own_path` gives the user's file for a copy."""
        self.target, self.name, self._own_path = target, name, functools.cache(own_path)
        self.sites: list[TraceSite] = []
        self.first_sites: list[int] = []
        """For each site, the ENTER site of its function, from which its `inputs` count."""
        self.table_hashes: dict[int, int] = {}
        """By a function's ENTER site, the number by which the recorder knows that function."""
        order = "<" if target.byteorder == "little" else ">"
        fields = ("site", "u4"), ("frame", "u4"), ("value", "u8"), ("address", "u8")
        layout = np.dtype([(field, order + kind) for field, kind in fields])
        used, _, is_full = np.frombuffer(data[:12].ljust(12, b"\0"), order + "u4").tolist()
        self.is_cut = bool(is_full)
        slots = np.frombuffer(data, layout, min(used + 1, len(data) // _EVENT_BYTES))
        is_event, tables = self._read_tables(data, slots)
        self._arrange(slots, is_event, tables)
        self.site_of, self.frame_of = self.site_array.data, self.frame_array.data
        self.values, self.addresses = self.value_array.data, self.address_array.data
        self.kind_array = self.by_site([site.kind for site in self.sites], np.int8)

    def _read_tables(
        self, data: bytes, slots: NDArray[np.void]
    ) -> tuple[NDArray[np.bool_], Indices]:
        """Which slots hold events, and for each slot that holds a table, its first site."""
        is_event = slots["frame"] != 0
        is_event[:1] = False
        tables, known = np.zeros(len(slots), np.int32), dict[bytes, int]()
        for slot in np.flatnonzero(slots["address"] == _TABLE_MARK).tolist():
            size, start = int(slots["value"][slot]), (slot + 1) * _EVENT_BYTES
            is_event[slot : slot + 2 + size // _EVENT_BYTES] = False
            if (text := data[start : start + size]) not in known:
                known[text] = len(self.sites)
                self.table_hashes[known[text]] = int(slots["site"][slot])
                files, rows = json.loads(text)
                self.sites += [
                    TraceSite(row[0], self._own_path(files[row[1]]), *row[2:]) for row in rows
                ]
                self.first_sites += [known[text]] * len(rows)
            tables[slot] = known[text]
        return is_event, tables

    def _arrange(
        self, slots: NDArray[np.void], is_event: NDArray[np.bool_], tables: Indices
    ) -> None:
        """Puts each thread's events together. Those of two threads have no order that repeats."""
        chosen = np.flatnonzero(is_event).astype(np.int32)
        frames = slots["frame"][chosen].astype(np.int32)
        threads = slots["address"][frames].astype(np.uint64)
        starts = [0]
        if len(threads) and (threads != threads[0]).any():
            _, first, which = np.unique(threads, return_index=True, return_inverse=True)
            order = np.argsort(first[which], kind="stable")
            chosen, frames = chosen[order], frames[order]
            starts += (np.flatnonzero(np.diff(threads[order])) + 1).tolist()
        self.times: NDArray[np.int64] = chosen.astype(np.int64)
        """For each event, its process in the upper half, and its place in all that was recorded."""
        self.times |= slots["address"][frames].astype(np.int64) >> 32 << 32
        self.streams = [range(*ends) for ends in itertools.pairwise([*starts, len(chosen)])]
        index_of = np.zeros(len(slots), np.int32)
        index_of[chosen] = np.arange(len(chosen))
        self.frame_array: Indices = index_of[frames]
        self.site_array: Indices = tables[slots["value"][frames].astype(np.int32)]
        self.site_array += slots["site"][chosen].astype(np.int32)
        self.value_array = slots["value"][chosen].astype(np.uint64)
        self.address_array = slots["address"][chosen].astype(np.uint64)

    def __len__(self) -> int:
        return len(self.site_array)

    def by_site(self, values: list[int], kind: type[np.integer]) -> NDArray[np.integer]:
        """For each event, its site's entry in `values`."""
        return np.array(values, kind)[self.site_array]

    def site(self, event: int) -> TraceSite:
        return self.sites[self.site_of[event]]

    def kind(self, event: int) -> int:
        """JOIN, which says nothing, past either end."""
        return self.site(event).kind if 0 <= event < len(self) else SiteKind.JOIN

    def function(self, event: int) -> str:
        return self.sites[self.first_sites[self.site_of[event]]].name

    def is_users(self, event: int) -> bool:
        return is_users_file(self.site(event).file)

    def is_test(self, event: int) -> bool:
        return self.site(event).file in self._test_files

    def is_test_file(self, file: str) -> bool:
        """Also for a header with no code, which is known by its name."""
        return file in self._test_files or bool(_OF_A_TEST.search(Path(file).name))

    def is_library(self, event: int) -> bool:
        """True in the user's code that a test calls."""
        return self.is_users(event) and not self.is_test(event)

    @cached_property
    def _test_files(self) -> set[str]:
        """The file of `main`, and those whose paths speak of tests. None if no other file ran."""
        files = {site.file for site in self.sites if is_users_file(site.file)}
        mains = {s.file for s in self.sites if s.kind == SiteKind.ENTER and s.name == "main"}
        shared = len(os.path.commonpath(files)) if files else 0
        tests = {file for file in files if file in mains or _OF_A_TEST.search(file[shared:])}
        return set() if tests == files else tests

    def has_code_at(self, site: TraceSite) -> bool:
        """True if this build has code on the line of another's site, in a function that ran."""
        return (Path(site.file).name, site.line) in self._lines

    @cached_property
    def _lines(self) -> set[tuple[str, int]]:
        places = {(site.file, site.line) for site in self.sites}
        return {(Path(file).name, line) for file, line in places}

    def noted_place(self, event: int, word: str) -> tuple[str, int] | None:
        """The user's file and line in such a note as "typedef at types.h:3"."""
        notes = (note for note in self.site(event).notes if note.startswith(f"{word} at "))
        return next(map(self.place_in, notes), None)

    def place_in(self, note: str) -> tuple[str, int] | None:
        file, _, line = note.partition(" at ")[2].rpartition(":")
        file = self._own_path(file)
        return (file, int(line)) if is_users_file(file) else None

    def stream(self, event: int) -> range:
        return self.streams[bisect.bisect_right(self.streams, event, key=lambda s: s.start) - 1]

    def size(self, event: int) -> int:
        """The bytes that it reads or writes."""
        site = self.site(event)
        if site.kind in (SiteKind.COPY, SiteKind.FILL):
            return self.values[event]
        return self.size_at(site)

    def size_at(self, site: TraceSite) -> int:
        if stated := [note for note in site.notes if note.startswith("bytes ")]:
            return int(stated[0].split()[1])
        return self.target.pointer_bits // 8 if site.bits == POINTER else (site.bits + 7) // 8

    @cached_property
    def _by_frame(self) -> tuple[Indices, Indices]:
        """The events sorted by frame, and each event's place in that order."""
        order = np.argsort(self.frame_array, kind="stable").astype(np.int32)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return order, places

    @cached_property
    def _frame_ends(self) -> Indices:
        ends = np.zeros(len(self), np.int32)
        ends[self.frame_array] = np.arange(len(self))  # The last assignment to a frame stands.
        return ends

    def end_of(self, frame: int) -> int:
        """Its last event."""
        return int(self._frame_ends[frame])

    def rest_of_frame(self, event: int) -> Indices:
        order, places = self._by_frame
        return order[places[event] + 1 : places[self.end_of(self.frame_of[event])] + 1]

    def earlier_in_frame(self, event: int) -> list[int]:
        """The nearest first, as far back as a statement can reach."""
        order, places = self._by_frame
        place = int(places[event])
        start = max(int(places[self.frame_of[event]]), place - _LONGEST_STATEMENT)
        events: list[int] = order[start:place][::-1].tolist()
        return events

    def on_its_line(self, event: int) -> list[int]:
        """The event, and those of its line that came just before it."""
        line, events = self.site(event).line, [event, *self.earlier_in_frame(event)]
        return list(itertools.takewhile(lambda each: self.site(each).line == line, events))

    def inputs(self, event: int) -> list[int]:
        """The events from which its value is computed."""
        site = self.site(event)
        if site.kind == SiteKind.RESULT:
            return [event - 1] if self.is_traced_result(event) else []
        return self._instances(event, site.inputs)

    def address_inputs(self, event: int) -> list[int]:
        return self._instances(event, self.site(event).address_inputs)

    def _instances(self, event: int, numbers: list[int]) -> list[int]:
        own, found = self.site_of[event], []
        wanted = {self.first_sites[own] + number for number in numbers if number >= 0}
        for earlier in self.earlier_in_frame(event) if wanted else ():
            site = self.site_of[earlier]
            if site in wanted:
                wanted.remove(site)
                found.append(earlier)
            if site == own or not wanted:  # Any further back are from another turn of a loop.
                break
        parameters = [-1 - number for number in numbers if number < 0]
        frame = self.frame_of[event]
        if parameters and self._is_called_directly(frame):
            arguments = self.arguments(frame - 1)
            found += [arguments[number] for number in parameters if number < len(arguments)]
        return found[::-1]

    def arguments(self, call: int) -> range:
        return range(call - len(self.site(call).inputs), call)

    def _is_called_directly(self, frame: int) -> bool:
        """False if code that is not traced called it, as qsort does."""
        if self.kind(frame - 1) != SiteKind.CALL:
            return False
        callee, function = self.site(frame - 1).name, self.function(frame)
        if not callee.startswith("_Z"):
            return callee in ("", function)
        name = plain_name(function)  # Operators, and what the standard library has, are shortened.
        return name in callee or not name.isidentifier() or not self.is_users(frame)

    def is_traced_result(self, result: int) -> bool:
        returned = self.kind(result - 1) == SiteKind.RETURN
        return returned and self._is_called_directly(self.frame_of[result - 1])

    def call_of(self, result: int) -> int:
        return (
            result - 1
            if self.kind(result - 1) == SiteKind.CALL
            else self.earlier_in_frame(result)[0]
        )

    def caller(self, frame: int) -> int | None:
        """The CALL that is under way while it runs."""
        start = self.stream(frame).start
        while (
            frame > start and self.kind(frame - 1) == SiteKind.RETURN
        ):  # One of several callbacks.
            frame = self.frame_of[frame - 1]
        return frame - 1 if frame > start and self.kind(frame - 1) == SiteKind.CALL else None

    def with_callers(self, event: int) -> Iterator[int]:
        """The event, and then each CALL that led to it."""
        current: int | None = event
        while current is not None:
            yield current
            current = self.caller(self.frame_of[current])

    def calls_of(self, names: re.Pattern[str], within: range) -> list[int]:
        is_wanted = [
            int(s.kind == SiteKind.CALL and bool(names.fullmatch(s.name))) for s in self.sites
        ]
        found = np.flatnonzero(np.array(is_wanted)[self.site_array[within.start : within.stop]])
        events: list[int] = (found + within.start).tolist()
        return events


def plain_name(function: str) -> str:
    """Without a template's arguments, which differ from target to target."""
    return function if function.startswith("operator") else function.partition("<")[0]


def signed(value: int, bits: int) -> int:
    return value - (value >> (bits - 1) << bits)
