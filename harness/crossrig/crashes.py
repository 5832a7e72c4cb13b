"""Turns the runner's report of a crash into an error."""

from crossrig.building.artifact import Artifact
from crossrig.errors import Crashed, MemoryFault
from crossrig.text import printable


def explain_crash(report: str, artifact: Artifact, subject: str, printed: str) -> Crashed:
    """`subject` names the call, and `printed` is what to quote of the runner's output."""
    signal, _, guard = printable(report).partition("\n")
    if guard:
        return MemoryFault(f"{subject} {guard}, and crashed with {signal}", signal)
    return Crashed(f"{subject} crashed with {signal}{printed}", signal)
