"""Finds where the user's code starts threads, and what it orders them with.

ThreadSanitizer reports a race wherever it sees no order. With c/races/ it follows locks, atomics,
fences and most of OpenMP. A report on code that relies on anything else may be false.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from crossrig.reach.sites import Place, Threads

Kind = Literal[
    "start", "order", "copy-out", "fence",
    "assembly", "OpenMP construct", "library call", "atomic smart pointer",
]  # fmt: skip

_OMP = r"^#pragma omp\b.*"
_ASM = re.compile(r'\b_*asm_*\b[\w\s]*\(\s*((?:"(?:\\.|[^"\\\n])*"\s*)+)')
_ORDERING_INSTRUCTION = re.compile(
    r"(\b|\\[nt])(lock|(cmp)?xchg\w*|xadd\w*|[msl]?fence|d[ms]b|(lw|i)?sync|l[dw]arx|bcr"
    r"|lda?xr|stl?xr|ldar|stlr|ldrex)\b"
)
_PARALLEL_LIBRARIES = r"\b(execution\s*::\s*par(_unseq)?\b|tbb\s*::\s*(parallel_|task_group))"
_PATTERNS: dict[Kind, str] = {
    "start": r"\b(pthread_create|thrd_create)\b|\b(std|boost)\s*::\s*(j?thread|async)\b(?!\s*::)"
    rf"|{_OMP}\b(parallel|teams)\b|{_PARALLEL_LIBRARIES}",
    "fence": r"\b(\w*atomic_thread_fence|__sync_synchronize)\b",
    "assembly": r"\b_mm_[msl]fence\b",
    "OpenMP construct": rf"{_OMP}\b(taskloop|target|teams|cancel|inscan|detach|in_reduction"
    r"|ordered\s*(\(|depend|doacross))",
    "copy-out": rf"{_OMP}\b(lastprivate|linear)\b",
    "library call": _PARALLEL_LIBRARIES,
    # libstdc++ 12.2 unlocks one with a relaxed store, which the sanitizer takes for a race.
    "atomic smart pointer": r"\batomic\s*<\s*(std\s*::\s*)?(shared|weak)_ptr\b",
}
_UNQUALIFIED_START = r"\b(j?thread\s*(\w+\s*)?[({]|j?thread\s*>|async\s*\()"
_FOLLOWED = "start", "order", "copy-out", "fence"
# The preprocessor has turned __ATOMIC_RELEASE and its like into digits.
_ORDER = re.compile(
    r"\b(__(c11_)?atomic_\w+|__sync_\w+|memory_order\w*(\s*::\s*\w+)?|pthread_\w+lock)\b"
    r"|(?P<digit>(?<=[,(])[\s(]*[0-5](?=[\s)]*\)))"
)


class Mention(NamedTuple):
    kind: Kind
    place: Place
    words: str = ""
    """For an order, the atomics, memory orders and locks of its line."""


def mentions(code: str, place_of: Callable[[int], Place]) -> Iterator[Mention]:
    """In preprocessed code. `place_of` takes an offset."""
    patterns = list(_PATTERNS.items())
    if re.search(r"\busing\s+namespace\s+std\b", code):
        patterns.append(("start", _UNQUALIFIED_START))
    for kind, pattern in patterns:
        for match in re.finditer(pattern, code, re.MULTILINE):
            yield Mention(kind, place_of(match.start()))
    for match in _ASM.finditer(code):
        # An xchg round cpuid only saves a register.
        if _ORDERING_INSTRUCTION.search(match[1]) and "cpuid" not in match[1]:
            yield Mention("assembly", place_of(match.start()))
    if re.search("atomic|__sync_|memory_order|pthread_", code):
        words: dict[Place, str] = {}
        for match in _ORDER.finditer(code):
            place = place_of(match.start())
            if place in words or not match["digit"]:
                words[place] = words.get(place, "") + "".join(match[0].split())
        yield from (Mention("order", place, each) for place, each in words.items())


def conclude(by_build: Mapping[str, Sequence[Mention]], own_build: str, is_aware: bool) -> Threads:
    """`own_build` is this machine's baseline. `is_aware` if the code asks for the sanitizer."""
    every = {mention for each in by_build.values() for mention in each}
    here = set(by_build.get(own_build, every))
    starting = {name for name, each in by_build.items() if any(x.kind == "start" for x in each)}
    unfollowed = [
        f"the {x.kind} at {_shown(x.place)}" for x in sorted(every) if x.kind not in _FOLLOWED
    ]
    # x86 needs few fences, so code may have them for other CPUs alone.
    unfollowed += [
        f"the fence at {_shown(place)}, which this machine does not compile"
        for kind, place, _ in sorted(every - here)
        if kind == "fence"
    ]
    relied_on = {mention for mention in here if mention.kind in ("order", "assembly")}
    lacking = {name: relied_on.difference(by_build[name]) for name in starting}
    return Threads(
        bool(starting),
        frozenset(by_build.keys() - starting),
        any(mention.kind == "fence" for mention in every),
        unfollowed[0] if unfollowed and not is_aware else "",
        frozenset((name, _shown(min(each).place)) for name, each in lacking.items() if each),
        frozenset(_shown(mention.place) for mention in every if mention.kind == "copy-out"),
    )


def _shown(place: Place) -> str:
    return f"{Path(place[0]).name}:{place[1]}"
