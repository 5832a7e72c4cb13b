"""What the failure pipeline needs to know of a function: its hypotheses, cuts and C file."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from crossrig.cases.case import Case, FailedCall
from crossrig.cases.suite import FURTHER, Outcome, SuiteContext
from crossrig.core.errors import Error
from crossrig.core.sequences import evenly_spaced
from crossrig.diagnosis import causes
from crossrig.diagnosis.explain import Explanation, explain
from crossrig.diagnosis.peers import Peer
from crossrig.diagnosis.pipeline import Diagnosis, Investigator, Reproduction
from crossrig.diagnosis.shrink import Step
from crossrig.suites.functions.calling import caller_in
from crossrig.suites.functions.expecting import UNMET
from crossrig.suites.functions.hypotheses import Hypotheses
from crossrig.suites.functions.inputs import FLOAT_LIMITS
from crossrig.suites.functions.judging import FunctionJudge
from crossrig.suites.functions.preconditions import precondition
from crossrig.suites.functions.saved import FunctionCase, FunctionOutputs, trial_of
from crossrig.suites.functions.shrinking import trial_steps
from crossrig.suites.functions.trial import Trial

_BATCH = 12
_MOST_PRECONDITIONS = 4
_OTHER_LENGTH_TRIALS = 24
_SHARED_FAULT = (
    "Its reference gives the same answers on this device, so look at the code that the two share. "
    "If both may differ between CPUs, set `compare_devices = false`."
)
_EXACT_EQUALITY = "In `expect`, == is exact. If rounding may change it, give a `tolerance`."
_NEAR_MISSES = (causes.UNKNOWN, causes.THROUGH_FLOAT, causes.LAST_BITS)


def _breaks_expect(failed: FailedCall) -> bool:
    return isinstance(failed.case.expect, FunctionOutputs) and bool(failed.case.expect.condition)


class FunctionInvestigator(Investigator):
    suite = "functions"

    def __init__(
        self,
        context: SuiteContext,
        judge: FunctionJudge,
        failures: Sequence[FailedCall],
        passed: Sequence[Trial],
        peer: Peer | None,
    ) -> None:
        self._spec = judge.inputs.spec
        super().__init__(replace(context.job, functions=(self._spec,)), lambda: context.lib)
        self._context, self._judge, self._passed, self.peer = context, judge, passed, peer
        self._deaths = [each for each in failures if each.error]
        self._preconditions_sought = 0
        self._batch = _BATCH
        self._kind = False, False
        """What judged the failure that is being shrunk, which a smaller one must share."""

    def explanations(self, failures: Sequence[FailedCall]) -> Iterator[Explanation]:
        if failures[0].error:
            yield from explain(failures)
            return
        # The cause of other wrong values is sought once there is a small example.
        if unmet := [each for each in failures if each.mismatch.cause == UNMET]:
            yield Explanation(UNMET, unmet)
        failures = [each for each in failures if each.mismatch.cause != UNMET]
        if unequal := list(filter(_breaks_expect, failures)):
            yield Explanation(causes.UNKNOWN, unequal)
        if apart := [x for x in failures if not trial_of(x).overlap and not _breaks_expect(x)]:
            unstable = all(each.mismatch.cause == causes.UNSTABLE for each in apart)
            yield Explanation(
                causes.UNSTABLE if unstable else causes.UNKNOWN,
                apart,
                peer=self.peer.name if self.peer else "",
            )
        if overlapping := [each for each in failures if trial_of(each).overlap]:
            yield Explanation(causes.OVERLAP, overlapping)

    def size(self, failed: FailedCall) -> tuple[int, ...]:
        trial = trial_of(failed)
        odd = trial.category == FLOAT_LIMITS or not all(trial.sizes.values())
        return not failed.confirmed, odd, trial.elements, sum(trial.sizes.values())

    def refine(self, explanation: Explanation, smallest: Callable[[], FailedCall]) -> None:
        cause, failures = explanation.cause, explanation.failures
        explanation.cause = self._named(cause)
        if cause == causes.UNKNOWN:
            other_length = functools.partial(self._right_at_other_length, failures)
            hypotheses = Hypotheses(self._judge, failures, self._passed, smallest(), other_length)
            cause, notes = hypotheses.cause()
            explanation.cause, explanation.notes = self._named(cause), tuple(notes)
            if cause == causes.UNKNOWN and any(each.mismatch.cause for each in failures):
                explanation.notes += (f"Some results lose most digits. {causes.UNSTABLE.advice}",)
            if _breaks_expect(failures[0]) and cause in _NEAR_MISSES and self._judge.inputs.eps:
                explanation.notes += (_EXACT_EQUALITY,)
            if explanation.peer and self._spec.c_reference:
                explanation.notes += (_SHARED_FAULT,)
        elif failures[0].error and self._preconditions_sought < _MOST_PRECONDITIONS:
            self._preconditions_sought += 1
            judge = self._judge
            explanation.notes += (*precondition(judge.inputs, judge.subject, self._deaths, cause),)

    def _named(self, cause: causes.Cause) -> causes.Cause:
        has_place = cause.key.startswith("crash-") and " in " in cause.title
        return cause if has_place else cause.of(self._spec.name)

    def _right_at_other_length(self, failures: Sequence[FailedCall]) -> bool:
        """Whether the same build gets these trials right on a CPU with other vectors."""
        context, own = self._context, self._context.cell
        sample = [trial_of(each) for each in failures if each.confirmed]
        sample = evenly_spaced(sample, _OTHER_LENGTH_TRIALS)
        for other in context.cells if own.vector_bits else ():
            same_build = (other.target, other.variant) == (own.target, own.variant)
            if same_build and other.vector_bits not in (None, own.vector_bits):
                with contextlib.suppress(Error):
                    lib = functools.partial(context.beside, other.name)
                    given = [each.name for each in self._judge.inputs.signature.inputs]
                    caller = caller_in(lib, self._spec, given)
                    if not self._judge.of(caller).check(sample):
                        return True
        return False

    def steps(self, failed: FailedCall) -> Iterable[Step]:
        # A death costs a new runner, so nothing is sent after one that may be enough.
        self._batch = 1 if failed.error else _BATCH
        self._kind = _breaks_expect(failed), failed.mismatch.cause == UNMET
        return trial_steps(self._judge, failed)

    def run_again(self, cases: Iterator[Case]) -> Iterator[FailedCall]:
        trials = (case.trial for case in cases if isinstance(case, FunctionCase))
        while batch := list(itertools.islice(trials, self._batch)):
            found = self._judge.check(batch)
            yield from (
                x for x in found if (_breaks_expect(x), x.mismatch.cause == UNMET) == self._kind
            )

    def reproduction(self, cases: Sequence[Case]) -> Reproduction:
        return super().reproduction([self._with_every_right_answer(case) for case in cases])

    def _with_every_right_answer(self, case: Case) -> Case:
        """With overlap there may be two, and finding the second is too slow for each trial."""
        assert isinstance(case, FunctionCase)
        assert isinstance(case.expect, FunctionOutputs)
        if not (case.trial.overlap and case.expect.expected):
            return case
        expected = self._judge.right_with_overlap(case.trial) or case.expect.expected
        return replace(case, expect=replace(case.expect, expected=expected))

    def files(self, reproduction: Reproduction, explanation: Explanation) -> Mapping[str, bytes]:
        calls = reproduction.calls
        expect, title = calls[-1].expect, explanation.cause.title
        assert isinstance(expect, FunctionOutputs)
        from crossrig.suites.functions import standalone  # It loads Jinja and libclang.

        caller = self._judge.subject
        program = standalone.program(self.job, self.lib(), caller, expect, title, len(calls))
        note = f"{standalone.NAME}, in the replay's folder, shows it without crossrig."
        explanation.notes += (note,)
        return {standalone.NAME: program.encode(errors="surrogateescape")}


def diagnosed(
    investigator: FunctionInvestigator, failures: Sequence[FailedCall]
) -> dict[str, Outcome]:
    """By case. The rows of a stack share its name, so the one with an example stands for them."""
    found: dict[str, Outcome] = {}
    for outcome in Diagnosis(investigator).outcomes(failures):
        earlier = found.setdefault(outcome.case, outcome)
        if outcome is not earlier and "example" in (outcome.evidence or {}):
            is_taken = "example" in (earlier.evidence or {})
            name = f"{outcome.case}{FURTHER}{len(found)}" if is_taken else outcome.case
            found[name] = outcome._replace(case=name)
    return found
