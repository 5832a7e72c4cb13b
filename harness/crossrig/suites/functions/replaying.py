"""Replays a trial whose judge is code under test too: a reference in C, or another device.

The fix may lie on the judge's side, so its saved answer is not trusted. It is asked again.
"""

from dataclasses import dataclass, replace

from crossrig.calls.device import Library
from crossrig.cases.case import Answer, Case, Expectation
from crossrig.cases.compare import Mismatch
from crossrig.cases.suite import Job
from crossrig.core.errors import Inconclusive
from crossrig.suites.functions.calling import caller_in, callers_in
from crossrig.suites.functions.conversions import find_conversion
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.judging import FunctionJudge
from crossrig.suites.functions.saved import FunctionCase, FunctionOutputs
from crossrig.suites.functions.travelling import TravelJudge, with_bytes_of
from crossrig.suites.functions.trial import Trial


@dataclass(eq=False)
class _Rejudged(Expectation, kind="function, judged again"):
    """It is never saved."""

    saved: FunctionOutputs
    judge: FunctionJudge
    trial: Trial

    def reworded(self, answer: Answer) -> Answer:
        return self.saved.reworded(answer)

    def check(self, answer: Answer) -> Mismatch | None:
        judge, trial = self.judge, self.trial
        (expected,) = judge.judge([trial])
        if not expected.outputs:
            raise Inconclusive(f"the judge gives no answer now: {expected.error}")
        failures = judge.failures({trial: judge.subject.decode(trial, answer)}, {trial: expected})
        return failures[0].mismatch if failures else None


def _with_fresh_bytes(
    job: Job, case: Case, saved: FunctionOutputs, lib: Library, peer: Library
) -> Case:
    """The fix may lie in the saver, so that writes its bytes anew."""
    (spec,) = job.functions
    saved.fitted(case, peer)  # It raises if the chain has changed.
    own = caller_in(lambda: lib, spec, saved.given)
    saver = caller_in(lambda: peer, spec, saved.given)
    ((trial, result),) = with_bytes_of(saver, [saved.trial]).items()
    if not result.outputs:
        raise Inconclusive(f"the saver gives no answer now: {result.error}")
    fitted = replace(saved, arrived=trial.arrived).fitted(case, lib)
    assert isinstance(fitted.expect, FunctionOutputs)
    judge = TravelJudge(Inputs(spec, own.signature, job.seed, portable=True), own, saver)
    return replace(fitted, expect=_Rejudged(fitted.expect, judge, trial))


def with_fresh_judge(job: Job, case: Case, lib: Library, peer: Library | None) -> Case:
    saved = case.expect
    if not isinstance(saved, FunctionOutputs):
        return case
    if saved.arrived and peer:
        return _with_fresh_bytes(job, case, saved, lib, peer)
    if not saved.expected:
        return case
    if not (saved.judged_by == "c" or (saved.judged_by == "device" and peer)):
        return case
    fitted = saved.fitted(case, lib)
    assert isinstance(fitted, FunctionCase)
    assert isinstance(fitted.expect, FunctionOutputs)
    (spec,) = job.functions
    caller = caller_in(lambda: lib, spec, saved.given)
    other, twin = callers_in(lambda: peer or lib, spec)
    inputs = Inputs(spec, caller.signature, job.seed, portable=saved.judged_by == "device")
    asked = (twin or other).with_inputs(saved.given)
    inputs.conversion = find_conversion(inputs, asked)
    judge = FunctionJudge(inputs, caller, asked, saved.judged_by)
    return replace(fitted, expect=_Rejudged(fitted.expect, judge, fitted.trial))
