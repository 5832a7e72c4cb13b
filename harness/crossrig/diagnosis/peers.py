"""Another device as the judge, for code that has no reference: which one, and how it is asked."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from crossrig.calls.device import Library
from crossrig.cases.case import Case
from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, SuiteContext, T
from crossrig.core.errors import (
    Crashed,
    DeviceLost,
    DeviceUnavailable,
    Error,
    Timeout,
    ToolchainMissing,
)
from crossrig_devices.probe import own_target
from crossrig_devices.targets import Target

TAKEN_TO_BE_RIGHT = "was taken to be right"


class PeerSilent(Error):
    """The subject could not be run on the other device, whose own parts report why."""


class Peer(NamedTuple):
    """The cell that gave the expected answers, as a replay needs to know it."""

    name: str
    device: str
    target: str
    cpu: str | None
    job: Job


@dataclass(slots=True, eq=False)
class PeerCase(Case):
    """A plain call whose expected answer another cell gave."""

    suite: str = ""
    peer: Peer | None = None


def peer_of(context: SuiteContext, name: str, lib: Library) -> Peer:
    device = lib.device
    return Peer(name, device.name, device.target.name, device.cpu, context.job_of(name))


def doubt(target: Target, features: Collection[str]) -> tuple[bool, bool, bool, int]:
    """Sorts first the likeliest to be right: where the code was written, on its plainest path."""
    foreign = target != own_target()
    return foreign, target.byteorder != "little", target.pointer_bits != 64, len(features)


def in_order_of_trust(cells: Iterable[Cell], against: str = "") -> list[Cell]:
    """`against` names the cell that the user has chosen as the judge."""

    def rank(cell: Cell) -> tuple[int, ...]:
        return cell.name != against, bool(cell.variant.name), *doubt(cell.target, cell.features)

    return sorted(cells, key=rank)


def ask_peer(
    context: SuiteContext,
    name: str,
    question: Callable[[Library], T],
    *,
    holding: bool = False,
    about: Hashable = None,
) -> T:
    """Asks once in each part, for all devices. Raises PeerSilent.

    `about` tells a part's questions apart. What the part holds is let go while the other device is
    asked. With `holding` it is not, and both are held until the part ends.
    """

    def ask() -> list[T | PeerSilent]:
        try:
            if holding:
                return [question(context.beside(name))]
            with context.peer(name) as lib:
                return [question(lib)]
        except (Crashed, DeviceLost, DeviceUnavailable, Timeout, ToolchainMissing) as error:
            return [PeerSilent(f"the subject could not be run on {name}: {error}")]

    (answer,) = context.batch(("asked of", name, about), ask)
    if isinstance(answer, PeerSilent):
        raise answer
    return answer


def taken_to_be_right(name: str) -> str:
    return (
        f"{name} {TAKEN_TO_BE_RIGHT}, and it may be the one that is wrong. "
        "--against chooses another."
    )
