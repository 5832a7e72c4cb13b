"""Finds the outputs that a function also reads, which its prototype cannot tell.

A pointer that is not const counts as an output, and holds only the fill. A function that works in
place would then see one byte throughout, and any fault in it could pass.
"""

from crossrig.cases.compare import bits
from crossrig.subjects.functions.signature import Variable
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions.calling import Caller
from crossrig.suites.functions.inputs import Inputs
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
    return found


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
