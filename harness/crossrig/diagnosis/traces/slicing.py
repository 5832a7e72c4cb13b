"""Follows a wrong value back to the statement whose inputs agree and whose result does not.

The search starts where the failure shows, and asks of each event why it differs from its partner.
It steps only to inputs that differ too. So a difference that heals, as that before a correct byte
swap does, or that never reaches the failure, is never met. An event with no partner is put down to
the branch at which the runs parted, or else to code that only one build has.

A difference in an address, in the time, or between two runs on the same device explains nothing.
The search then backs out and tries the next input. If none is left it has no answer, since a wrong
line is worse than none.
"""

from collections import Counter
from collections.abc import Callable

from crossrig.diagnosis.traces import variadic
from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.files import WrittenBytes
from crossrig.diagnosis.traces.library_calls import why_call, why_written
from crossrig.diagnosis.traces.loads import why_load
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.probes import TELLS_FEATURES
from crossrig.diagnosis.traces.search import CallQuestion, Question, Search, library_call
from crossrig.diagnosis.traces.statements import why_statement
from crossrig.diagnosis.traces.unpaired import parted_at, why_unpaired
from crossrig.toolchain.rewriting.sites import POINTER, VA_ARG, SiteKind

_TURNS_OF_A_LOOP = 200
"""A value may go round a loop a million times. After this many, the search skips to the first."""


class Slicer:
    def __init__(
        self, wrong: Run, check_time: Callable[[], None], is_noise: Callable[[int], bool]
    ) -> None:
        """`is_noise` says if an event of the right run differs when that run is repeated."""
        self._wrong, self._check_time, self._is_noise = wrong, check_time, is_noise
        self._answers: dict[Question, Origin | None] = {}
        self._reached: dict[Origin, list[int]] = {}
        self._excused: set[tuple[Run, int]] = set()
        """By their sites."""
        self._visits = Counter[int]()
        """How many events of each site have been asked about."""

    def solve(self, search: Search) -> Origin | None:
        stack: list[tuple[Question | None, Search]] = [(None, search)]
        answer: Origin | None = None
        while stack:
            self._check_time()
            try:
                question = stack[-1][1].send(answer)
            except StopIteration as ended:
                answer = ended.value if ended.value is answer else self._accepted(ended.value)
                if asked := stack.pop()[0]:
                    self._answers[asked] = answer
                    if answer and asked[0] is self._wrong:
                        self._reached.setdefault(answer, []).append(asked[1])
                continue
            if question not in self._answers:
                self._answers[question] = None
                stack.append((question, self._step(question)))
            answer = self._answers[question]
        return answer

    def excuse(self, origin: Origin) -> None:
        """Later searches take this difference for one that the CPUs are meant to have."""
        self._excused.add((origin.run, origin.run.trace.site_of[origin.blamed]))
        self._answers.clear()

    def reached_by(self, origin: Origin) -> list[int]:
        """The wrong run's events through which the search came to it, the nearest first."""
        first = [origin.blamed] if origin.how == How.NARROWED else []
        return first + self._reached.get(origin, [])

    def tests_the_cpu(self, run: Run, branch: int) -> bool:
        def search() -> Search:
            _, is_own_code = yield from parted_at(self._wrong, run, branch)
            return Origin(How.CPU_FEATURES, run, branch, None) if is_own_code else None

        return self.solve(search()) is not None

    def _accepted(self, origin: Origin | None) -> Origin | None:
        if origin is None or origin.how == How.CPU_FEATURES:
            return origin
        if (origin.run, origin.run.trace.site_of[origin.blamed]) in self._excused:
            return Origin(How.CPU_FEATURES, origin.run, origin.blamed, origin.shown)
        event = origin.shown
        if event is not None and origin.run is self._wrong:
            event = origin.run.partner(event)
        return None if event is not None and self._is_noise(event) else origin

    def _step(self, question: Question) -> Search:
        if isinstance(question, CallQuestion):
            return why_call(self._wrong, *question)
        if isinstance(question, WrittenBytes):
            return why_written(self._wrong, question)
        return self._why(*question)

    def _why(self, run: Run, event: int) -> Search:
        partner, kind = run.partner(event), run.trace.kind(event)
        if partner is None:
            return (yield from why_unpaired(self._wrong, run, event))
        if run is not self._wrong:
            return (yield self._wrong, partner)
        site = run.trace.site(event)
        self._visits[run.trace.site_of[event]] += 1
        if self._visits[run.trace.site_of[event]] > _TURNS_OF_A_LOOP:
            first = run.first_difference_like(event)
            if first is not None and (origin := (yield run, first)):
                return origin
        if site.name in TELLS_FEATURES or "CPU's features" in site.notes:
            return Origin(How.CPU_FEATURES, run, event, event)
        if site.name == VA_ARG and (taken := variadic.arguments_taken(run, event)):
            return variadic.of_another_width(run, taken) or (yield run, taken[-1][1])
        if kind == SiteKind.LOAD:
            return (yield from why_load(run, event, partner))
        if kind == SiteKind.RESULT and not run.trace.is_traced_result(event):
            is_allocation = run.trace.site(event).bits == POINTER
            differs = run.match(event) == Match.DIFFERS
            return (
                (yield from library_call(event - 1, differs))
                if differs or not is_allocation
                else None
            )
        return (yield from why_statement(run, event, partner))
