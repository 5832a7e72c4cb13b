"""Sees when a function and its reference in C are one function, since one only calls the other.

That is usual where a fast path is under `#if`, and the fall-back is the reference itself. It reads
preprocessed text, so the answer is for one build, and holds however that is optimised.
"""

import re
from collections.abc import Callable, Iterable

from crossrig.subjects.functions.signature import Signature

_AFTER_THE_NAME = re.compile(
    r"\s*\((?P<parameters>[^;{}]*)\)[\w\s]*\{\s*(?:return\b\s*)?(?:\([\w\s*]*\)\s*)?"
    r"(?P<callee>[\w:]+)\s*\((?P<arguments>[\w\s,]*)\)\s*;\s*(?:return\s*;\s*)?\}"
)
_LINE_MARKER = re.compile(r"^#.*$", re.MULTILINE)
_DECLARED_NAME = re.compile(r"(\w+)\s*(?:\[[^\]]*\]\s*)*(?:,|$)")


def are_one_function(
    own: Signature, twin: Signature, texts_with: Callable[[str], Iterable[str]]
) -> bool:
    """`texts_with` gives the preprocessed files that may define a name."""

    def calls(signature: Signature) -> list[object]:
        return [(_in_the_end(x.function, texts_with), x.arguments) for x in signature.steps]

    return calls(own) == calls(twin)


def _in_the_end(function: str, texts_with: Callable[[str], Iterable[str]]) -> str:
    seen = {function}
    while True:
        callees = (callee_of(function, text) for text in texts_with(function))
        callee = next(filter(None, callees), None)
        if callee is None or callee in seen:
            return function
        seen.add(function := callee)


def callee_of(function: str, text: str) -> str | None:
    """The function to which its definition hands all its parameters, if it does nothing else."""
    text = _LINE_MARKER.sub("", text)
    for name in re.finditer(rf"\b{re.escape(function)}\b", text):
        if found := _AFTER_THE_NAME.match(text, name.end()):
            parameters = _DECLARED_NAME.findall(found["parameters"].strip())
            if parameters == re.findall(r"\w+", found["arguments"]):
                return found["callee"]
    return None
