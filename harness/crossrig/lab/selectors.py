"""Selectors: names, targets, CPUs, pools and tags, joined by `and`, `or`, `not` and parentheses.

A device that has not been probed may or may not match, so the logic has a third value, MAYBE.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from crossrig.core.errors import InputError
from crossrig_devices.targets import find_target

NO, MAYBE, YES = 0, 1, 2
KINDS = ("name", "target", "cpu", "pool", "tag")
MAX_TOKENS = 200
ALL_CPUS = "all"

_OPERATORS = ("and", "or", "not")
_WORD = r"[^\s(),=\[\]]+"


@dataclass(frozen=True)
class Term:
    word: str
    kind: str | None = None
    """One of KINDS, or None for any."""


Judge = Callable[[Term], int]
_Expression = Callable[[Judge], int]


def check_word(word: str) -> None:
    """For names, pools and tags, which a selector must be able to spell."""
    if not (re.fullmatch(_WORD, word) and word.isprintable()) or word.lower() in _OPERATORS:
        raise InputError(
            f"{word!r} cannot be a name, pool or tag: use one word, with no , = ( ) [ or ]"
        )


class Selector:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"a selector is text such as 'big-endian', not {text!r:.80}")
        self.text = text
        self.terms: list[Term] = []
        self._tokens: list[str] = re.findall(rf"{_WORD}|\S", text.lower())[::-1]
        if len(self._tokens) > MAX_TOKENS:
            raise InputError(f"a selector has at most {MAX_TOKENS} words")
        self.matches = self._either()
        """Given a function that matches one term, returns NO, MAYBE or YES for the whole."""
        if self._tokens:
            raise self._unexpected("`and` or `or`")

    def _take(self, *tokens: str) -> bool:
        return bool(self._tokens and self._tokens[-1] in tokens and self._tokens.pop())

    def _unexpected(self, wanted: str) -> InputError:
        found = repr(self._tokens[-1]) if self._tokens else "its end"
        return InputError(
            f"cannot read the selector {self.text!r}: expected {wanted}, found {found}"
        )

    def _either(self) -> _Expression:
        choices = [self._both()]
        while self._take("or", ","):
            choices.append(self._both())
        return lambda match_term: max(choice(match_term) for choice in choices)

    def _both(self) -> _Expression:
        needs = [self._single()]
        while self._take("and"):
            needs.append(self._single())
        return lambda match_term: min(need(match_term) for need in needs)

    def _single(self) -> _Expression:
        if self._take("not"):
            negated = self._single()
            return lambda match_term: YES - negated(match_term)
        if self._take("("):
            inner = self._either()
            if not self._take(")"):
                raise self._unexpected("')'")
            return inner
        term = Term(self._word())
        if self._take("="):
            if term.word not in KINDS:
                raise InputError(
                    f"in the selector {self.text!r}, = follows one of {', '.join(KINDS)}"
                )
            term = Term(self._word(), term.word)
        self.terms.append(term)
        return lambda match_term: match_term(term)

    def _word(self) -> str:
        if (
            self._tokens
            and re.fullmatch(_WORD, self._tokens[-1])
            and self._tokens[-1] not in _OPERATORS
        ):
            return self._tokens.pop()
        raise self._unexpected("a name, target, pool or tag")


def alternatives(selector: str) -> list[str]:
    """Splits a list such as "x86_64,armv7", each item of which must match a device.

    TARGET@all is such a list too, so that a lab which lacks one of those CPUs does not pass.
    """
    items, depth = [""], 0
    for character in Selector(selector).text:
        depth += (character == "(") - (character == ")")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [each for item in items for each in _each_cpu(item.strip())]


def _each_cpu(item: str) -> list[str]:
    first, _, second = item.partition("@")
    if second.lower() == ALL_CPUS and (target := find_target(first)):
        return [f"{target}@{cpu}" for cpu in target.cpus] or [target.name]
    return [item]
