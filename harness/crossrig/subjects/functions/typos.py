"""Finds a mistyped name in a chain.

Any new name makes a new input. So after a typo a call gets random values in place of what an
earlier call gave, and the chain would still run.
"""

import difflib
import itertools

from crossrig.subjects.functions.conditions import names_in_condition
from crossrig.subjects.functions.grammar import names_in
from crossrig.subjects.functions.signature import RETURNED, ChainStep, Signature, Variable
from crossrig.subjects.functions.spec import FunctionSpec


def _names_of(step: ChainStep) -> list[str]:
    arguments = [each for each in step.all_arguments() if each.kind != "null"]
    return [name for each in arguments for name in names_in(each.text)]


def _is_slip(name: str, other: str) -> bool:
    """Names that differ in a number or in their last letter, as lda and ldb do, are meant."""
    name, other = name.lower(), other.lower()
    once = ["".join(letter for letter, _ in itertools.groupby(x)) for x in (name, other)]
    if once[0] == once[1] or (len(name) > 2 and sorted(name) == sorted(other)):
        return True
    if name[:-1] == other[:-1] or any(map(str.isdigit, set(name) ^ set(other))):
        return False
    return difflib.SequenceMatcher(None, name, other).ratio() > 0.84


def _could_replace(given: Variable, made: Variable) -> bool:
    """Whether the input has the type of what an earlier call made."""
    if given.extents and made.extents:
        return (given.extents, given.type.fields) == (made.extents, made.type.fields)
    if given.extents or made.extents not in ((), ("1",)):
        return False
    kinds = [x.type.number and "int" in x.type.number.dtype for x in (given, made)]
    return kinds[0] == kinds[1]


def find_typo(spec: FunctionSpec, signature: Signature) -> str:
    """Empty if there is none. A name that a key bounds is taken to be meant."""
    meant = {name.partition(".")[0] for name, _ in (*spec.values, *spec.sizes, *spec.samples)}
    in_expect = set(names_in_condition(spec.expect) if spec.expect else ())
    variables = {each.name: each for each in signature.variables}
    uses = [_names_of(step) for step in signature.steps]
    earlier: list[str] = []
    for at, step in enumerate(signature.steps):
        later = {name for names in uses[at:] for name in names}
        unused = [x for x in earlier if x in variables and x not in later | in_expect]
        unused = [x for x in unused if variables[x].compared]
        for name in (x for x in uses[at] if x not in earlier and x not in meant):
            variable = variables.get(name)
            if name not in signature.sizes and not (variable and variable.given):
                continue
            likely = [other for other in earlier if other not in uses[at] and _is_slip(name, other)]
            if variable and not likely:
                likely = [other for other in unused if _could_replace(variable, variables[other])]
            if likely:
                key = "values" if variable else "sizes"
                return (
                    f"no earlier call has {name}, so {step.function} would get random values for "
                    f"it. Did you mean {likely[-1]}? If {name} is a further input, bound it "
                    f"with `{key}`"
                )
        earlier += [*uses[at], *[step.result] * (step.result not in ("", RETURNED))]
    return ""
