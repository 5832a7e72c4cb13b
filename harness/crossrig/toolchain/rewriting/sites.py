"""The places in the source at which a traced program records an event."""

import enum
import functools
import re
from pathlib import Path
from typing import NamedTuple

from crossrig_devices.cache import cache_dir

POINTER = -1
"""In place of a value's `bits`."""
VA_ARG = "va_arg"
"""The name of a LOAD that takes a variadic argument."""
_SYSTEM = re.compile(
    r"/usr/(?!src/(?!googletest/)|local/src/)|.*/ziglang/|.*/toolchains/llvm/|.*/crossrig/c/"
)


class SiteKind(enum.IntEnum):
    """The first five show the path that a run took."""

    ENTER = 0
    CALL = 1
    RESULT = 2
    BRANCH = 3
    RETURN = 4
    JOIN = 5
    """Where the paths from a branch meet again."""
    LOAD = 6
    STORE = 7
    SOURCE = 8
    """Just before each COPY. Its address is the source, and its value the first 8 bytes there."""
    COPY = 9
    """Its address is the destination and its value the length, as for a FILL."""
    FILL = 10
    ARGUMENT = 11
    VALUE = 12


class TraceSite(NamedTuple):
    kind: int
    file: str
    line: int
    column: int
    name: str
    """The variable, the function that is called, or such as "2 of 3" for an argument."""
    bits: int
    """Of the value. It is 0 for one that is not recorded, such as a vector."""
    inputs: list[int]
    """The sites of this function from which the value is computed. Parameter k is -1 - k."""
    address_inputs: list[int]
    notes: list[str]
    """What is notable about the computation: see `notes`."""
    join: int = -1
    """For a branch, the site of its JOIN, if it has one."""


@functools.cache
def is_users_file(path: str) -> bool:
    """False for the system's headers, for crossrig's own C and for what crossrig generates."""
    return not (_SYSTEM.match(path) or path.startswith(f"{cache_dir('build')}/"))


@functools.cache
def lines_of(file: str) -> list[str]:
    try:
        return Path(file).read_text(errors="replace").split("\n")
    except OSError:  # A #line directive can name any file.
        return []
