"""How a test ended, and the part of its output that reports show."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from crossrig.calls.programs import Ended
from crossrig.core.text import listed

How = Literal[
    "passed", "skipped", "failed", "crashed", "timed out", "flaky",
    "no-start", "unstarted", "host only", "no program",
]  # fmt: skip
"""With "no-start" the project's code failed before its tests. With "unstarted" it could not run as
the target's. The last two passed with none of the target's code: in the second, none was due."""
ThreadUse = Literal["ran", "not started", "races hidden"]
Key = TypeVar("Key", bound=Hashable)
FAILURES: tuple[How, ...] = ("failed", "crashed", "timed out", "flaky")
_SHOWN_LINES, _SHOWN_COLUMNS, _LAST_LINES = 30, 400, 8
_SIGNS_OF_FAILURE = (
    r"(?i)\bassert\w*\b.*\bfail|\bfail\w*\b.*\bassert|runtime error:|Sanitizer|^not ok|^E  |panic",
    r"(?i)(?<!\b0 )(?<!\bno )\b(fail(ed|ure|s)?|mismatch|fatal|abort(ed)?)\b(?!: +0\b)",
    r"(?i)(?<!\b0 )(?<!without )(?<!\bno )\b(error|expected|differ)\b(?!: +0\b)",
)
_VERDICTS = re.compile(r"runtime error:|Sanitizer|^not ok|^E  |panicked|^panic:")
_MOST_UNSHOWN = 200
_NOISE = re.compile(
    r"\x1b\[[0-9;]*m|^qemu: uncaught target signal.*\n?|\r(?=\n)", flags=re.MULTILINE
)
"""Colours, and qemu's own line on a signal, which says nothing more."""


@dataclass(frozen=True)
class Result:
    name: str
    how: How
    why: str = ""
    """One line."""
    output: str = ""
    """All of it."""
    seconds: float | None = None
    telling: str = ""
    """Text of the output that must not be cut from it."""
    skipped_inside: Sequence[str] = ()
    """Its subtests that were skipped, which have no results of their own."""
    passed_inside: int = 0
    """How many of its subtests passed. Their names may differ from one run to the next."""
    went_without: Sequence[str] = ()
    """The sanitizers that it asked for as it compiled, and did not get."""
    turned_on_by: str = ""
    """For tests that this run leaves off, the flag that would run them."""
    threads: ThreadUse | None = None
    """None unless it ran a program that has ThreadSanitizer and can start threads."""


def text_of(ended: Ended) -> str:
    return (ended.stdout + ended.stderr).decode(errors="replace")


def passed(name: str, ended: Ended, how: How = "passed") -> Result:
    return Result(name, how, "", text_of(ended), ended.seconds)


def failure(name: str, ended: Ended, timeout: float, why: str = "") -> Result:
    """For a command that did not pass, in the words of how it ended."""
    if ended.unstarted:
        return Result(name, "unstarted", f"cannot start {ended.unstarted}")
    how: How = "failed"
    if ended.stopped == "time":
        how = "timed out"
    elif ended.signal and not ended.stopped:
        how = "crashed"
    if not why or not ended.normally:
        why = ended.describe(timeout)
    return Result(name, how, why, text_of(ended), ended.seconds)


def failed_start(name: str, ended: Ended, timeout: float, why: str = "") -> Result:
    """It stands for tests that never ran, so no filter drops it and no entry excuses it."""
    result = failure(f"{name}/start", ended, timeout, why)
    return result if ended.unstarted else replace(result, how="no-start")


def with_retries(
    first_run: Iterable[tuple[Key, Result]],
    run_again: Callable[[list[Key]], Iterable[tuple[Key, Result]]],
    retries: int,
) -> Iterator[Result]:
    """Failures come last, when they have been tried again. One that then passes is flaky.

    Each result comes with the key by which `run_again` runs its test.
    """
    failed: list[tuple[Key, Result]] = []
    try:
        for key, result in first_run:
            if result.how in FAILURES:
                failed.append((key, result))
            else:
                yield result
        for _ in range(retries):
            steady = list(dict.fromkeys(key for key, result in failed if result.how != "flaky"))
            if not steady:
                break
            passing = {(key, new.name) for key, new in run_again(steady) if new.how == "passed"}
            for at, (key, result) in enumerate(failed):
                if result.how != "flaky" and (key, result.name) in passing:
                    why = f"passed when tried again, but first {result.why}"
                    failed[at] = key, replace(result, how="flaky", why=why)
    except Exception:  # A device that is lost takes no failure with it.
        yield from (result for _, result in failed)
        raise
    yield from (result for _, result in failed)


def distinct(names: Iterable[str]) -> Iterator[str]:
    """Two folders may each have a test of one name."""
    counts = Counter[str]()
    for name in names:
        counts[name] += 1
        yield name if counts[name] == 1 else f"{name} #{counts[name]}"


def tidied(output: str) -> str:
    return _NOISE.sub("", output).strip("\n")


def excerpt(output: str, telling: str = "", most: int = _SHOWN_LINES) -> str:
    """At most about that many lines: those around the first sign of a failure, and the last."""
    lines = output.splitlines()
    shown = set(range(len(lines)))
    signs = [re.escape(telling.splitlines()[0])] if telling.strip("\n") else []
    first = _first_match(output, lines, [*signs, *_SIGNS_OF_FAILURE])
    if len(lines) > most or len(output) > most * 100:
        shown = set(range(max(len(lines) - _LAST_LINES, 0), len(lines)))
        start = max((len(lines) - most if first is None else first - 2), 0)
        shown |= set(range(start, min(start + most - _LAST_LINES, len(lines))))
    kept, last = [], -1
    for at in sorted(shown):
        if at > last + 1:
            kept.append(f"[{at - last - 1:,} lines are left out]")
        line = lines[at].expandtabs(4)
        if len(line) > _SHOWN_COLUMNS:
            line = f"{line[: _SHOWN_COLUMNS // 2]} [...] {line[-_SHOWN_COLUMNS // 2 :]}"
        kept.append(line)
        last = at
    return "\n".join(kept)


def unshown_failures(output: str, shown: str) -> str:
    """The lines that plainly tell of a failure, and that the excerpt `shown` leaves out."""
    sign, seen = re.compile(_SIGNS_OF_FAILURE[1]), set(shown.split("\n"))
    lines = (line.expandtabs(4)[:_SHOWN_COLUMNS] for line in dict.fromkeys(output.splitlines()))
    found = [x for x in lines if x not in seen and (sign.search(x) or _VERDICTS.search(x))]
    if len(found) > _MOST_UNSHOWN:
        found[_MOST_UNSHOWN:] = [f"[{len(found) - _MOST_UNSHOWN:,} further lines tell of failures]"]
    return "\n".join(found)


def _first_match(output: str, lines: list[str], signs: list[str]) -> int | None:
    for sign in signs:
        if found := re.search(sign, output, re.MULTILINE):
            return min(len((output[: found.start()] + ".").splitlines()) - 1, len(lines) - 1)
    return None


def about_withheld(
    withheld: Sequence[str], outputs: Sequence[str], only_if_named: bool = False
) -> str:
    """How to send the files that failed tests did not get. Those that they name come first."""
    text = "\n".join(output[-20_000:] for output in outputs)
    names = [name for name in withheld if name.rpartition("/")[2] in text]
    if not names and (only_if_named or not withheld):
        return ""
    return (
        f"tests did not get {listed(names or withheld, 3)}: git ignores them, or they are built, "
        "or linked from outside. If a test needs such a file, add --include GLOB."
    )
