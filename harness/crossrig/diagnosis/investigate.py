"""Runs cases that are each one call of an export, and has the failures diagnosed.

Failures are held back until a part's cases have run, and are then explained together, since one
small case fits many causes.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from crossrig.calls.device import Library
from crossrig.calls.views import View
from crossrig.cases.case import Answer, Case, FailedCall
from crossrig.cases.crash_budget import crash_budget_for, is_small
from crossrig.cases.kept import BatchCursor
from crossrig.cases.suite import Job, Outcome
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.dialect_hints import DialectHints
from crossrig.diagnosis.example import features
from crossrig.diagnosis.explain import Explanation
from crossrig.diagnosis.headers import HeaderProbe
from crossrig.diagnosis.indexing import misindexed
from crossrig.diagnosis.peers import PeerCase
from crossrig.diagnosis.pipeline import Diagnosis, Evidence, Investigator
from crossrig.diagnosis.playing import outcome_of, run_case
from crossrig.diagnosis.shrink import Step
from crossrig.diagnosis.smaller_arrays import array_steps

_MOST_KEPT = 30_000
"""Passing cases, against which a dialect is tried if others fail."""
_MOST_HUNG_PROBES = 12


def run_cases(
    job: Job, lib: Library, kept: Sequence[BatchCursor[Case]], others: Iterable[Case]
) -> Iterator[Outcome]:
    """One outcome for each case. `job` tells a replay how to build `lib`."""
    failures: list[FailedCall] = []
    passed: list[Case] = []
    budget, before, stopped_by = crash_budget_for(job, lib), None, None

    def settle(case: Case, answer: Answer | None, before: Case | None) -> Outcome | None:
        found = outcome_of(case, answer, before)
        if isinstance(found, FailedCall):
            failures.append(found)
            return None
        return found

    try:
        for cursor in kept:
            yield from cursor.run(lib, budget, settle)
            if not cursor.finished:  # The cases from here on are taken one by one.
                before = next(filter(None, (each.last for each in reversed(kept))), None)
                break
        for case, answer in budget.answers(lib, itertools.chain(*kept, others)):
            if outcome := settle(case, answer, before):
                worth_keeping = outcome.status == "passed" and len(passed) < _MOST_KEPT
                if worth_keeping and (job.profile != "long" or is_small(case)):
                    passed.append(case)
                yield outcome
            before = case
    except Exception as error:
        stopped_by = error  # What failed before that still counts.
    if failures:
        passed = [*(case for cursor in kept for case in cursor.passed()), *passed][:_MOST_KEPT]
    yield from Diagnosis(ExportInvestigator(job, lambda: lib, passed, failures)).outcomes(failures)
    if stopped_by:
        raise stopped_by


class ExportInvestigator(Investigator):
    def __init__(
        self,
        job: Job,
        lib: Callable[[], Library],
        passed: Sequence[Case],
        failures: Sequence[FailedCall],
    ) -> None:
        super().__init__(job, lib)
        self._passed, self._failures = passed, failures
        self._crash_budget = crash_budget_for(job, lib())
        self._hung_probes = 0
        self._view_causes: dict[str, Cause] = {}
        self._hints = cache(self._hints_for)
        self._host_order = cache(lambda name: HeaderProbe(name, self._passes).in_host_order())
        self._truncated = cache(lambda name: HeaderProbe(name, self._passes).truncated())

    def size(self, failed: FailedCall) -> tuple[int, ...]:
        """Sorts first the smallest of those that can shrink."""
        case, expected = failed.case, failed.mismatch.expected
        blobs = sum(len(each) for each in case.args if isinstance(each, bytes))
        arrays = sum(each.size + 8 * each.ndim for each in (case.source or {}).values())
        return case.rebuild is None, blobs + arrays + (0 if expected is None else expected.size)

    def steps(self, failed: FailedCall) -> Iterable[Step]:
        return array_steps(failed)

    def timeout(self, case: Case) -> float:
        return self._crash_budget.timeout(case)

    def evidence(self, failed: FailedCall, cause: Cause) -> Evidence:
        case, evidence = failed.case, Evidence()
        if lines := self._hints(case.function, case.op).lines(failed, cause):
            evidence["dialect"] = lines
        if not self._crash_budget.exhausted:  # Or the cases that were skipped may lack them.
            evidence["features"] = features(case)
        return evidence

    def refine(self, explanation: Explanation, smallest: Callable[[], FailedCall]) -> None:
        """Experiments, for faults that show in many ways, none of which says why."""
        chosen = min(explanation.failures, key=self.size)
        case, symptom = chosen.case, chosen.mismatch.symptom
        if isinstance(case, PeerCase) and case.peer and not chosen.error:
            self.suite, self.peer, explanation.peer = case.suite, case.peer, case.peer.name
        if explanation.cause == causes.INPUT_CHANGED:
            return
        if explanation.cause in causes.WAYS_TO_MISREAD_A_VIEW:
            self._view_causes.setdefault(case.function, explanation.cause)
        elif self._is_due_to_views(explanation, chosen):
            # A misreading that leaves the base predicts nothing, and may crash.
            explanation.cause = self._view_causes.get(case.function, causes.VIEW_MISREAD)
        elif symptom == "values":
            unknown = explanation.cause == causes.UNKNOWN
            if unknown and (note := misindexed(explanation.failures, self._passes)):
                explanation.cause = causes.MISINDEXED
                explanation.notes += (note,)
        elif symptom == "accepted":
            if case.category not in ("cut", "magic") and (fields := self._truncated(case.function)):
                explanation.cause = causes.TRUNCATED_32
                explanation.notes = (f"The high half is ignored in {' and '.join(fields)}.",)
        elif self.job.dialect.rules(case.function).file_byte_order == "native":
            return
        elif self.lib().device.byteorder == "big" and (fields := self._host_order(case.function)):
            explanation.cause = causes.HOST_ORDER_HEADER
            explanation.notes = (f"A file loads if these are big-endian: {', '.join(fields)}.",)

    def _is_due_to_views(self, explanation: Explanation, chosen: FailedCall) -> bool:
        """For failures that no guess fits: all have a view, and one passes with plain arrays."""
        if explanation.hypothesis or not all(
            any(isinstance(argument, View) for argument in failed.case.args)
            for failed in explanation.failures
        ):
            return False
        return self._passes(replace(chosen.case, args=tuple(chosen.case.operands)))

    def _hints_for(self, export: str, op: str) -> DialectHints:
        key = export, op
        passed = [case for case in self._passed if (case.function, case.op) == key]
        failures = [each for each in self._failures if (each.case.function, each.case.op) == key]
        return DialectHints(self.job.dialect.rules(export), passed, failures)

    def _passes(self, case: Case) -> bool:
        if self._hung_probes >= _MOST_HUNG_PROBES:
            return False
        status, failed = run_case(self.lib().options(timeout=self.timeout(case)), case)
        if failed and failed.mismatch.symptom == "timeout":
            self._hung_probes += 1
        return status == "passed"
