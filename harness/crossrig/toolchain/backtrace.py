"""Works out which of the subject's functions led to a crash, from the runner's addresses.

The runner sends two lists of return addresses. The unwound list is exact, but stops at the first
function with no unwind table, which is often in the C library. The scanned list has every word on
the stack that points into code, including stale ones from calls that have returned. The scanned
list is used only if the crash was outside the subject and unwinding did not reach `main`. Stale
entries are then removed by decoding the call before each address, and following those calls down
from the export.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crossrig.toolchain.symbols import END_OF_SUBJECT, CodePlace, Symbols

# Code that the system's headers put among the subject's own.
_SYSTEM = re.compile(
    r"(.* )?(std|__gnu_cxx|__cxxabiv1)::|__(?!tvm)|(mem|str)(n?cpy|move|set|n?cat)$"
)


@dataclass(frozen=True)
class Addresses:
    """As c/runner/crash.c reports them."""

    mark: int
    export: int
    counter: int
    link: int
    unwound: Sequence[int]
    scanned: Sequence[int]


class Backtrace(NamedTuple):
    chain: list[CodePlace]
    """The subject's functions, innermost first."""
    outside: str | None = None
    """If it crashed in a library: the function there that was called, or "" if none is known."""
    certain: bool = True


def backtrace(raw: Addresses, symbols: Symbols) -> Backtrace:
    # A position-independent artifact runs at other addresses than its symbols have.
    shift = (raw.mark & ~1) - symbols.starts.get(END_OF_SUBJECT, raw.mark & ~1)
    counter, link, export = raw.counter - shift, raw.link - shift, (raw.export & ~1) - shift
    # The frames before the counter's are the signal handler's.
    unwound = list(itertools.dropwhile(lambda each: each != raw.counter, raw.unwound))
    returns = [address - shift for address in unwound[1:]]
    outside, certain = None, True
    if not symbols.in_subject(counter):
        if not any(symbols.name_at(_call_site(each)) == "main" for each in returns):
            scanned = [address - shift for address in raw.scanned]
            returns, certain = _active_returns([link, *scanned], export, symbols)
        outside = _entry_point(counter, returns, symbols)
    inside = filter(symbols.in_subject, [counter, *map(_call_site, returns)])
    places = [place for address in inside for place in symbols.places(address)]
    chain = [place for place in places if not _SYSTEM.match(place.function)]
    # An export that ends in a jump leaves no frame.
    chain = chain or [CodePlace(place.function) for place in symbols.places(export)[-1:]]
    return Backtrace(list(dict.fromkeys(chain)), outside, certain)


def _call_site(return_address: int) -> int:
    """An address within the call, which may be its function's last instruction."""
    return (return_address & ~1) - 1


def _active_returns(words: list[int], export: int, symbols: Symbols) -> tuple[list[int], bool]:
    """Picks the calls under way out of a stack that also holds those that have returned.

    It follows direct calls down from the export, until one leaves the subject. The second value
    is false if it had to guess. `words` start with the link register, and go outward.
    """
    left = [word for word in reversed(words) if _returns_to_subject(word, symbols)]
    linked = _returns_to_subject(words[0], symbols)
    active: list[int] = []
    expected, certain = symbols.name_at(export), True
    while left:
        names = [symbols.name_at(_call_site(word)) for word in left]
        at = names.index(expected) if expected in names else 0
        certain &= expected in names
        active.insert(0, left[at])
        del left[: at + 1]
        target = symbols.callee(active[0])
        if target is not None and not symbols.in_subject(target):
            break
        expected = "" if target is None else symbols.name_at(target)
    # A link register that points into the subject is from its very last call.
    if linked and not (certain and active[0] == words[0]):
        return words[:1], True
    return (active, True) if certain else (active[:1], False)


def _returns_to_subject(word: int, symbols: Symbols) -> bool:
    function = symbols.function_at(word & ~1)
    is_pointer = function and function.start == word & ~1 and symbols.callee(word) is None
    return symbols.in_subject(_call_site(word)) and not is_pointer


def _entry_point(counter: int, returns: list[int], symbols: Symbols) -> str:
    """Such as "abort", though the signal struck in what that calls."""
    own = next((each for each in returns if symbols.in_subject(_call_site(each))), None)
    target = None if own is None else symbols.callee(own)
    called = "" if target is None or symbols.in_subject(target) else symbols.name_at(target)
    return called or symbols.name_at(counter)
