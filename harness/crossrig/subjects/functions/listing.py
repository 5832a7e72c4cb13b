"""A first guess at each function's call, from its parameters' types and names alone."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from crossrig.subjects.functions.grammar import python_name
from crossrig.subjects.functions.prototypes import Parameter, ParsedUnit, Prototype
from crossrig.subjects.functions.signature import CType

_SIZE = re.compile(
    r"[mnk]|n_?[a-z]|nfft|.*(len|length|size|count|rows?|cols?|columns|width|height|dim|capacity)"
    r"|(n|num)_.*|nelem.*",
    re.IGNORECASE,
)
_STEP = re.compile(r"inc_?\w?", re.IGNORECASE)
_SIZE_TYPES = ("size_t", "ssize_t", "ptrdiff_t")
_FREES = re.compile(r"free|destroy|delete|release|close", re.IGNORECASE)
_ROOM = re.compile(r"cap|max|dst|dest|out", re.IGNORECASE)
_HALF = re.compile(r"(bf|bfloat)16|half|(f|fp|float)16", re.IGNORECASE)
_INVERSES = {
    "save": "load",
    "pack": "unpack",
    "compress": "decompress",
    "encode": "decode",
    "serialize": "deserialize",
    "write": "read",
}
_MOST_FIELDS, _MOST_DEPTH = 16, 3


class Declared(NamedTuple):
    unit: ParsedUnit
    prototype: Prototype

    @property
    def parameters(self) -> dict[str, Parameter]:
        numbered = enumerate(self.prototype.parameters)
        return {python_name(each.name or f"arg{at}"): each for at, each in numbered}

    def call(self, arguments: Mapping[str, str]) -> str:
        return f"{self.prototype.name}({', '.join(arguments[x] for x in self.parameters)})"


def _is_whole(kind: CType | None) -> bool:
    return bool(kind and kind.number and "int" in kind.number.dtype and not kind.number.choices)


def _is_size(name: str, parameter: Parameter) -> bool:
    if parameter.passing != "value" or not _is_whole(parameter.type):
        return False
    named = _SIZE.fullmatch(name) or parameter.type.spelling in _SIZE_TYPES
    return bool(named and not _STEP.fullmatch(name))


def _sizes(parameters: Mapping[str, Parameter]) -> list[str]:
    return [name for name, each in parameters.items() if _is_size(name, each)]


def _extents(names: Sequence[str], buffers: Sequence[str], sizes: Sequence[str]) -> list[str]:
    by_letter = {name.lower(): name for name in sizes}
    if len(buffers) == 3 and by_letter.keys() == set("mnk"):
        return [", ".join(by_letter[x] for x in axes) for axes in ("mk", "kn", "mn")]
    following = dict(itertools.pairwise(names))
    if sum(following.get(name) in sizes for name in buffers) > 1:  # As in f(x, nx, y, ny).
        return [following[x] if following.get(x) in sizes else sizes[0] for x in buffers]
    return [", ".join(sizes) or "1"] * len(buffers)


def _half_in(function: str, kind: CType | None) -> str:
    """The float that a plain uint16_t holds, going by the function's name."""
    found = _HALF.search(function)
    if not found or not kind or not kind.number or kind.number.dtype != "uint16":
        return ""
    return "bfloat16" if found[1] else "float16"


def _arguments(
    declared: Declared,
    parameters: Mapping[str, Parameter],
    known_sizes: Sequence[str] = (),
    owner: str = "",
    depth: int = 0,
) -> dict[str, str]:
    """For a function's parameters, or the fields of the struct `owner`. Raises ValueError."""
    sizes = _sizes(parameters) or known_sizes
    buffers = [name for name, each in parameters.items() if each.passing == "pointer"]
    extents = dict(zip(buffers, _extents(list(parameters), buffers, sizes), strict=True))
    found = {}
    for name, each in parameters.items():
        own = name if not owner or name in sizes else f"{owner}_{name}"
        if each.type.problem and each.type.spelling != "void":
            found[name] = _struct(declared, each, sizes, own, depth)
            continue
        text = "1" if _STEP.fullmatch(name) else own
        if name in extents or not each.const:
            text = f"{own}[{extents.get(name, 1)}]"
        half = _half_in(declared.prototype.name, each.type) if name not in sizes else ""
        wrapper = half if each.type.size else "uint8"
        found[name] = f"{wrapper}({text})" if wrapper else text
    return found


def _struct(
    declared: Declared, parameter: Parameter, sizes: Sequence[str], name: str, depth: int
) -> str:
    kind, slots = declared.unit.struct_name(parameter.inner), declared.unit.slots(parameter.inner)
    if not kind or len(slots) > _MOST_FIELDS or depth >= _MOST_DEPTH:
        raise ValueError(parameter.type.problem)
    fields = {python_name(field): slot.parameter for field, slot in slots.items()}
    values = _arguments(declared, fields, sizes, name, depth + 1)
    named = ", ".join(f"{field}={value}" for field, value in values.items())
    return f"{kind}({named})"


def _with_handle(declared: Declared, others: Sequence[Declared]) -> str:
    """Its call between those that make and free its handle. Empty if it takes none."""
    for (name, handle), maker in itertools.product(declared.parameters.items(), others):
        made, kind = maker.prototype.pointee, handle.type.spelling
        if not (made and made.problem and made.spelling == kind != "void"):
            continue
        if any(each.type.spelling == kind for each in maker.prototype.parameters):
            continue
        # A maker's pointers are for options, such as memory to use.
        making = {x: x if y.passing == "value" else "NULL" for x, y in maker.parameters.items()}
        rest = {key: each for key, each in declared.parameters.items() if key != name}
        arguments = _arguments(declared, rest, _sizes(maker.parameters)) | {name: name}
        freeing = [
            f"{each.prototype.name}({name})"
            for each in others
            if _FREES.search(each.prototype.name)
            if [x.type.spelling for x in each.prototype.parameters] == [kind]
        ]
        return "; ".join([f"{name} = {maker.call(making)}", declared.call(arguments), *freeing[:1]])
    return ""


def _ends(declared: Declared) -> tuple[str, str] | None:
    """Its one input buffer and its one output, if the rest of its parameters are sizes."""
    parameters = declared.parameters
    buffers = [name for name in parameters if name not in _sizes(parameters)]
    if any(parameters[name].passing != "pointer" for name in buffers):
        return None
    read, written = (
        [x for x in buffers if parameters[x].const == const] for const in (True, False)
    )
    return (read[0], written[0]) if len(read) == len(written) == 1 else None


def _round_trip(writer: Declared, others: Sequence[Declared]) -> str:
    """Its call, and that of the function which undoes it. Empty if there is none."""
    name = writer.prototype.name
    inverses = tuple(name.replace(word, other) for word, other in _INVERSES.items() if word in name)
    starts = tuple(each.removesuffix("_default") for each in inverses)
    readers = [each for each in others if each.prototype.name.startswith(starts) and _ends(each)]
    if not readers or not (ends := _ends(writer)):
        return ""
    reader = min(readers, key=lambda x: (x.prototype.name not in inverses, len(x.prototype.name)))
    (given, packed), (unpacked, result) = ends, _ends(reader) or ends
    kinds = [writer.parameters[each].type for each in (given, packed)]
    if kinds[1].size > 1 or kinds[0].problem not in ("", "void has no size"):
        return ""

    def buffer(text: str, parameter: Parameter) -> str:
        return text if parameter.type.size else f"uint8({text})"

    room, has_length = f"{2 * max(kinds[0].size, 1)} * n + 64", _is_whole(writer.prototype.returns)
    sizes = _sizes(writer.parameters)
    writing = {x: room if len(sizes) > 1 and _ROOM.search(x) else "n" for x in sizes}
    writing[given] = buffer("x[n]", writer.parameters[given])
    writing[packed] = buffer(f"packed[{room}]", writer.parameters[packed])
    sizes, length = _sizes(reader.parameters), "used" if has_length else room
    counts = [
        x for x in sizes if _ROOM.search(x) or x == "n" or (len(sizes), has_length) == (1, False)
    ]
    reading = {x: "n" if x in counts else length for x in sizes}
    reading |= {unpacked: "packed", result: buffer("y[n]", reader.parameters[result])}
    named = "used = " * ("used" in reading.values())
    return f"{named}{writer.call(writing)}; {reader.call(reading)}"


def guess(declared: Declared, others: Sequence[Declared]) -> dict[str, str]:
    """The keys of its table. Raises ValueError if no call could be checked."""
    prototype, parameters = declared.prototype, declared.parameters
    if problem := prototype.problem or (prototype.returns and prototype.returns.problem):
        raise ValueError(problem)
    if trip := _round_trip(declared, others):
        return {"call": trip, "expect": "y == x"}
    made = prototype.pointee
    if made and made.problem and made.spelling != "void":
        raise ValueError("it makes a handle, so it comes before the calls that take one")
    if _FREES.search(prototype.name) and len(parameters) == 1 and not prototype.returns:
        raise ValueError("it frees a handle, so it comes after the calls that take one")
    call = _with_handle(declared, others) or declared.call(_arguments(declared, parameters))
    if not prototype.returns and all(x.const and not x.type.problem for x in parameters.values()):
        raise ValueError("it has no output, but it can come before another call")
    half = _half_in(prototype.name, prototype.returns) if ";" not in call else ""
    return {"call": f"{half}({call})" if half else call}


def declared_in(unit: ParsedUnit, files: Sequence[Path]) -> Iterator[Declared]:
    """Leaves out what the files only include."""
    own = {path.resolve() for path in files}
    for name in unit.function_names:
        if name.replace("::", "").isidentifier() and not own.isdisjoint(unit.files_of(name)):
            yield from (Declared(unit, each) for each in unit.prototypes(name))
