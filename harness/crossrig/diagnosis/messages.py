"""Failures' messages without what changes from one run or device to the next."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from crossrig.diagnosis.findings import Failure

_VOLATILE = (
    (re.compile(r"\b(at|pc|sp|address|addr)([ =:]+)0x[0-9a-fA-F]+"), r"\1\2<address>"),
    (re.compile(r"\b(?:\+0x[0-9a-f]+|0x(?:7f|5[56]|c0)[0-9a-f]{8,10})\b"), "<address>"),
    (re.compile(r"\b\d+(?:\.\d+)? ?(?:[nuµm]?s|secs?|seconds)\b"), "<time>"),
    (re.compile(r"\b\d\d:\d\d:\d\d(?:\.\d+)?"), "<time>"),
    (re.compile(r"(?i)\b(pid|tid|goroutine|seed)([ =:]+)\d+"), r"\1\2<number>"),
    (re.compile(r"==\d+=="), "==<number>=="),
    (re.compile(r"(?<![\w.])(?:/var|/data/local)?/tmp/(?:[^\s'\":/]+/)*"), "<folder>/"),
)
_LINE_NUMBER = re.compile(r"(\.[A-Za-z+]{1,4})(?::\d+(?::\d+)?|\(\d+\))|(?<=\bline) \d+")
_TELLING = re.compile(
    r"(?i)fail|error|assert|expect|panic|not ok|mismatch|wrong|exception|fatal|\bgot\b|\bwant|^E "
)
_TALLY = re.compile(r"(?i)\b\d+ (?:passed|tests?|assertions?)\b|\b(?:passed|assertions): +\d")
_PASSING = re.compile(r"(?i)\b(?:ok|pass(?:ed)?|run(?:ning)?|skip(?:ped)?|success\w*)\b|^\W*$")
_NUMBER = re.compile(r"[-+]?(?<![\w.])[\w.]*\d[\w.+-]*")
_OWN_ACCOUNT = re.compile(
    r"(?i:\w\.\w+:\d+\b.*\bassertion|\bassertion.*(\w\.\w+:\d+|\bline \d+))"
    r"|Fatal Python error|panicked at |\w\.go:\d+|\w\.\w+:\d+:\d+: runtime error|SUMMARY: \w+San"
)
"""How assertions, sanitizers and the runtimes of Python, Rust and Go say where a program died."""
_ONLY_A_SIGNAL = re.compile(r"(crashed with|killed by) SIG\w+\b(?! in | outside )")
CRASHES_IN = "crashes in "
_LAST_LINES = 3
_LINE_CHARACTERS = 200


def steady_text(failure: Failure) -> str:
    return _steady(failure.outcome.message, (failure.label, failure.device))


def steady_digest(text: str, device_names: Iterable[str]) -> str:
    """Stands for a text that is too long to keep."""
    return hashlib.sha256(_steady(text, device_names).encode(errors="replace")).hexdigest()


def _steady(text: str, device_names: Iterable[str]) -> str:
    for name in filter(None, device_names):
        text = re.sub(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", "<device>", text)
    for volatile, mask in _VOLATILE:
        text = volatile.sub(mask, text)
    return text


def telling_lines(failure: Failure) -> Counter[str]:
    """How a test ended, and how often it printed each line that does not tell of a pass.

    Line numbers and counts of tests are left out, as edits elsewhere change them. Other numbers
    stay only in the lines that speak of a failure, or else in the last few.
    """
    first, *rest = _plain_lines(failure, failure.outcome.message) or [""]
    rest = [line for line in rest if not _TALLY.search(line)]
    telling = [line for line in rest if _TELLING.search(line)]
    if telling:
        others = [line for line in rest if not _TELLING.search(line)]
    else:
        others, telling = rest[:-_LAST_LINES], rest[-_LAST_LINES:]
    # A mismatch need not have a word that says so, as in "row 2: 1.5 vs 2.5".
    others = [_NUMBER.sub("#", line) for line in others if not _PASSING.search(line)]
    unshown = _plain_lines(failure, failure.evidence.get("unshown", ""))
    telling += [line for line in unshown if not _TALLY.search(line)]
    if site := failure.evidence.get("crash_site"):
        telling.append(CRASHES_IN + ", called from ".join(x.partition(" (")[0] for x in site))
    elif is_unlocated_crash(failure):
        telling.append(CRASHES_IN + "a function that was not found")
    return Counter(filter(None, [first, *telling, *others]))


def is_unlocated_crash(failure: Failure) -> bool:
    """True for a crash of which nothing says where it was, so that any other looks the same."""
    cause, message = failure.evidence.get("cause", [""])[0], failure.outcome.message
    if cause == "test-crashed":
        return "crash_site" not in failure.evidence and not _OWN_ACCOUNT.search(message)
    if cause == "Crashed":  # Under pytest, the cause is the exception's name.
        return bool(_ONLY_A_SIGNAL.search(message))
    return bool(re.fullmatch("crash-sig[a-z0-9]+", cause))


def _plain_lines(failure: Failure, text: str) -> list[str]:
    text = _LINE_NUMBER.sub(r"\1", _steady(text, (failure.label, failure.device)))
    lines = (" ".join(line.split())[:_LINE_CHARACTERS] for line in text.split("\n"))
    return [line for line in lines if line]
