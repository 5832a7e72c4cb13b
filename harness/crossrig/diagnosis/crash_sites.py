"""The location that a crash gives by itself, with no experiment."""

from crossrig.calls.crashes import StackOverflow, UndefinedBehaviour
from crossrig.core.errors import Crashed, MemoryFault
from crossrig.diagnosis.location import Location, location_at
from crossrig.toolchain.rewriting.sites import is_users_file


def crash_location(error: Exception | None, device: str) -> Location | None:
    """A stack runs out wherever it happens to, so that is no location."""
    if not isinstance(error, Crashed) or isinstance(error, StackOverflow):
        return None
    file, _, line = error.line.rpartition(":")
    if not file or not is_users_file(file):
        return None
    if isinstance(error, UndefinedBehaviour):
        evidence = f"The sanitizer stops here on {device}: {error.kind}."
    elif isinstance(error, MemoryFault):
        evidence = f"This line touches the guard page beside a buffer on {device}."
    else:
        evidence = f"It crashes here with {error.signal} on {device}."
    return location_at(file, int(line), error.function, evidence)
