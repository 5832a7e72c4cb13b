"""Why a function's run would prove too little, though nothing in it was wrong."""

from collections.abc import Iterator, Mapping

import numpy as np

from crossrig.cases.compare import is_float
from crossrig.core.text import listed
from crossrig.subjects.functions.signature import Signature
from crossrig.suites.functions.calling import Result, Trial
from crossrig.suites.functions.inputs import EXTREME, Inputs
from crossrig.suites.functions.judging import Judge, death

Answers = Mapping[Trial, Result]


def about_the_judge(judge: Judge, name: str, answers: Answers, *, is_last: bool) -> Iterator[str]:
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


def about_the_call(inputs: Inputs, actual: Answers) -> Iterator[str]:
    """For a judge in C, which would agree with a function that does nothing."""
    function = inputs.spec.name
    if unwritten := _never_written(inputs.signature, actual):
        yield (
            f"{function} never wrote to {listed(unwritten)}. If that is an input, write "
            f"input({unwritten[0]}[...]); or else check the call's other arguments."
        )
    elif inputs.leaves and _ignores_inputs(actual):
        yield (
            f"{function} changed no buffer and gave one answer to every input, so it may have "
            "refused them all. Check the call's arguments, or bound them with `values`."
        )


def _is_ordinary(trial: Trial) -> bool:
    unusual = trial.overlap or trial.category in EXTREME
    return not unusual and all(trial.sizes.values())


def _telling(result: Result) -> Iterator[str]:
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


def _ignores_inputs(actual: Answers) -> bool:
    """Whether each output is left as it was given, or is one number that is always the same."""
    numbers: dict[str, bytes] = {}
    for trial, result in actual.items():
        if trial.overlap or not all(trial.sizes.values()):
            continue
        for name, values in (result.outputs or {}).items():
            data = values.tobytes()
            if name in trial.values:
                if data != trial.values[name].astype(values.dtype).tobytes():
                    return False
            elif values.ndim or numbers.setdefault(name, data) != data:
                return False
    return any(each.outputs for each in actual.values())


def _never_written(signature: Signature, actual: Answers) -> list[str]:
    def wrote(trial: Trial, result: Result, leaf: str) -> bool:
        data = result.outputs[leaf].tobytes() if result.outputs and not trial.overlap else b""
        return bool(data.strip(bytes([trial.fill])))

    return [
        each.name
        for each in signature.outputs
        if each.extents and not each.given
        if not any(wrote(*pair, leaf) for pair in actual.items() for leaf, _ in each.leaves())
    ]
