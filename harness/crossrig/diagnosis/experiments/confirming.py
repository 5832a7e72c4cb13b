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

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from crossrig.core.errors import Error
from crossrig.diagnosis.experiments.bench import Bench
from crossrig.diagnosis.experiments.trials import Attempt
from crossrig.diagnosis.traces.alignment import Match, Run, align
from crossrig.diagnosis.traces.choosers import chosen, is_reversed_between_runs
from crossrig.diagnosis.traces.conversions import is_swapped_at_once
from crossrig.diagnosis.traces.forcing import forcings
from crossrig.diagnosis.traces.helpers import names_a_conversion
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.own_code import has_an_alternative
from crossrig.diagnosis.traces.pointers import source_of
from crossrig.diagnosis.traces.slicing import Slicer
from crossrig.diagnosis.traces.telling import Statement, place_of, statement_of
from crossrig.toolchain.rewriting.sites import SiteKind

_MOST_DIFFERENCES = 300
_MOST_OTHER_SUSPECTS = 12
_MOST_FROM_SYMPTOMS = 3


class _Suspect(NamedTuple):
    origin: Origin
    statement: Statement
    value: int | None
    """The wrong run's first number that differs because of it."""


class TraceComparison:
    def __init__(self, bench: Bench, wrong: Attempt, right: Attempt) -> None:
        """Both attempts have a trace."""
        assert wrong.trace
        assert right.trace
        bench.say("comparing the traces")
        self._bench, self._wrong, self._right = bench, wrong, right
        self._run = align(wrong.trace, right.trace, bench.budget.check)
        self._slicer = Slicer(self._run, bench.budget.check, self._is_noise)
        self._outcomes: dict[tuple[Run, str], bool | None] = {}
        self.why_not = "no one statement explains it"
        """The reason, if `statement` gives none."""
        self.is_in_doubt = False
        """True if `statement` gave none because two places fit."""
        if wrong.trace.is_cut or right.trace.is_cut:
            self.why_not = "they are too long to record whole"

    def statement(self) -> Statement | None:
        found = self._best_statement()
        if found and found.doubt:
            self.why_not, self.is_in_doubt = found.doubt, True
            return None
        return found

    def _best_statement(self) -> Statement | None:
        led_to = self._from_symptoms()
        first = next(led_to, None)
        if first and not first.origin.how.is_own_code and (found := self._if_it_cures(first)):
            return found
        suspects = [first, *led_to] if first else []
        known = {each.origin for each in suspects}
        others = [each for each in self._other_suspects() if each.origin not in known]
        others = [
            o for o in others if o.value is None or not is_swapped_at_once(self._run, o.value)
        ]
        every = [*suspects, *others[:_MOST_OTHER_SUSPECTS]]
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
        if first:
            place = f"{first.statement.file.rpartition('/')[2]}:{first.statement.line}"
            self.why_not = f"they differ at {place}, but no experiment shows that this matters"
        return None

    # Suspects

    def _from_symptoms(self) -> Iterator[_Suspect]:
        searches = self._bench.reproducer.symptoms(
            self._slicer, self._run, self._wrong, self._right
        )
        for count, suspect in enumerate(self._suspects(map(self._slicer.solve, searches)), start=1):
            yield suspect
            if count == _MOST_FROM_SYMPTOMS:
                return

    def _other_suspects(self) -> Iterator[_Suspect]:
        run, slicer = self._run, self._slicer
        events = run.first_differences(_MOST_DIFFERENCES)
        searches = (slicer.first_of(run, [each]) for each in events if not slicer.is_probe(each))
        return self._suspects(map(slicer.solve, searches))

    def _suspects(self, origins: Iterator[Origin | None]) -> Iterator[_Suspect]:
        """One for each line."""
        lines = set()
        for origin in origins:
            if origin is None or origin.how == How.CPU_FEATURES:
                continue
            value = self._first_value(origin)
            if origin.how == How.OWN_CODE:
                origin = origin._replace(shown=value)
            statement = statement_of(chosen(origin, self._run), self._run)
            if statement and statement[:2] not in lines:
                lines.add(statement[:2])
                yield _Suspect(origin, statement, value)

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
        return None

    def _if_it_breaks(self, suspect: _Suspect) -> Statement | None:
        """Every way must, since a hash that changes for one caller alone breaks a sound table."""
        if self._is_a_switch(suspect) or self._is_a_swap(suspect):
            return None
        if all(self._fails(self._run.other, way) for way in self._in_the_right_run(suspect)):
            return self._confirmed(suspect, self._run.other)
        return None

    def _is_a_switch(self, suspect: _Suspect) -> bool:
        """A flag such as `must_swap` is meant to differ, and any run fails with the other's."""
        run, event = self._run, suspect.value
        if event is None or suspect.origin.how != How.COMPUTED:
            return False
        is_a_test = run.trace.kind(event) == SiteKind.BRANCH and run.trace.inputs(event)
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
