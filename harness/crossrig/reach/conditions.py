"""Tells the preprocessor's conditions that depend on the CPU from those that do not.

A branch that no build takes may be for a CPU that crossrig has no compiler for. Or it may be for
Windows, or turned off by a flag, and then no CPU would take it. Evaluating the condition with every
fact of the CPU left open tells the two apart.
"""

import operator
import re
from collections.abc import Iterable
from typing import Protocol

from crossrig.reach.outline import identifiers
from crossrig_devices.targets import TARGETS

_OTHER_ARCHITECTURES = (
    "i486|arm|thumb2?|s390|zarch|mips64|mipsel|sparc(64|v9|_v9)?|alpha|hppa|ia64|m68k|sh|e2k|xtensa"
    "|hexagon|wasm(32|64)?|AARCH64E[BL]|ARME[BL]|THUMBE[BL]"
)
_ARCHITECTURES = "|".join(
    [*(name for row in TARGETS.values() for name in (row.name, *row.aliases)), _OTHER_ARCHITECTURES]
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
    r"|LDBL_MANT_DIG|WORDS_BIGENDIAN"
)
_OF_THE_CPU = re.compile(
    rf"__(?i:{_ARCHITECTURES})(__)?|__({_FEATURES})__|_{{0,2}}({_LAYOUT})_{{0,2}}"
    r"|__(ARM_|riscv|loongarch|mips_|wasm_)\w*|_ARCH_(PWR|PPC)\w*|_MIPSE[BL]|_CALL_ELF"
)
_SWITCH = re.compile(
    r"(?!\w*(NO|NOT|DISABLED?)_)(\w+_)?(HAVE|HAS|USE|ENABLE|WITH)_(\w+_)?"
    r"(?P<feature>AVX|S?SSE\d|NEON|SVE|ALTIVEC|VSX|RVV)\w*"
)
"""A macro by which a project's build turns on the code for a feature."""
_TOKEN = re.compile(r"&&|\|\||!=|\w+|\S")
_COMPARISONS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip

Truth = bool | None
"""None if it depends on the CPU, or cannot be told."""


class Macros(Protocol):
    def is_defined(self, macro: str) -> Truth: ...

    def values(self, macro: str) -> set[int] | None:
        """All that it may stand for on any CPU, if those are plain numbers."""


def is_always_defined(macro: str) -> bool:
    return re.fullmatch(r"__(BYTE_ORDER|SIZEOF_(POINTER|LONG|SIZE_T))__", macro) is not None


def is_of_the_cpu(macro: str) -> bool:
    """True for the compiler's and the C library's macros, and for switches such as HAVE_AVX2."""
    return bool(_OF_THE_CPU.fullmatch(macro) or _SWITCH.fullmatch(macro))


def switches_in(condition: str) -> dict[str, str]:
    """Each macro such as HAVE_AVX2, with the start of its feature's name in lower case."""
    matches = map(_SWITCH.fullmatch, sorted(identifiers(condition)))
    return {match[0]: match["feature"].lower() for match in matches if match}


def any_of_the_cpu(macros: Iterable[str]) -> bool:
    return any(map(is_of_the_cpu, macros))


def is_about_layout(condition: str) -> bool:
    """True if it asks for the byte order or a type's width, and not for instructions."""
    return re.search(_LAYOUT, condition) is not None


def negated(truth: Truth) -> Truth:
    return None if truth is None else not truth


def all_hold(truths: Iterable[Truth]) -> Truth:
    found = set(truths)
    return False if False in found else None if None in found else True


def truth_of(condition: str, macros: Macros) -> Truth:
    return _truth(_TOKEN.findall(condition), macros)


def _split(tokens: list[str], sign: str) -> list[list[str]]:
    """At each `sign` outside parentheses."""
    parts: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if token == sign and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _is_one_term(tokens: list[str]) -> bool:
    return all(len(_split(tokens, sign)) == 1 for sign in ("!=", *"<>=+-*/%&|^"))


def _truth(tokens: list[str], macros: Macros) -> Truth:
    if len(_split(tokens, "?")) > 1:
        return None
    if len(choices := _split(tokens, "||")) > 1:
        return negated(all_hold(negated(_truth(each, macros)) for each in choices))
    if len(needs := _split(tokens, "&&")) > 1:
        return all_hold(_truth(each, macros) for each in needs)
    if not tokens:
        return None
    if not _is_one_term(tokens):
        return _comparison(tokens, macros)
    first, *rest = tokens
    if first == "!":
        return negated(_truth(rest, macros))
    if first == "(":
        return _truth(rest[:-1], macros)
    if first == "defined":
        return all_hold(map(macros.is_defined, identifiers(" ".join(rest))))
    if first.isdecimal():
        return bool(int(first))
    return False if not rest and macros.values(first) == {0} else None


def _comparison(tokens: list[str], macros: Macros) -> Truth:
    """Only that of a macro with a number is known, as in `_MSC_VER >= 1900`."""
    found = re.fullmatch(r"([A-Za-z_]\w*)([<>]=?|[=!]=)(0|[1-9][0-9]*)[uUlL]*", "".join(tokens))
    if not found or not (values := macros.values(found[1])):
        return None
    truths = {_COMPARISONS[found[2]](value, int(found[3])) for value in values}
    return truths.pop() if len(truths) == 1 else None
