"""What a trace's table says of a value's type, and of the instruction that computes it."""

import re

from crossrig.toolchain.rewriting import llvm_ir
from crossrig.toolchain.rewriting.llvm_ir import Instruction
from crossrig.toolchain.rewriting.sites import POINTER, VA_ARG

_VECTOR = re.compile(r"<\d+ x (i8|i16|i32|i64|half|float|double)>")
FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
LONG_DOUBLES = ("x86_fp80", "fp128", "ppc_fp128")
BINARY = {"add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr"}
BINARY |= {"and", "or", "xor", "fadd", "fsub", "fmul", "fdiv", "frem"}
_MOVES_BITS = {"shl", "lshr", "ashr", "and", "or"}
CASTS = {"trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"}
_FLAGS = "nuw|nsw|exact|disjoint|nneg|fast|nnan|ninf|nsz|arcp|contract|afn|reassoc|volatile|atomic"
_LEADING_FLAGS = re.compile(rf"(?:(?:{_FLAGS}) )*")
_TAKES_A_SIGN = re.compile(r"sext i32|sitofp|sdiv|srem|ashr|icmp s")
_ASKS_FOR_FEATURES = re.compile(r'\basm [a-z ]*"[^"]*(cpuid|xgetbv|mrs|stfle)')
PLACE_OF_AN_ARGUMENT = re.compile(r"%(va_?args?\.addr|argp\.cur)\d*")
"""As Clang names the address from which `va_arg` reads, under each ABI."""


def is_pointer(kind: str) -> bool:
    return kind.endswith("*") or kind == "ptr"


def bits_of(kind: str) -> int:
    if is_pointer(kind):
        return POINTER
    if kind[0] == "i" and int(kind[1:]) <= 64:
        return int(kind[1:])
    return 64 if kind in LONG_DOUBLES else FLOAT_BITS.get(kind, 0)


def type_notes(kind: str) -> list[str]:
    """`bytes N` is the size in memory of a value that is not recorded whole."""
    if kind in LONG_DOUBLES:
        return ["float", "long double", "bytes 10" if kind == "x86_fp80" else "bytes 16"]
    if kind in FLOAT_BITS:
        return ["float"]
    if is_a_plain_vector(kind):
        return ["vector", f"bytes {size_of(kind)}"]
    return [f"bytes {size_of(kind)}"] if bits_of(kind) == 0 and kind[0] in "<[{i" else []


def is_a_plain_vector(kind: str) -> bool:
    return bool(_VECTOR.fullmatch(kind)) and size_of(kind) % 8 == 0


def size_of(kind: str) -> int:
    """Of a vector, or of the array or pair as which an ABI passes a struct."""
    if repeated := re.fullmatch(r"[<[](\d+) x (.+)[]>]", kind):
        return int(repeated[1]) * size_of(repeated[2])
    if kind.startswith("{"):
        return sum(map(size_of, llvm_ir.split_list(kind[1:-1])))
    return 16 if kind == "i128" else 8 if is_pointer(kind) else bits_of(kind) // 8


def notes_on(instruction: Instruction) -> set[str]:
    """Those of one step of a computation."""
    opcode, rest, notes = instruction.opcode, instruction.rest, set()
    if instruction.result.startswith("%bf."):
        notes.add("bit-field")
    elif opcode in ("sext", "zext") and without_flags(rest).startswith("i8 "):
        notes.add(f"{opcode} byte")
    elif opcode in ("shl", "lshr", "ashr", "sdiv", "srem", "udiv", "urem"):
        notes.add("may be undefined")
    elif opcode in ("fptosi", "fptoui"):
        notes |= {"may be undefined", "float to integer"}
    elif opcode == "ptrtoint" and not instruction.result.startswith("%sub.ptr"):
        notes.add("address as number")
    elif opcode == "bitcast" and rest.endswith("*") and not re.search(r'\bi8\*|%"?union', rest):
        notes.add("pointer cast")
    elif opcode == "getelementptr":
        notes.add("byte offset" if re.match(r"(inbounds |nuw )*i8,", rest) else "offset")
    if instruction.result.startswith("%sub.ptr"):
        notes.add("pointer difference")
    if opcode == "phi" and PLACE_OF_AN_ARGUMENT.fullmatch(instruction.result):
        notes.add(VA_ARG)
    if opcode in BINARY:
        notes |= {"computed"} if opcode in _MOVES_BITS else {"computed", "arithmetic"}
    if _TAKES_A_SIGN.match(f"{opcode} {without_flags(rest)}"):
        notes.add("takes a sign")
    if opcode == "call" and _ASKS_FOR_FEATURES.search(rest):
        notes.add("CPU's features")
    if opcode in BINARY and " nsw " in instruction.text:
        notes |= {"may be undefined", "signed"}
    if opcode in CASTS and (kinds := re.fullmatch(r"(\w+) \S+ to (\w+)", without_flags(rest))):
        notes.add(f"from {kinds[1]} to {kinds[2]}")
    return notes


def without_flags(rest: str) -> str:
    flags = _LEADING_FLAGS.match(rest)
    assert flags
    return rest[flags.end() :]
