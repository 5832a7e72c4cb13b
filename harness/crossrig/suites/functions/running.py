"""Runs one function's trials in one cell, and finds it a judge.

With no reference, the cells stand in a row, the likeliest to be right first, and each is judged by
the first one before it that does not crash. So if any two disagree, some cell fails. The judge
answers all the trials before the device under test is leased. The two are held together only if
they differ, to probe the difference and to shrink it.

A reference in C runs on the same device, and may share a faulty helper with the function. So the
function is also compared with the reference's answers in the first cell of the row.
"""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from crossrig.cases.case import VALID_INPUT, FailedCall
from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.errors import InputError
from crossrig.core.text import listed
from crossrig.diagnosis.peers import Peer, in_order_of_trust
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions import doubts
from crossrig.suites.functions.asking import Asker, PeerAnswers
from crossrig.suites.functions.calling import Caller, callers_in
from crossrig.suites.functions.conversions import find_conversion
from crossrig.suites.functions.in_place import outputs_read
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.investigator import FunctionInvestigator, diagnosed
from crossrig.suites.functions.judging import FunctionJudge
from crossrig.suites.functions.references import PythonReference, load_reference
from crossrig.suites.functions.saved import class_of
from crossrig.suites.functions.speed import speed_outcomes
from crossrig.suites.functions.trial import Answers, Trial


class _Comparison(NamedTuple):
    """A judge, and what it says."""

    judge: FunctionJudge
    name: str
    answers: Answers
    peer: Peer | None = None


class FunctionRun:
    def __init__(self, context: SuiteContext, spec: FunctionSpec) -> None:
        self._context, self._spec, self._asker = context, spec, Asker(context, spec)
        self._row = in_order_of_trust(context.cells, context.job.against)
        self._is_alone = sum(not cell.is_added for cell in self._row) < 2
        """Builds that crossrig added can show a fault, but are no second device."""

    def outcomes(self) -> Iterator[Outcome]:
        spec, context = self._spec, self._context
        by_devices = spec.compare_devices and not spec.has_reference
        peer = self._best_peer(holding=False) if by_devices else None
        caller, twin = self._callers(peer)
        inputs = Inputs(spec, caller.signature, context.job.seed, portable=not spec.has_reference)
        comparison = self._comparison(inputs, caller, twin, peer)
        judge, trials = comparison.judge, self._asker.trials(inputs)
        self._asker.report_unfit_samples(inputs)
        actual = self._asker.own_answers(inputs, caller, trials)
        wrongs = judge.failures(actual, comparison.answers)
        if not wrongs:
            for text in self._doubts(comparison, actual):
                context.incomplete(text)
        if by_devices and not (spec.expect or doubts.is_fuzz_target(inputs)):
            context.compared(spec.name, comparison.name)
        elif twin and twin.signature.is_the_function and not spec.expect:
            context.note(f"{spec.name} and its reference are one function, as one calls the other")
            context.compared(spec.name, "" if spec.compare_devices else context.cell.name)
        if judge.platform_differences:
            context.note(
                f"{spec.name} differs for NaN, infinity or extreme floats, which fails only with "
                "`extremes = true`"
            )

        judged, failed = self._judged(actual, comparison), {each.case.id for each in wrongs}
        passed = [each for each in trials if each in judged and each.id not in failed]
        failures = self._diagnosed(comparison, wrongs, passed)
        if self._reference_leaves_room(comparison):
            failures |= self._between_devices(comparison, actual, {each.id for each in passed})
        wrong = [trial for trial in trials if trial.id in failures]
        for trial in trials:
            outcome = Outcome(trial.id, "not_run", "", spec.name, inputs.dtype)
            outcome = outcome._replace(category=class_of(trial))
            if trial.id in failures:
                yield failures.pop(trial.id)
            elif trial in judged:
                yield outcome._replace(status="passed", topics=(VALID_INPUT,), answered=True)
            else:
                yield outcome._replace(status="unsupported") if trial in actual else outcome
        yield from failures.values()
        if caller.signature.crossings:
            from crossrig.suites.functions.travelling import Journeys

            yield from Journeys(context, self._asker, caller, spec).outcomes(actual, wrong)
        if context.job.speeds and not context.cell.is_added:
            yield from speed_outcomes(context, inputs, caller, wrong)

    def _callers(self, peer: PeerAnswers | None) -> tuple[Caller, Caller | None]:
        """The function and its reference in C. The judge's code says which outputs are read."""
        spec, context = self._spec, self._context
        caller, twin = callers_in(lambda: context.lib, spec)
        if load_reference(spec):
            return caller, None
        if read := peer.read if peer else outputs_read(spec, twin or caller):
            context.note(f"{spec.name} reads {listed(read)}, so that was taken as inout")
        return caller.with_inputs(read), twin and twin.with_inputs(read)

    def _best_peer(self, *, holding: bool) -> PeerAnswers | None:
        earlier = self._row[: self._row.index(self._context.cell)]
        return self._asker.best_peer(earlier, holding=holding)

    def _with_peer(self, inputs: Inputs, caller: Caller, asked: PeerAnswers) -> _Comparison:
        name = asked.peer.name
        other = caller.elsewhere(functools.partial(self._context.beside, name), asked.signature)
        return _Comparison(
            FunctionJudge(inputs, caller, other, "device"), name, asked.answers, asked.peer
        )

    def _comparison(
        self, inputs: Inputs, caller: Caller, twin: Caller | None, peer: PeerAnswers | None
    ) -> _Comparison:
        """With no judge, the function stands for one, and has given no answers."""
        spec, signature, asker = self._spec, inputs.signature, self._asker
        if function := load_reference(spec):
            types = tuple(f.dtype for each in signature.outputs for f in each.type.fields)
            key = inputs.outline, types, tuple(signature.constants.items())
            first = PythonReference(spec, signature, function)
            inputs.conversion = asker.once(("is", key), lambda: find_conversion(inputs, first))
            python = PythonReference(spec, signature, function, inputs.conversion)
            answers = asker.once(key, lambda: asker.answers_of(python, inputs))
            return _Comparison(
                FunctionJudge(inputs, caller, python, "python"), "the reference", answers
            )
        inputs.conversion = peer.conversion if peer else find_conversion(inputs, twin or caller)
        if twin:
            answers = asker.answers_of_code(twin, inputs)
            return _Comparison(FunctionJudge(inputs, caller, twin, "c"), twin.name, answers)
        if peer is None:
            return _Comparison(FunctionJudge(inputs, caller, caller, "itself"), "", {})
        if peer.outline != inputs.outline:
            raise InputError(
                f"{spec.name} has other types or extents on {self._context.cell.name} than on "
                f"{peer.peer.name}, so the two cannot be compared. Give it a reference."
            )
        return self._with_peer(inputs, caller, peer)

    def _reference_leaves_room(self, comparison: _Comparison) -> bool:
        """Whether devices could differ though each agrees with the reference."""
        judge = comparison.judge
        if not self._spec.compare_devices or self._context.cell == self._row[0]:
            return False
        if judge.kind == "python" and (optional := _optional_leaves(judge.inputs)):
            return any(optional & result.masked for result in comparison.answers.values())
        return judge.kind == "c"

    def _between_devices(
        self, first: _Comparison, actual: Answers, passed: Collection[str]
    ) -> dict[str, Outcome]:
        """The failures among the trials that have passed against the reference."""
        spec, context, caller = self._spec, self._context, first.judge.subject
        inputs = Inputs(spec, caller.signature, context.job.seed, portable=True)
        peer = self._best_peer(holding=True)
        if peer is None:
            context.incomplete(f"no device answered with which {spec.name} could be compared.")
            return {}
        if peer.outline != inputs.outline:
            context.incomplete(
                f"{spec.name} has other types or extents than on {peer.peer.name}, so the two "
                "could not be compared. If its reference is enough, set `compare_devices = false`."
            )
            return {}
        inputs.conversion, own = peer.conversion, first.judge.inputs
        # A `long` may have had values of 64 bits.
        if (inputs.outline, inputs.conversion) != (own.outline, own.conversion):
            actual = self._asker.own_answers(inputs, caller, self._asker.trials(inputs))
        comparison = self._with_peer(inputs, caller, peer)
        expected = comparison.answers
        if first.judge.kind == "python":
            expected = _only(_optional_leaves(inputs), expected)
        left = {trial: each for trial, each in actual.items() if trial.id in passed}
        left = {trial: each for trial, each in left.items() if not trial.overlap}
        wrongs = comparison.judge.failures(left, expected)
        failed = {each.case.id for each in wrongs}
        return self._diagnosed(comparison, wrongs, [x for x in left if x.id not in failed])

    def _diagnosed(
        self, comparison: _Comparison, wrongs: Sequence[FailedCall], passed: Sequence[Trial]
    ) -> dict[str, Outcome]:
        judge, peer = comparison.judge, comparison.peer
        investigator = FunctionInvestigator(self._context, judge, wrongs, passed, peer)
        return diagnosed(investigator, wrongs)

    def _judged(self, actual: Answers, comparison: _Comparison) -> set[Trial]:
        """A device that is the first to answer a trial passes it, and judges those after it."""
        answered = {trial for trial, each in actual.items() if each.outputs}
        if self._spec.expect or doubts.is_fuzz_target(comparison.judge.inputs):
            return answered
        if not self._spec.has_reference:
            return answered if len(self._row) > 1 else set()
        return {x for x in answered if x.overlap or comparison.answers[x].outputs}

    def _doubts(self, comparison: _Comparison, actual: Answers) -> Iterator[str]:
        judge, name, own = comparison.judge, self._spec.name, self._context.cell
        yield from doubts.about_expect(judge, actual)
        if judge.kind != "itself":
            is_last = own == self._row[-1]
            yield from doubts.about_the_judge(
                judge, comparison.name, comparison.answers, is_last=is_last
            )
            if judge.kind != "python":
                yield from doubts.about_the_call(judge, actual)
        elif (self._is_alone and own == self._row[0]) or not self._spec.compare_devices:
            yield from doubts.about_running_alone(judge.inputs)
        elif own != self._row[0]:
            yield f"{name} has no reference, and no device answered that could judge it."


def _optional_leaves(inputs: Inputs) -> set[str]:
    """A returned pointer and the fields of structs, which a reference in Python may leave out."""
    return {name for x in inputs.signature.outputs if x.is_optional for name, _ in x.leaves()}


def _only(leaves: Collection[str], answers: Answers) -> Answers:
    """A reference in Python has judged the other outputs."""
    return {
        trial: result._replace(
            undefined={name: np.array(name not in leaves) for name in result.outputs or {}}
        )
        for trial, result in answers.items()
    }
