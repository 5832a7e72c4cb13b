"""A call with its types, for one target. It is stored in the artifact, so workers need no files."""

import json
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import msgspec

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
    """A float in an integer type; plain `char`; as wide as a pointer; a last axis of two parts; or
    where a returned pointer points."""
    choices: tuple[int, ...] = ()
    """An enum's values."""
    shown: str = ""
    """The dtype in which Python code sees its bits, if not its own."""
    first_bit: int = 0
    bit_count: int = 0
    """Above 0 for a bit-field. Its bits count from `offset`, in the order that the target fills."""
    long_double: tuple[int, int] | None = None
    """The bytes and the significant bits of a `long double` that is wider than its float64."""


class CType(NamedTuple):
    spelling: str
    size: int
    align: int
    fields: tuple[Field, ...] = ()
    problem: str = ""
    """Why its values cannot cross the wire."""
    is_pointer: bool = False

    @property
    def number(self) -> Field | None:
        """Its only field, if it is one real number."""
        field = self.fields[0] if len(self.fields) == 1 else None
        return field if field and not field.path and not field.shape else None

    @property
    def is_whole(self) -> bool:
        return bool(self.number and "int" in self.number.dtype)


PLACE = CType("long long", 8, 8, (Field("", 0, "int64", note="place"),))
"""What a returned pointer becomes, since its address differs on every device: see `places`."""
HANDLE = CType("void *", 8, 8, (), "it is a pointer", True)
"""A returned pointer that later calls take. It has room for that of any target."""


class Variable(NamedTuple):
    """A buffer, a scalar input, a result, or a struct that the call spells out."""

    name: str
    type: CType
    extents: tuple[str, ...] = ()
    """Empty unless it is a buffer."""
    given: bool = False
    compared: bool = False
    writable: bool = False
    local: bool = False
    watched: bool = False
    """Whether `expect` needs its value, though it is not compared."""
    is_struct: bool = False
    """If so, its type has only the fields that the call gave a number."""

    @property
    def is_optional(self) -> bool:
        """Whether a reference may leave this output out."""
        return self.is_struct or self.type == PLACE

    def leaves(self) -> Iterator[tuple[str, Field]]:
        """Each field is an array of its own on the host, named `x` or `x.field`."""
        for field in self.type.fields:
            yield f"{self.name}.{field.path}" if field.path else self.name, field


class Argument(NamedTuple):
    kind: Literal["buffer", "scalar", "value", "null", "result", "handle", "struct"]
    text: str
    """A variable's name, or for a "value" an expression."""
    type: CType
    cast: str = ""
    """What to write before a `void *` to the value, to pass it."""
    members: tuple["Member", ...] = ()
    """Those of a struct."""
    conversion: tuple[int, int] | None = None
    """For a whole-number result that is not passed as it is: what multiplies it, and is added."""


class Member(NamedTuple):
    """One field that a struct is given."""

    path: str
    offset: int
    argument: Argument
    by_address: bool


class ChainStep(NamedTuple):
    function: str
    thunk: int
    arguments: tuple[Argument, ...]
    result: str = ""
    """The variable that takes what it returns."""
    gives_handle: bool = False
    returns_text: bool = False
    """Whether it returns a `char *` that is no handle."""

    def all_arguments(self) -> Iterator[Argument]:
        """With the fields of its structs."""
        left = list(self.arguments)
        while left:
            yield left[0]
            left[:1] = [each.argument for each in left[0].members]


class Crossing(NamedTuple):
    """A place between two calls at which bytes travel to other devices."""

    after: int
    """The index of the step that wrote them."""
    names: tuple[str, ...]
    """The buffers of bytes, and what was written with them, such as their length."""


class Signature(NamedTuple):
    sizes: tuple[str, ...]
    constants: dict[str, int]
    variables: tuple[Variable, ...]
    """The return value is first."""
    steps: tuple[ChainStep, ...]
    includes: tuple[str, ...]
    """The files that declare the functions."""
    cxx: bool
    crossings: tuple[Crossing, ...] = ()
    lasting_steps: int = 0
    """How many of the first steps cannot be repeated at will, since no call frees their handle."""
    is_the_function: bool = False
    """For a reference in C: true if in this build it ends in the very code that it is to judge."""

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

    @property
    def watched(self) -> list[Variable]:
        return [each for each in self.variables if each.watched and not each.compared]

    def with_inputs(self, names: Collection[str]) -> "Signature":
        """The same call, as if these buffers had been written `inout`."""
        variables = (x._replace(given=True) if x.name in names else x for x in self.variables)
        return self._replace(variables=tuple(variables))

    def variable(self, name: str) -> Variable:
        return next(each for each in self.variables if each.name == name)


def dump_signatures(signatures: dict[str, list[Signature]]) -> str:
    """Each function's own, and then that of its reference in C if it has one."""
    return json.dumps(signatures)


def load_signatures(text: bytes) -> dict[str, list[Signature]]:
    return msgspec.json.decode(text, type=dict[str, list[Signature]])
