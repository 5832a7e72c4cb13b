"""From failed cases to a few findings: what fits the bytes, the smallest case, who fails."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from crossrig.core.plugins import hookimpl

if TYPE_CHECKING:
    from crossrig.diagnosis.causes import Guess, Observation


@hookimpl
def crossrig_causes(observation: "Observation") -> Iterator["Guess"]:
    """The built-in guesses, plainest first."""
    from crossrig.diagnosis.byte_guesses import byte_guesses
    from crossrig.diagnosis.dtype_guesses import dtype_guesses
    from crossrig.diagnosis.operand_guesses import operand_guesses
    from crossrig.diagnosis.view_guesses import view_guesses

    yield from byte_guesses(observation)
    yield from view_guesses(observation)
    yield from dtype_guesses(observation)
    yield from operand_guesses(observation)
