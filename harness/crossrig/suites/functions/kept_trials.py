"""Keeps a function's usual trials, and their calls for each layout, from one run to the next.

Both follow from the call and its types, and never from the code under test. So they outlast an
edit of the function.
"""

import secrets
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crossrig.cases.stored import lasting
from crossrig.cases.suite import Job
from crossrig.core.dtypes import Array
from crossrig.suites.functions.calling import Caller
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.trial import Trial

_MOST_ELEMENTS = 10_000
"""A larger trial is as quick to encode as to read."""


class UsualTrials(NamedTuple):
    trials: list[Trial]
    stamp: str
    """Is new whenever they are made, so that calls are never taken for other trials'."""


def usual_trials(job: Job, inputs: Inputs) -> UsualTrials:
    def make() -> UsualTrials:
        return UsualTrials(inputs.trials(job.profile == "long"), secrets.token_hex(16))

    spec = replace(inputs.spec, given_reference=None), inputs.spec.has_reference
    return lasting(job, ("trials", repr(spec), repr(inputs.signature), inputs.portable), make)


def calls_key(usual: UsualTrials, caller: Caller) -> Hashable:
    """Equal for two cells that take the same bytes."""
    return "calls", usual.stamp, repr(caller.signature), caller.align, caller.order


def encoded_calls(job: Job, usual: UsualTrials, caller: Caller) -> dict[Trial, tuple[Array, bytes]]:
    small = [trial for trial in usual.trials if trial.elements <= _MOST_ELEMENTS]

    def make() -> list[tuple[bytes, bytes]]:
        return [(table.tobytes(), data) for table, data in map(caller.encode, small)]

    calls = lasting(job, calls_key(usual, caller), make)
    return {
        trial: (np.frombuffer(table, np.int64), data)
        for trial, (table, data) in zip(small, calls, strict=True)
    }
