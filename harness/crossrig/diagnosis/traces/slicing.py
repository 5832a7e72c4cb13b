"""Follows a wrong value back to the statement whose inputs agree and whose result does not.

The search starts where the failure shows, and asks of each event why it differs from its partner.
It steps only to inputs that differ too. So a difference that heals, as that before a correct byte
swap does, or that never reaches the failure, is never met. An event with no partner is put down to
the branch at which the runs parted, or else to code that only one build has.

A difference in an address, in the time, or between two runs on the same device explains nothing.
The search then backs out and tries the next input. If none is left it has no answer, since a wrong
line is worse than none.

Chains are as long as loops, so each step is a generator that yields the event that it asks about,
and `Slicer.solve` keeps the stack.
"""

import re
from collections.abc import Callable, Generator, Iterable, Sequence

from crossrig.diagnosis.traces import conversions, macros, origins, own_code
from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.helpers import is_reversed
from crossrig.diagnosis.traces.memory import Piece
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind, TraceSite

Question = tuple[Run, int]
Search = Generator[Question, Origin | None, Origin | None]

_NOISY = re.compile(
    r"_*(.*time.*|clock.*|.*rand.*|get(pid|ppid|tid|entropy|rusage|env|cwd)|mk[sd]temp|tmp(nam|file)"
    r"|pthread_.*|fork|wait.*|open|socket|accept|f?stat|uname)(64)?"
)
_READS_A_FILE = re.compile(r"(fread|p?read|recv|fgets|f?getc|getline|fscanf|ftell.?|.seek.?)(64)?")
_MOVES_IN_A_FILE = re.compile(r"(f?write|f?putc|fputs|fread|read|.seek.?)(64)?")
_ABORTS = re.compile(r"abort|__assert\w*")
_FILLS_A_STRING = re.compile(r"_ZNS\w+(append|assign|write|C[12])EPKc[ijlm]\w*")
"""C++'s strings and streams are compiled into its library. These take a pointer and a length."""
_READS_A_STRING = re.compile(r"memcmp|_ZNK?St7__cxx11\w+")
_TAKES_TEXT = re.compile(r"\w*(printf|scanf|strto\w+|ato[ifl]+)")
"""What other functions find behind their pointers is not known, so they are never blamed."""
_LENGTH_ARGUMENTS = {"memcmp": (2,), "memchr": (2,), "fwrite": (1, 2), "write": (2,)}
_LENGTH_ARGUMENTS |= {"PyBytes_FromStringAndSize": (1,), "_PyLong_FromByteArray": (1,)}
_NO_NUMBER = {"address as number", "pointer difference", "whole struct"}
_TAKES_A_LONG = ("PyLong_FromLong", "PyLong_FromSsize_t")
_TELLS_FEATURES = ("getauxval", "__cpu_model", "__cpu_features2")
_ABI_TEMPORARY = re.compile(r"coerce|retval|agg\.|tmp|byval|indirect-arg|\d+$")
_BYTES_COMPARED = 256
_MOST_FILE_CALLS = 200
_LARGEST_PROBE = 24
_LARGEST_FEATURE_TEST = 80
_LARGEST_CLOSURE = 300


class Slicer:
    def __init__(
        self, wrong: Run, check_time: Callable[[], None], is_noise: Callable[[int], bool]
    ) -> None:
        """`is_noise` says if an event of the right run differs when that run is repeated."""
        self._wrong, self._check_time, self._is_noise = wrong, check_time, is_noise
        self._answers: dict[Question, Origin | None] = {}
        self._reached: dict[Origin, list[int]] = {}
        self._orders_differ = wrong.trace.target.byteorder != wrong.other.trace.target.byteorder

    def solve(self, search: Search) -> Origin | None:
        stack: list[tuple[Question | None, Search]] = [(None, search)]
        answer: Origin | None = None
        while stack:
            self._check_time()
            try:
                question = stack[-1][1].send(answer)
            except StopIteration as ended:
                answer = ended.value
                if asked := stack.pop()[0]:
                    self._answers[asked] = answer
                    if answer and asked[0] is self._wrong:
                        self._reached.setdefault(answer, []).append(asked[1])
                continue
            if question not in self._answers:
                self._answers[question] = None
                stack.append((question, self._why(*question)))
            answer = self._answers[question]
        return answer

    def reached_by(self, origin: Origin) -> list[int]:
        """The wrong run's events through which the search came to it, the nearest first."""
        return self._reached.get(origin, [])

    def first_of(self, run: Run, events: Iterable[int]) -> Search:
        for event in events:
            if origin := (yield run, event):
                return origin
        return None

    def _why(self, run: Run, event: int) -> Search:
        partner, kind = run.partner(event), run.trace.kind(event)
        if partner is None:
            return (yield from self._unpaired(run, event))
        if run is not self._wrong:
            return (yield self._wrong, partner)
        site = run.trace.site(event)
        if site.name in _TELLS_FEATURES or "CPU's features" in site.notes:
            return Origin(How.CPU_FEATURES, run, event, event)
        if kind == SiteKind.LOAD:
            return (yield from self._load(event, partner))
        if kind == SiteKind.RESULT and not run.trace.is_traced_result(event):
            is_allocation = run.trace.site(event).bits == POINTER
            differs = run.match(event) == Match.DIFFERS
            return (
                (yield from self.library_call(event - 1, differs))
                if differs or not is_allocation
                else None
            )
        return (yield from self._statement(event, partner))

    def _accepted(self, origin: Origin | None) -> Origin | None:
        if origin is None or origin.shown is None:
            return origin
        event = origin.shown if origin.run is not self._wrong else origin.run.partner(origin.shown)
        return None if event is not None and self._is_noise(event) else origin

    def _statement(self, event: int, partner: int) -> Search:
        run, site = self._wrong, self._wrong.trace.site(event)
        inputs = {each: run.match(each) for each in run.trace.inputs(event)}
        differing = [e for e, match in inputs.items() if match == Match.DIFFERS]
        suspects = [(run, each) for each in differing if not self.is_probe(each)]
        suspects += [(run, each) for each, match in inputs.items() if match == Match.UNPAIRED]
        theirs = run.other.trace.inputs(partner)
        suspects += [(run.other, each) for each in theirs if run.other.partner(each) is None]
        features = None
        for suspect in suspects:
            origin = yield suspect
            if origin and origin.how == How.CPU_FEATURES:  # It may select code that is wrong.
                features = origin
            elif origin:
                is_raw_unit = origin.shown == suspect[1] and "bit-field" in site.notes
                return Origin(How.COMPUTED, run, event, event) if is_raw_unit else origin
        if features:
            return features
        untold = [each for each, match in inputs.items() if match == Match.UNTOLD]
        if origin := (yield from self.first_of(run, untold)):
            return origin
        narrowed = [each for each in untold if run.is_narrowed(each)]
        if narrowed and "takes a sign" in site.notes and run.match(event) == Match.DIFFERS:
            return self._narrowing(narrowed[0])
        if suspects or _NO_NUMBER.intersection(site.notes) or any(at < 0 for at in site.inputs):
            return None
        if run.match(event) == Match.DIFFERS or self._steps_differ(event, partner, untold):
            if any(_is_recorded_in_part(run.trace.site(each)) for each in untold):
                return None
            has_pointers = any(run.trace.site(each).bits == POINTER for each in untold)
            if site.kind == SiteKind.BRANCH and has_pointers and not _wraps_round(run, event):
                return None  # It is the order of two addresses.
            return self._accepted(Origin(How.COMPUTED, run, event, event))
        return None

    def _narrowing(self, event: int) -> Origin | None:
        """Where a `long` was first given the number that is too large for it on one CPU."""
        run, trace = self._wrong, self._wrong.trace
        while True:
            sources = trace.inputs(event)
            if trace.kind(event) == SiteKind.LOAD:
                sources = [p.writer for p in run.memory.read_by(event) if p.writer is not None]
            if (earlier := next(filter(run.is_narrowed, sources), None)) is None:
                break
            event = earlier
        origin = Origin(How.NARROWED, run, event, event)
        self._reached.setdefault(origin, []).append(event)
        return self._accepted(origin)

    def _steps_differ(self, event: int, partner: int, untold: Sequence[int]) -> bool:
        """True for `at += sizeof(long)`."""
        run, site = self._wrong, self._wrong.trace.site(event)
        if site.bits != POINTER or len(untold) != 1 or "offset" in site.notes:
            return False
        base, ours, theirs = run.partner(untold[0]), run.trace.values, run.other.trace.values
        if "byte offset" not in site.notes or base is None:
            return False
        return ours[event] - ours[untold[0]] != theirs[partner] - theirs[base]

    def is_probe(self, event: int) -> bool:
        """True if it only tells which CPU this is, as a byte of the constant 1 does."""
        run, trace = self._wrong, self._wrong.trace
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

    def _unpaired(self, run: Run, event: int) -> Search:
        trace, branch = run.trace, run.parting(event)
        if branch is None and own_code.parts_unseen(run, event):
            return None
        origin, is_own_code = yield from self._parted_at(run, branch)
        if not is_own_code:
            return origin
        if origin and _is_of_constants(run, event):  # It notes a feature, or picks a function.
            return origin
        closure, entering = self._closure(run, event)
        for earlier_branch in dict.fromkeys(map(run.parting, closure)):
            origin, is_own_code = yield from self._parted_at(run, earlier_branch)
            if origin and not is_own_code:
                return origin
        site = trace.site(event)
        is_abi = _is_of_the_abi(run, event)
        is_plumbing = (is_abi and branch is None) or macros.uses_va_arg(trace, event)
        # Code for one byte order is there to undo just such a difference.
        converts = not is_plumbing and own_code.is_for_a_byte_order(trace, closure)
        for earlier in entering:
            origin = yield run, earlier
            if origin is None or origin.how == How.CPU_FEATURES:
                continue
            if not (converts and origin.how.is_byte_order):
                return origin
        if is_plumbing:
            return None
        if self._orders_differ and (origin := conversions.joined_from_parts(run, closure)):
            return origin
        if converts and (origin := (yield from self._unconverted_write(run, closure))):
            return origin
        if not closure[1:] and site.kind == SiteKind.CALL and branch is not None:
            return Origin(How.COMPUTED, run, branch, branch)  # An assertion about the CPU.
        if self._orders_differ and (call := own_code.call_of_a_conversion(run, event)):
            ours = call if run is self._wrong else run.partner(call)
            assert ours is not None
            return Origin(How.CONVERTED, self._wrong, ours, self._wrong.after(ours) - 1)
        blamed = own_code.statement_to_blame(run, event, closure)
        if site.kind == SiteKind.CALL and _ABORTS.fullmatch(site.name):
            blamed = own_code.cause_of_an_abort(run, event) or blamed
        if blamed is None:
            return None
        if branch is not None and own_code.is_in_a_swapping_loop(trace, blamed, branch):
            blamed = branch
        rival = own_code.rival_of(run, blamed, closure)
        return Origin(How.OWN_CODE, run, blamed, None, branch, rival=rival)

    def _unconverted_write(self, run: Run, swap: Sequence[int]) -> Search:
        """A swap of a number that agrees is right if the writer should have converted it too."""
        earlier = list(swap)
        for event in earlier:
            if len(earlier) < len(swap) + _LARGEST_PROBE:
                sources = (each for each in _sources(run, event) if each not in earlier)
                earlier += [each for each in sources if run.match(each) != Match.DIFFERS]
        found = conversions.native_read(run, swap, earlier) if self._orders_differ else None
        if found is None:
            return None
        piece = found[1]
        assert piece.writer is not None
        if run.trace.kind(piece.writer) == SiteKind.STORE:
            return origins.reinterpretation(run, None, 1, piece)
        call = run.trace.call_of(piece.writer)
        ours = call if run is self._wrong else run.partner(call)
        return None if ours is None else (yield from self._earlier_in_file(ours))

    def tests_the_cpu(self, run: Run, branch: int) -> bool:
        def search() -> Search:
            _, is_own_code = yield from self._parted_at(run, branch)
            return Origin(How.CPU_FEATURES, run, branch, None) if is_own_code else None

        return self.solve(search()) is not None

    def _parted_at(
        self, run: Run, branch: int | None
    ) -> Generator[Question, Origin | None, tuple[Origin | None, bool]]:
        """Why a branch differs. It also says if the runs are meant to have different code."""
        ours = branch if branch is None or run is self._wrong else run.partner(branch)
        if ours is None or self.is_probe(ours):
            return None, True
        origin = yield self._wrong, ours
        return origin, origin is not None and origin.how == How.CPU_FEATURES

    def _closure(self, run: Run, event: int) -> tuple[list[int], list[int]]:
        """The unpaired events that it is computed from, and the differing ones that feed those."""
        trace, closure, entering, seen = run.trace, [event], [], {event}
        for current in closure:
            for source in (each for each in _sources(run, current) if each not in seen):
                seen.add(source)
                match = run.match(source)
                is_struct = match == Match.UNTOLD and trace.site(source).bits != POINTER
                if (match == Match.UNPAIRED or is_struct) and len(closure) < _LARGEST_CLOSURE:
                    closure.append(source)
                elif match == Match.DIFFERS:
                    entering.append(source)
        return closure, entering

    def _load(self, event: int, partner: int) -> Search:
        run, site = self._wrong, self._wrong.trace.site(event)
        ours, theirs = run.memory.read_by(event), run.other.memory.read_by(partner)
        differs, size = run.match(event) == Match.DIFFERS, run.trace.size(event)
        is_swapped = is_reversed(run.trace.values[event], run.other.trace.values[partner], size)
        # A library's call writes many bytes, so the same one does not mean the same place.
        writers = (piece.writer for piece in ours if piece.writer is not None)
        has_writers = any(run.trace.kind(each) != SiteKind.RESULT for each in writers)
        correspond = self._correspond(ours, theirs)
        is_same_place = correspond and (has_writers or is_swapped)
        places = [] if is_same_place else self._address_inputs(event, ours)
        indices = [each for each in places if run.match(each) in (Match.DIFFERS, Match.UNPAIRED)]
        probes = [each for each in indices if self.is_probe(each)]
        if origin := (yield from self.first_of(run, (e for e in indices if e not in probes))):
            return origin
        suspects = self._suspects(ours, theirs, differs and not is_swapped)
        for suspect in suspects:
            if origin := (yield from suspect):
                if is_swapped and conversions.is_the_readers_fault(
                    run.trace, event, ours[0], origin
                ):
                    from_buffer = ours[0]._replace(writer=None, copies=ours[0].copies[:1])
                    return self._unconverted_read(event, from_buffer)
                is_unclear = conversions.takes_a_converted_number_apart(run, event, ours[0])
                return None if is_unclear and origin.how.is_own_code else origin
        pointers = [each for each in places if run.match(each) == Match.UNTOLD]
        if origin := (yield from self.first_of(run, pointers)):
            return origin
        if self._orders_differ and differs and self._came_by_value(event, ours, correspond):
            origin = conversions.part_of_a_union(run, event)
        if origin:
            return origin
        is_variadic = macros.uses_va_arg(run.trace, event)
        if "hidden copy" in site.notes or is_variadic:
            return (yield from self._passed_arguments(event))
        if not differs or len(indices) > len(probes) or "whole struct" in site.notes:
            return None
        if any(map(self._is_wrong_write, ours)) or run.memory.writes_of_other_threads(event):
            return None
        return self._accepted(self._read_differently(event, ours, correspond, is_swapped))

    def _came_by_value(self, load: int, pieces: Sequence[Piece], correspond: bool) -> bool:
        """True if it may read a part of an argument, whose bytes the ABI has moved."""
        is_hidden = "hidden copy" in self._wrong.trace.site(load).notes
        return is_hidden or not correspond or any(map(self._is_wrong_write, pieces))

    def _address_inputs(self, event: int, pieces: Sequence[Piece]) -> list[int]:
        trace = self._wrong.trace
        sources = [copy - 1 for piece in pieces[:1] for copy in piece.copies]
        return [each for reader in (event, *sources) for each in trace.address_inputs(reader)]

    def _passed_arguments(self, event: int) -> Search:
        """For what a caller put on the stack, which no event shows."""
        run = self._wrong
        calls = list(run.trace.with_callers(event))[1:4]
        given = (each for call in calls for each in run.trace.arguments(call))
        return (yield from self.first_of(run, (e for e in given if run.match(e) == Match.DIFFERS)))

    def _read_differently(
        self, event: int, pieces: Sequence[Piece], correspond: bool, is_swapped: bool
    ) -> Origin | None:
        run, trace = self._wrong, self._wrong.trace
        first = pieces[0]
        is_new = first.writer is not None and trace.site(first.writer).name == "malloc"
        is_unset = first.writer is None and not first.copies and "local" in trace.site(event).notes
        if is_new or is_unset:
            return Origin(How.UNINITIALISED, run, event, event)
        is_from_library = first.writer is not None and trace.kind(first.writer) == SiteKind.RESULT
        if self._orders_differ and (is_swapped or (correspond and not is_from_library)):
            return self._unconverted_read(event, first)
        if is_from_library and correspond:
            return None  # The library's call was asked already.
        return Origin(How.OTHER_BYTES, run, event, event)

    def _unconverted_read(self, load: int, piece: Piece) -> Origin | None:
        run = self._wrong
        if neighbour := conversions.converted_neighbour(run, load, piece):
            return conversions.left_out(run, load, neighbour)
        return origins.reinterpretation(run, load, run.trace.size(load), piece)

    def _correspond(self, ours: Sequence[Piece], theirs: Sequence[Piece]) -> bool:
        """Whether the same statements wrote and copied them in both runs."""
        events = {each for piece in ours for each in (piece.writer, *piece.copies)} - {None}
        wanted = {each for piece in theirs for each in (piece.writer, *piece.copies)} - {None}
        return {self._wrong.partner(each) for each in events if each is not None} == wanted

    def _is_wrong_write(self, piece: Piece) -> bool:
        if piece.writer is None or self._wrong.trace.kind(piece.writer) == SiteKind.RESULT:
            return False
        return self._wrong.match(piece.writer) in (Match.DIFFERS, Match.UNPAIRED)

    def _suspects(
        self, ours: Sequence[Piece], theirs: Sequence[Piece], bytes_differ: bool
    ) -> Iterable[Search]:
        """A search for each write or copy of these bytes that may differ, the likeliest first."""
        run, other = self._wrong, self._wrong.other
        writers = list(dict.fromkeys(p.writer for p in ours if p.writer is not None))
        copies = list(dict.fromkeys(copy for piece in ours for copy in piece.copies))
        results = [each for each in writers if run.trace.kind(each) == SiteKind.RESULT]
        for wanted in (Match.DIFFERS, Match.UNPAIRED):
            chosen = [e for e in (*writers, *copies) if run.match(e) == wanted and e not in results]
            is_struct = [e for e in chosen if e in copies and wanted == Match.DIFFERS]
            if not self._correspond(ours, theirs) or not is_struct:
                yield self.first_of(run, chosen)
            else:  # A longer copy that holds the same bytes is no fault.
                yield self.first_of(run, [each for each in chosen if each not in is_struct])
        unpaired = [e for piece in theirs for e in (*piece.copies, piece.writer) if e is not None]
        yield self.first_of(other, (each for each in unpaired if other.partner(each) is None))
        longer = (each for piece in theirs for each in piece.copies)
        yield self.first_of(other, (e for e in longer if not copies and _differs(other, e)))
        for result in results:
            if run.trace.site(result).name not in ("malloc", "calloc"):
                yield self.library_call(run.trace.call_of(result), bytes_differ)
        stores = [each for each in writers if each not in results]
        yield self.first_of(run, (each for each in stores if run.match(each) == Match.UNTOLD))

    def written_bytes(self, ours: tuple[int, int], theirs: tuple[int, int], size: int) -> Search:
        """For a wrong element of an output. In each run it has an address, and an end."""
        run = self._wrong
        pieces = run.memory.pieces(ours[0], size, ours[1])
        others = run.other.memory.pieces(theirs[0], size, theirs[1])
        if len(pieces) == 1 and pieces[0].writer is None and (count := len(pieces[0].copies)):
            # Ours came from outside the trace, so what led to the same bytes there says nothing.
            others = [piece._replace(writer=None, copies=piece.copies[:count]) for piece in others]
        correspond = self._correspond(pieces, others)
        for suspect in self._suspects(pieces, others, True):
            if origin := (yield from suspect):
                return origin
        if not correspond or not self._orders_differ:
            return (yield from self._misplaced(pieces, others))
        is_whole = (
            len(pieces) == 1 and pieces[0].writer and run.trace.size(pieces[0].writer) == size
        )
        if is_whole or any(map(self._is_wrong_write, pieces)):
            return None
        if origin := (yield from self._misplaced(pieces, [])):
            return origin
        origin = origins.reinterpretation(run, None, size, pieces[0])
        return origin and (self._idle_swap(origin.blamed) or origin)

    def _idle_swap(self, copy: int) -> Origin | None:
        """Code for this CPU's byte order that runs after the copy, and turns back with no write."""
        run, trace = self._wrong, self._wrong.trace
        later = range(copy, trace.end_of(trace.frame_of[copy]))[:_LARGEST_CLOSURE]
        own = [each for each in later if run.partner(each) is None]
        writes = (each for each in own if trace.kind(each) in (SiteKind.STORE, SiteKind.COPY))
        if any("local" not in trace.site(each).notes for each in writes):
            return None
        for test in (each for each in reversed(own) if trace.kind(each) == SiteKind.BRANCH):
            branch, call = run.parting(test), trace.caller(trace.frame_of[test])
            given = [trace.values[each] for each in trace.arguments(call)] if call else []
            has_the_copy = trace.frame_of[test] == trace.frame_of[copy]
            has_the_copy |= trace.addresses[copy] in given
            if has_the_copy and (branch is None or self.is_probe(branch)):
                return Origin(How.SKIPPED, run, test, None)
        return None

    def _misplaced(self, ours: Sequence[Piece], theirs: Sequence[Piece]) -> Search:
        """Each write is right, but one of them has the wrong place or length."""
        for run, pieces in ((self._wrong, ours), (self._wrong.other, theirs)):
            trace = run.trace
            for piece in pieces:
                sources = [copy - 1 for copy in piece.copies]
                events = [e for e in (*piece.copies, *sources, piece.writer) if e is not None]
                inputs = [each for event in events for each in trace.address_inputs(event)]
                inputs += piece.copies
                suspects = (each for each in inputs if run.match(each) != Match.SAME)
                if origin := (yield from self.first_of(run, suspects)):
                    return origin
        return None

    def library_call(self, call: int, effect_differs: bool) -> Search:
        """For a function that is not traced. It may be blamed if its effect is known to differ."""
        run, trace = self._wrong, self._wrong.trace
        if trace.kind(call) != SiteKind.CALL:  # It has called back.
            call = trace.call_of(call + 1)
        name, arguments = trace.site(call).name, trace.arguments(call)
        if run.partner(call) is None:
            return (yield run, call)
        if _NOISY.fullmatch(name):
            return None
        differing = [each for each in arguments if run.match(each) == Match.DIFFERS]
        if origin := (yield from self.first_of(run, differing)):
            return origin
        if name in _TAKES_A_LONG and run.is_narrowed(arguments[0]):
            return self._narrowing(arguments[0])
        is_explained = bool(differing)
        for argument in (each for each in arguments if trace.site(each).bits == POINTER):
            origin, bytes_differ = yield from self._pointed_to(call, argument)
            if origin:
                return origin
            is_explained |= bytes_differ
        if _READS_A_FILE.fullmatch(name):
            return (yield from self._earlier_in_file(call)) if effect_differs else None
        if effect_differs and not is_explained and _READS_A_STRING.fullmatch(name):
            return (yield from self._earlier_calls(call, _FILLS_A_STRING))
        has_pointers = any(trace.site(each).bits == POINTER for each in arguments)
        if is_explained or not effect_differs or (has_pointers and not _TAKES_TEXT.fullmatch(name)):
            return None
        result = run.after(call) - 1
        if origin := (yield from self._unconverted_write(run, [result, *arguments])):
            return origin
        their_result = run.partner(result)  # It may be the other run that swaps.
        if their_result is not None and run.other.trace.kind(their_result - 1) == SiteKind.CALL:
            swap = [their_result, *run.other.trace.arguments(their_result - 1)]
            if origin := (yield from self._unconverted_write(run.other, swap)):
                return origin
        shown = result if run.match(result) == Match.DIFFERS else None
        return self._accepted(Origin(How.LIBRARY, run, call, shown))

    def _earlier_in_file(self, call: int) -> Search:
        return (yield from self._earlier_calls(call, _MOVES_IN_A_FILE))

    def _earlier_calls(self, call: int, names: re.Pattern[str]) -> Search:
        """For bytes that were kept where no event shows them."""
        for earlier in self._wrong.trace.calls_of(names, range(call))[:_MOST_FILE_CALLS]:
            if origin := (yield from self.library_call(earlier, False)):
                return origin
        return None

    def _pointed_to(
        self, call: int, argument: int
    ) -> Generator[Question, Origin | None, tuple[Origin | None, bool]]:
        """Looks at the bytes that a library's function reads. It also says if any differ."""
        run, trace, partner = self._wrong, self._wrong.trace, self._wrong.partner(argument)
        name, given = trace.site(call).name, trace.arguments(call)
        is_written = argument == given[0] and re.search("sn?printf|cpy|read|gets", name)
        if partner is None or is_written or not trace.values[argument]:
            return None, False
        size = _BYTES_COMPARED
        factors = _LENGTH_ARGUMENTS.get(name)
        if _FILLS_A_STRING.fullmatch(name):
            if argument != given[1]:
                return None, False
            factors = (2,)
        if factors and len(given) > max(factors):
            size = min(
                size,
                trace.values[given[factors[0]]] * (trace.values[given[2]] if factors[1:] else 1),
            )
        sides = []
        for side, event in ((run, argument), (run.other, partner)):
            pieces = side.memory.pieces(side.trace.values[event], size, event)
            pieces = [side.memory.with_library_writer(piece, event) for piece in pieces]
            sides.append(pieces if factors else _of_a_string(side, pieces, size))
        ours, theirs = sides
        contents = run.memory.content(ours, size), run.other.memory.content(theirs, size)
        pairs = enumerate(zip(*contents, strict=True))
        at = next((at for at, pair in pairs if None not in pair and pair[0] != pair[1]), None)
        if at is not None:
            ours, theirs = ([p for p in side if p.start <= at < p.start + p.size] for side in sides)
        else:  # Only the bytes that the trace does not tell may differ.
            ours = [piece for piece in ours if contents[0][piece.start] is None]
            theirs = [piece for piece in theirs if contents[1][piece.start] is None]
        for suspect in self._suspects(
            ours, theirs, at is None and "cmp" in name and _formatted(run, ours)
        ):
            if origin := (yield from suspect):
                return origin, True
        if at is None or any(map(self._is_wrong_write, ours)):
            return None, at is not None
        if self._orders_differ and self._correspond(ours, theirs):
            if ours[0].writer is not None:
                return origins.reinterpretation(run, call, 1, ours[0]), True
            if ours[0].copies and "typed" in trace.site(ours[0].copies[-1] - 1).notes:
                return Origin(
                    How.NUMBER_AS_BYTES, run, ours[0].copies[-1], call
                ), True  # Constants.
        return (yield run, argument), True


def _is_of_the_abi(run: Run, event: int) -> bool:
    """True for a step that only passes a value to or from a function, as each CPU does it."""
    trace, site = run.trace, run.trace.site(event)
    if site.kind == SiteKind.ARGUMENT or {"hidden copy", "whole struct"} & set(site.notes):
        return True
    if any(at < 0 for at in site.inputs):
        return True
    inputs = trace.inputs(event)
    if len(inputs) == 1 and trace.kind(inputs[0]) == SiteKind.RESULT:
        return run.partner(inputs[0]) is not None and "computed" not in site.notes
    is_a_return_statement = site.name == "retval" and site.kind == SiteKind.STORE and site.bits != 0
    return bool(_ABI_TEMPORARY.match(site.name)) and not is_a_return_statement


def _differs(run: Run, event: int) -> bool:
    return run.match(event) == Match.DIFFERS


def _wraps_round(run: Run, branch: int) -> bool:
    """True for `at + length > end`, where the sum is past the last address on one CPU alone."""
    partner = run.partner(branch)
    assert partner is not None
    wraps = []
    for trace, event in ((run.trace, branch), (run.other.trace, partner)):
        inputs = trace.inputs(event)
        base = max((trace.values[e] for e in inputs if trace.site(e).bits == POINTER), default=0)
        step = max((trace.values[e] for e in inputs if trace.site(e).bits > 0), default=0)
        wraps.append(base + step >= 1 << trace.target.pointer_bits)
    return wraps[0] != wraps[1]


def _is_recorded_in_part(site: TraceSite) -> bool:
    """For a value that cannot be compared. A vector or a long double may differ unseen."""
    return site.bits == 0 or "float" in site.notes


def _sources(run: Run, event: int) -> list[int]:
    """The events from which its value comes directly, through memory too."""
    trace, sources = run.trace, run.trace.inputs(event)
    pieces: list[Piece] = []
    if trace.kind(event) == SiteKind.LOAD:
        pieces = run.memory.read_by(event)
    elif trace.kind(event) == SiteKind.COPY:
        size = min(trace.size(event), _BYTES_COMPARED)
        pieces = run.memory.pieces(trace.addresses[event - 1], size, event)
    elif trace.kind(event) == SiteKind.RESULT and not sources:
        return list(trace.arguments(trace.call_of(event)))
    sources += [piece.writer for piece in pieces if piece.writer is not None]
    return sources + [c for piece in pieces for c in piece.copies if run.partner(c) is None]


def _is_of_constants(run: Run, event: int) -> bool:
    """True if its value is made in a few steps from constants and the CPU's features alone."""
    trace, waiting = run.trace, [event]
    for _ in range(_LARGEST_FEATURE_TEST):
        if not waiting:
            return True
        current = waiting.pop()
        sources = _sources(run, current)
        is_read = trace.kind(current) == SiteKind.LOAD and not sources and trace.values[current]
        if is_read and trace.site(current).name not in _TELLS_FEATURES:
            return False
        waiting += sources
    return False


def _of_a_string(run: Run, pieces: Sequence[Piece], size: int) -> list[Piece]:
    """Those up to the end of a C string. What follows it is not read."""
    trace, content, kept = run.trace, run.memory.content(list(pieces), size), list[Piece]()
    for piece in pieces:
        is_store = piece.writer is not None and trace.kind(piece.writer) == SiteKind.STORE
        if is_store and piece.writer is not None and trace.size(piece.writer) != 1:
            break
        kept.append(piece)
        if 0 in content[piece.start : piece.start + piece.size] or not (is_store or piece.copies):
            break
    return kept


def _formatted(run: Run, pieces: Sequence[Piece]) -> bool:
    """True if printf or its like wrote these bytes, and their length differs between the runs."""
    writers = (piece.writer for piece in pieces if piece.writer is not None)
    return any(
        "printf" in run.trace.site(each).name and run.match(each) == Match.DIFFERS
        for each in writers
    )
