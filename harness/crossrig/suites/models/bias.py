"""Finds a fault that is smaller than a quantised model's noise, such as one wrong weight.

Both the judge and the runtime run the model on many inputs near the trial's, which lie further
apart than a step of the quantisation. Rounding then errs up as often as down, so its part in the
mean of the outputs shrinks with the root of their number. A fault's part stays.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from crossrig.calls.device import Library
from crossrig.cases.case import Answer, Case
from crossrig.cases.compare import Mismatch, is_float, widened
from crossrig.core.dtypes import Array
from crossrig.suites.models.seeded import Arrays, Run
from crossrig.suites.models.trial import (
    JudgeRefusal,
    ModelOutputs,
    ModelTrial,
    named_outputs,
    reply_with,
)

RUNS = 64
_SPREAD = 2.0**-5


def _nearby(inputs: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """All runs' inputs but the first's. A replay makes them again, so they must never change."""
    rng = np.random.RandomState(0)  # NumPy has frozen this generator's stream.
    for _ in range(RUNS - 1):
        moved = dict(inputs)
        for name, value in inputs.items():
            if isinstance(value, np.ndarray) and is_float(value.dtype):
                factors = 1 - _SPREAD * rng.random_sample(value.shape)
                moved[name] = np.asarray(value.astype(np.float64) * factors).astype(value.dtype)
        yield moved


def _add(sums: Arrays, outputs: Mapping[str, Array]) -> None:
    for name, total in sums.items():
        if name not in outputs or outputs[name].shape != total.shape:
            raise JudgeRefusal(f"its output {name!r} is missing, or has another shape")
        with np.errstate(all="ignore"):
            total += outputs[name].astype(np.float64)


def mean_outputs(trial: ModelTrial, run: Run) -> Arrays:
    """The judge's, for the outputs that have a floor. Empty if they cannot be had."""
    if not trial.floors or not any(is_float(x.dtype) for x in trial.inputs.values()):
        return {}
    sums = {name: widened(trial.expected[name]) for name in trial.floors}
    try:
        for inputs in _nearby(trial.inputs):
            _add(sums, run(inputs))
    except JudgeRefusal:
        return {}
    return {name: np.asarray(total / RUNS) for name, total in sums.items()}


@dataclass(eq=False)
class MeanOutputs(ModelOutputs, kind="model-mean-outputs"):
    """`outputs` are the means of this call and of those near it, which `fitted` makes."""

    _sums: Arrays = field(default_factory=dict)
    _problem: str = ""

    @classmethod
    def of(cls, single: ModelOutputs, means: Mapping[str, Array]) -> "MeanOutputs":
        root = math.sqrt(RUNS)
        floors = {name: (most / root, rms / root) for name, (most, rms) in single.floors.items()}
        return cls(means, single.tolerance, single.slack, floors=floors)

    def fitted(self, case: Case, lib: Library) -> Case:
        assert isinstance(case.args, Mapping)
        sums = {name: np.zeros(mean.shape) for name, mean in self.outputs.items()}
        try:
            for reply in lib.replies((case.function, each) for each in _nearby(case.args)):
                if reply.error:
                    raise JudgeRefusal(str(reply.error))
                _add(sums, self._named(reply))
        except JudgeRefusal as error:
            return replace(case, expect=replace(self, _problem=str(error)))
        return replace(case, expect=replace(self, _sums=sums))

    def means_with(self, answer: Answer) -> Arrays:
        """Takes the answer to the case itself. Raises JudgeRefusal."""
        if self._problem:
            raise JudgeRefusal(f"on inputs near these, {self._problem}")
        sums = {name: total.copy() for name, total in self._sums.items()}
        _add(sums, self._named(answer))
        return {name: np.asarray(total / RUNS) for name, total in sums.items()}

    def check(self, answer: Answer) -> Mismatch | None:
        try:
            means = self.means_with(answer)
        except JudgeRefusal as error:
            return Mismatch("outputs", str(error))
        if mismatch := super().check(reply_with(means)):
            text = f"in the mean of {RUNS} runs on inputs near these, {mismatch.message}"
            return replace(mismatch, message=text)
        return None

    def _named(self, answer: Answer) -> Arrays:
        """In the expected shapes, since a dialect may allow another rank."""
        return {
            name: array.reshape(self.outputs[name].shape)
            for name, array in named_outputs(answer).items()
            if name in self.outputs and array.size == self.outputs[name].size
        }


def judged_again(case: Case, peer: Library | None) -> Case:
    """A replay's case, which expects what the judge gives now. If that fails, the saved stands."""
    expect = case.expect
    if peer is None or not isinstance(expect, ModelOutputs):
        return case
    (reply,) = peer.replies([case.call])
    outputs = named_outputs(reply)
    if isinstance(expect, MeanOutputs):
        fitted = expect.fitted(case, peer).expect
        assert isinstance(fitted, MeanOutputs)
        try:
            outputs = fitted.means_with(reply)
        except JudgeRefusal:
            return case
    if not outputs.keys() >= expect.outputs.keys():
        return case
    return replace(case, expect=replace(expect, outputs={n: outputs[n] for n in expect.outputs}))
