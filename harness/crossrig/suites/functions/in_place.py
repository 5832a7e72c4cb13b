"""Finds the outputs that a function also reads, which its prototype cannot tell.

A pointer that is not const counts as an output, and holds only the fill. A function that works in
place would then see one byte throughout, and any fault in it could pass.
"""

from crossrig.cases.compare import bits
from crossrig.subjects.functions.signature import Variable
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions.calling import Caller
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.sizes import Sizes
from crossrig.suites.functions.trial import Trial, TrialResult

_PATTERNS = ("signed", "exact", "positive")


def outputs_read(spec: FunctionSpec, caller: Caller) -> list[str]:
    """The output buffers on whose earlier contents the answer depends."""
    unfilled = [each for each in caller.signature.outputs if each.extents and not each.given]
    found = []
    for buffer in unfilled:
        fed = caller.with_inputs([buffer.name])
        inputs = Inputs(spec, fed.signature, seed=0)
        if (sizes := inputs.moderate_sizes) is None:
            break
        trials = [inputs.trial(sizes, pattern) for pattern in _PATTERNS]
        plain, given = caller(trials, most_deaths=1), fed(trials, most_deaths=1)
        if not plain[0].outputs and not given[0].outputs:
            break  # It dies whatever the buffer holds, which the run itself will report.
        if any(_depends(buffer, *each) for each in zip(trials, plain, given, strict=True)):
            found.append(buffer.name)
        elif _is_left_alone(buffer, trials[0], plain[0]):
            trials = _with_rare_values(buffer, inputs, sizes)
            plain, given = caller(trials, most_deaths=1), fed(trials, most_deaths=1)
            answered = [x for x in zip(trials, plain, given, strict=True) if x[1].outputs]
            found += [buffer.name] * any(_depends(buffer, *each) for each in answered)
    return found


def _is_left_alone(buffer: Variable, trial: Trial, result: TrialResult) -> bool:
    written = ((result.outputs or {}).get(name) for name, _ in buffer.leaves())
    return all(x is not None and not x.tobytes().strip(bytes([trial.fill])) for x in written)


def _with_rare_values(buffer: Variable, inputs: Inputs, moderate: Sizes) -> list[Trial]:
    """For a function that changes only some values, as one that replaces a character does."""
    names = inputs.rules.names
    long = inputs.rules.from_counts(dict.fromkeys(names, 2048)) if len(names) == 1 else None
    leaves = [name for name, _ in buffer.leaves()]
    return [
        inputs.trial(long or moderate, "positive", dict.fromkeys(leaves, pattern))
        for pattern in ("signed", "wide", "limits")
    ]


def _depends(buffer: Variable, trial: Trial, plain: TrialResult, given: TrialResult) -> bool:
    if not plain.outputs or not given.outputs:
        return bool(plain.outputs or given.outputs)
    own_leaves = dict(buffer.leaves())
    for name, values in given.outputs.items():
        changed = bits(values) != bits(plain.outputs[name])
        if name in own_leaves:  # An element that it leaves alone differs too, and shows nothing.
            changed &= bits(values) != bits(trial.values[name].astype(values.dtype))
        if changed.any():
            return True
    return False
