"""Why a function's run would prove too little, though nothing in it was wrong."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from crossrig.cases.compare import is_float
from crossrig.core.text import listed
from crossrig.subjects.functions.conditions import names_in_condition
from crossrig.subjects.functions.signature import RETURNED, Signature
from crossrig.subjects.functions.spec import FUZZ_TARGET
from crossrig.suites.functions.inputs import EXTREME, Inputs
from crossrig.suites.functions.judging import FunctionJudge, death
from crossrig.suites.functions.places import UNREAD
from crossrig.suites.functions.trial import Answers, Trial, TrialResult

_FEW = 8


def about_the_judge(
    judge: FunctionJudge, name: str, answers: Answers, *, is_last: bool
) -> Iterator[str]:
    """`name` and `answers` are the judge's. `is_last` is whether no device is judged after this."""
    function = judge.inputs.spec.name
    ordinary = [trial for trial in answers if _is_ordinary(trial)]
    deaths = [(trial, result.error) for trial, result in answers.items() if death(result.error)]
    # After a judge that crashes, a later device takes this one as its judge instead.
    relieved = deaths and not is_last
    if judge.kind == "c" and deaths:
        trial, error = deaths[0]
        yield f"the reference of {function} fails on {trial.id}: {error}"
    elif not relieved and not _a_quarter_tell([answers[trial] for trial in ordinary]):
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
            f"{function} never wrote to {listed(unwritten)}. If it works in place, write "
            f"inout({unwritten[0]}[...]), and if that is an input, input({unwritten[0]}[...]). If "
            "it refused every input, give it valid ones with `samples` or `values`."
        )
    elif inputs.signature.returns_pointer and any(map(_points_to_unread_data, actual.values())):
        yield (
            f"{function} returns a pointer to data outside its buffers, which was not "
            f"compared. Have a later call copy it, as in p = {function}(...); copy(p, y[4]). If "
            "it is a handle, pass it to the call that frees it."
        )
    elif inputs.leaves and not is_fuzz_target(inputs) and _ignores_inputs(judge, actual):
        yield (
            f"{function} changed no buffer and gave one answer to every input, so it may have "
            "refused them all. Check the call's arguments, or bound them with `values`."
        )
    elif inputs.leaves and not is_fuzz_target(inputs) and _only_refuses(judge, actual):
        yield (
            f"{function} gave only answers that follow from the sizes, or that look like error "
            "codes, so it may have refused every input. Give it valid ones with `samples`, "
            "`values` or an earlier call, or say what it should give with `expect`."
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
    elif not spec.compare_devices and not is_fuzz_target(inputs):
        yield (
            f"{spec.name} has no reference, and its devices are not compared, so it was only "
            "checked for crashes. Give it a reference or `expect`."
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


def _a_quarter_tell(results: Sequence[TrialResult]) -> bool:
    needed = math.ceil(len(results) / 4)
    telling = (result for result in results if any(_telling(result)))
    return len(list(itertools.islice(telling, needed))) == needed


def _never_judged(answers: Answers) -> list[str]:
    """The leaves of which no answer says anything, though the reference did not mask them."""
    given, settled = set[str](), set[str]()
    for result in answers.values():
        given.update(name for name, each in (result.outputs or {}).items() if each.size)
        settled.update(result.masked, _telling(result))
        if given and given <= settled and len(given) == len(result.outputs or ()):
            break
    return sorted(given - settled)


def _points_to_unread_data(result: TrialResult) -> bool:
    return bool(result.outputs and result.outputs[RETURNED] == UNREAD)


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


def _only_refuses(judge: FunctionJudge, actual: Answers) -> bool:
    """Whether no output follows the inputs' values, but for a few codes that are never success."""
    if judge.condition.text:
        return False
    first: dict[Hashable, bytes] = {}
    varying, codes, compared = set[str](), set[int](), 0
    for trial, result in actual.items():
        if trial.overlap or not result.outputs or not all(trial.sizes.values()):
            continue
        for name, values in result.outputs.items():
            data, key = values.tobytes(), (name, trial.fill, *trial.sizes.values())
            if name in trial.values:
                usual = trial.values[name].astype(values.dtype).tobytes()
            else:
                compared += key in first
                usual = first.setdefault(key, data)
            if data != usual and name not in judge.only_read:
                varying.add(name)
            if name == RETURNED and values.dtype.kind in "iu" and not values.ndim:
                codes.add(int(values))
        if varying - {RETURNED}:
            return False
    if not varying:
        return compared >= _FEW
    signature = judge.inputs.signature
    if signature.returns_pointer or not 0 < len(codes) <= _FEW:
        return False
    # With no buffer to fill, small positive numbers may well be its answers.
    has_buffers = any(each.extents and not each.given for each in signature.outputs)
    return max(codes) < 0 or (has_buffers and 0 not in codes)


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
