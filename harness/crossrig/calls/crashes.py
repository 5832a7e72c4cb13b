"""Turns the runner's report of a crash into an error that says where it happened."""

import re
from collections.abc import Mapping
from pathlib import Path

from crossrig.core.errors import Crashed, MemoryFault
from crossrig.core.text import printable
from crossrig.toolchain.artifact import Artifact

STOPPED_BY_SANITIZER = "was stopped by ThreadSanitizer"
RACE_REPORT = "WARNING: ThreadSanitizer"
ON_A_VOLATILE = "The race is on a volatile object."
WITH_LIBOMP = "The program has LLVM's OpenMP library."
"""c/races/report.c adds these two to a report."""
OVERFLOWED_THE_STACK = "overflowed the stack"
_FUNCTIONS_NAMED = 3
_MOST_FRAMES = 12
_FRAME = re.compile(r"#\d+ (?P<function>.+?) (?P<place>/.+?|\S+) \([^()]+\+0x\w+\)")
_VARYING = re.compile(r" \((tid=|\S+\+0x)[^()]*\)|( at)? \(?0x\w+\)?")
_IN_AN_EXTENSION = re.compile(
    r"(?P<line>\S+:\d+): runtime error: (?P<kind>[^:\n]+)(: (?P<details>.*))?\s*\Z"
)
"""The last words of c/sanitizer/abort.c, which a Python subject's extensions have."""
_RACE = re.compile(
    r"SUMMARY: ThreadSanitizer: (?P<kind>[a-z][a-z -]*[a-z])(?: \([a-z ]+\))? "
    r"(?P<place>\S+).*?(?: in (?P<function>.+))?$",
    re.MULTILINE,
)


class UndefinedBehaviour(Crashed):
    """A check that `sanitize` added has failed."""

    def __init__(self, message: str, signal: str = "", function: str = "", kind: str = "") -> None:
        super().__init__(message, signal, function)
        self.kind = kind
        """Such as "unaligned access". It is the same on every target."""


class StackOverflow(Crashed):
    """`function` is only where the stack happened to run out."""


def explain_crash(report: str, artifact: Artifact | None, subject: str, printed: str) -> Crashed:
    """`subject` names the call, and `printed` is what to quote of the runner's output.

    With no artifact, it does not say where the crash was.
    """
    signal, *lines = printable(report).split("\n")
    fields = {key: value for key, _, value in (line.partition(" ") for line in lines)}
    function, where, line = _locate(fields, artifact) if artifact else ("", "", "")
    error = _error(fields, signal, subject, printable(function), printable(where), printed)
    error.line = line
    return error


def _error(
    fields: Mapping[str, str], signal: str, subject: str, function: str, where: str, printed: str
) -> Crashed:
    if "undefined" in fields:
        kind, details, line = [*fields["undefined"].split("\t"), "", ""][:3]
        message = (
            f"{subject} has undefined behaviour{f' in {function}' if function else ''} ({line}): "
            f"{kind}{f': {details}' if details else ''}. It was stopped with {signal}"
        )
        return UndefinedBehaviour(message, signal, function, kind)
    if signal == "SIGABRT" and (said := _IN_AN_EXTENSION.search(printed)):
        details = f": {said['details']}" if said["details"] else ""
        message = (
            f"{subject} has undefined behaviour ({said['line']}): {said['kind']}{details}. "
            f"It was stopped with {signal}{where}"
        )
        return UndefinedBehaviour(message, signal, function, said["kind"])
    if "guard" in fields:
        message = f"{subject} {fields['guard']}, and crashed with {signal}{where}"
        return MemoryFault(message, signal, function)
    if "stack" in fields:
        message = f"{subject} {OVERFLOWED_THE_STACK}, and crashed with {signal}{where}"
        return StackOverflow(message, signal, function)
    return Crashed(f"{subject} crashed with {signal}{where}{printed}", signal, function)


def explain_race(log: str, subject: str) -> Crashed | None:
    """The error for a runner that ThreadSanitizer ended, with the report from its `log`."""
    found = _RACE.search(log)
    if not found:
        return None
    after_warning = log[: found.start()].rpartition(RACE_REPORT)[2]
    paragraphs = printable(after_warning).partition("\n")[2].split("\n\n")
    report = "".join(f"\n{_stack_in_a_line(each)}" for each in paragraphs if each.strip())
    report += "".join(f"\n{line}" for line in (ON_A_VOLATILE, WITH_LIBOMP) if line in log)
    kind, place, function = found["kind"], Path(found["place"]).name, found["function"] or ""
    where = f" in {function}" if function else ""
    message = f"{subject} {STOPPED_BY_SANITIZER}{where} ({place}): {kind}{report}"
    error = UndefinedBehaviour(message, "", function, kind)
    if line := re.match(r".+?:\d+", found["place"]):
        error.line = line[0]
    return error


def _stack_in_a_line(paragraph: str) -> str:
    """A heading of the sanitizer's report with its frames, as far as they are the subject's."""
    heading = _VARYING.sub("", paragraph.strip().partition("\n")[0])
    frames: list[str] = []
    for frame in _FRAME.finditer(paragraph):
        if frame["function"].startswith("crossrig_") or len(frames) == _MOST_FRAMES:
            break
        if frame["function"] == "<null>":
            continue
        place = "" if frame["place"] == "<null>" else f" ({Path(frame['place']).name})"
        frames.append(frame["function"] + place)
    return f"{heading} {', called from '.join(frames)}".strip()


def _locate(fields: Mapping[str, str], artifact: Artifact) -> tuple[str, str, str]:
    """The subject's innermost function, a phrase for where the crash was, and any sure line."""
    if "place" in fields:
        chain = [each for each in fields["place"].split("\t") if each]
        named = ", called from ".join(chain)
        return named.partition(" ")[0], f" in {named}" if chain else "", ""
    # Most runs have no crash, and need not load an ELF parser.
    from crossrig.toolchain.backtrace import Addresses, backtrace
    from crossrig.toolchain.symbols import symbols_of

    places, unwound, scanned = (
        [int(word, 16) for word in re.findall("[0-9a-f]+", fields.get(key, ""))]
        for key in ("places", "unwound", "scanned")
    )
    if len(places) != 5:
        return "", "", ""
    mark, _, export, counter, link = places
    found = backtrace(
        Addresses(mark, export, counter, link, unwound, scanned), symbols_of(artifact)
    )
    if not found.chain:
        return "", "", ""
    function = found.chain[0].function
    named = ", called from ".join(map(str, found.chain[:_FUNCTIONS_NAMED]))
    line = found.chain[0].line if found.certain else ""
    if found.outside is None:
        return function, f" in {named}", line
    outside = f"in {found.outside}" if found.outside else "outside the artifact's code"
    called = "called" if found.certain else "probably called"
    return function, f" {outside}, {called} from {named}", line
