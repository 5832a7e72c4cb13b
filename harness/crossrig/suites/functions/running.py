"""Runs one function's trials on one device, and finds it a judge.

With no reference, the devices stand in a row, the likeliest to be right first, and each is judged
by the first one before it that does not crash. So if any two disagree, some device fails. The judge
answers all the trials before the device under test is leased. The two are held together only if
they differ, to probe the difference and to shrink it.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from crossrig.calls.device import Library
from crossrig.cases.case import VALID_INPUT, Survives
from crossrig.cases.cell import Cell
from crossrig.cases.compare import is_float
from crossrig.cases.suite import Outcome, SuiteContext, T
from crossrig.core.errors import InputError
from crossrig.core.text import listed
from crossrig.diagnosis.peers import PeerSilent, ask_peer, doubt
from crossrig.diagnosis.pipeline import Diagnosis
from crossrig.subjects.functions.signature import Signature
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions.calling import EXPORT, Caller, Oracle, Result, Trial, signatures_in
from crossrig.suites.functions.inputs import FLOAT_LIMITS, INTEGER_LIMITS, Inputs
from crossrig.suites.functions.investigator import FunctionInvestigator
from crossrig.suites.functions.judging import Judge, death
from crossrig.suites.functions.references import PythonReference, load_reference
from crossrig.suites.functions.saved import FunctionCase, class_of, trial_of
from crossrig.suites.functions.speed import speed_outcomes

_MOST_JUDGE_DEATHS = 48
_Answers = Mapping[Trial, Result]


class _Baseline(NamedTuple):
    """What the judge says."""

    name: str
    oracle: Oracle
    answers: _Answers
    is_python: bool = False


class _PeerAnswers(NamedTuple):
    name: str
    signature: Signature
    outline: Hashable
    answers: _Answers

    @property
    def unanswered(self) -> int:
        return sum(not each.outputs for each in self.answers.values())


def in_order_of_trust(cells: Sequence[Cell], against: str) -> list[Cell]:
    def rank(cell: Cell) -> tuple[int, ...]:
        return cell.name != against, bool(cell.variant.name), *doubt(cell.target, cell.features)

    return sorted(cells, key=rank)


def _is_ordinary(trial: Trial) -> bool:
    unusual = trial.overlap or trial.category in (FLOAT_LIMITS, INTEGER_LIMITS)
    return not unusual and all(trial.sizes.values())


def _telling(result: Result) -> Iterator[str]:
    """The leaves that it judges. A NaN, or an element left open, matches nearly anything."""
    for name, values in (result.outputs or {}).items():
        known = ~(result.undefined or {}).get(name, np.False_)
        if np.any(known & (np.isfinite(values) if is_float(values.dtype) else True)):
            yield name


def _never_judged(answers: _Answers) -> list[str]:
    """The leaves of which no answer says anything, though the reference did not mask them."""
    given, settled = set[str](), set[str]()
    for result in answers.values():
        given.update(name for name, each in (result.outputs or {}).items() if each.size)
        settled.update(result.masked, _telling(result))
        if given and given <= settled and len(given) == len(result.outputs or ()):
            break
    return sorted(given - settled)


class FunctionRun:
    def __init__(self, context: SuiteContext, spec: FunctionSpec) -> None:
        self._context, self._spec = context, spec
        self._row = in_order_of_trust(context.cells, context.job.against)

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        (made,) = self._context.batch(key, lambda: [make()])
        return made

    def _trials(self, inputs: Inputs) -> list[Trial]:
        return self._once(
            inputs.outline, lambda: inputs.trials(self._context.job.profile == "long")
        )

    def _ask(self, oracle: Oracle, inputs: Inputs) -> _Answers:
        apart = [trial for trial in self._trials(inputs) if not trial.overlap]
        return dict(zip(apart, oracle(apart), strict=True))

    def _peer_answers(self, name: str, lib: Library) -> _PeerAnswers:
        spec = self._spec
        signature = signatures_in(lib, spec.name)[0]
        inputs = Inputs(spec, signature, self._context.job.seed)
        caller = Caller(lambda: lib, spec.name, signature, spec.align)
        answers = self._ask(lambda trials: caller(trials, _MOST_JUDGE_DEATHS), inputs)
        return _PeerAnswers(name, signature, inputs.outline, answers)

    def _best_peer(self) -> _PeerAnswers | None:
        found = []
        for cell in self._row[: self._row.index(self._context.cell)]:
            question = functools.partial(self._peer_answers, cell.name)
            try:
                found.append(ask_peer(self._context, cell.name, question))
            except PeerSilent:
                continue
            if not found[-1].unanswered:
                break
        return min(found, key=lambda each: each.unanswered, default=None)

    def _baseline(
        self, inputs: Inputs, twins: Sequence[Signature], peer: _PeerAnswers | None
    ) -> _Baseline | None:
        spec, context, signature = self._spec, self._context, inputs.signature
        if function := load_reference(spec):
            python = PythonReference(spec, signature, function)
            types = tuple(f.dtype for each in signature.outputs for f in each.type.fields)
            key = inputs.outline, types, tuple(signature.constants.items())
            answers = self._once(key, lambda: self._ask(python, inputs))
            return _Baseline("the reference", python, answers, is_python=True)
        if twins:
            twin = Caller(lambda: context.lib, twins[0].steps[-1].function, twins[0], spec.align)
            answers = self._ask(lambda trials: twin(trials, _MOST_JUDGE_DEATHS), inputs)
            return _Baseline(twin.name, twin, answers)
        if peer is None:
            return None
        if peer.outline != inputs.outline:
            raise InputError(
                f"{spec.name} has other types or extents on {context.cell.name} than on "
                f"{peer.name}, so the two cannot be compared. Give it a reference."
            )
        other = Caller(lambda: context.beside(peer.name), spec.name, peer.signature, spec.align)
        return _Baseline(peer.name, other, peer.answers)

    def _own_answers(self, caller: Caller, trials: Sequence[Trial], dtype: str) -> _Answers:
        def case_of(trial: Trial) -> FunctionCase:
            call = trial.id, EXPORT, caller.encode(trial), Survives()
            return FunctionCase(*call, dtype, class_of(trial), op=caller.name, trial=trial)

        found = {}
        for case, answer in self._context.answers(map(case_of, trials)):
            assert isinstance(case, FunctionCase)
            if answer is not None:
                found[case.trial] = caller.decode(case.trial, answer)
        return found

    def outcomes(self) -> Iterator[Outcome]:
        spec, context = self._spec, self._context
        peer = None if spec.has_reference else self._best_peer()
        signature, *twins = signatures_in(context.lib, spec.name)
        inputs = Inputs(spec, signature, context.job.seed)
        caller = Caller(lambda: context.lib, spec.name, signature, spec.align)
        trials, baseline = self._trials(inputs), self._baseline(inputs, twins, peer)
        actual = self._own_answers(caller, trials, inputs.dtype)
        is_python = bool(baseline and baseline.is_python)
        judge = Judge(
            inputs, caller, baseline.oracle if baseline else caller, same_source=not is_python
        )
        wrongs = judge.failures(actual, baseline.answers if baseline else {})
        judged = self._judged(actual, baseline)
        if not wrongs:
            for text in self._doubts(inputs, actual, baseline):
                context.incomplete(text)
        if judge.platform_differences:
            context.note(
                f"{spec.name} differs for NaN, infinity or extreme floats, which fails only with "
                "`extremes = true`"
            )
        failed = {trial_of(each) for each in wrongs}
        passed = [each for each in trials if each in judged and each not in failed]
        investigator = FunctionInvestigator(
            context, judge, wrongs, passed, peer.name if peer else ""
        )
        failures = {each.case: each for each in Diagnosis(investigator).outcomes(wrongs)}
        for trial in trials:
            outcome = Outcome(
                trial.id, "not_run", "", spec.name, inputs.dtype, None, class_of(trial)
            )
            if trial in failed:
                yield failures[trial.id]
            elif trial in judged:
                yield outcome._replace(status="passed", topics=(VALID_INPUT,), answered=True)
            else:
                yield outcome._replace(status="unsupported") if trial in actual else outcome
        if context.job.speeds:
            yield from speed_outcomes(context, inputs, caller, failed)

    def _judged(self, actual: _Answers, baseline: _Baseline | None) -> set[Trial]:
        """A device that is the first to answer a trial passes it, and judges those after it."""
        answered = {trial for trial, each in actual.items() if each.outputs}
        if not self._spec.has_reference:
            return answered if len(self._row) > 1 else set()
        assert baseline
        return {x for x in answered if x.overlap or baseline.answers[x].outputs}

    def _doubts(
        self, inputs: Inputs, actual: _Answers, baseline: _Baseline | None
    ) -> Iterator[str]:
        """Why finding no difference would prove too little."""
        name, own = self._spec.name, self._context.cell
        if baseline is None:
            if len(self._row) < 2:
                yield (
                    f"{name} has no reference and no other device to be compared with, so it was "
                    "only checked for crashes. Give it a reference, or add a device."
                )
            elif own != self._row[0]:
                yield f"{name} has no reference, and no device answered that could judge it."
            return
        ordinary = [trial for trial in baseline.answers if _is_ordinary(trial)]
        deaths = [(x.id, y.error) for x, y in baseline.answers.items() if death(y.error)]
        telling = sum(any(_telling(baseline.answers[x])) for x in ordinary)
        # After a judge that crashes, a later device takes this one as its judge instead.
        relieved = deaths and own != self._row[-1]
        if self._spec.has_reference and deaths:
            yield f"the reference of {name} fails on {deaths[0][0]}: {deaths[0][1]}"
        elif 4 * telling < len(ordinary) and not relieved:
            yield (
                f"{baseline.name} gives {name} no finite answer in most cases, so little was "
                "compared. Bound its inputs with `values` or `sizes`."
            )
        elif baseline.is_python and (unjudged := _never_judged(baseline.answers)):
            yield (
                f"the reference of {name} never gives {listed(unjudged)} a finite value that fits "
                "its type, so that was not compared. To leave it out, mask it with numpy.ma."
            )
        if unwritten := [] if baseline.is_python else _never_written(inputs.signature, actual):
            yield (
                f"{name} never wrote to {listed(unwritten)}. If that is an input, write "
                f"input({unwritten[0]}[...]); or else check the call's other arguments."
            )
        elif not baseline.is_python and inputs.leaves and _ignores_inputs(actual):
            yield (
                f"{name} changed no buffer and gave one answer to every input, so it may have "
                "refused them all. Check the call's arguments, or bound them with `values`."
            )


def _ignores_inputs(actual: _Answers) -> bool:
    """Whether each output is left as it was given, or is one number that is always the same."""
    numbers: dict[str, bytes] = {}
    for trial, result in actual.items():
        if trial.overlap or not all(trial.sizes.values()):
            continue
        for name, values in (result.outputs or {}).items():
            data = values.tobytes()
            if name in trial.values:
                if data != trial.values[name].astype(values.dtype).tobytes():
                    return False
            elif values.ndim or numbers.setdefault(name, data) != data:
                return False
    return any(each.outputs for each in actual.values())


def _never_written(signature: Signature, actual: _Answers) -> list[str]:
    def wrote(trial: Trial, result: Result, leaf: str) -> bool:
        data = result.outputs[leaf].tobytes() if result.outputs and not trial.overlap else b""
        return bool(data.strip(bytes([trial.fill])))

    return [
        each.name
        for each in signature.outputs
        if each.extents and not each.given
        if not any(wrote(*pair, leaf) for pair in actual.items() for leaf, _ in each.leaves())
    ]
