"""Reads prototypes, types and constants from C or C++, as one target sees them.

The target's own compiler preprocesses the files, so every macro and include folder is the build's,
and a missing header is an error. libclang then parses the result. It cannot parse all of GCC's own
headers, such as arm_neon.h, so an error counts only if it lies in a declaration that the call
needs. The shim has the real compiler confirm each size and offset that libclang gave.
"""

import bisect
import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clang import cindex

from crossrig.subjects.functions.preprocessing import MACRO_PREFIX, Reading, preprocess
from crossrig.subjects.functions.signature import PLACE, CType, Field
from crossrig.toolchain.toolchains import Toolchain

MAX_FIELDS = 1024

_LONG_DOUBLE_BITS = "__LDBL_MANT_DIG__"
_LAYOUT_FLAGS = re.compile(r"-f(no-)?(short-enums|(un)?signed-char|pack-struct(=\d+)?)")
_GNU_FLOATS = {"32": "float", "64": "double", "32x": "double", "64x": "long double"}
_SIGNED = ("SCHAR", "SHORT", "INT", "LONG", "LONGLONG", "WCHAR")
_UNSIGNED = ("UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG", "CHAR16", "CHAR32")
_ARRAYS = ("CONSTANTARRAY", "INCOMPLETEARRAY", "VARIABLEARRAY")
_FLOATS = {
    "float": "float32", "double": "float64", "_Float16": "float16", "__fp16": "float16",
    "__bf16": "bfloat16",
}  # fmt: skip
_SCOPES = ("NAMESPACE", "LINKAGE_SPEC", "UNEXPOSED_DECL")
_TYPES = ("TYPEDEF_DECL", "TYPE_ALIAS_DECL", "STRUCT_DECL", "UNION_DECL", "CLASS_DECL", "ENUM_DECL")


# The bindings make each kind's `name`, and load the library, on first use and with no lock.
# Targets are built in threads, so both are settled here.
_KIND_NAMES = {
    getattr(kinds, name): name
    for kinds in (cindex.TypeKind, cindex.CursorKind)
    for name in dir(kinds)
    if isinstance(getattr(kinds, name), kinds)
}
_LIBRARY = cindex.conf.lib


class Parameter(NamedTuple):
    name: str
    type: CType
    """What it points to, if it is a pointer or a reference."""
    passing: str
    """Either "value", "pointer" or "reference"."""
    const: bool
    spelling: str
    """Its whole type, as the shim writes it."""
    inner: Any = None
    """libclang's form of `type`, for `ParsedUnit.slots`."""


class Slot(NamedTuple):
    """A field of a struct, or an element of an array in one."""

    offset: int
    parameter: Parameter
    """It takes an argument as a parameter does. An array counts as a value."""


class Prototype(NamedTuple):
    name: str
    text: str
    parameters: tuple[Parameter, ...]
    returns: CType | None
    """None for void, and `PLACE` for a pointer or a reference."""
    result_spelling: str
    problem: str
    pointee: CType | None = None
    """What a returned pointer points to."""


def _kind(node: Any) -> str:
    try:
        return _KIND_NAMES[node.kind]
    except ValueError:  # The bindings lack some of the library's kinds, such as _Float16.
        return ""


def _bare(spelling: str) -> str:
    return re.sub(r"\b(const|volatile) ", "", spelling)


class ParsedUnit:
    """Some headers, or one source."""

    def __init__(
        self,
        files: Sequence[Path],
        cxx: bool,
        tools: Toolchain,
        flags: Sequence[str],
        macros: Sequence[str] = (),
    ) -> None:
        """`macros` are the names that may turn out to be constants."""
        self.files, self.cxx = tuple(files), cxx
        self._text = preprocess(tools, Reading(files, cxx, flags, (*macros, _LONG_DOUBLE_BITS)))
        self.digest = hashlib.sha256(self._text.encode()).hexdigest()[:20]
        target = tools.target
        arguments = ["-x", "c++" if cxx else "c", f"--target={target.gnu_triple}", "-undef", "-w"]
        arguments += [*target.clang_flags, "-ferror-limit=0", "-fno-builtin"]
        arguments += ["-std=gnu++20", "-fno-char8_t"] if cxx else ["-std=gnu17"]
        arguments += filter(_LAYOUT_FLAGS.fullmatch, flags)
        if tools.kind == "gcc" and not cxx:
            arguments += [f"-D_Float{bits}={name}" for bits, name in _GNU_FLOATS.items()]
            arguments += ["-D__malloc__(...)=__malloc__"]
        self._parsed = cindex.Index.create().parse(
            "unit",
            arguments,
            [("unit", self._text)],
            cindex.TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
        )
        self._errors = [
            (each.location.offset, each.spelling)
            for each in self._parsed.diagnostics
            if each.severity >= cindex.Diagnostic.Error
        ]
        self._functions: dict[str, list[Any]] = {}
        self._types: dict[str, Any] = {}
        self.constants: dict[str, int] = {}
        self._collect(self._parsed.cursor, "")

    @property
    def text(self) -> str:
        """As it was preprocessed."""
        return self._text

    @property
    def function_names(self) -> list[str]:
        return list(self._functions)

    def prototypes(self, name: str) -> list[Prototype]:
        """One for each overload."""
        overloads: dict[str, Any] = {}
        for cursor in self._functions.get(name, ()):
            key = cursor.type.get_canonical().spelling if self.cxx else ""
            if key not in overloads or all(each.spelling for each in cursor.get_arguments()):
                overloads[key] = cursor
        return [self._prototype(name, cursor) for cursor in overloads.values()]

    def type_named(self, name: str) -> CType | None:
        return self._ctype(self._types[name].type) if name in self._types else None

    def struct_named(self, name: str) -> Any:
        """libclang's type, or None if that is no struct, union or class."""
        found = self._types[name].type if name in self._types else None
        return found if found and _kind(found.get_canonical()) == "RECORD" else None

    def struct_name(self, inner: Any) -> str:
        """A name by which a call can spell out that struct, or "" if it is none with fields."""
        plain = inner.get_canonical()
        if _kind(plain) != "RECORD" or plain.get_size() <= 0:
            return ""
        same = [x for x, cursor in self._types.items() if is_same(cursor.type, plain)]
        own = _bare(inner.spelling).split()[-1]
        return own if own in same else next((x for x in same if "(" not in x), "")

    def slots(self, inner: Any) -> dict[str, Slot]:
        """A struct's fields by name, or an array's elements by index. Empty for other types."""
        plain = self._unwrapped(inner)[0]
        if _kind(plain) == "CONSTANTARRAY":
            item, count = self._slot("", plain.element_type), min(plain.element_count, MAX_FIELDS)
            return {str(at): Slot(at * plain.element_type.get_size(), item) for at in range(count)}
        found = {}
        for member in plain.get_fields() if _kind(plain) == "RECORD" else ():
            offset, parameter = member.get_field_offsetof() // 8, self._slot("", member.type)
            if member.is_bitfield():
                fields = tuple(_as_bits(each, member) for each in parameter.type.fields)
                parameter = parameter._replace(type=parameter.type._replace(fields=fields))
            if member.spelling.isidentifier():
                found[member.spelling] = Slot(offset, parameter)
            else:  # The fields of a nameless struct or union count as the outer one's.
                nested = self.slots(member.type).items()
                found |= {name: x._replace(offset=offset + x.offset) for name, x in nested}
        return found

    def _slot(self, name: str, written: Any) -> Parameter:
        if _kind(written.get_canonical()) in _ARRAYS:
            return Parameter(name, self._ctype(written), "value", True, "", written)
        return self._parameter(name, written)

    def files_of(self, function: str) -> set[Path]:
        """Those that declare it."""
        offsets, names = self._markers
        places = (bisect.bisect(offsets, c.location.offset) for c in self._functions[function])
        return {Path(names[place - 1]) for place in places}

    @functools.cached_property
    def _markers(self) -> tuple[list[int], list[str]]:
        found = list(re.finditer(r'^# \d+ "(.*)"', self._text, re.MULTILINE))
        return [each.start() for each in found], [each[1] for each in found]

    def _collect(self, parent: Any, scope: str) -> None:
        for cursor in parent.get_children():
            kind, name = _kind(cursor), cursor.spelling
            if kind == "FUNCTION_DECL":
                self._functions.setdefault(scope + name, []).append(cursor)
            elif kind in _SCOPES and name not in ("std", "__gnu_cxx"):
                self._collect(cursor, f"{scope}{name}::" if kind == "NAMESPACE" and name else scope)
            elif kind in _TYPES:
                self._types[scope + name] = cursor
            if kind == "ENUM_DECL" and not self._error_in(cursor):
                inner = f"{scope}{name}::" if cursor.is_scoped_enum() else scope
                for each in _enumerators(cursor):
                    self.constants[inner + each.spelling.removeprefix(MACRO_PREFIX)] = (
                        each.enum_value
                    )

    def _error_in(self, cursor: Any) -> str:
        if not self._errors:
            return ""
        start, end = cursor.extent.start.offset, cursor.extent.end.offset
        return next(
            (f"libclang says: {text}" for at, text in self._errors if start <= at <= end), ""
        )

    def _prototype(self, name: str, cursor: Any) -> Prototype:
        arguments, result = list(cursor.get_arguments()), cursor.result_type
        listed = [f"{each.type.spelling} {each.spelling}".strip() for each in arguments]
        text = f"{result.spelling} {name}({', '.join(listed) or 'void'})".replace("* ", "*")
        whole, problem = cursor.type.get_canonical(), self._error_in(cursor)
        if _kind(whole) == "FUNCTIONPROTO" and whole.is_function_variadic():
            problem = "it takes a variable number of arguments"
        special = {"VOID": None, "POINTER": PLACE, "LVALUEREFERENCE": PLACE}
        kind = _kind(result.get_canonical())
        return Prototype(
            name,
            text,
            tuple(self._parameter(each.spelling, each.type) for each in arguments),
            special[kind] if kind in special else self._ctype(result),
            self._spelling(result),
            problem,
            self._parameter("", result).type if special.get(kind) else None,
        )

    def _spelling(self, written: Any) -> str:
        """In C++ only the canonical one has its namespaces."""
        return str((written.get_canonical() if self.cxx else written).spelling)

    def _parameter(self, name: str, written: Any) -> Parameter:
        canonical = written.get_canonical()
        kind, spelling = _kind(canonical), self._spelling(written)
        if kind not in ("POINTER", "LVALUEREFERENCE", *_ARRAYS):
            return Parameter(name, self._ctype(written), "value", True, spelling, written)
        inner = self._unwrapped(written)[0]
        inner = inner.element_type if _kind(inner) in _ARRAYS else inner.get_pointee()
        const = canonical.is_const_qualified() and kind in _ARRAYS
        if kind in _ARRAYS:
            spelling = f"{'const ' * const}__typeof__({self._spelling(inner)}) *"
        const |= inner.get_canonical().is_const_qualified()
        while _kind(inner.get_canonical()) in _ARRAYS:
            inner = self._unwrapped(inner)[0].element_type
        passing = "reference" if kind == "LVALUEREFERENCE" else "pointer"
        return Parameter(name, self._ctype(inner), passing, const, spelling, inner)

    def _unwrapped(self, written: Any) -> tuple[Any, list[Any]]:
        """The type under its typedefs, and those."""
        typedefs = []
        while (kind := _kind(written)) in ("TYPEDEF", "ELABORATED"):
            if kind == "ELABORATED":
                written = written.get_named_type()
            else:
                typedefs.append(written.get_declaration())
                written = typedefs[-1].underlying_typedef_type
        known = _kind(written) in ("POINTER", "LVALUEREFERENCE", *_ARRAYS)
        return written if known else written.get_canonical(), typedefs

    def _ctype(self, written: Any) -> CType:
        canonical, spelling = written.get_canonical(), _bare(self._spelling(written))
        if _kind(canonical) in ("VOID", "FUNCTIONPROTO", "FUNCTIONNOPROTO"):
            return CType(spelling, 0, 1, (), f"{spelling} has no size")
        empty = CType(spelling, max(canonical.get_size(), 0), max(canonical.get_align(), 1))
        empty = empty._replace(is_pointer=_kind(canonical) == "POINTER")
        try:
            return empty._replace(fields=tuple(self._fields(written, "", 0)))
        except ValueError as error:
            return empty._replace(problem=str(error))

    def _fields(self, written: Any, path: str, offset: int) -> list[Field]:
        plain, typedefs = self._unwrapped(written)
        kind = _kind(plain)
        for cursor in (*typedefs, *([plain.get_declaration()] * (kind in ("RECORD", "ENUM")))):
            if error := self._error_in(cursor):
                raise ValueError(error)
        if plain.get_size() <= 0:
            raise ValueError(f"the size of {_bare(written.spelling)} is not declared")
        if kind == "RECORD":
            found = [
                _as_bits(field, member) if member.is_bitfield() else field
                for member, inner, at in _members(plain, path, offset)
                for field in self._fields(member.type, inner, at)
            ]
        elif kind == "CONSTANTARRAY":
            item, count = plain.element_type, plain.element_count
            found = self._fields(item, path, offset)
            if found[0].path == path:
                return [found[0]._replace(shape=(count, *found[0].shape))]
            places = range(min(count, MAX_FIELDS + 1))
            found = [
                f
                for at in places
                for f in self._fields(item, f"{path}[{at}]", offset + at * item.get_size())
            ]
        elif kind == "COMPLEX":
            (part,) = self._fields(plain.element_type, path, offset)
            return [part._replace(shape=(2,), note="complex")]
        elif kind == "ENUM":
            declared = plain.get_declaration()
            choices = tuple(sorted({each.enum_value for each in _enumerators(declared)}))
            return [self._fields(declared.enum_type, path, offset)[0]._replace(choices=choices)]
        elif kind == "LONGDOUBLE":
            wide = plain.get_size(), self.constants[_LONG_DOUBLE_BITS]
            return [Field(path, offset, "float64", long_double=wide if wide[0] > 8 else None)]
        else:
            names = " ".join(each.spelling for each in typedefs)
            return [_number(plain, names)._replace(path=path, offset=offset)]
        if not 0 < len(found) <= MAX_FIELDS:
            raise ValueError(f"{_bare(written.spelling)} needs 1 to {MAX_FIELDS} fields")
        return found


def _enumerators(enum: Any) -> list[Any]:
    return [each for each in enum.get_children() if _kind(each) == "ENUM_CONSTANT_DECL"]


def _members(record: Any, path: str, offset: int) -> Iterator[tuple[Any, str, int]]:
    """A union counts as its first member."""
    members, declared = list(record.get_fields()), record.get_declaration()
    if any(_kind(each) == "CXX_BASE_SPECIFIER" for each in declared.get_children()):
        raise ValueError(f"{_bare(record.spelling)} has a base class")
    for member in members[:1] if _kind(declared) == "UNION_DECL" else members:
        name = member.spelling if member.spelling.isidentifier() else ""
        if member.is_bitfield() and not name:  # It is only padding.
            continue
        inner = ".".join(filter(None, [path, name]))
        yield member, inner, offset + member.get_field_offsetof() // 8


def _as_bits(field: Field, member: Any) -> Field:
    first, count = member.get_field_offsetof() % 8, member.get_bitfield_width()
    return field._replace(first_bit=first, bit_count=count)


def is_same(one: Any, other: Any) -> bool:
    """Whether two of libclang's types, which may be from two units, are one but for `const`."""
    return _bare(one.get_canonical().spelling) == _bare(other.get_canonical().spelling)


def _number(plain: Any, typedefs: str) -> Field:
    kind, bits, spelling = _kind(plain), 8 * plain.get_size(), _bare(plain.spelling)
    if spelling in _FLOATS:
        return Field("", 0, _FLOATS[spelling])
    if kind == "BOOL":
        return Field("", 0, "uint8", choices=(0, 1))
    if kind in ("CHAR_S", "CHAR_U"):
        return Field("", 0, "int8", note="char")
    if kind not in (*_SIGNED, *_UNSIGNED):
        raise ValueError(f"crossrig cannot send a {spelling}")
    if kind == "USHORT" and (
        half := re.search("(bf|bfloat)16|half|(f|fp|float)16", typedefs, re.I)
    ):
        return Field("", 0, "bfloat16" if half[1] else "float16", note="bits", shown="uint16")
    varies = kind in ("LONG", "ULONG") and not re.search(r"int(_least|_fast)?64|intmax", typedefs)
    dtype = f"{'u' * (kind in _UNSIGNED)}int{bits}"
    return Field("", 0, dtype, note="long" if varies else "")
