"""One trial of a function, and its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from crossrig.cases.compare import is_float
from crossrig.core.dtypes import Array
from crossrig.core.errors import Error
from crossrig.subjects.functions.grammar import evaluate
from crossrig.subjects.functions.signature import Signature, Variable

AT_END, AT_START = -1, 0
FILLS = (0xA5, 0x5B)
"""As a float the first is nearly 0, so only the second shows a sum that starts from its output."""
_LARGEST = np.finfo(np.float64).max

Values = Mapping[str, Array]
"""By leaf: a variable's name, or that and a field's."""


class Overlap(NamedTuple):
    output: str
    input: str
    shift: int
    """The output starts this many elements after the input."""


class Arrived(NamedTuple):
    """What another cell wrote, which takes the place of this one's own in the middle of a chain."""

    crossing: int
    """An index into the signature's."""
    saver: str
    values: Values


class Conversion(NamedTuple):
    """An output that is only an input in another type, so has one right value. All are names."""

    input: str
    output: str
    source: str
    """The dtype of the numbers that the input holds, which an integer type may hold as bits."""
    target: str
    narrow: str
    """The dtype to whose values it rounds."""
    is_fixed_point: bool = False
    """Whether it only looks like one, as `x >> 16` does. It gets the ties, and gives integers."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One set of inputs, and where they lie."""

    sizes: Mapping[str, int]
    values: Values
    id: str = ""
    category: str = ""
    patterns: Mapping[str, str] = field(default_factory=dict)
    """How each leaf was drawn."""
    placement: int = AT_END
    """Against the guard after it; against the one before it; or some elements from that."""
    fill: int = FILLS[0]
    overlap: Overlap | None = None
    arrived: Arrived | None = None
    rows: int = 0
    """Above 0 for a stack of trials with the same sizes. Each leaf then gains a first axis."""
    swept: str = ""
    """The kind of sweep that it is a part of."""

    @property
    def stacked(self) -> tuple[int, ...]:
        """The axis that a stack adds."""
        return (self.rows,) if self.rows else ()

    def row(self, at: int) -> "Trial":
        values = {name: each[at, ...].copy() for name, each in self.values.items()}
        return replace(self, values=values, rows=0)

    @property
    def elements(self) -> int:
        return sum(each.size for each in self.values.values())


class TrialResult(NamedTuple):
    outputs: Values | None
    """None if there is an error, or the judge has no answer."""
    out_of_range: bool = False
    """Whether a float overflowed or underflowed on the way."""
    error: Error | None = None
    undefined: Values | None = None
    """Marks the elements of which a reference says nothing."""
    masked: frozenset[str] = frozenset()
    """The leaves that a reference gave as masked arrays, so left open on purpose."""
    watched: Values | None = None
    """What `expect` needs beside the outputs."""
    sent: tuple[Values, ...] = ()
    """What it had written at each of the signature's crossings."""

    def row(self, at: int) -> "TrialResult":
        """Of a stack."""

        def taken(values: Values | None) -> Values | None:
            return values and {k: v[at, ...] if v.ndim else v for k, v in values.items()}

        return self._replace(
            outputs=taken(self.outputs),
            undefined=taken(self.undefined),
            watched=taken(self.watched),
        )


Answers = Mapping[Trial, TrialResult]
Oracle = Callable[[Sequence[Trial]], list[TrialResult]]


def distance(actual: Array, expected: Array) -> Array:
    """0 where they are equal or both NaN. Where only one is finite it is the largest float."""
    got, wanted = np.array(actual, np.float64), np.array(expected, np.float64)
    if not is_float(expected.dtype):
        unequal = actual != expected
        if actual.dtype != expected.dtype and actual.dtype.kind == "u":  # As (size_t)-1 is.
            tops = [each == np.iinfo(each.dtype).max for each in (actual, expected)]
            unequal &= ~(tops[0] & tops[1])
        return np.where(unequal, np.maximum(np.abs(got - wanted), 1), 0)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(same, 0, np.fmin(np.abs(got - wanted), _LARGEST))


def shape_of(signature: Signature, variable: Variable, sizes: Mapping[str, int]) -> tuple[int, ...]:
    known = {**signature.constants, **sizes}
    return tuple(evaluate(text, known) for text in variable.extents)
