"""The form of each step in a search through two traces.

Chains are as long as loops, so a step is a generator that yields what it asks about and is sent the
answer. `slicing.Slicer` keeps the stack, and asks each question only once.
"""

from collections.abc import Generator, Iterable
from typing import NamedTuple

from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.files import WrittenBytes
from crossrig.diagnosis.traces.origins import Origin


class CallQuestion(NamedTuple):
    """Why a call of a library's function in the wrong run may have another effect."""

    call: int
    effect_differs: bool


Question = tuple[Run, int] | CallQuestion | WrittenBytes
Search = Generator[Question, Origin | None, Origin | None]


def first_of(run: Run, events: Iterable[int]) -> Search:
    for event in events:
        if origin := (yield run, event):
            return origin
    return None


def library_call(call: int, effect_differs: bool) -> Search:
    """For a function that is not traced. It may be blamed if its effect is known to differ."""
    return (yield CallQuestion(call, effect_differs))


def written_to_a_file(written: WrittenBytes) -> Search:
    return (yield written)
