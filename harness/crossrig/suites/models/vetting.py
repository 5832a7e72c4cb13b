"""Asks whether a model's trials could tell a wrong runtime from a right one.

Two more runs of the judge settle it. On the same inputs it must give the same outputs, or a right
runtime would fail. On other values it must give other outputs, or a runtime that computes nothing
would pass. The run with other values becomes a trial too: it is the only one that follows a trial
of the same shapes, and so shows a runtime that holds on to its last inputs or outputs.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crossrig.cases.suite import Job
from crossrig.core.dtypes import Array
from crossrig.core.text import listed
from crossrig.suites.models.model import STORED, Model, ModelJudge
from crossrig.suites.models.seeded import other_values
from crossrig.suites.models.trial import JudgeRefusal, ModelTrial, reply_with

_MOST_DRAWS = 12
"""An output of one bool stays the same over so many by chance in one run of 4,096."""


class Vetted(NamedTuple):
    trials: Sequence[ModelTrial]
    weakness: str = ""
    """Why passing them all would prove little."""
    note: str = ""


def vet(
    model: Model, trials: Sequence[ModelTrial], judge: Callable[[], ModelJudge], job: Job
) -> Vetted:
    """Raises JudgeRefusal if the judge's answers are random."""
    if judged := [trial for trial in trials if trial.judge != STORED]:
        largest = max(judged, key=_size)
        if names := _differing(model, largest, judge().run(largest.inputs)):
            raise JudgeRefusal(
                f"{largest.judge} gives other values of {_quoted(names)} each time on the same "
                "inputs, as random ops do, so there is no right answer"
            )
    if trials[0].seeded:
        return _with_other_values(model, trials, judge(), job)
    outputs = [x for trial in trials for x in trial.expected.values() if x.size]
    if outputs and all(np.isnan(x).all() for x in outputs):
        return Vetted(trials, "every expected value is NaN. Give it other inputs")
    several = len(judged) == len(trials) and any(x.size > 1 for x in outputs)
    if several and all((x == outputs[0].flat[0]).all() for x in outputs):
        return Vetted(trials, f"every value from {judged[0].judge} is {outputs[0].flat[0]}")
    return Vetted(trials)


def _size(trial: ModelTrial) -> int:
    return sum(x.size for x in trial.expected.values())


def _quoted(names: Sequence[str]) -> str:
    return listed(map(repr, names))


def _differing(model: Model, trial: ModelTrial, outputs: Mapping[str, Array]) -> list[str]:
    """The trial's outputs for which these would not pass."""
    expect = model.expectation(trial)
    return [
        name
        for name, x in trial.expected.items()
        if name not in outputs
        or replace(expect, outputs={name: x}).check(reply_with({name: outputs[name]}))
    ]


def _with_other_values(
    model: Model, trials: Sequence[ModelTrial], judge: ModelJudge, job: Job
) -> Vetted:
    fixed = dict.fromkeys(model.varying_outputs(trials[0].expected))
    extra: dict[int, ModelTrial] = {}
    drawn = False
    turns = itertools.islice(itertools.cycle(enumerate(trials)), _MOST_DRAWS)
    for draw, (at, trial) in enumerate(turns):
        if not fixed:
            break
        if not (run := other_values(model.stated_signature(), judge.run, trial.inputs, job, draw)):
            continue
        drawn, (inputs, outputs) = True, run
        changed = _differing(model, trial, outputs)
        fixed = {name: None for name in fixed if name not in changed}
        if changed and not extra:
            name = f"{trial.name}, other values"
            extra[at] = replace(trial, name=name, inputs=inputs, expected=outputs)
    if drawn and not extra:
        stem = model.source.file.stem
        return Vetted(
            trials,
            f"its outputs from {judge.name} are the same, within the tolerance, whatever the "
            f"seeded inputs. Save inputs that suit it as {stem}.inputs.npz, or state their range "
            f"or a smaller atol in {stem}.data.json",
        )
    every = [each for at, trial in enumerate(trials) for each in (trial, extra.get(at)) if each]
    note = f"{model.source.name}: no seeded input changes {_quoted(list(fixed))}"
    return Vetted(every, note=f"{note}, so little is checked there" if drawn and fixed else "")
