"""Checks a function's keys against its call, once the types are known."""

from collections.abc import Iterable

from crossrig.core.errors import InputError
from crossrig.core.text import listed
from crossrig.subjects.functions.conditions import names_in_condition
from crossrig.subjects.functions.grammar import names_in
from crossrig.subjects.functions.signature import Signature, Variable
from crossrig.subjects.functions.spec import FunctionSpec


def check_keys(spec: FunctionSpec, signature: Signature) -> None:
    """A bound on a misspelt name would otherwise do nothing."""
    inputs = [each.name for each in signature.inputs]
    leaves = [name for each in signature.inputs for name, _ in each.leaves()]
    in_bounds = [name for text in spec.bound_texts for name in names_in(text)]
    of_numbers = [each.name for each in signature.buffers if each.type.number]
    for key, names, known in (
        ("sizes", [name for name, _ in spec.sizes], signature.sizes),
        ("a bound", [x for x in in_bounds if x not in signature.constants], signature.sizes),
        ("values", [name for name, _ in spec.values], list(dict.fromkeys(inputs + leaves))),
        ("overlap", [name for name, _ in spec.overlap if name], inputs),
        ("samples", [name for name, _ in spec.samples], of_numbers),
    ):
        for name in names:
            if name not in known:
                raise InputError(
                    f"for {spec.name}, {key} names {name!r}, but can name only "
                    f"{', '.join(known) or 'what the call has'}."
                )
    if spec.expect:
        _check_condition(spec, signature)


def _check_condition(spec: FunctionSpec, signature: Signature) -> None:
    readable = [each for each in signature.variables if not each.type.problem]
    leaves = {name: each for each in readable for name, _ in each.leaves()}
    named = [x for x in names_in_condition(spec.expect) if x not in signature.constants]
    for name in named:
        if name not in leaves and name not in signature.sizes:
            raise InputError(
                f"for {spec.name}, expect names {name!r}, but can name only "
                f"{listed([*leaves, *signature.sizes], 20)}."
            )
    if not any(leaves[x].writable or not leaves[x].given for x in named if x in leaves):
        raise InputError(
            f"for {spec.name}, expect names no output, so it says nothing of the function. "
            f"Its outputs are {listed(each.name for each in signature.outputs)}."
        )


def check_reference(spec: FunctionSpec, own: Signature, twin: Signature) -> None:
    def outline(variables: Iterable[Variable]) -> dict[str, object]:
        return {
            x.name: (x.extents, [f[:1] + f[2:4] for f in x.type.fields])
            for x in variables
            if not x.is_struct
        }

    takes, gives = outline(twin.inputs), outline(twin.outputs)
    if (
        any(outline(own.inputs).get(name) != each for name, each in takes.items())
        or gives != outline(own.outputs)
        or not set(twin.sizes) <= set(own.sizes)
    ):
        raise InputError(
            f"the reference of {spec.name} must take its sizes and inputs, and give its outputs, "
            f"with the same types.\n  call       {spec.call}\n  reference  {spec.c_reference}"
        )
