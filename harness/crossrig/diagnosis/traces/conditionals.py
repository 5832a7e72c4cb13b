"""Finds the preprocessor's test of the byte order that a statement stands under."""

import re

from crossrig.diagnosis.location import source_lines

_DIRECTIVE = re.compile(r"\s*#\s*(if|elif|else|endif)")
_ASKS_THE_ORDER = re.compile(r"(BIG|LITTLE)_?ENDIAN|ENDIAN_(BIG|LITTLE)|BYTE_ORDER\w*\s*[=!]=")
_NAMES_AN_ORDER = re.compile(r"\w*ENDIAN\w*")
_FURTHEST = 40
"""A test that is further away encloses much that does not depend on it."""


def byte_order_test_above(file: str, line: int) -> int | None:
    """The line of the nearest #if or #elif round that line which asks for the byte order."""
    lines, depth = source_lines(file), 0
    for number in range(min(line, len(lines)), max(line - _FURTHEST, 0), -1):
        directive = _DIRECTIVE.match(lines[number - 1])
        if not directive:
            continue
        if directive[1] == "endif":
            depth += 1
        elif depth and directive[1] == "if":
            depth -= 1
        elif not depth and _ASKS_THE_ORDER.search(lines[number - 1].partition("/")[0]):
            return number
    return None


def byte_order_test_within(file: str, first: int, last: int) -> int | None:
    """The line of the first #if between those two which asks for the byte order."""
    for number, text in enumerate(source_lines(file)[first:last], start=first + 1):
        if _DIRECTIVE.match(text) and _ASKS_THE_ORDER.search(text.partition("/")[0]):
            return number
    return None


def detection_for(file: str, test: int) -> int:
    """The #if in that file under which the macro is defined that a test asks for, else that test.

    The list of CPUs there is what leaves one out.
    """
    lines = source_lines(file)
    names = "|".join(_NAMES_AN_ORDER.findall(lines[test - 1]))
    definition = re.compile(rf"\s*#\s*define\s+({names or '(?!)'})\b")
    open_tests, found = list[int](), set[int]()
    for number, text in enumerate(lines[: test - 1], start=1):
        directive = _DIRECTIVE.match(text)
        if directive and directive[1] == "if":
            open_tests.append(number)
        elif directive and directive[1] == "endif":
            del open_tests[-1:]
        elif definition.match(text):
            found.update(open_tests[-1:])
    return found.pop() if len(found) == 1 else test
