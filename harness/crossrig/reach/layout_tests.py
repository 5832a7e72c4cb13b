"""Finds where C code, and not the preprocessor, asks for the word size or the byte order."""

import re
from collections.abc import Iterator

_WORD = (
    r"\bsizeof\s*\(\s*([\w\s]+\*+|(std\s*::\s*)?(s?size_t|u?intptr_t|ptrdiff_t)"
    r"|((un)?signed\s+)?long(\s+unsigned)?(\s+int)?)\s*\)"
)
_BYTES = r"\b([48][uUlL]*\b|sizeof\s*\(\s*(u?int(32|64)_t|(unsigned\s+)?(int|long\s+long))\s*\))"
_LONGEST = r"\b0x7f{7}(f{8})?L\b"
"""LONG_MAX, as GCC's preprocessor gives it."""
_COMPARED = r"[\s)]*([=!]=|(?<![<>-])[<>]=?)[\s(]*"
_ALONE = r"(?!\s*[*/+-])"
_WORD_SIZE = re.compile(
    rf"{_WORD}{_COMPARED}{_BYTES}{_ALONE}|(?<=[(&|=])\s*{_BYTES}{_COMPARED}{_WORD}{_ALONE}"
    rf"|({_WORD}\s*\*\s*8|\b8\s*\*\s*{_WORD}){_COMPARED}(32|64)\b"
    rf"|\bswitch\s*\(\s*{_WORD}\s*\)"
    rf"|{_LONGEST}{_COMPARED}0x7f{{7}}\b"
)
_PROBE = r"(1|0[xX]0*(1|100|102(0304(05060708)?)?|4030201|1234(5678)?|11223344))[uUlL]*\b(?!\.)"
"""The constants that are stored only to see which of their bytes comes first."""
_BYTE = r"\b(char|u?int8_t|u8|byte)\b"
_SWAP = r"(hton[sl]|ntoh[sl]|__bswap_\d\d|__uint\d\d_identity)"
_BYTE_ORDER = re.compile(
    r"\b(1234|4321)[\s)]*[=!]=[\s(]*(1234|4321)\b"
    r"|\bendian\s*::\s*native\b"
    rf"|\b{_SWAP}\s*\(\s*(?P<number>\d\w*)[\s)]*[=!]=\s*(?P=number)\b"
    rf"|\bunion\b[\w\s]*\{{[^{{}}]*{_BYTE}[^{{}}]*\}}\s*(?P<name>\w+)\s*"
    rf"(=\s*\{{\s*(\.\w+\s*=\s*)?|;\s*(?P=name)\.\w+\s*=\s*){_PROBE}"
)
_FIRST_BYTE = re.compile(
    rf"{_BYTE}[\w\s]*\*\s*[)>][\s(]*&\s*(?P<cast>\w+)"
    r"|\bmemcpy\s*\(\s*&\s*\w+\s*,\s*&\s*(?P<copied>\w+)\s*,\s*1\s*\)"
)
_NEARBY = 200
_NO_BRANCH = re.compile(r"(?i)assert|typedef|sizeof\s*\(\s*(char\s*\[|\()")


def layout_tests(code: str) -> Iterator[tuple[int, str]]:
    """The offset of each in preprocessed code, and what it asks for."""
    found = [(match.start(), "word size") for match in _WORD_SIZE.finditer(code)]
    found += [(match.start(), "byte order") for match in _BYTE_ORDER.finditer(code)]
    found += [(x.start(), "byte order") for x in _FIRST_BYTE.finditer(code) if _is_of_a_probe(x)]
    for offset, what in found:
        statement = max(code.rfind(end, 0, offset) for end in ";{}") + 1
        if not _NO_BRANCH.search(code, statement, offset):
            yield offset, what


def _is_of_a_probe(read: re.Match[str]) -> bool:
    """True if a byte is read of a constant. `setsockopt(..., (char *)&one, 4)` only passes one."""
    code, start = read.string, max(0, read.start() - _NEARBY)
    is_set = re.search(
        rf"\b{read['cast'] or read['copied']}\s*=\s*{_PROBE}\s*;", code[start : read.start()]
    )
    is_argument = read["cast"] and re.search(r",[\w\s(]*\Z", code[start : read.start()])
    return bool(is_set and not is_argument)
