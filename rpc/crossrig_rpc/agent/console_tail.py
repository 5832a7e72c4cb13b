"""Picks the lines of a console's log that a report shows."""

import re

from crossrig_rpc import LEASE_BEGAN

LINES = 50
_CRASH_LINES = 5
_LINE_CHARACTERS = 300
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\0")
_CRASH = re.compile(r"Kernel panic|\bOops\b|\bBUG\b|Unable to handle|Out of memory")


def last_lines(earlier: bytes | None, log: bytes) -> list[str]:
    """`log` is a lease's, and `earlier` what came before that. With no lease, it is None.

    A board that reboots by itself prints much after its crash, so such lines are kept too.
    """
    own = _lines(log)
    if len(own) > LINES:
        crashes = [line for line in own[:-LINES] if _CRASH.search(line)][:_CRASH_LINES]
        return [*crashes, "[crossrig: lines left out]", *own[-LINES:]] if crashes else own[-LINES:]
    if earlier is None or len(own) == LINES or not (before := _lines(earlier)):
        return own
    return [*before[len(own) - LINES :], LEASE_BEGAN, *own]


def _lines(log: bytes) -> list[str]:
    text = _ESCAPES.sub("", log.decode(errors="replace"))
    lines = (line.rstrip()[:_LINE_CHARACTERS] for line in re.split("[\r\n]+", text))
    return list(filter(None, lines))
