"""Fits a chain of calls to its prototypes, which decides what is compared and what travels."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

from crossrig.core.errors import InputError
from crossrig.subjects.functions.arguments import ChainScope, Use, as_floats
from crossrig.subjects.functions.conditions import names_in_condition
from crossrig.subjects.functions.grammar import WrittenCall, names_in, parse_calls
from crossrig.subjects.functions.prototypes import ParsedUnit, Prototype
from crossrig.subjects.functions.signature import (
    HANDLE,
    PLACE,
    RETURNED,
    Argument,
    ChainStep,
    Crossing,
    CType,
    Signature,
    Variable,
)
from crossrig.subjects.functions.spec import FunctionSpec, expression_names
from crossrig.subjects.functions.typos import find_typo


class Declarations(Protocol):
    def unit_of(self, function: str) -> ParsedUnit:
        """Raises InputError if nothing declares it."""

    @property
    def units(self) -> Sequence[ParsedUnit]:
        """Those that have been read."""


def _first_scope(
    spec: FunctionSpec, calls: Sequence[WrittenCall], units: list[ParsedUnit]
) -> ChainScope:
    """Sorts the names into constants, sizes and results, which needs no prototype."""
    everywhere = {k: v for unit in reversed(units) for k, v in unit.constants.items()}
    constants = {name: everywhere[name] for name in expression_names(spec) if name in everywhere}
    parts = [part for call in calls for each in call.arguments for part in each.parts()]
    results = [call.result for call in calls if call.result]
    in_extents = [name for each in parts for text in each.extents or () for name in names_in(text)]
    for name in results:
        if name in in_extents:
            raise InputError(
                f"cannot check {spec.name}: the result {name} cannot be an extent, since buffers "
                "are made before the first call. Give a buffer its greatest size where it first "
                "appears, and only its name after that."
            )
        if results.count(name) > 1:
            raise InputError(f"cannot check {spec.name}: two results are named {name}.")
    alone = {each.text for each in parts}
    # A name that is only part of an expression has no parameter to give it a type.
    inner = [name for each in parts for name in names_in(each.text) if name not in alone]
    bounded = [name for name, _ in spec.sizes if name in alone]
    names = dict.fromkeys([*in_extents, *inner, *bounded])
    sizes = tuple(name for name in names if name not in constants and name not in results)
    return ChainScope(units, constants, sizes, frozenset(results))


def _fit(
    before: ChainScope, at: int, call: WrittenCall, home: ParsedUnit
) -> tuple[ChainScope, Prototype, tuple[Argument, ...]]:
    """The one overload that takes the arguments, and the names as they stand after it."""
    overloads, reasons, fitting = home.prototypes(call.function), [], []
    for prototype in overloads:
        scope = before.for_step(at, home, overloaded=len(overloads) > 1)
        try:
            arguments = scope.arguments(call, prototype)
            if call.result or call.holds:
                _name_result(scope, call, prototype)
            fitting.append((scope, prototype, arguments))
        except ValueError as error:
            reasons.append(str(error))
    if len(fitting) == 1:
        return fitting[0]
    reason = "it fits several overloads. Name a buffer's type, as in float32(x[n])"
    shown = "".join(f"\n  prototype  {each.text}" for each in overloads)
    raise InputError(
        f"the call of {call.function} does not fit its prototype: "
        f"{reason if fitting else reasons[0]}.\n  call       {call.text}{shown}"
    )


def _name_result(scope: ChainScope, call: WrittenCall, prototype: Prototype) -> None:
    if not (kind := prototype.returns):
        raise ValueError(f"it returns nothing, so leave out {call.result or call.holds}")
    if call.holds:
        kind = as_floats(kind, call.holds, "its result")
    if call.result in scope.variables or call.result in scope.constants:
        raise ValueError(f"the name {call.result} is taken. Give the result another")
    if call.result:
        scope.add_result(Variable(call.result, HANDLE if kind == PLACE else kind))


def _returns_text(prototype: Prototype) -> bool:
    number = prototype.pointee.number if prototype.pointee else None
    return bool(number and number.note == "char") and not prototype.result_spelling.endswith("&")


def _is_only_bytes(kind: CType) -> bool:
    """A byte, or a struct of nothing else, which every target lays out alike."""
    are_bytes = all(each.dtype in ("int8", "uint8") and not each.bit_count for each in kind.fields)
    return are_bytes and sum(math.prod(each.shape) for each in kind.fields) == kind.size > 0


def _crossings(scope: ChainScope, steps: int) -> tuple[Crossing, ...]:
    """Bytes travel after each call that writes some for a later one.

    What else that call is the first to write, such as their length or scale, travels with them as
    values. Other typed buffers stay, since their layout is the device's own.
    """
    free = {name: x for name, x in scope.variables.items() if not x.local and not x.type.problem}
    uses = [use for use in scope.uses if use.name in free and not free[use.name].is_struct]
    last_use = {use.name: use.step for use in uses}
    first_write = {use.name: use.step for use in reversed(uses) if use.writes}

    def passes_bytes_on(use: Use) -> bool:
        variable = free[use.name]
        is_bytes = variable.extents and _is_only_bytes(variable.type)
        return bool(is_bytes and use.writes and last_use[use.name] > use.step)

    sent = [use for use in uses if passes_bytes_on(use)]
    writers = {use.step for use in sent}
    crossings = []
    for after in filter(writers.__contains__, range(steps)):
        names = [use.name for use in sent if use.step <= after]
        names += [name for name, step in first_write.items() if step in writers and step <= after]
        live = [name for name in dict.fromkeys(names) if last_use[name] > after]
        crossings.append(Crossing(after, tuple(live)))
    return tuple(crossings)


def _may_free(step: ChainStep) -> bool:
    """Whether it is like `plan_free(p)`."""
    if step.result or len(step.arguments) != 1:
        return False
    (only,) = step.arguments
    return only.kind in ("handle", "result") or (only.kind == "buffer" and bool(only.type.problem))


def _lasting_steps(scope: ChainScope, steps: Sequence[ChainStep], frees: Sequence[bool]) -> int:
    def is_freed(name: str) -> bool:
        return any(use.name == name and frees[use.step] for use in scope.uses)

    handles = [name for name, each in scope.variables.items() if each.type.problem]
    made = [next(use for use in scope.uses if use.name == name) for name in handles]
    lasting = max((use.step + 1 for use in made if not is_freed(use.name)), default=0)
    return min(lasting, len(steps) - 1)


def bind(
    spec: FunctionSpec,
    text: str,
    declared: Declarations,
    thunk: Callable[[ParsedUnit, Prototype, ChainStep], int],
) -> Signature:
    """`text` is the spec's call or its reference's. `thunk` numbers each function."""
    calls = parse_calls(text)
    homes = [declared.unit_of(call.function) for call in calls]
    scope = _first_scope(spec, calls, list(dict.fromkeys([*homes, *declared.units])))
    steps, prototypes = list[ChainStep](), list[Prototype]()
    for at, (call, home) in enumerate(zip(calls, homes, strict=True)):
        scope, prototype, arguments = _fit(scope, at, call, home)
        gives_handle = bool(call.result) and prototype.returns == PLACE
        step = ChainStep(call.function, 0, arguments, call.result, gives_handle)
        step = step._replace(returns_text=_returns_text(prototype) and not gives_handle)
        steps.append(step._replace(thunk=thunk(home, prototype, step)))
        prototypes.append(prototype)

    frees = [at > 0 and _may_free(step) for at, step in enumerate(steps)]
    last = max(at for at, each in enumerate(prototypes) if each.returns or not frees[at])
    watched = {x.partition(".")[0] for x in names_in_condition(spec.expect)} if spec.expect else ()
    variables = [
        each._replace(watched=each.name in watched and (each.writable or not each.given))
        for each in sorted(scope.variables.values(), key=lambda each: each.is_struct)
    ]
    if (kind := prototypes[last].returns) and not calls[last].result:
        kind = as_floats(kind, calls[last].holds, "its result") if calls[last].holds else kind
        variables.insert(0, Variable(RETURNED, kind, compared=True))
        steps[last] = steps[last]._replace(result=RETURNED)
    signature = Signature(
        scope.sizes,
        scope.constants,
        tuple(variables),
        tuple(steps),
        tuple(dict.fromkeys(str(file) for unit in homes for file in unit.files)),
        any(unit.cxx for unit in homes),
        _crossings(scope, len(steps)),
        _lasting_steps(scope, steps, frees),
    )
    signature = signature.with_inputs([name for name, _ in spec.samples if name in scope.variables])
    if problem := _problem(signature) or find_typo(spec, signature):
        raise InputError(
            f"cannot check {spec.name}: {problem}.\n  call       {text}\n"
            f"  prototype  {prototypes[last].text}"
        )
    return signature


def _problem(signature: Signature) -> str:
    for each in signature.variables:
        if each.type == HANDLE and each.compared:
            return (
                f"no later call takes the pointer {each.name}. To compare where it points, "
                f"leave out `{each.name} =`"
            )
        if each.type.problem and (each.given or each.compared):
            fix = "Spell a struct out, as in dims(n=n, data=x[n]), or take it from an earlier call"
            if not each.given:
                fix = f"If it is state or scratch, write local({each.name}[...])"
            if not each.extents and not each.given:
                fix = "Name it, and pass it to a later call"
            return f"{each.name} cannot cross the wire: {each.type.problem}. {fix}"
    if not signature.outputs:
        hint = ". Name a result to compare it, as in r = f(x)" if len(signature.steps) > 1 else ""
        return f"it has no output and returns nothing, so there is nothing to compare{hint}"
    return ""
