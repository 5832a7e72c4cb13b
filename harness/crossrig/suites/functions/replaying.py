"""Replays a trial whose judge is code under test too: a reference in C, or another device.

The fix may lie on the judge's side, so its saved answer is not trusted. It is asked again.
"""

from dataclasses import dataclass, replace

from crossrig.calls.device import Library
from crossrig.cases.case import Answer, Case, Expectation
from crossrig.cases.compare import Mismatch
from crossrig.cases.suite import Job
from crossrig.core.errors import Inconclusive
from crossrig.suites.functions.calling import Trial, callers_in
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.judging import Judge
from crossrig.suites.functions.saved import FunctionCase, FunctionOutputs


@dataclass(eq=False)
class _Rejudged(Expectation, kind="function, judged again"):
    """It is never saved."""

    saved: FunctionOutputs
    judge: Judge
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


def with_fresh_judge(job: Job, case: Case, lib: Library, peer: Library | None) -> Case:
    saved = case.expect
    if not isinstance(saved, FunctionOutputs) or not saved.expected:
        return case
    if not (saved.judged_by == "c" or (saved.judged_by == "device" and peer)):
        return case
    fitted = saved.fitted(case, lib)
    assert isinstance(fitted, FunctionCase)
    assert isinstance(fitted.expect, FunctionOutputs)
    (spec,) = job.functions
    caller = callers_in(lambda: lib, spec)[0].with_inputs(saved.given)
    other, twin = callers_in(lambda: peer or lib, spec)
    inputs = Inputs(spec, caller.signature, job.seed, portable=saved.judged_by == "device")
    judge = Judge(inputs, caller, (twin or other).with_inputs(saved.given), saved.judged_by)
    return replace(fitted, expect=_Rejudged(fitted.expect, judge, fitted.trial))
