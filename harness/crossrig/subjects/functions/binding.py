"""Fits a call to its prototypes, which decides what each name is."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from crossrig.core import dtypes
from crossrig.core.errors import InputError
from crossrig.core.text import counted, suggestion
from crossrig.subjects.functions.grammar import NULLS, Written, WrittenCall, names_in, parse_calls
from crossrig.subjects.functions.prototypes import Parameter, Prototype, Unit
from crossrig.subjects.functions.signature import (
    RETURNED,
    Argument,
    CType,
    Field,
    Signature,
    Step,
    Variable,
)
from crossrig.subjects.functions.spec import FunctionSpec

_DTYPES = {each.name: each for each in dtypes.BY_CODE.values()}


class Declarations(Protocol):
    def unit_of(self, function: str) -> Unit:
        """Raises InputError if nothing declares it."""

    @property
    def units(self) -> Sequence[Unit]:
        """Those that have been read."""


def expression_names(spec: FunctionSpec) -> list[str]:
    """All that may be constants of the headers."""
    calls = [*parse_calls(spec.call), *(parse_calls(spec.c_reference) if spec.c_reference else ())]
    texts = [text for call in calls for x in call.arguments for text in x.extents or [x.text]]
    return [name for name in _names([*texts, *_bound_texts(spec)]) if name not in NULLS]


def _bound_texts(spec: FunctionSpec) -> list[str]:
    texts = [text for _, bound in spec.sizes for text in bound if text]
    return texts + [text for _, bound in spec.values for _, text in bound.by_sizes]


def _names(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for text in texts for name in names_in(text)))


def _dtype_as_type(name: str) -> CType:
    size = _DTYPES[name].itemsize
    if name.startswith("complex"):
        return CType("", size, size // 2, (Field("", 0, f"float{4 * size}", (2,), "complex"),))
    field = Field("", 0, "uint8", choices=(0, 1)) if name == "bool" else Field("", 0, name)
    return CType("", size, size, (field,))


class _Binder:
    def __init__(self, spec: FunctionSpec, text: str, declared: Declarations) -> None:
        self.calls = parse_calls(text)
        self.homes = [declared.unit_of(call.function) for call in self.calls]
        self.units = list(dict.fromkeys([*self.homes, *declared.units]))
        everywhere = {k: v for unit in reversed(self.units) for k, v in unit.constants.items()}
        self.constants = {x: everywhere[x] for x in expression_names(spec) if x in everywhere}
        written = [each for call in self.calls for each in call.arguments]
        extents = [text for each in written for text in each.extents or ()]
        alone = {each.text for each in written}
        # A name that is only part of an expression has no parameter to give it a type.
        inner = [name for name in _names(each.text for each in written) if name not in alone]
        bounded = [name for name, _ in spec.sizes if name in alone]
        sizes = dict.fromkeys([*_names(extents), *inner, *bounded])
        self.sizes = tuple(name for name in sizes if name not in self.constants)
        self.variables: dict[str, Variable] = {}
        self.first_step: dict[str, int] = {}
        self.last_step: dict[str, int] = {}

    def step(self, at: int, call: WrittenCall) -> tuple[Prototype, tuple[Argument, ...]]:
        reasons = []
        overloads = self.homes[at].prototypes(call.function)
        fitting = []
        before = self.variables, self.first_step, self.last_step
        for prototype in overloads:
            self.variables, self.first_step, self.last_step = (
                dict(before[0]),
                dict(before[1]),
                dict(before[2]),
            )
            try:
                arguments = self._arguments(at, call, prototype, len(overloads) > 1)
                fitting.append(
                    (prototype, arguments, self.variables, self.first_step, self.last_step)
                )
            except ValueError as error:
                reasons.append(str(error))
        if len(fitting) == 1:
            prototype, arguments, self.variables, self.first_step, self.last_step = fitting[0]
            return prototype, arguments
        reason = "it fits several overloads. Name a buffer's type, as in float32(x[n])"
        shown = "".join(f"\n  prototype  {each.text}" for each in overloads)
        raise InputError(
            f"the call of {call.function} does not fit its prototype: "
            f"{reason if fitting else reasons[0]}.\n  call       {call.text}{shown}"
        )

    def _arguments(
        self, at: int, call: WrittenCall, prototype: Prototype, overloaded: bool
    ) -> tuple[Argument, ...]:
        if prototype.problem:
            raise ValueError(prototype.problem)
        if len(call.arguments) != len(prototype.parameters):
            raise ValueError(
                f"it has {counted(len(call.arguments), 'argument')}, "
                f"and the function takes {len(prototype.parameters)}"
            )
        arguments = []
        for written, parameter in zip(call.arguments, prototype.parameters, strict=True):
            earlier = self.variables.get(written.text)
            if written.extents or (earlier and earlier.extents):
                self._buffer(at, written, parameter, overloaded)
                kind = self.variables[written.text].type
                arguments.append(Argument("buffer", written.text, kind, ""))
            else:
                arguments.append(self._value(written, parameter))
        casts = (_cast(each, self.homes[at].cxx) for each in prototype.parameters)
        return tuple(each._replace(cast=cast) for each, cast in zip(arguments, casts, strict=True))

    def _element(self, written: Written, parameter: Parameter, overloaded: bool) -> CType:
        name, declared = written.element, parameter.type
        if not name:
            return declared
        named = (unit.type_named(name) for unit in self.units)
        found = _dtype_as_type(name) if name in _DTYPES else next(filter(None, named), None)
        if found is None:
            raise ValueError(
                f"{name} is no dtype, and no type of the headers.{suggestion(name, _DTYPES)}"
                .rstrip(".")
            )  # fmt: skip
        kinds = [[field.dtype for field in each.fields] for each in (found, declared)]
        if overloaded and declared.size and kinds[0] != kinds[1]:
            raise ValueError(f"{written.text} is {name}, and no overload takes that")
        return found._replace(align=max(found.align, declared.align))

    def _buffer(self, at: int, written: Written, parameter: Parameter, overloaded: bool) -> None:
        name = written.text
        if parameter.passing == "value":
            raise ValueError(f"{name} is a buffer, but its parameter is no pointer")
        if name in self.sizes or name in self.constants:
            raise ValueError(f"{name} is a buffer, and also a size or a constant")
        if parameter.const and written.direction in ("inout", "output"):
            raise ValueError(f"{name} is const, so it cannot be {written.direction}")
        writes = not parameter.const and written.direction != "input"
        element = self._element(written, parameter, overloaded)
        variable = self.variables.get(name) or Variable(name, element, written.extents or ())
        if not variable.extents or written.extents not in (None, variable.extents):
            raise ValueError(f"{name} has other extents where it first appears")
        if not variable.type.size:
            raise ValueError(
                f"{variable.type.problem}. Say what {name} holds, as in "
                f"uint8({name}[{', '.join(variable.extents)}])"
            )
        first = self.first_step.setdefault(name, at) == at
        self.variables[name] = variable._replace(
            given=variable.given or (first and (not writes or written.direction == "inout")),
            compared=writes or (variable.compared and self.last_step.get(name) == at),
            writable=variable.writable or writes,
        )
        self.last_step[name] = at

    def _value(self, written: Written, parameter: Parameter) -> Argument:
        text, kind = written.text, parameter.type
        if written.direction or written.element:
            raise ValueError(f"{written.direction or written.element}() takes a buffer, like x[n]")
        if parameter.passing == "pointer" and text in (*NULLS, "0"):
            return Argument("null", text, kind, "")
        if parameter.passing == "pointer" or not parameter.const:
            raise ValueError(f"{text} stands for a pointer, so it needs an extent, as in {text}[n]")
        if text in NULLS:
            raise ValueError(f"{text} is given for a parameter that is no pointer")
        if kind.problem:
            raise ValueError(kind.problem)
        is_input = names_in(text) == [text] and text not in (*self.sizes, *self.constants)
        if is_input and ((text.isupper() and "_" in text) or "::" in text):
            known = [name for unit in self.units for name in unit.constants]
            raise ValueError(
                f"{text} is no whole-number constant of the headers.{suggestion(text, known)} "
                "A scalar input needs a name in lower case"
            )
        if (
            is_input
            and self.variables.setdefault(text, Variable(text, kind, (), True)).type == kind
        ):
            return Argument("scalar", text, kind, "")
        known_types = [self.variables[x].type for x in names_in(text) if x in self.variables]
        if not all(each.number for each in (kind, *known_types)):
            raise ValueError(f"{text} cannot be passed as a {kind.spelling}")
        fraction = "." in text or " / " in text
        scoped = any("::" in name for name in names_in(text))
        if kind.number and "int" in kind.number.dtype and fraction and not scoped:
            raise ValueError(f"{text} is given for a whole number")
        return Argument("value", text, kind, "")


def _cast(parameter: Parameter, cxx: bool) -> str:
    if parameter.passing == "pointer":
        return f"({parameter.spelling})" if cxx else ""
    return f"*({parameter.type.spelling} *)"


def bind(
    spec: FunctionSpec,
    text: str,
    declared: Declarations,
    thunk: Callable[[Unit, Prototype, Step], int],
) -> Signature:
    """`text` is the spec's call or its reference's. `thunk` numbers each function."""
    binder, steps = _Binder(spec, text, declared), []
    for at, call in enumerate(binder.calls):
        prototype, arguments = binder.step(at, call)
        step = Step(call.function, 0, arguments)
        steps.append(step._replace(thunk=thunk(binder.homes[at], prototype, step)))
    variables = list(binder.variables.values())
    if prototype.returns:
        variables.insert(0, Variable(RETURNED, prototype.returns, compared=True))
    includes = dict.fromkeys(str(file) for unit in binder.homes for file in unit.files)
    cxx = any(unit.cxx for unit in binder.homes)
    signature = Signature(
        binder.sizes, binder.constants, tuple(variables), tuple(steps), tuple(includes), cxx
    )
    problems = [
        f"{each.name} cannot cross the wire: {each.type.problem}"
        for each in variables
        if each.type.problem and (each.given or each.compared)
    ]
    if not signature.outputs:
        problems.append("it has no output and returns nothing, so there is nothing to compare")
    if problems:
        raise InputError(
            f"cannot check {spec.name}: {problems[0]}.\n  call       {text}\n"
            f"  prototype  {prototype.text}"
        )
    return signature


def check_keys(spec: FunctionSpec, signature: Signature) -> None:
    """A bound on a misspelt name would otherwise do nothing."""
    inputs = [each.name for each in signature.inputs]
    leaves = [name for each in signature.inputs for name, _ in each.leaves()]
    in_bounds = _names(_bound_texts(spec))
    for key, names, known in (
        ("sizes", [name for name, _ in spec.sizes], signature.sizes),
        ("a bound", [x for x in in_bounds if x not in signature.constants], signature.sizes),
        ("values", [name for name, _ in spec.values], list(dict.fromkeys(inputs + leaves))),
        ("overlap", [name for name, _ in spec.overlap if name], inputs),
    ):
        for name in names:
            if name not in known:
                raise InputError(
                    f"for {spec.name}, {key} names {name!r}, but can name only "
                    f"{', '.join(known) or 'what the call has'}."
                )


def check_reference(spec: FunctionSpec, own: Signature, twin: Signature) -> None:
    def outline(variables: Iterable[Variable]) -> dict[str, object]:
        return {x.name: (x.extents, [f[:1] + f[2:4] for f in x.type.fields]) for x in variables}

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
