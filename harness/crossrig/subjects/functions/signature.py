"""A call with its types, for one target. It is stored in the artifact, so workers need no files."""

import json
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

RETURNED = "return"
"""The name of the return value. No argument can have it."""


class Field(NamedTuple):
    """A number or an array of numbers, at some place in a type."""

    path: str
    """Such as `scales` or `pairs[1].x`. Empty if the type is a number."""
    offset: int
    dtype: str
    shape: tuple[int, ...] = ()
    note: Literal["", "bits", "char", "long", "complex", "place"] = ""
    """A half float in a uint16; plain `char`; as wide as a pointer; a last axis of two parts; or
    where a returned pointer points."""
    choices: tuple[int, ...] = ()
    """An enum's values."""


class CType(NamedTuple):
    spelling: str
    size: int
    align: int
    fields: tuple[Field, ...] = ()
    problem: str = ""
    """Why its values cannot cross the wire."""

    @property
    def number(self) -> Field | None:
        """Its only field, if it is one real number."""
        field = self.fields[0] if len(self.fields) == 1 else None
        return field if field and not field.path and not field.shape else None


PLACE = CType("long long", 8, 8, (Field("", 0, "int64", note="place"),))
"""What a returned pointer becomes, since its address differs on every device: see `places`."""


class Variable(NamedTuple):
    """A buffer, a scalar input or the return value."""

    name: str
    type: CType
    extents: tuple[str, ...] = ()
    """Empty unless it is a buffer."""
    given: bool = False
    compared: bool = False
    writable: bool = False

    def leaves(self) -> Iterator[tuple[str, Field]]:
        """Each field is an array of its own on the host, named `x` or `x.field`."""
        for field in self.type.fields:
            yield f"{self.name}.{field.path}" if field.path else self.name, field


class Argument(NamedTuple):
    kind: Literal["buffer", "scalar", "value", "null"]
    text: str
    """A variable's name, or an expression."""
    type: CType
    cast: str
    """What to write before a `void *` to the value, to pass it."""


class Step(NamedTuple):
    function: str
    thunk: int
    arguments: tuple[Argument, ...]


class Signature(NamedTuple):
    sizes: tuple[str, ...]
    constants: dict[str, int]
    variables: tuple[Variable, ...]
    """The return value is first."""
    steps: tuple[Step, ...]
    includes: tuple[str, ...]
    """The files that declare the functions."""
    cxx: bool

    @property
    def inputs(self) -> list[Variable]:
        return [each for each in self.variables if each.given]

    @property
    def outputs(self) -> list[Variable]:
        return [each for each in self.variables if each.compared]

    @property
    def buffers(self) -> list[Variable]:
        return [each for each in self.variables if each.extents]

    @property
    def returns_pointer(self) -> bool:
        return self.variables[0].type == PLACE

    def with_inputs(self, names: Collection[str]) -> "Signature":
        """The same call, as if these buffers had been written `inout`."""
        variables = (x._replace(given=True) if x.name in names else x for x in self.variables)
        return self._replace(variables=tuple(variables))

    def variable(self, name: str) -> Variable:
        return next(each for each in self.variables if each.name == name)


def _type(row: Any) -> CType:
    fields = tuple(Field(p, at, d, tuple(s), note, tuple(c)) for p, at, d, s, note, c in row[3])
    return CType(row[0], row[1], row[2], fields, row[4])


def _signature(row: Any) -> Signature:
    sizes, constants, variables, steps, includes, cxx = row
    return Signature(
        tuple(sizes),
        constants,
        tuple(Variable(name, _type(t), tuple(e), *roles) for name, t, e, *roles in variables),
        tuple(
            Step(name, thunk, tuple(Argument(k, text, _type(t), c) for k, text, t, c in arguments))
            for name, thunk, arguments in steps
        ),
        tuple(includes),
        cxx,
    )


def dump_signatures(signatures: dict[str, list[Signature]]) -> str:
    """Each function's own, and then that of its reference in C if it has one."""
    return json.dumps(signatures)


def load_signatures(text: bytes) -> dict[str, list[Signature]]:
    return {name: list(map(_signature, rows)) for name, rows in json.loads(text).items()}
