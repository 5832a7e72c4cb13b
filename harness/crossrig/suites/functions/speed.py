"""With `--speeds`, a function has one more case on each real device: that it has not got slower."""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from crossrig.calls.device import machine_of
from crossrig.calls.speed_gate import NotSaved, gate
from crossrig.calls.timing import Timing, timing_of
from crossrig.cases.suite import Job, Outcome, SuiteContext
from crossrig.core.errors import Crashed, Timeout
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.pipeline import Evidence
from crossrig.suites.functions.calling import EXPORT, Caller
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.trial import AT_START, Trial

_CATEGORY = "speed"
_WARMUP = 3


def _timed_trials(inputs: Inputs) -> list[Trial]:
    """At the largest of the usual sizes, and the same under every seed.

    On random values a search or a comparison ends at once, so it also gets needles at the far end.
    """
    fixed = Inputs(inputs.spec, inputs.signature, 0, portable=inputs.portable)
    chosen = fixed.rules.chosen(random.Random(0), False)
    sizes = max(chosen, key=lambda each: (math.prod(each.values()), *each.values()))
    trials = [fixed.trial(sizes, "signed"), *fixed.needles_at(sizes)]
    return [replace(trial, placement=AT_START) for trial in trials]


def _name(call: str, trial: Trial, job: Job) -> str:
    """Two times are compared only under one name, so it has all that sets the amount of work."""
    scalars = {name: each.item() for name, each in trial.values.items() if not each.ndim}
    facts = [f"{name}={value}" for name, value in {**trial.sizes, **scalars}.items()]
    if job.sanitize:
        facts.append("--sanitize")
    if job.variant:
        facts.append(f"--variant {job.variant}")
    given = ", ".join(facts)
    return " ".join(call.split()) + (given and f" with {given}")


def speed_outcomes(
    context: SuiteContext, inputs: Inputs, caller: Caller, failed: Iterable[Trial]
) -> Iterator[Outcome]:
    job, device, function = context.job, context.device, inputs.spec.name
    if not context.keeps(f"{function}/speed"):
        return
    if device.emulated:
        context.note("its times are an emulator's, so no speed was judged or saved")
        return
    trials = _timed_trials(inputs)
    kinds, least = {trial.category for trial in trials}, trials[0].elements // 2
    if any(each.category in kinds and each.elements >= least for each in failed):
        context.incomplete(
            f"{function} fails on inputs like those to be timed, so it was not timed."
        )
        return
    tables = {trial: caller.table(trial, timed=True) for trial in trials}
    calls = {trial: table.arguments() for trial, table in tables.items()}
    changes_structs = any(each.is_struct and each.writable for each in inputs.signature.variables)

    def time(trial: Trial, count: int) -> Timing:
        counts = np.array(
            [_WARMUP, count, tables[trial].starts[inputs.signature.lasting_steps], changes_structs],
            np.int64,
        )
        (reply,) = context.lib.replies([(EXPORT, (*calls[trial], counts))])
        if reply.error:
            raise caller.explained(trial, reply.error)
        return timing_of(reply.arrays[0].tolist(), False)

    def sample(count: int) -> Timing:
        share = -(-count // len(trials))
        return max((time(trial, share) for trial in trials), key=lambda each: each.min)

    name = _name(inputs.spec.call, trials[0], job)
    try:
        status, text, _, slowdown = gate(
            Path(job.speeds), machine_of(device), name, sample, job.update_speeds
        )
    except NotSaved as error:
        status, text = "unsteady", str(error)
    except (Crashed, Timeout) as error:
        status, text = "unsteady", f"{name} could not be called over and over to time it: {error}"
    outcome = Outcome(f"{function}/speed", "passed", "", function, inputs.dtype, None, _CATEGORY)
    if status == "unsteady":
        context.incomplete(text)
    elif status == "slower":
        advice = "If that is meant, save the new time with --update-speeds."
        cause = Cause("slower", f"{function}: it is slower than its saved time", advice)
        evidence = Evidence(cause=list(cause), notes=[], selective=True)
        evidence["measures"] = {"slowdown": slowdown}
        yield outcome._replace(status="failed", message=text, evidence=evidence)
    else:
        context.note(text)
        yield outcome
