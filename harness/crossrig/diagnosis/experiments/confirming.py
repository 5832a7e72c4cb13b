"""Finds the statement at which two traced runs part, and tests it before it is named.

Two CPUs differ harmlessly in many places, such as a table's hash or a buffer's size, and the search
back from the failure may end in one of those. So each answer is put to an experiment (`forcing`),
and the strongest evidence wins:

1. The wrong run passes once the statement has the right run's value. The search's own answer is
   tried first, and then every other place where a difference starts.
2. With several faults, mending one is not enough. The right run must then fail when it is given the
   wrong run's value there.
3. Where no number can be forced, as in a copy straight to the output, the traces stand alone.

Code that only one run has comes after every other statement that cures, since it is often right and
only passes a wrong value on.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from crossrig.core.errors import Error
from crossrig.diagnosis.experiments.bench import Bench
from crossrig.diagnosis.experiments.trials import Attempt
from crossrig.diagnosis.traces.alignment import Match, Run, align
from crossrig.diagnosis.traces.choosers import chosen
from crossrig.diagnosis.traces.conversions import is_swapped_at_once
from crossrig.diagnosis.traces.forcing import forcings, reversal
from crossrig.diagnosis.traces.helpers import names_a_conversion
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.own_code import has_an_alternative
from crossrig.diagnosis.traces.pointers import source_of
from crossrig.diagnosis.traces.probes import is_probe
from crossrig.diagnosis.traces.representations import is_reversed_between_runs
from crossrig.diagnosis.traces.search import first_of
from crossrig.diagnosis.traces.slicing import Slicer
from crossrig.diagnosis.traces.telling import Statement, place_of, statement_of
from crossrig.diagnosis.traces.trace import plain_name
from crossrig.toolchain.rewriting.sites import SiteKind

_MOST_DIFFERENCES = 300
_LAST_EVENTS, _LEAST_SPREAD = 1000, 100
_MOST_OTHER_SUSPECTS = 12
_SECONDS_FOR_SUSPECTS, _LEAST_SECONDS = 20, 0.5
_MOST_FROM_SYMPTOMS = 3


class _Suspect(NamedTuple):
    origin: Origin
    statement: Statement
    value: int | None
    """The wrong run's first number that differs because of it."""


class TraceComparison:
    def __init__(
        self, bench: Bench, wrong: Attempt, right: Attempt, muted: Collection[str] = ()
    ) -> None:
        """Both attempts have a trace. `muted` names the functions that are left out of those."""
        assert wrong.trace
        assert right.trace
        bench.say("comparing the traces")
        self._bench, self._wrong, self._right, self._muted = bench, wrong, right, muted
        self._run = align(wrong.trace, right.trace, bench.budget.check)
        self._slicer = Slicer(self._run, bench.budget.check, self._is_noise)
        self._outcomes: dict[tuple[Run, str], bool | None] = {}
        self.why_not = "no one statement explains it"
        """The reason, if `statement` gives none."""
        if wrong.trace.is_cut or right.trace.is_cut:
            self.why_not = "they are too long to record whole"

    def statement(self) -> Statement | None:
        """It must not be named if it has a `doubt`."""
        led_to = self._from_symptoms()
        first = next(led_to, None)
        if first and not first.origin.how.is_own_code and (found := self._if_it_cures(first)):
            return found
        suspects = [first, *led_to] if first else []
        while first and self._is_a_switch(first) and len(suspects) < _MOST_OTHER_SUSPECTS:
            self._slicer.excuse(first.origin)
            first = next(self._from_symptoms(), None)
            suspects = [first, *suspects] if first else suspects
        known = {each.origin for each in suspects}
        others = [each for each in self._other_suspects() if each.origin not in known]
        others = [
            o for o in others if o.value is None or not is_swapped_at_once(self._run, o.value)
        ]
        others.sort(key=self._is_a_constant)
        affordable = int(_SECONDS_FOR_SUSPECTS / max(self._wrong.seconds, _LEAST_SECONDS))
        every = [*suspects, *others[: max(affordable, _MOST_OTHER_SUSPECTS)]]
        for suspect in sorted(every, key=lambda each: each.origin.how.is_own_code):
            if found := self._if_it_cures(suspect):
                return found
        for suspect in suspects:
            if not self._in_the_right_run(suspect):
                if suspect is first and self._stands_alone(first):
                    return suspect.statement
                break
            if found := self._if_it_breaks(suspect):
                return found
        if suspects:
            file, line, *_ = suspects[0].statement
            place = f"{file.rpartition('/')[2]}:{line}"
            self.why_not = f"they differ at {place}, but no experiment shows that this matters"
        return None

    def lasting_statement(self) -> Statement | None:
        """For traces that end before the failure: the source of a difference that has spread.

        Only one of byte order counts. Sizes differ to the end in any program.
        """
        run, slicer = self._run, self._slicer
        if not (run.trace.is_cut or run.other.trace.is_cut):
            return None
        last = run.differences_at_the_end(_LAST_EVENTS)
        if len(last) < _LEAST_SPREAD:
            return None
        origin = slicer.solve(first_of(run, reversed(last)))
        suspect = next(self._suspects(iter([origin])), None)
        if suspect is None or not suspect.origin.how.is_byte_order or suspect.value is None:
            return None
        return self._if_it_breaks(suspect) if self._in_the_right_run(suspect) else None

    # Suspects

    def _from_symptoms(self) -> Iterator[_Suspect]:
        searches = self._bench.reproducer.symptoms(self._run, self._wrong, self._right)
        for count, suspect in enumerate(self._suspects(map(self._slicer.solve, searches)), start=1):
            yield suspect
            if count == _MOST_FROM_SYMPTOMS:
                return

    def _other_suspects(self) -> Iterator[_Suspect]:
        run, slicer = self._run, self._slicer
        events = run.first_differences(_MOST_DIFFERENCES)
        searches = (first_of(run, [each]) for each in events if not is_probe(run, each))
        return self._suspects(map(slicer.solve, searches))

    def _suspects(self, origins: Iterator[Origin | None]) -> Iterator[_Suspect]:
        """One for each line."""
        lines = set()
        for origin in origins:
            if origin is None or origin.how == How.CPU_FEATURES:
                continue
            if self._muted and self._may_lie_in_a_muted_function(origin):
                continue
            value, way = self._first_value(origin), self._slicer.reached_by(origin)
            if origin.how == How.OWN_CODE:
                origin = origin._replace(shown=value)
            statement = statement_of(chosen(origin, self._run, way), self._run)
            if statement and statement[:2] not in lines:
                lines.add(statement[:2])
                yield _Suspect(origin, statement, value)

    def _may_lie_in_a_muted_function(self, origin: Origin) -> bool:
        if origin.how != How.LIBRARY:
            return origin.how in (How.OTHER_BYTES, How.UNINITIALISED)
        callee = origin.run.trace.site(origin.blamed).name
        return any(not callee or name in callee for name in self._muted)

    def _is_a_constant(self, suspect: _Suspect) -> bool:
        """Every program has many, such as the size of a struct, and few of them matter."""
        how, run, blamed, *_ = suspect.origin
        return how == How.COMPUTED and "sizeof" in source_of(run.trace, blamed)

    def _first_value(self, origin: Origin) -> int | None:
        run, trace = self._run, self._run.trace
        for event in self._slicer.reached_by(origin):
            site = trace.site(event)
            if site.kind == SiteKind.RESULT and "cmp" in site.name and not trace.inputs(event):
                return None  # To force what memcmp answers would pass any test.
            is_number = site.bits > 0 and site.kind not in (SiteKind.COPY, SiteKind.FILL)
            if is_number and (run.match(event) == Match.DIFFERS or run.is_narrowed(event)):
                return event
        return None

    def _stands_alone(self, suspect: _Suspect) -> bool:
        """Code with no partner is known to have the same inputs only if the runs kept in step."""
        origin = suspect.origin
        if origin.how != How.OWN_CODE:
            return True
        if origin.run is not self._run and has_an_alternative(origin.run, origin.blamed):
            return False  # The fault is somewhere in what the wrong run does in its place.
        earlier = (branch for branch in origin.run.rejoins if branch < origin.blamed)
        return all(self._slicer.tests_the_cpu(origin.run, branch) for branch in earlier)

    # Experiments

    def _in_the_right_run(self, suspect: _Suspect) -> list[str]:
        partner = None if suspect.value is None else self._run.partner(suspect.value)
        return [] if partner is None else forcings(self._run.other, partner)

    def _if_it_cures(self, suspect: _Suspect) -> Statement | None:
        ways = [] if suspect.value is None else forcings(self._run, suspect.value)
        if any(self._fails(self._run, way) is False for way in ways):
            return self._confirmed(suspect, self._run)
        own = self._value_in_its_statement(suspect)
        ways = [] if own is None else reversal(self._run, own)
        if any(self._fails(self._run, way) is False for way in ways):
            return self._confirmed(suspect._replace(value=own), self._run)
        return None

    def _value_in_its_statement(self, suspect: _Suspect) -> int | None:
        """The first value may be in a helper that other code needs as it is, such as read32()."""
        trace, value = self._run.trace, suspect.value
        if value is not None and plain_name(trace.function(value)) != suspect.statement.function:
            end = trace.end_of(trace.frame_of[value])
            return end + 1 if trace.kind(end + 1) == SiteKind.RESULT else value
        return value

    def _if_it_breaks(self, suspect: _Suspect) -> Statement | None:
        """Every way must, since a hash that changes for one caller alone breaks a sound table."""
        if self._is_a_switch(suspect) or self._is_a_swap(suspect):
            return None
        if all(self._fails(self._run.other, way) for way in self._in_the_right_run(suspect)):
            return self._confirmed(suspect, self._run.other)
        return None

    def _is_a_switch(self, suspect: _Suspect) -> bool:
        """A flag such as `must_swap` is meant to differ, and any run fails with the other's.

        So is a test of a file's byte order against the CPU's, and a tag that each CPU puts
        together in its own order.
        """
        run, event = self._run, suspect.value
        if event is None or suspect.origin.how != How.COMPUTED:
            return False
        if is_reversed_between_runs(run, event):
            return True
        inputs = run.trace.inputs(event)
        asks_the_cpu = any(run.match(each) == Match.DIFFERS for each in inputs)
        is_a_test = run.trace.kind(event) == SiteKind.BRANCH and inputs and not asks_the_cpu
        return run.is_a_flag(event) and not is_a_test

    def _is_a_swap(self, suspect: _Suspect) -> bool:
        """So is the result of a conversion of byte order."""
        how, run, blamed, *_ = suspect.origin
        if how != How.OWN_CODE or suspect.value is None:
            return how == How.CONVERTED
        is_reversed = is_reversed_between_runs(self._run, suspect.value)
        return is_reversed and names_a_conversion(source_of(run.trace, blamed))

    def _confirmed(self, suspect: _Suspect, forced: Run) -> Statement:
        assert suspect.value is not None
        is_cured, taker, giver = forced is self._run, forced.trace.name, forced.other.trace.name
        place = place_of(self._run.trace, suspect.value)
        change = f"{taker} with the value from {giver} at {place}"
        if not is_cured:
            change = f"{taker} in place of {giver}, but with {giver}'s value at {place}"
        self._bench.record(change, is_cured)
        outcome = "passes" if is_cured else "fails too"
        evidence = f"{suspect.statement.evidence} With the value from {giver}, {taker} {outcome}."
        is_own_code = suspect.origin.how.is_own_code
        cure = f"{taker} passes with the value from {giver}" if is_cured and is_own_code else ""
        return suspect.statement._replace(evidence=evidence, own_codes_cure=cure)

    def _fails(self, run: Run, forcing: str) -> bool | None:
        """None if it cannot be told, as when the run no longer ends."""
        if (run, forcing) not in self._outcomes:
            self._bench.budget.check()
            self._bench.say(f"{run.other.trace.name}'s values on {run.trace.name}")
            attempt = self._wrong if run is self._run else self._right
            try:
                outcome = self._bench.reproducer.fails_with(attempt, forcing)
            except Error:
                outcome = None
            self._outcomes[run, forcing] = outcome
        return self._outcomes[run, forcing]

    def _is_noise(self, event: int) -> bool:
        """True for an event of the right run that differs when that run is repeated."""
        return self._bench.reproducer.is_project and self._repeated.match(event) == Match.DIFFERS

    @cached_property
    def _repeated(self) -> Run:
        assert self._right.setup
        own = self._run.other.trace
        again = self._bench.reproducer.run(self._right.setup, traced=True).trace
        return align(own, again or own, self._bench.budget.check)
