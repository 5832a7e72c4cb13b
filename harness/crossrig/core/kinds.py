"""The kinds of value that a flag or a key of a typed file can take.

A kind is called with a value. It returns the value in its usual form, or raises ValueError with
the end of a sentence that starts with the key's name: "should be true or false, ...".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from crossrig.core.text import suggestion


@dataclass(frozen=True)
class ValueKind:
    type: Any
    """What msgspec holds the value to."""
    wanted: str
    """The same in words."""
    from_word: Callable[[str], Any] = str
    """Turns a word of the command line into a value of that type."""
    tidy: Callable[[Any], Any] = lambda value: value
    """Is applied before the value is checked."""
    choices: tuple[str, ...] = ()

    def __call__(self, value: Any) -> Any:
        try:
            return msgspec.convert(self.tidy(value), self.type)
        except (msgspec.ValidationError, OverflowError):
            hint = suggestion(str(value), self.choices)
            if isinstance(value, str) and (self.type is bool or self.from_word in (int, float)):
                hint = " Write it with no quotes."
            raise ValueError(f"should be {self.wanted}, not {value!r:.60}.{hint}") from None


def one_of(*choices: str) -> ValueKind:
    """Any letter case will do, and _ for -."""

    def tidy(value: Any) -> Any:
        return value.strip().lower().replace("_", "-") if isinstance(value, str) else value

    wanted = f"{', '.join(choices[:-1])} or {choices[-1]}"
    return ValueKind(Literal[choices], wanted, tidy=tidy, choices=choices)


def list_of(kind: ValueKind) -> ValueKind:
    """A single value stands for a list of one."""

    def tidy(value: Any) -> Any:
        return [kind.tidy(item) for item in (value if isinstance(value, list) else [value])]

    return ValueKind(list[kind.type], f"{kind.wanted}, or a list of such", tidy=tidy)  # type: ignore[name-defined]


def whole_number(least: int) -> ValueKind:
    return ValueKind(Annotated[int, Meta(ge=least)], f"a whole number from {least} up", int)


def small_number(least: int = 1 - 10**9) -> ValueKind:
    """For a number that travels to agents in 32 bits."""
    floor = f" from {least} up" if least >= 0 else ""
    wanted = f"a whole number{floor}, of up to nine digits"
    return ValueKind(Annotated[int, Meta(ge=least, lt=10**9)], wanted, int)


def _stripped(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


ANYTHING = ValueKind(Any, "anything")
BOOLEAN = ValueKind(bool, "true or false")
TEXT_OR_EMPTY = ValueKind(str, "text in quotes")
TEXT = ValueKind(Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")], "text in quotes")
TRIMMED_TEXT = ValueKind(TEXT.type, TEXT.wanted, tidy=_stripped)
SECONDS = ValueKind(Annotated[float, Meta(gt=0, lt=1e9)], "a number of seconds above 0", float)
SECONDS_OR_ZERO = ValueKind(
    Annotated[float, Meta(ge=0, lt=1e9)], "a number of seconds from 0 up", float
)
PROFILE = one_of("default", "long")
