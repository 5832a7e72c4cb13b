"""How a command ends: its exit status, and what it says on standard error."""

import sys

from crossrig.core.errors import (
    BuildError,
    CallError,
    Crashed,
    InputError,
    Timeout,
    ToolchainMissing,
)
from crossrig.core.text import printable

PASSED, FAILED, BAD_INPUT, INCOMPLETE = 0, 1, 2, 3
TIMED_OUT, INTERRUPTED, BROKEN_PIPE = 124, 130, 141  # As timeout(1) and shells give them.


def status_after(error: Exception) -> int:
    """Only what the code under test did counts as a failure."""
    if isinstance(error, CallError | Crashed | Timeout):
        return FAILED
    is_bad_input = isinstance(error, InputError | BuildError | OSError)
    return BAD_INPUT if is_bad_input and not isinstance(error, ToolchainMissing) else INCOMPLETE


def say(what: object) -> None:
    if isinstance(what, OSError) and what.filename and not what.filename2:
        what = f"cannot use {what.filename}: {what.strerror}"
    print(printable(f"crossrig: {what}"), file=sys.stderr, flush=True)
