"""What the source declares each pointer of a function to lead to.

From Clang 15 on, a pointer in LLVM code has no type, and a cast leaves no instruction. So the types
are read from the debug information, which is the same for every version.
"""

import functools
import re

from crossrig.toolchain.rewriting import llvm_ir
from crossrig.toolchain.rewriting.llvm_ir import NAME, DebugInfo, Instruction, IrFunction
from crossrig.toolchain.rewriting.sites import lines_of

_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
_NOTES_BY_TAG = {
    "DW_TAG_structure_type": {"typed", "struct"},
    "DW_TAG_class_type": {"typed", "struct"},
    "DW_TAG_union_type": {"typed", "struct", "union"},
}
_OF_BYTES = re.compile(r"(\[\d+ x )*i8\b")
_NAME_OF_A_NUMBER = re.compile(r"(?i)int|[is]_?8|signed|s_?(byte|char)")
_NAME_WITH_A_WIDTH = re.compile(r"(?i)^(?!.*(?:fast|least))\D*(16|32|64)(?:_?t|bits?)?$")


def is_field(instruction: Instruction) -> bool:
    """For a getelementptr. Clang then names its result after the field."""
    is_of_a_struct = re.match(r'(inbounds |nuw )*%"?(struct|class)', instruction.rest)
    return bool(is_of_a_struct) and not re.match(r"%(array|add\.|incdec|\d)", instruction.result)


class DeclaredTypes:
    def __init__(self, function: IrFunction, debug: DebugInfo) -> None:
        self._debug = debug
        self._types = functools.cache(self._chain_of_types)
        self._nodes = dict(function.variables)
        """For an address, the variable, field or type that lies there."""
        self._undeclared: dict[str, set[str]] = {}
        """The notes on an address that only the LLVM code describes, such as a temporary's."""
        for text in function.parameters:
            if "sret(" in text or "byval(" in text:
                self._undeclared[text.split()[-1]] = {"typed", "struct"}

    def follow(self, instruction: Instruction) -> None:
        result, opcode, rest = instruction.result, instruction.opcode, instruction.rest
        if opcode == "alloca" and not _OF_BYTES.match(rest):
            self._undeclared[result] = {"typed", "struct"} if rest[0] in "%{" else {"typed"}
        elif opcode == "load":
            address = llvm_ir.operand(llvm_ir.split_list(rest)[1])[1]
            pointer = self._debug.fields(self._types(self._node(address))[-1])
            if pointer.get("tag") in _POINTERS:
                self._nodes[result] = pointer["baseType"]
        elif opcode == "bitcast":
            source = llvm_ir.operand(rest.rpartition(" to ")[0])[1]
            self._nodes[result] = self._node(source)
            self._undeclared[result] = self._undeclared.get(source, set())
        elif opcode == "getelementptr":
            kind, base, *_ = llvm_ir.split_list(re.sub(r"^(inbounds |nuw )*", "", rest))
            whole = self._node(llvm_ir.operand(base)[1])
            if is_field(instruction):
                self._nodes[result] = self._debug.field_named(result[1:], self._types(whole)[-1])
                return
            self._nodes[result] = self._element_of(whole)
            if not _OF_BYTES.match(kind):
                self._undeclared[result] = {"typed"}

    def notes(self, pointer: str) -> set[str]:
        """`typed` says that it leads to numbers or structs, and not to mere bytes."""
        fields = self._debug.fields(self._types(self._node(pointer))[-1])
        if notes := _NOTES_BY_TAG.get(fields.get("tag", "")):
            return set(notes)
        if fields.get("size", "8") != "8":
            return {"typed"}
        return set(self._undeclared.get(pointer, ()))

    def is_cast(self, address: str, bits: int, is_float: bool) -> bool:
        """True if such a number is accessed where another kind is declared to lie."""
        types = [self._debug.fields(each) for each in self._types(self._node(address))]
        declared = types[-1]
        if bits <= 8 or types[0].get("tag") == "DW_TAG_member":  # A bit-field has a wider unit.
            return False
        if declared.get("size") not in ("16", "32", "64") or "encoding" not in declared:
            return False
        return (int(declared["size"]), declared["encoding"] == "DW_ATE_float") != (bits, is_float)

    def declaration_of_char(self, address: str) -> set[str]:
        """A note on where the plain `char` at an address has that type from.

        That is a typedef such as `int8`, or else a variable, a field or a table of constants.
        """
        node, fields = self._node(address), self._debug.fields
        types = self._types(node)
        if fields(types[-1]).get("name") == "unsigned char":
            return {"unsigned char"}
        if fields(types[-1]).get("name") != "char":
            return set()
        typedefs = [each for each in types if fields(each).get("tag") == "DW_TAG_typedef"]
        if any(_NAME_OF_A_NUMBER.search(fields(each)["name"]) for each in typedefs):
            return {self._place_note("typedef", typedefs[-1])}
        is_array = any(fields(each).get("tag") == "DW_TAG_array_type" for each in types)
        if is_array and fields(node).get("tag") == "DW_TAG_member":
            return {self._place_note("table", node), self._place_note("field", node)}
        if "type" in fields(node) or fields(node).get("tag") == "DW_TAG_member":
            return {self._place_note("table" if is_array else "declared", node)}
        return set()

    def misnamed_type(self, address: str) -> set[str]:
        """A note on such a typedef as `uint32` at an address, if it has another number of bits."""
        types, fields = self._types(self._node(address)), self._debug.fields
        if "encoding" not in fields(types[-1]):
            return set()
        for node in reversed(types):
            is_typedef = fields(node).get("tag") == "DW_TAG_typedef"
            stated = _NAME_WITH_A_WIDTH.search(fields(node)["name"]) if is_typedef else None
            if stated and stated[1] != fields(types[-1]).get("size"):
                return {self._place_note("misnamed", node)}
        return set()

    def declaration_of_bit_field(self, file: str, line: int, column: int) -> set[str]:
        """LLVM code does not name it. A read has its position, and a write that of the `=`."""
        text = "".join(lines_of(file)[line - 1 : line])
        names = [found[0] for found in re.finditer(r"\w+", text) if found.start() < column]
        nodes = self._debug.bit_fields_named(names[-1]) if names else []
        return {self._place_note("bit-field", nodes[0])} if len(nodes) == 1 else set()

    def _place_note(self, word: str, node: str) -> str:
        file, line, _ = self._debug.position(node)
        return f"{word} at {file}:{line}"

    def _node(self, address: str) -> str:
        if named := re.search(rf"@({NAME})", address):
            return self._debug.global_named(named[1])
        return self._nodes.get(address, "")

    def _element_of(self, node: str) -> str:
        """An array stands for its elements. Any other variable is only where the bytes start."""
        types = self._types(node)
        is_array = any(self._debug.fields(t).get("tag") == "DW_TAG_array_type" for t in types)
        return node if is_array else self._debug.fields(node).get("type", node)

    def _chain_of_types(self, node: str) -> list[str]:
        """The node, and those that it leads to through typedefs, qualifiers and arrays."""
        chain = [node]
        while True:
            fields = self._debug.fields(chain[-1])
            following = fields.get("type") or fields.get("baseType")
            if not following or fields.get("tag") in _POINTERS:
                return chain
            chain.append(following)
