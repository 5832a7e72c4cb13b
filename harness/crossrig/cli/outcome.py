"""How a command ends: its exit status, and what it says on standard error."""

import sys

from crossrig.core.errors import (
    BuildError,
    DeviceLost,
    DeviceUnavailable,
    InputError,
    ToolchainMissing,
)
from crossrig.core.text import printable

PASSED, FAILED, BAD_INPUT, INCOMPLETE = 0, 1, 2, 3
TIMED_OUT, INTERRUPTED, BROKEN_PIPE = 124, 130, 141  # As timeout(1) and shells give them.


def status_after(error: Exception) -> int:
    if isinstance(error, ToolchainMissing | DeviceLost | DeviceUnavailable):
        return INCOMPLETE
    return BAD_INPUT if isinstance(error, InputError | BuildError | OSError) else FAILED


def say(what: object) -> None:
    if isinstance(what, OSError) and what.filename and not what.filename2:
        what = f"cannot use {what.filename}: {what.strerror}"
    print(printable(f"crossrig: {what}"), file=sys.stderr, flush=True)
