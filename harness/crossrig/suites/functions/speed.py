"""With `--speeds`, a function has one more case on each real device: that it has not got slower."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from crossrig.calls.device import machine_of
from crossrig.calls.speed_gate import NotSaved, gate
from crossrig.calls.timing import Timing, timing_of
from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.errors import Crashed, Timeout
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.investigate import Evidence
from crossrig.suites.functions.calling import AT_START, EXPORT, Caller, Trial
from crossrig.suites.functions.inputs import Inputs

_CATEGORY = "speed"
_WARMUP = 3


def _timed_trial(inputs: Inputs) -> Trial:
    """The largest of the usual sizes. It is the same under every seed."""
    fixed = Inputs(inputs.spec, inputs.signature, 0)
    chosen = fixed.rules.chosen(random.Random(0), False)
    sizes = max(chosen, key=lambda each: (math.prod(each.values()), *each.values()))
    return replace(fixed.trial(sizes, "signed"), placement=AT_START)


def speed_outcomes(context: SuiteContext, inputs: Inputs, caller: Caller) -> Iterator[Outcome]:
    job, device, function = context.job, context.device, inputs.spec.name
    if device.emulated:
        context.note("its times are an emulator's, so no speed was judged or saved")
        return
    trial = _timed_trial(inputs)
    arguments = caller.encode(trial)

    def sample(count: int) -> Timing:
        counts = np.array([_WARMUP, count], np.int64)
        (reply,) = context.lib.replies([(EXPORT, (*arguments, counts))])
        if reply.error:
            raise caller.explained(trial, reply.error)
        return timing_of(reply.arrays[0].tolist(), False)

    name = f"{function}({', '.join(f'{each}={size}' for each, size in trial.sizes.items())})"
    try:
        status, text, _ = gate(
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
        evidence = Evidence(cause=list(cause), notes=[text], selective=True)
        yield outcome._replace(status="failed", message=text, evidence=evidence)
    else:
        context.note(text)
        yield outcome
