"""What a hypothesis is tested against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crossrig.core.dtypes import Array
from crossrig.diagnosis.causes import Cause


@dataclass(frozen=True, eq=False)
class Observation:
    """One output with wrong values, and as much as is known of how it was computed."""

    expected: Array
    actual: Array
    wrong: Array
    operands: tuple[Array, ...] = ()
    """They broadcast to the output's shape."""
    compute: Callable[[Sequence[Array]], Array] | None = None
    op: str = ""
    """NumPy's name for `compute`, if it has one."""


class Guess(NamedTuple):
    """What the output would be, were this the fault."""

    cause: Cause
    detail: str
    """A sentence for the report, which also tells one form of a cause from another."""
    predicted: Array
