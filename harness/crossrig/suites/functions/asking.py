"""Gets the answers to one function's trials: in this cell, in another, or from a reference."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from crossrig.calls.device import Library
from crossrig.cases.case import Survives
from crossrig.cases.cell import Cell
from crossrig.cases.suite import SuiteContext, T
from crossrig.core.text import counted, listed
from crossrig.diagnosis.peers import Peer, PeerSilent, ask_peer, peer_of
from crossrig.subjects.functions.signature import Signature
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions.calling import EXPORT, Caller, callers_in
from crossrig.suites.functions.conversions import find_conversion
from crossrig.suites.functions.in_place import outputs_read
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.kept_trials import (
    UsualTrials,
    calls_key,
    encoded_calls,
    usual_trials,
)
from crossrig.suites.functions.references import load_reference
from crossrig.suites.functions.samples import sample_trials
from crossrig.suites.functions.saved import FunctionCase, class_of
from crossrig.suites.functions.steered import steered_trials
from crossrig.suites.functions.sweeps import sweeps
from crossrig.suites.functions.trial import Answers, Conversion, Oracle, Trial

MOST_JUDGE_DEATHS = 48


class PeerAnswers(NamedTuple):
    """From the function in another cell, or from its reference in C there."""

    peer: Peer
    signature: Signature
    outline: Hashable
    answers: Answers
    read: Sequence[str]
    """The outputs that it reads too."""
    conversion: Conversion | None

    @property
    def unanswered(self) -> int:
        return sum(not each.outputs for each in self.answers.values())


class Asker:
    def __init__(self, context: SuiteContext, spec: FunctionSpec) -> None:
        self._context, self._spec = context, spec

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """For all the cells that this worker takes."""
        (made,) = self._context.batch(key, lambda: [make()])
        return made

    def _usual(self, inputs: Inputs) -> UsualTrials:
        return self.once(inputs.outline, lambda: usual_trials(self._context.job, inputs))

    def _share_calls(self, inputs: Inputs, caller: Caller) -> None:
        usual = self._usual(inputs)
        make = functools.partial(encoded_calls, self._context.job, usual, caller)
        caller.encoded = self.once(calls_key(usual, caller), make)

    def plain_trials(self, inputs: Inputs) -> list[Trial]:
        """All but the sweeps."""
        job = self._context.job
        steered = self.once(("steered", inputs.outline), lambda: steered_trials(job, inputs))
        return self._usual(inputs).trials + self._samples(inputs)[0] + steered

    def trials(self, inputs: Inputs) -> list[Trial]:
        swept = self.once(("sweeps", inputs.outline, inputs.conversion), lambda: sweeps(inputs))
        return self.plain_trials(inputs) + swept

    def _samples(self, inputs: Inputs) -> tuple[list[Trial], list[str]]:
        return self.once(("samples", inputs.outline), lambda: sample_trials(inputs))

    def report_unfit_samples(self, inputs: Inputs) -> None:
        used, unfit = self._samples(inputs)
        if unfit:
            text = (
                f"{self._spec.name} did not get {counted(len(unfit), 'sample')}, whose length fits "
                f"neither its extents nor `sizes`: {listed(unfit, 3)}"
            )
            (self._context.note if used else self._context.incomplete)(text)

    def answers_of(self, oracle: Oracle, inputs: Inputs) -> Answers:
        apart = [trial for trial in self.trials(inputs) if not trial.overlap]
        return dict(zip(apart, oracle(apart), strict=True))

    def answers_of_code(self, caller: Caller, inputs: Inputs) -> Answers:
        self._share_calls(inputs, caller)
        return self.answers_of(lambda trials: caller(trials, MOST_JUDGE_DEATHS), inputs)

    def own_answers(self, inputs: Inputs, caller: Caller, trials: Iterable[Trial]) -> Answers:
        def case_of(trial: Trial) -> FunctionCase:
            call = trial.id, EXPORT, caller.encode(trial), Survives()
            return FunctionCase(*call, inputs.dtype, class_of(trial), op=caller.name, trial=trial)

        self._share_calls(inputs, caller)
        found = {}
        for case, answer in self._context.answers(map(case_of, trials)):
            assert isinstance(case, FunctionCase)
            if answer is not None:
                found[case.trial] = caller.decode(case.trial, answer)
        return found

    def _peer_answers(self, name: str, lib: Library) -> PeerAnswers:
        spec, context = self._spec, self._context
        own, twin = callers_in(lambda: lib, spec)
        read = [] if load_reference(spec) else outputs_read(spec, twin or own)
        inputs = Inputs(spec, own.with_inputs(read).signature, context.job.seed, portable=True)
        caller = (twin or own).with_inputs(read)
        inputs.conversion = find_conversion(inputs, caller)
        answers, peer = self.answers_of_code(caller, inputs), peer_of(context, name, lib)
        return PeerAnswers(peer, caller.signature, inputs.outline, answers, read, inputs.conversion)

    def best_peer(self, cells: Sequence[Cell], *, holding: bool) -> PeerAnswers | None:
        """The first that answers every trial, or else the one that answers most."""
        found = []
        for cell in cells:
            question = functools.partial(self._peer_answers, cell.name)
            try:
                found.append(ask_peer(self._context, cell.name, question, holding=holding))
            except PeerSilent:
                continue
            if not found[-1].unanswered:
                break
        return min(found, key=lambda each: each.unanswered, default=None)
