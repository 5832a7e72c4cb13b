"""Tells the preprocessor's conditions that depend on the CPU from those that do not.

A branch that no build takes may be for a CPU that crossrig has no compiler for. Or it may be for
Windows, or turned off by a flag, and then no CPU would take it. Evaluating the condition with every
fact of the CPU left open tells the two apart.
"""

import re
from collections.abc import Callable, Iterable

from crossrig.reach.outline import identifiers

_ARCHITECTURES = (
    "x86_64|amd64|i[3-6]86|aarch64|arm64|arm|thumb2?|powerpc(64)?(le)?|ppc(64)?(le)?|s390x?|zarch"
    "|mips(64|el|eb)?|sparc(64|v9|_v9)?|alpha|hppa|ia64|m68k|sh|e2k|xtensa|hexagon|wasm(32|64)?"
    "|AARCH64E[BL]|ARME[BL]|THUMBE[BL]|MIPSE[BL]"
)
_FEATURES = (
    r"S?SSE\w*|AVX\w*|AMX\w*|APX_F|MMX|FMA4?|F16C|BMI2?|LZCNT|POPCNT|PCLMUL|VPCLMULQDQ|V?AES|SHA"
    "|GFNI|ADX|XOP|MOVBE|CRC32|RDRND|ALTIVEC|VSX|VEC|VXE?2?|MMA|CRYPTO|POWER[0-9]+_VECTOR|ARCH"
    "|VFP_FP|SOFTFP"
)
_LAYOUT = (
    r"(BYTE|FLOAT_WORD)_ORDER|(BIG|LITTLE)_ENDIAN|WORDSIZE|I?LP(32|64)|CHAR_UNSIGNED|CHAR_MIN"
    r"|SIZEOF_(POINTER|LONG|SIZE_T|PTRDIFF_T|INT128|LONG_DOUBLE)|U?(INTPTR|LONG)_MAX|SIZE_MAX"
    r"|PTRDIFF_MAX|LONG_BIT|(U?INTPTR|SIZE|LONG|POINTER)_WIDTH|FLT_EVAL_METHOD|FP_FAST_FMAF?"
    r"|LDBL_MANT_DIG"
)
_OF_THE_CPU = re.compile(
    rf"__(?i:{_ARCHITECTURES})(__)?|__({_FEATURES})__|_{{0,2}}({_LAYOUT})_{{0,2}}"
    r"|__(ARM_|riscv|loongarch|mips_|wasm_)\w*|_ARCH_(PWR|PPC)\w*|_MIPSE[BL]|_CALL_ELF"
)
_TOKEN = re.compile(r"&&|\|\||!=|\w+|\S")

Truth = bool | None
"""None if it depends on the CPU, or cannot be told."""


def is_of_the_cpu(macro: str) -> bool:
    """True for the compiler's and the C library's macros, not for the user's own."""
    return _OF_THE_CPU.fullmatch(macro) is not None


def any_of_the_cpu(macros: Iterable[str]) -> bool:
    return any(map(is_of_the_cpu, macros))


def negated(truth: Truth) -> Truth:
    return None if truth is None else not truth


def all_hold(truths: Iterable[Truth]) -> Truth:
    found = set(truths)
    return False if False in found else None if None in found else True


def truth_of(condition: str, is_defined: Callable[[str], Truth]) -> Truth:
    return _truth(_TOKEN.findall(condition), is_defined)


def _split(tokens: list[str], operator: str) -> list[list[str]]:
    """At each `operator` outside parentheses."""
    parts: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if token == operator and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _is_one_term(tokens: list[str]) -> bool:
    return all(len(_split(tokens, operator)) == 1 for operator in ("!=", *"<>=+-*/%&|^"))


def _truth(tokens: list[str], is_defined: Callable[[str], Truth]) -> Truth:
    if len(_split(tokens, "?")) > 1:
        return None
    if len(choices := _split(tokens, "||")) > 1:
        return negated(all_hold(negated(_truth(each, is_defined)) for each in choices))
    if len(needs := _split(tokens, "&&")) > 1:
        return all_hold(_truth(each, is_defined) for each in needs)
    if not tokens:
        return None
    if not _is_one_term(tokens):
        return _comparison(tokens, is_defined)
    first, *rest = tokens
    if first == "!":
        return negated(_truth(rest, is_defined))
    if first == "(":
        return _truth(rest[:-1], is_defined)
    if first == "defined":
        return all_hold(map(is_defined, identifiers(" ".join(rest))))
    if first.isdecimal():
        return bool(int(first))
    return False if not rest and is_defined(first) is False else None


def _comparison(tokens: list[str], is_defined: Callable[[str], Truth]) -> Truth:
    """Only the likes of `_MSC_VER >= 1900` are known, where the macro is not defined."""
    found = re.fullmatch(r"([A-Za-z_]\w*)(>|>=|==)[1-9]\w*", "".join(tokens))
    return False if found and is_defined(found[1]) is False else None
