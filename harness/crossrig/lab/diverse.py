"""The selector `diverse`: few devices that between them have every trait and feature."""

from collections.abc import Collection, Hashable, Mapping, Set
from typing import TypeVar

from crossrig_devices.targets import TARGETS, Cpu, Target

DIVERSE = "diverse"
T = TypeVar("T")


def fewest(offers: Mapping[T, Set[Hashable]]) -> list[T]:
    """Few keys whose sets have all that any has, in the mapping's order. Ties go to the earlier."""
    wanted = set[Hashable]().union(*offers.values())
    chosen: list[T] = []
    while wanted:
        best = max(offers, key=lambda key: len(offers[key] & wanted))
        chosen.append(best)
        wanted -= offers[best]
    for key in reversed(chosen[:]):  # Later choices may have made an earlier one needless.
        if offers[key] <= set().union(*(offers[other] for other in chosen if other != key)):
            chosen.remove(key)
    return [key for key in offers if key in chosen]


def traits(
    target: Target, cpu: Cpu | None, features: Collection[str], vector_bits: int, native: bool
) -> set[Hashable]:
    """Each way in which a device may make right-looking code go wrong."""
    found: set[Hashable] = {target.tags, ("signed char", target.signed_char), *target.float_quirks}
    found |= set(features)
    lengths = [each.vector_bits for each in target.cpus if each.vector_bits] or [0]
    flags = {
        "native": native,
        "strict alignment": target.strict_alignment,
        f"the longest vectors of {target}": vector_bits >= max(*lengths, 1),
        cpu.quirk if cpu else "": bool(cpu and cpu.quirk),
    }
    return found | {name for name, holds in flags.items() if holds}


def built_in_choice(own: Target | None) -> list[tuple[Target, Cpu | None]]:
    """It follows from the table alone, so it is the same on all hosts of one target."""
    offers: dict[tuple[Target, Cpu | None], set[Hashable]] = {}
    for target in TARGETS.values():
        offers[target, None] = traits(target, None, (), 0, target == own)
        for cpu in target.cpus:
            offers[target, cpu] = traits(target, cpu, cpu.features, cpu.vector_bits, False)
    return fewest(offers)
