"""Adds calls of c/tracing/record.c to unoptimised LLVM code.

Without optimisation, each statement loads its inputs, computes, and ends in a store, a call, a
branch or a return. Only those ends are recorded. The computation between them is described once,
in a table of the function's sites: which earlier sites each value is computed from, and `notes` on
what is special about it. The table is a part of the program, which copies it into the trace.

The program goes on with the number that the recorder gives back, so an experiment can change one
value with no new build.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from crossrig.toolchain.rewriting import llvm_ir
from crossrig.toolchain.rewriting.declared_types import DeclaredTypes, is_field
from crossrig.toolchain.rewriting.llvm_ir import NAME, Block, DebugInfo, Instruction, IrFunction
from crossrig.toolchain.rewriting.notes import (
    BINARY,
    CASTS,
    FLOAT_BITS,
    LONG_DOUBLES,
    PLACE_OF_AN_ARGUMENT,
    bits_of,
    is_a_plain_vector,
    is_pointer,
    notes_on,
    size_of,
    type_notes,
    without_flags,
)
from crossrig.toolchain.rewriting.sites import POINTER, VA_ARG, SiteKind, TraceSite
from crossrig.toolchain.rewriting.used_macros import UsedMacros, without_macros

_DECLARATIONS = (
    "declare hidden i64 @crossrig_trace(i64, i64, i64, i64) nounwind",
    "declare hidden void @crossrig_trace_source(i64, i64, i64, i64) nounwind",
    "declare hidden i64 @crossrig_trace_enter(i64) nounwind",
)
_LARGE_PRIME = 1099511628211
_ORDERING = re.compile(r" (syncscope\(.*\) )?(unordered|monotonic|acquire|release|seq_cst)$")
_CALLEE = re.compile(rf"(?:^| )([@%]{NAME})\(|\)\(")
_RETURN_TYPE = re.compile(r"(?:^| )(?=void\b|ptr\b|i\d|half|b?float|double|\w*fp\d|[%{<[])")
_COPIES = re.compile(r"(llvm\.)?mem(cpy|move)(\..*)?")
_FILLS = re.compile(r"(llvm\.)?memset(\..*)?")
_ARRAY_OF_BYTES = re.compile(
    r'((?:alloca|constant|global) \[\d+ x i8\](?: c"[^"]*"| zeroinitializer)?), align [1248]\b'
)
"""GCC aligns these, and code that asks for a buffer's alignment must go the same way in a trace."""
_BIT_FIELD_READ = re.compile(r"%bf\.(load|lshr|ashr|shl|clear|cast)\d*")


class _Value(NamedTuple):
    """What is known of a value that is not recorded itself."""

    inputs: frozenset[int] = frozenset()
    notes: frozenset[str] = frozenset()
    name: str = ""
    """For an address: the variable, array or field."""


def _merged(values: Iterable[_Value]) -> _Value:
    every = list(values)
    if len(every) == 1:
        return every[0]
    inputs = frozenset[int]().union(*(value.inputs for value in every))
    return _Value(inputs, frozenset[str]().union(*(value.notes for value in every)))


class _FunctionTracer:
    def __init__(self, function: IrFunction, debug: DebugInfo, marks_scalars: bool) -> None:
        """`marks_scalars` is true if this Clang writes `noundef` on each number that is passed."""
        self._function, self._debug, self._marks_scalars = function, debug, marks_scalars
        self._returns_a_struct = False
        self._types = DeclaredTypes(function, debug)
        self._position = debug.position(function.debug)
        self._sites: list[TraceSite] = []
        self._lines: list[str] = []
        self._values: dict[str, _Value] = {}
        self._opening: dict[str, list[str]] = {}
        """By block, the lines to add at its start."""
        self._branches: dict[str, list[int]] = {}
        """The sites of the branches, by the block in which their paths meet."""
        self._joins: dict[str, int] = {}
        self._meeting_points = llvm_ir.meeting_points(function.blocks)
        self._temporaries = 0
        self._users: dict[str, Instruction] = {}
        for instruction in (each for block in function.blocks for each in block.instructions):
            self._users.update(dict.fromkeys(instruction.locals, instruction))

    def rewrite(self, table: str, opaque_pointers: bool, macros: UsedMacros) -> list[str]:
        self._site(SiteKind.ENTER, self._debug.fields(self._function.debug).get("name", ""))
        for number, text in enumerate(self._function.parameters):
            name, value = text.split()[-1], _Value(frozenset([-1 - number]))
            if "byval(" in text:
                value = value._replace(notes=frozenset(["hidden copy"]), name=name[1:])
            self._values[name] = value
        bodies = [self._body(block) for block in self._function.blocks]
        self._sites[0].notes.extend(macros.notes(self._sites))
        if "..." in (parameters := self._function.parameters):
            self._sites[0].notes.append(f"variadic after {len(parameters) - 1}")

        data = bytes(4) + self._table().encode() + bytes(1)
        kind = f"[{len(data)} x i8]"
        text = data.decode().replace("\\", "\\5C").replace('"', "\\22").replace("\0", "\\00")
        lines = [f'{table} = private global {kind} c"{text}", align 8', self._function.header]
        pointer = "ptr" if opaque_pointers else f"{kind}*"
        self._opening[self._function.blocks[0].label] = [
            f"  %cr.table = ptrtoint {pointer} {table} to i64",
            "  %cr.frame = call i64 @crossrig_trace_enter(i64 %cr.table)",
        ]
        for block, (first, rest) in zip(self._function.blocks, bodies, strict=True):
            lines += [f"{block.label}:"] if block.label else []
            lines += [*first, *self._opening.get(block.label, ()), *rest]
        return [*lines, "}"]

    def _table(self) -> str:
        files = {file: at for at, file in enumerate(dict.fromkeys(s.file for s in self._sites))}
        rows = [(site.kind, files[site.file], *site[2:]) for site in self._sites]
        return json.dumps([list(files), rows], separators=(",", ":"))

    def _body(self, block: Block) -> tuple[list[str], list[str]]:
        """The lines that must stay first in the block, and the others."""
        first: list[str] = []
        self._lines = []
        for instruction in block.instructions:
            if instruction.debug and (position := self._debug.position(instruction.debug))[1]:
                self._position = position
            if instruction.opcode in ("phi", "landingpad"):
                first.append(instruction.text)
                self._compute(instruction, self._branches.get(block.label, ()))
            else:
                self._add(instruction, block)
        return first, self._lines

    def _add(self, instruction: Instruction, block: Block) -> None:
        opcode, rest = instruction.opcode, instruction.rest
        self._types.follow(instruction)
        if opcode in ("call", "invoke") and not re.search(r'\basm [a-z ]*"', rest):
            self._call(instruction, block)
        elif opcode == "load":
            self._load(instruction)
        elif opcode == "store":
            self._store(instruction)
        elif opcode == "switch" or (opcode == "br" and rest.startswith("i1 ")):
            self._branch(instruction, block)
        elif opcode == "indirectbr":
            self._computed_goto(instruction, block)
        elif opcode == "ret" and not any("musttail" in i.text for i in block.instructions[-3:]):
            site = self._with_recorded_operand(SiteKind.RETURN, instruction, rest)
            if self._returns_a_struct:
                self._mark_as_struct(site)
        else:
            self._lines.append(instruction.text)
            self._compute(instruction)

    def _known(self, value: str) -> _Value:
        named = re.search(rf"@({NAME})", value)
        return self._values.get(value, _Value(name=named[1].rpartition(".")[2] if named else ""))

    def _compute(self, instruction: Instruction, branches: Iterable[int] = ()) -> None:
        result, opcode = instruction.result, instruction.opcode
        if not result:
            return
        if opcode == "alloca":
            name = result[1:].removesuffix(".addr")
            self._returns_a_struct |= name == "retval" and instruction.rest.startswith("%")
            self._values[result] = _Value(notes=frozenset(["local"]), name=name)
            return
        used = [self._values[name] for name in instruction.locals if name in self._values]
        value = _merged([*used, _Value(frozenset(branches), frozenset(notes_on(instruction)))])
        if opcode == "getelementptr":
            base = self._known(llvm_ir.operand(llvm_ir.split_list(instruction.rest)[1])[1]).name
            value = value._replace(name=result[1:] if is_field(instruction) else base)
        elif opcode == "bitcast" and used:
            value = value._replace(name=used[0].name)
        self._values[result] = value
        if (opcode in BINARY or opcode in CASTS) and self._deserves_a_site(instruction):
            rest = without_flags(instruction.rest)
            kind = rest.rpartition(" to ")[2] if opcode in CASTS else llvm_ir.split_type(rest)[0]
            site = self._site_of_value(SiteKind.VALUE, "", kind, result)
            self._record_result(site, kind, result)
            self._stand_for(result, site)

    def _deserves_a_site(self, instruction: Instruction) -> bool:
        """True at the end of a bit-field's read, of a pointer difference, and of a line."""
        user = self._users.get(instruction.result)
        if user is None or not user.debug:
            return False
        if instruction.result.startswith("%sub.ptr"):
            return not user.result.startswith("%sub.ptr")
        if _BIT_FIELD_READ.fullmatch(instruction.result):
            return not user.result.startswith("%bf.") and user.opcode != "store"
        return self._debug.position(user.debug)[1] not in (0, self._position[1])

    def _stand_for(self, result: str, site: int, name: str = "") -> None:
        self._values[result] = _Value(frozenset([site]), name=name)

    def _load(self, instruction: Instruction) -> None:
        kind, place, *_ = llvm_ir.split_list(without_flags(instruction.rest))
        address = llvm_ir.operand(_ORDERING.sub("", place))
        notes = notes_on(instruction) | self._types.notes(address[1]) & {"union"}
        if kind == "i8":
            notes |= self._types.notes(address[1]) & {"typed"}
            notes |= self._types.declaration_of_char(address[1])
        notes |= self._types.misnamed_type(address[1])
        notes |= self._notes_on_pointer(kind, instruction.result)
        site = self._access(SiteKind.LOAD, (kind, instruction.result), address, notes)
        number = self._as_number(*address)
        self._lines.append(instruction.text)
        self._record_result(site, kind, instruction.result, number)
        self._stand_for(instruction.result, site, self._sites[site].name)
        if PLACE_OF_AN_ARGUMENT.fullmatch(instruction.result):
            self._values[instruction.result] = _Value(notes=frozenset([VA_ARG]))

    def _store(self, instruction: Instruction) -> None:
        value, place, *_ = llvm_ir.split_list(without_flags(instruction.rest))
        address = llvm_ir.operand(_ORDERING.sub("", place))
        self._lines.append(instruction.text)
        stored = llvm_ir.operand(value)
        notes = self._notes_on_pointer(*stored)
        if bits_of(stored[0]) > 8:
            notes |= self._types.notes(address[1]) & {"union"}
            notes |= self._types.misnamed_type(address[1])
        site = self._access(SiteKind.STORE, stored, address, notes)
        self._record(site, self._as_number(*stored), self._as_number(*address))

    def _notes_on_pointer(self, kind: str, value: str) -> set[str]:
        pointed_to = self._types.notes(value) if is_pointer(kind) else set()
        return {"typed", "to numbers"} if pointed_to == {"typed"} else pointed_to & {"typed"}

    def _access(
        self, kind: SiteKind, value: tuple[str, str], address: tuple[str, str], notes: set[str]
    ) -> int:
        place = self._known(address[1])
        if VA_ARG in place.notes and kind == SiteKind.LOAD:
            place = _Value(name=VA_ARG)
        computed = self._known(value[1]) if kind == SiteKind.STORE else _Value()
        notes |= place.notes & {"local", "hidden copy", "pointer cast"} | computed.notes - {"local"}
        if self._types.is_cast(address[1], bits_of(value[0]), value[0] in FLOAT_BITS):
            notes.add("pointer cast")
        return self._site(kind, place.name, value[0], computed.inputs, place.inputs, notes)

    def _branch(self, instruction: Instruction, block: Block) -> None:
        condition = llvm_ir.split_list(instruction.rest)[0]
        self._add_join(self._with_recorded_operand(SiteKind.BRANCH, instruction, condition), block)

    def _computed_goto(self, instruction: Instruction, block: Block) -> None:
        """An address means nothing to another run, so the number of the label is recorded."""
        kind, address = llvm_ir.operand(llvm_ir.split_list(instruction.rest)[0])
        way = "0"
        for number, label in enumerate(block.successors):
            place = f"blockaddress({self._function.name}, %{label})"
            is_taken = self._temporary()
            self._lines.append(f"  {is_taken} = icmp eq {kind} {address}, {place}")
            choice = f"select i1 {is_taken}, i64 {number}, i64 {way}"
            way = self._temporary()
            self._lines.append(f"  {way} = {choice}")
        inputs = self._known(address).inputs
        site = self._site(SiteKind.BRANCH, "", "i32", inputs, notes=["cannot be forced"])
        self._record(site, way)
        self._lines.append(instruction.text)
        self._add_join(site, block)

    def _add_join(self, site: int, block: Block) -> None:
        if point := self._meeting_points.get(block.label):
            if point not in self._joins:
                self._joins[point] = self._site(SiteKind.JOIN, "")
                self._opening.setdefault(point, []).append(self._recording(self._joins[point]))
            self._sites[site] = self._sites[site]._replace(join=self._joins[point])
            self._branches.setdefault(point, []).append(site)

    def _call(self, instruction: Instruction, block: Block) -> None:
        rest = instruction.rest
        found = _CALLEE.search(rest)
        assert found, rest
        callee = found[1][1:].strip('"') if found[1] and found[1][0] == "@" else ""
        is_intrinsic = callee.startswith("llvm.")
        is_copy, is_fill = _COPIES.fullmatch(callee), _FILLS.fullmatch(callee)
        if (is_intrinsic and not (is_copy or is_fill)) or "musttail" in instruction.text:
            self._lines.append(instruction.text)
            self._compute(instruction)
            return
        start, end = found.end(), llvm_ir.closing(rest, found.end() - 1)
        texts = llvm_ir.split_list(rest[start:end])
        if (is_copy or is_fill) and instruction.opcode == "call":
            self._lines.append(instruction.text)
            to, source, size = map(llvm_ir.operand, texts[:3])
            self._move(SiteKind.COPY if is_copy else SiteKind.FILL, to, source, size)
            return

        given = [
            self._recorded_operand(SiteKind.ARGUMENT, f"{number + 1} of {len(texts)}", text)
            for number, text in enumerate(texts)
        ]
        sites, pointer = [site for site, _ in given], self._known(found[1] or "").inputs
        for site, text in zip(sites, texts, strict=True):
            if self._marks_scalars and "noundef" not in text:
                self._mark_as_struct(site)
        self._record(self._site(SiteKind.CALL, callee, inputs=sites, address_inputs=pointer))
        arguments = ", ".join(text for _, text in given)
        self._lines.append(instruction.text.replace(rest[:end], rest[:start] + arguments, 1))
        self._result(instruction, callee, block)

    def _mark_as_struct(self, site: int) -> None:
        """An ABI passes a small struct as one number, whose value means nothing in the source."""
        loads = [each for each in self._sites[site].inputs if each >= 0]
        for each in (site, *loads):
            if each == site or self._sites[each].kind == SiteKind.LOAD:
                self._sites[each].notes.append("whole struct")

    def _result(self, call: Instruction, callee: str, block: Block) -> None:
        kind = _return_type(call.rest) if call.result else "void"
        if call.opcode == "call":
            site = self._site(SiteKind.RESULT, callee, kind)
            self._record_result(site, kind, call.result)
        else:  # An invoke ends its block, so its result is known only in the next one.
            own_lines = self._lines
            self._lines = self._opening.setdefault(block.successors[0], [])
            site = self._site(SiteKind.RESULT, callee, kind, notes=["cannot be forced"])
            self._record(site, self._as_number(kind, call.result))
            self._lines = own_lines
        self._stand_for(call.result, site)

    def _move(
        self, kind: SiteKind, to: tuple[str, str], source: tuple[str, str], size: tuple[str, str]
    ) -> None:
        length, place, given = self._as_number(*size), self._known(to[1]), self._known(source[1])
        inputs = self._known(size[1]).inputs
        if kind == SiteKind.COPY:
            notes = given.notes & {"local", "hidden copy"} | self._types.notes(source[1])
            site = self._site(SiteKind.SOURCE, given.name, address_inputs=given.inputs, notes=notes)
            arguments = _recorders_arguments(site, length, self._as_number(*source))
            self._lines.append(f"  call void @crossrig_trace_source({arguments})")
        else:
            inputs |= given.inputs
        notes = place.notes & {"local"} | self._types.notes(to[1])
        site = self._site(kind, place.name, "i64", inputs, place.inputs, notes)
        self._record(site, length, self._as_number(*to))

    def _site(
        self,
        kind: SiteKind,
        name: str,
        value_type: str = "void",
        inputs: Iterable[int] = (),
        address_inputs: Iterable[int] = (),
        notes: Collection[str] = (),
    ) -> int:
        if "bit-field" in notes:
            notes = {*notes, *self._types.declaration_of_bit_field(*self._position)}
        given = sorted(inputs), sorted(address_inputs), sorted([*notes, *type_notes(value_type)])
        self._sites.append(TraceSite(int(kind), *self._position, name, bits_of(value_type), *given))
        return len(self._sites) - 1

    def _site_of_value(self, kind: SiteKind, name: str, value_type: str, value: str) -> int:
        known = self._known(value)
        notes = known.notes - {"local"} | self._notes_on_pointer(value_type, value)
        return self._site(kind, name, value_type, known.inputs, notes=notes)

    def _recorded_operand(self, kind: SiteKind, name: str, text: str) -> tuple[int, str]:
        """Gives the site of such an operand as `i32 %count`, and the text to use in its place."""
        value_type, value = llvm_ir.operand(text)
        site = self._site_of_value(kind, name, value_type, value)
        self._record(site, self._as_number(value_type, value))
        if not _is_recorded_whole(value_type):
            return site, text
        conversion = self._from_recorder(value_type)
        self._lines.append(f"  {self._temporary()} = {conversion}")
        return site, text.removesuffix(value) + self._last_temporary

    def _with_recorded_operand(self, kind: SiteKind, instruction: Instruction, text: str) -> int:
        site, replacement = self._recorded_operand(kind, "", text)
        self._lines.append(instruction.text.replace(text, replacement, 1))
        return site

    def _record_result(self, site: int, kind: str, result: str, address: str = "0") -> None:
        """For the instruction that was added last. Its users get what the recorder gives back."""
        if not _is_recorded_whole(kind):
            self._record(site, self._as_number(kind, result), address)
            return
        own = self._temporary()
        self._lines[-1] = self._lines[-1].replace(result, own, 1)
        self._record(site, self._as_number(kind, own), address)
        conversion = self._from_recorder(kind)
        self._lines.append(f"  {result} = {conversion}")

    def _from_recorder(self, kind: str) -> str:
        """The instruction that turns the answer to the last recording into a value of that type."""
        answer, bits = self._last_temporary, bits_of(kind)
        if bits < 64:
            answer = self._converted("trunc", "i64", answer, f"i{bits}")
        return f"bitcast i{bits} {answer} to {kind}"

    def _record(self, site: int, value: str = "0", address: str = "0") -> None:
        self._lines.append(self._recording(site, value, address))

    def _recording(self, site: int, value: str = "0", address: str = "0") -> str:
        arguments = _recorders_arguments(site, value, address)
        return f"  {self._temporary()} = call i64 @crossrig_trace({arguments})"

    def _as_number(self, kind: str, value: str) -> str:
        """Adds the instructions that give a value's bits as an i64."""
        bits = bits_of(kind)
        if bits == 0:
            return self._digest(kind, value) if is_a_plain_vector(kind) else "0"
        if bits == POINTER:
            return self._converted("ptrtoint", kind, value, "i64")
        if kind in LONG_DOUBLES:
            kind, value = "double", self._converted("fptrunc", kind, value, "double")
        if kind in FLOAT_BITS:
            kind, value = f"i{bits}", self._converted("bitcast", kind, value, f"i{bits}")
        return value if bits == 64 else self._converted("zext", kind, value, "i64")

    def _digest(self, kind: str, value: str) -> str:
        """One number that tells two vectors apart, on CPUs of the same byte order."""
        count = size_of(kind) // 8
        words = f"<{count} x i64>"
        vector, digest = self._converted("bitcast", kind, value, words), "0"
        for lane in range(count):
            word, scaled = self._temporary(), self._temporary()
            self._lines.append(f"  {word} = extractelement {words} {vector}, i32 {lane}")
            self._lines.append(f"  {scaled} = mul i64 {digest}, {_LARGE_PRIME}")
            digest = self._temporary()
            self._lines.append(f"  {digest} = add i64 {scaled}, {word}")
        return digest

    def _converted(self, opcode: str, kind: str, value: str, to: str) -> str:
        self._lines.append(f"  {self._temporary()} = {opcode} {kind} {value} to {to}")
        return self._last_temporary

    def _temporary(self) -> str:
        self._temporaries += 1
        return self._last_temporary

    @property
    def _last_temporary(self) -> str:
        return f"%cr.{self._temporaries}"


def _is_recorded_whole(kind: str) -> bool:
    return bits_of(kind) > 0 and kind not in LONG_DOUBLES


def _recorders_arguments(site: int, value: str, address: str) -> str:
    return f"i64 {site}, i64 %cr.frame, i64 {value}, i64 {address}"


def _return_type(call: str) -> str:
    """`call` is the text after the opcode. A variadic call has the whole function's type."""
    call = re.sub(r"\brange\([^)]*\) ", "", call)
    start = _RETURN_TYPE.search(call)
    assert start, call
    kind = llvm_ir.split_type(call[start.end() :])[0]
    if kind.endswith(")"):
        openings = (found.end() - 1 for found in re.finditer(r" \(", kind))
        last = next(at for at in openings if llvm_ir.closing(kind, at) == len(kind) - 1)
        return kind[: last - 1]
    return kind


def instrument(text: str) -> str:
    """A function with no debug information, such as a vector intrinsic, stays as it is."""
    lines = _ARRAY_OF_BYTES.sub(r"\1, align 16", without_macros(text)).split("\n")
    debug, opaque_pointers = DebugInfo(lines), bool(re.search(r"= alloca ptr\b|[ (]ptr %", text))
    marks_scalars, macros = " noundef " in text, UsedMacros(lines, debug)
    rewritten: list[str] = []
    for number, item in enumerate(llvm_ir.parse(lines)):
        if isinstance(item, str):
            rewritten.append(item)
        elif item.debug and not _is_naked(item):
            tracer = _FunctionTracer(item, debug, marks_scalars)
            rewritten += tracer.rewrite(f"@crossrig.sites.{number}", opaque_pointers, macros)
        else:
            rewritten += _unchanged(item)
    return "\n".join([*rewritten, *_DECLARATIONS, ""])


def _is_naked(function: IrFunction) -> bool:
    """Such a function is all assembly, and has no frame in which to make a call."""
    opcodes = [each.opcode for block in function.blocks for each in block.instructions]
    return opcodes == ["call", "unreachable"] and " asm " in function.blocks[0].instructions[0].text


def _unchanged(function: IrFunction) -> Sequence[str]:
    lines = [function.header]
    for block in function.blocks:
        lines += [f"{block.label}:"] if block.label else []
        lines += [instruction.text for instruction in block.instructions]
    return [*lines, "}"]
