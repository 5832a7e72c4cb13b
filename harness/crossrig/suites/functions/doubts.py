"""Why a function's run would prove too little, though nothing in it was wrong."""

from collections.abc import Iterator

import numpy as np

from crossrig.cases.compare import is_float
from crossrig.core.text import listed
from crossrig.subjects.functions.conditions import names_in_condition
from crossrig.subjects.functions.signature import RETURNED, Signature
from crossrig.subjects.functions.spec import FUZZ_TARGET
from crossrig.suites.functions.inputs import EXTREME, Inputs
from crossrig.suites.functions.judging import FunctionJudge, death
from crossrig.suites.functions.places import UNREAD_NUMBERS
from crossrig.suites.functions.trial import Answers, Trial, TrialResult


def about_the_judge(
    judge: FunctionJudge, name: str, answers: Answers, *, is_last: bool
) -> Iterator[str]:
    """`name` and `answers` are the judge's. `is_last` is whether no device is judged after this."""
    function = judge.inputs.spec.name
    ordinary = [trial for trial in answers if _is_ordinary(trial)]
    deaths = [(trial, result.error) for trial, result in answers.items() if death(result.error)]
    telling = sum(any(_telling(answers[trial])) for trial in ordinary)
    # After a judge that crashes, a later device takes this one as its judge instead.
    relieved = deaths and not is_last
    if judge.kind == "c" and deaths:
        trial, error = deaths[0]
        yield f"the reference of {function} fails on {trial.id}: {error}"
    elif 4 * telling < len(ordinary) and not relieved:
        yield (
            f"{name} gives {function} no finite answer in most cases, so little was "
            "compared. Bound its inputs with `values` or `sizes`."
        )
    elif judge.kind == "python" and (unjudged := _never_judged(answers)):
        yield (
            f"the reference of {function} never gives {listed(unjudged)} a finite value that fits "
            "its type, so that was not compared. To leave it out, mask it with numpy.ma."
        )


def about_expect(judge: FunctionJudge, actual: Answers) -> Iterator[str]:
    if judge.condition.text and (empty := judge.condition.always_empty(actual)):
        yield (
            f"in the `expect` of {judge.inputs.spec.name}, {listed(empty)} had no element in any "
            "case, so that proved nothing. Check the slice, and the results at which it ends."
        )


def about_the_call(judge: FunctionJudge, actual: Answers) -> Iterator[str]:
    """For a judge in C, which would agree with a function that does nothing."""
    inputs, function = judge.inputs, judge.inputs.spec.name
    actual = {trial: result for trial, result in actual.items() if not trial.rows}
    if unwritten := _never_written(inputs.signature, actual):
        yield (
            f"{function} never wrote to {listed(unwritten)}. If that is an input, write "
            f"input({unwritten[0]}[...]); or else check the call's other arguments."
        )
    elif inputs.signature.returns_pointer and any(map(_points_to_unread_numbers, actual.values())):
        yield (
            f"{function} returns a pointer to numbers outside its buffers, which were not "
            f"compared. Have a later call copy them, as in p = {function}(...); copy(p, y[4]). If "
            "it is a handle, pass it to the call that frees it."
        )
    elif inputs.leaves and not is_fuzz_target(inputs) and _ignores_inputs(judge, actual):
        yield (
            f"{function} changed no buffer and gave one answer to every input, so it may have "
            "refused them all. Check the call's arguments, or bound them with `values`."
        )


def is_fuzz_target(inputs: Inputs) -> bool:
    """Its contract is to return 0 for every input, and to crash if it finds a fault."""
    return inputs.signature.steps[-1].function == FUZZ_TARGET


def about_running_alone(inputs: Inputs) -> Iterator[str]:
    """For a function that no reference and no other device judges."""
    spec = inputs.spec
    if spec.expect:
        named = {name.partition(".")[0] for name in names_in_condition(spec.expect)}
        if left := [x.name for x in inputs.signature.outputs if x.extents and x.name not in named]:
            yield (
                f"nothing judged {listed(left)} of {spec.name}. Name it in `expect`, give a "
                f"reference, or compare two devices. If it is scratch, write local({left[0]}[...])."
            )
    elif not is_fuzz_target(inputs):
        yield (
            f"{spec.name} has no reference and no other device to be compared with, so it was "
            "only checked for crashes. Give it a reference or `expect`, or add a device."
        )


def _is_ordinary(trial: Trial) -> bool:
    unusual = trial.overlap or trial.rows or trial.category in EXTREME
    return not unusual and all(trial.sizes.values())


def _telling(result: TrialResult) -> Iterator[str]:
    """The leaves that it judges. A NaN, or an element left open, matches nearly anything."""
    for name, values in (result.outputs or {}).items():
        known = ~(result.undefined or {}).get(name, np.False_)
        if np.any(known & (np.isfinite(values) if is_float(values.dtype) else True)):
            yield name


def _never_judged(answers: Answers) -> list[str]:
    """The leaves of which no answer says anything, though the reference did not mask them."""
    given, settled = set[str](), set[str]()
    for result in answers.values():
        given.update(name for name, each in (result.outputs or {}).items() if each.size)
        settled.update(result.masked, _telling(result))
        if given and given <= settled and len(given) == len(result.outputs or ()):
            break
    return sorted(given - settled)


def _points_to_unread_numbers(result: TrialResult) -> bool:
    return bool(result.outputs and result.outputs[RETURNED] == UNREAD_NUMBERS)


def _ignores_inputs(judge: FunctionJudge, actual: Answers) -> bool:
    """Whether each output is left as it was given, or is one number that is always the same."""
    signature, numbers = judge.inputs.signature, dict[str, bytes]()
    in_structs = {name for x in signature.outputs if x.is_struct for name, _ in x.leaves()}
    only_structs = all(each.is_struct for each in signature.outputs)
    for trial, result in actual.items():
        if trial.overlap or not all(trial.sizes.values()):
            continue
        for name, values in (result.outputs or {}).items():
            data = values.tobytes()
            if name in judge.only_read or (name in in_structs and not only_structs):
                continue
            if name in trial.values:
                if data != trial.values[name].astype(values.dtype).tobytes():
                    return False
            elif values.ndim or numbers.setdefault(name, data) != data:
                return False
    return any(each.outputs for each in actual.values())


def _never_written(signature: Signature, actual: Answers) -> list[str]:
    def wrote(trial: Trial, result: TrialResult, leaf: str) -> bool:
        data = result.outputs[leaf].tobytes() if result.outputs and not trial.overlap else b""
        return bool(data.strip(bytes([trial.fill])))

    return [
        each.name
        for each in signature.outputs
        if each.extents and not each.given
        if not any(wrote(*pair, leaf) for pair in actual.items() for leaf, _ in each.leaves())
    ]
