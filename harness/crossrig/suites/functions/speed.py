"""With `--speeds`, a function has more cases on each real device: that it has not got slower."""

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
from crossrig.suites.functions.calling import EXPORT, Caller, NoHandle
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.sizes import Sizes
from crossrig.suites.functions.trial import AT_START, Trial

_CATEGORY = "speed"
_WARMUP = 3
_MOST_ELEMENTS = 1 << 20
_MOST_WORK = 1 << 24
"""The product of all sizes."""


def _work(sizes: Sizes) -> tuple[int, ...]:
    return math.prod(sizes.values()), *sizes.values()


def _timed_sizes(inputs: Inputs) -> dict[str, Sizes]:
    """By the end of the case's name: the largest of the usual sizes, and one beyond the caches."""
    rules = inputs.rules
    usual = max(rules.chosen(random.Random(0), False), key=_work)
    doubled = (rules.from_counts(dict.fromkeys(rules.names, 1 << power)) for power in range(21))
    larger = [
        sizes
        for sizes in doubled
        if sizes and rules.largest_buffer(sizes) <= _MOST_ELEMENTS and _work(sizes)[0] <= _MOST_WORK
    ]
    large = max([usual, *larger, *rules.stated_maximums()], key=_work)
    return {"": usual} | ({"/large": large} if _work(large)[0] >= 4 * _work(usual)[0] else {})


def _timed_trials(inputs: Inputs, sizes: Sizes) -> list[Trial]:
    """The same under every seed.

    On random values a search or a comparison ends at once, so it also gets needles at the far end.
    """
    fixed = Inputs(inputs.spec, inputs.signature, 0, portable=inputs.portable)
    trials = [fixed.trial(sizes, "signed"), *fixed.needles_at(sizes)]
    return [replace(trial, placement=AT_START) for trial in trials]


def _name(inputs: Inputs, trial: Trial, job: Job) -> str:
    """Two times are compared only under one name, so it has all that sets the amount of work."""
    scalars = {name: each.item() for name, each in trial.values.items() if not each.ndim}
    facts = [f"{name}={value}" for name, value in {**trial.sizes, **scalars}.items()]
    if job.sanitize:
        facts.append("--sanitize")
    if job.variant:
        facts.append(f"--variant {job.variant}")
    if len(inputs.signature.steps) > 1:  # A time without this is of the last call alone.
        facts.append("all calls")
    given = ", ".join(facts)
    return " ".join(inputs.spec.call.split()) + (given and f" with {given}")


def speed_outcomes(
    context: SuiteContext, inputs: Inputs, caller: Caller, failed: Iterable[Trial]
) -> Iterator[Outcome]:
    function, timed = inputs.spec.name, _timed_sizes(inputs)
    cases = {f"{function}/speed{end}": sizes for end, sizes in timed.items()}
    if not (cases := {case: sizes for case, sizes in cases.items() if context.keeps(case)}):
        return
    if context.device.emulated:
        context.note("its times are an emulator's, so no speed was judged or saved")
        return
    trials = _timed_trials(inputs, timed[""])
    kinds, least = {trial.category for trial in trials}, trials[0].elements // 2
    if any(each.category in kinds and each.elements >= least for each in failed):
        context.incomplete(
            f"{function} fails on inputs like those to be timed, so it was not timed."
        )
        return
    for case, sizes in cases.items():
        yield from _gated(context, inputs, caller, case, _timed_trials(inputs, sizes))


def _gated(
    context: SuiteContext, inputs: Inputs, caller: Caller, case: str, trials: list[Trial]
) -> Iterator[Outcome]:
    job, device, function = context.job, context.device, inputs.spec.name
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

    name = _name(inputs, trials[0], job)
    try:
        status, text, _, slowdown = gate(
            Path(job.speeds), machine_of(device), name, sample, job.update_speeds
        )
    except NotSaved as error:
        status, text = "unsteady", str(error)
    except (Crashed, NoHandle, Timeout) as error:
        status, text = "unsteady", f"{name} could not be called over and over to time it: {error}"
    outcome = Outcome(case, "passed", "", function, inputs.dtype, None, _CATEGORY)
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
