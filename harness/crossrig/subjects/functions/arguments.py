"""Fits each argument to its parameter, which decides what its names are.

A reason why one does not fit is a ValueError, which `binding` shows beside the prototype.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from crossrig.core import dtypes
from crossrig.core.text import counted, listed, suggestion
from crossrig.subjects.functions.grammar import (
    NULLS,
    Written,
    WrittenCall,
    evaluate,
    names_in,
    python_name,
)
from crossrig.subjects.functions.prototypes import Parameter, ParsedUnit, Prototype, is_same
from crossrig.subjects.functions.signature import Argument, CType, Field, Member, Variable

_DTYPES = {each.name: each for each in dtypes.BY_CODE.values()}


class Use(NamedTuple):
    step: int
    name: str
    writes: bool


def _dtype_as_type(name: str) -> CType:
    size = _DTYPES[name].itemsize
    if name.startswith("complex"):
        return CType("", size, size // 2, (Field("", 0, f"float{4 * size}", (2,), "complex"),))
    field = Field("", 0, "uint8", choices=(0, 1)) if name == "bool" else Field("", 0, name)
    return CType("", size, size, (field,))


def as_floats(kind: CType, name: str, what: str) -> CType:
    """An integer type, as one that holds the bits of such floats."""
    if "float" not in name or name not in _DTYPES:
        floats = [each for each in _DTYPES if "float" in each]
        raise ValueError(
            f"{name}() takes a buffer, like x[n].{suggestion(name, floats)} A result comes from "
            "an earlier call, as in k = f(x); g(k)"
        )
    number, size = kind.number, _DTYPES[name].itemsize
    holds_bits = (
        number and ("int" in number.dtype or number.note == "bits") and not number.bit_count
    )
    if not number or kind.size != size or not (holds_bits or number.dtype == name):
        raise ValueError(f"{what} is no integer of {8 * size} bits, so it cannot hold a {name}")
    return kind._replace(fields=(Field("", 0, name, note="bits" if holds_bits else ""),))


def _cast(parameter: Parameter, cxx: bool) -> str:
    if parameter.passing == "pointer":
        return f"({parameter.spelling})" if cxx else ""
    return f"*({parameter.type.spelling} *)"


class ChainScope:
    """The names of a chain, as they stand at one of its calls."""

    def __init__(
        self,
        units: Sequence[ParsedUnit],
        constants: dict[str, int],
        sizes: tuple[str, ...],
        results: frozenset[str],
    ) -> None:
        self.units, self.constants, self.sizes, self._results = units, constants, sizes, results
        self.variables: dict[str, Variable] = {}
        self.uses: list[Use] = []
        self._step, self._home, self._overloaded = 0, units[0], False

    def for_step(self, step: int, home: ParsedUnit, *, overloaded: bool) -> "ChainScope":
        """A copy, so that an overload which does not fit leaves no trace."""
        scope = copy.copy(self)
        scope.variables, scope.uses = dict(self.variables), list(self.uses)
        scope._step, scope._home, scope._overloaded = step, home, overloaded
        return scope

    def add_result(self, variable: Variable) -> None:
        """It is compared, unless a later call takes it."""
        self.variables[variable.name] = variable._replace(compared=True)
        self.uses.append(Use(self._step, variable.name, writes=True))

    def arguments(self, call: WrittenCall, prototype: Prototype) -> tuple[Argument, ...]:
        if prototype.problem:
            raise ValueError(prototype.problem)
        if len(call.arguments) != len(prototype.parameters):
            raise ValueError(
                f"it has {counted(len(call.arguments), 'argument')}, "
                f"and the function takes {len(prototype.parameters)}"
            )
        return tuple(map(self._argument, call.arguments, prototype.parameters))

    def _argument(self, written: Written, parameter: Parameter) -> Argument:
        earlier = self.variables.get(written.text)
        if written.struct:
            argument = self._struct(written, parameter)
        elif source := self._source_of(written, parameter):
            argument = self._fed(written, parameter, source)
        elif written.extents or (earlier and earlier.extents):
            argument = self._buffer(written, parameter)
        else:
            argument = self._value(written, parameter)
        return argument._replace(cast=_cast(parameter, self._home.cxx))

    def _source_of(self, written: Written, parameter: Parameter) -> Variable | None:
        """The result that it names, or the buffer of one element that an earlier call wrote."""
        for name in names_in(written.text):
            variable = self.variables.get(name)
            if name in self._results:
                if not variable:
                    raise ValueError(f"{name} is used before the call that gives it")
                return variable
            was_written = any(
                x.name == name and x.writes and x.step < self._step for x in self.uses
            )
            if variable and was_written and variable.extents == ("1",) and not written.extents:
                holds_handle = variable.type.is_pointer and not parameter.type.is_pointer
                if holds_handle or parameter.passing == "value":
                    return variable
        return None

    def _fed(self, written: Written, parameter: Parameter, source: Variable) -> Argument:
        name, kind, is_alone = source.name, parameter.type, written.text == source.name
        if written.extents or written.direction or written.local:
            raise ValueError(f"{name} is a result, so pass it by its name alone")
        writes = not parameter.const and not source.type.is_pointer
        self.variables[name] = source._replace(compared=False)
        self.uses.append(Use(self._step, name, writes))
        if source.type.is_pointer:
            if parameter.passing == "value" or not is_alone:
                raise ValueError(f"{name} is a pointer, and can be passed only as one")
            return Argument("result" if kind.is_pointer else "handle", name, kind)
        if parameter.passing != "pointer" and source.type.is_whole and kind.is_whole:
            conversion = self._linear(written.text, name)
            if conversion != (1, 0) or source.type.size != kind.size:
                return Argument("result", name, kind, conversion=conversion)
            return Argument("result", name, kind)
        same_number = source.type.size == kind.size and source.type.fields == kind.fields
        held = source.type.number and source.type.number.note == "bits" and kind.is_whole
        alike = source.type.spelling == kind.spelling or (kind.fields and same_number) or held
        by_address = parameter.passing == "pointer" and kind.number
        if not is_alone or not alike or source.type.size != kind.size or by_address:
            raise ValueError(
                f"{name} is a {source.type.spelling}, and {written.text} cannot be passed as a "
                f"{parameter.spelling}"
            )
        return Argument("result", name, kind)

    def _linear(self, text: str, name: str) -> tuple[int, int]:
        """What multiplies the result, and what is then added. Only the device knows its value."""
        try:
            values = {x: evaluate(text, {**self.constants, name: x}) for x in (0, 1, 7, -1001)}
            scale, shift = values[1] - values[0], values[0]
            linear = all(type(y) is int and y == scale * x + shift for x, y in values.items())
            if linear and max(abs(scale), abs(shift)) < 2**62:
                return scale, shift
        except (KeyError, ArithmeticError, TypeError, ValueError):
            pass
        raise ValueError(f"a result may only be multiplied and added to, as in 4 * {name} + 8")

    def _struct(self, written: Written, parameter: Parameter) -> Argument:
        name, unit = written.text, self._home
        owners = [each for each in (unit, *self.units) if each.struct_named(written.struct)]
        declared = unit.struct_name(parameter.inner)
        is_void = parameter.type.spelling == "void"
        if not declared and not is_void:
            raise ValueError(f"{written.struct}(...) is a struct, but {parameter.spelling} is none")
        named = owners[0].struct_named(written.struct) if owners else None
        if not named or not (is_void or is_same(named, parameter.inner)):
            fix = f". Write {declared}(...)" if declared else ""
            raise ValueError(f"{written.struct} is not the struct that it takes{fix}")
        kind = owners[0].type_named(written.struct) if is_void else parameter.type
        assert kind
        members = tuple(self._members(written, owners[0], named, "", 0))
        numbers = [
            field._replace(path=each.path, offset=each.offset)
            for each in members
            if each.argument.kind in ("scalar", "value") and (field := each.argument.type.number)
        ]
        kind = kind._replace(fields=tuple(numbers), problem="")
        variable = self.variables.get(name) or Variable(name, kind, is_struct=True)
        if not variable.is_struct or name in self.sizes or name in self._results:
            raise ValueError(f"the name {name} is taken. Name the struct, as in s = {name}(...)")
        writes = variable.writable or not parameter.const
        self.variables[name] = variable._replace(writable=writes, compared=writes and bool(numbers))
        self.uses.append(Use(self._step, name, writes))
        return Argument("struct", name, kind, members=members)

    def _members(
        self, written: Written, unit: ParsedUnit, inner: Any, path: str, offset: int
    ) -> Iterator[Member]:
        """An array, or a struct that lies inside another, gives its own fields."""
        slots = {python_name(name): (name, slot) for name, slot in unit.slots(inner).items()}
        for key, value in written.members:
            if key not in slots and not written.struct:
                raise ValueError(f"{path} is no array of {len(written.members)} or more elements")
            if key not in slots:
                raise ValueError(
                    f"{path or written.struct} has no field {key}.{suggestion(key, slots)} "
                    f"Its fields are {listed(slots, 20) or 'none'}"
                )
            name, (at, parameter) = slots[key]
            place = f"{path}.{name}".lstrip(".") if written.struct else f"{path}[{name}]"
            by_address = parameter.passing != "value"
            if value.members and not (value.struct and by_address):
                if by_address:
                    raise ValueError(f"{place} is a pointer, so give it a buffer, like x[n]")
                yield from self._members(value, unit, parameter.inner, place, offset + at)
                continue
            if value.extents and not by_address:
                raise ValueError(
                    f"{place} is no pointer. Give an array a list, like [m, n], or an input's name"
                )
            argument, number = self._argument(value, parameter), parameter.type.number
            if argument.kind == "result" and (by_address or (number and number.bit_count)):
                raise ValueError(f"the result {argument.text} cannot be put in {place}")
            yield Member(place, offset + at, argument, by_address)

    def _element(self, written: Written, parameter: Parameter) -> CType:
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
        if self._overloaded and declared.size and kinds[0] != kinds[1]:
            raise ValueError(f"{written.text} is {name}, and no overload takes that")
        return found._replace(align=max(found.align, declared.align))

    def _buffer(self, written: Written, parameter: Parameter) -> Argument:
        name = written.text
        if parameter.passing == "value":
            raise ValueError(f"{name} is a buffer, but its parameter is no pointer")
        if name in self.sizes or name in self.constants:
            raise ValueError(f"{name} is a buffer, and also a size or a constant")
        if parameter.const and written.direction in ("inout", "output"):
            raise ValueError(f"{name} is const, so it cannot be {written.direction}")
        writes = not parameter.const and written.direction != "input"
        element = self._element(written, parameter)
        if written.local and not element.size:
            element = _dtype_as_type("uint8")._replace(align=16)  # As malloc aligns.
        variable = self.variables.get(name) or Variable(name, element, written.extents or ())
        if not variable.extents or written.extents not in (None, variable.extents):
            raise ValueError(f"{name} has other extents where it first appears")
        if not variable.type.size:
            raise ValueError(
                f"{variable.type.problem}. Say what {name} holds, as in "
                f"uint8({name}[{', '.join(variable.extents)}]), or pass a handle that an earlier "
                f"call returns, as in {name} = create(n)"
            )
        self.uses.append(Use(self._step, name, writes))
        uses = [use for use in self.uses if use.name == name]
        is_first = uses[0].step == self._step
        # A struct with pointers in it, which one call fills for the next, is that code's state.
        is_state = bool(variable.type.problem) and not is_first
        local = variable.local or written.local or is_state
        self.variables[name] = variable._replace(
            given=variable.given or (is_first and (not writes or written.direction == "inout")),
            compared=not local and any(use.writes for use in uses if use.step == self._step),
            writable=variable.writable or writes,
            local=local,
        )
        return Argument("buffer", name, variable.type)

    def _value(self, written: Written, parameter: Parameter) -> Argument:
        text, kind = written.text, parameter.type
        if written.direction or written.local:
            raise ValueError(f"{written.direction or 'local'}() takes a buffer, like x[n]")
        if parameter.passing == "pointer" and text in (*NULLS, "0") and not written.element:
            return Argument("null", text, kind)
        if parameter.passing == "pointer" or not parameter.const:
            raise ValueError(
                f"{text} stands for a pointer, so it needs an extent, as in {text}[n], or must "
                f"come from an earlier call, as in {text} = create(n)"
            )
        if text in NULLS:
            raise ValueError(f"{text} is given for a parameter that is no pointer")
        if kind.problem:
            struct = self._home.struct_name(parameter.inner)
            raise ValueError(kind.problem + (struct and f". Spell it out, as in {struct}(...)"))
        if written.element:
            kind = as_floats(kind, written.element, text)
        is_input = names_in(text) == [text] and text not in (*self.sizes, *self.constants)
        if is_input and ((text.isupper() and "_" in text) or "::" in text):
            known = [name for unit in self.units for name in unit.constants]
            raise ValueError(
                f"{text} is no whole-number constant of the headers.{suggestion(text, known)} "
                "A scalar input needs a name in lower case"
            )
        if is_input:
            variable = self.variables.setdefault(text, Variable(text, kind, (), True))
            number = variable.type.number
            same_bits = number and number.note == "bits" and variable.type.spelling == kind.spelling
            if variable.type == kind or same_bits:
                return Argument("scalar", text, variable.type)
        known_types = [self.variables[x].type for x in names_in(text) if x in self.variables]
        if not all(each.number for each in (kind, *known_types)):
            raise ValueError(f"{text} cannot be passed as a {kind.spelling}")
        fraction = "." in text or " / " in text
        scoped = any("::" in name for name in names_in(text))
        if kind.is_whole and fraction and not scoped:
            raise ValueError(f"{text} is given for a whole number")
        return Argument("value", text, kind)
