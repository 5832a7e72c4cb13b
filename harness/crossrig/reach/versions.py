"""Which version of a function a CPU gets, under `target_clones` or C++'s `target("default")`.

Clones share their lines and their counters, so only the rules of the compiler's dispatch can tell.
"""

import re
from collections.abc import Collection, Sequence

from crossrig_devices.targets import Target

_ONE_MODEL = re.compile(r"arch=(?!x86-64|armv)(.+)")
_OLDEST_FIRST = "mmx", "sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"
"""The table of features has one row for all of these."""


def are_for(versions: Sequence[str], target: Target) -> bool:
    """False if they name no feature of the target's, whose compiler would then refuse them."""
    return any(target.features_for(each) for each in versions if each != "default")


def chosen(versions: Sequence[str], target: Target, features: Collection[str], model: str) -> str:
    """The best whose features the CPU has. One for a model goes only to that very model."""
    order = [each.name for each in target.features] + [each.name for each in target.extensions]
    ranks: dict[str, tuple[int, int]] = {"default": (-1, 0)}
    for option in versions:
        needs, one_model = target.features_for(option), _ONE_MODEL.fullmatch(option)
        if needs and needs <= set(features) and (not one_model or one_model[1] == model):
            age = _OLDEST_FIRST.index(option) if option in _OLDEST_FIRST else len(_OLDEST_FIRST)
            ranks[option] = max(map(order.index, needs)), age + bool(one_model)
    return max(ranks, key=ranks.__getitem__)
