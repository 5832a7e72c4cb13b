"""What the devices that fail have, and those that pass lack."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from crossrig_devices.targets import get_target


@dataclass(frozen=True)
class DeviceFacts:
    name: str
    target: str
    suites: frozenset[str] = frozenset()
    """Those in which it judged a case."""
    traits: Mapping[str, str | int | bool] = field(default_factory=dict)
    """What the platform suite measured, if it ran."""


def _labels(device: DeviceFacts) -> dict[str, str]:
    target = get_target(device.target)
    byteorder, bits = target.tags
    sign = "signed" if target.signed_char else "unsigned"
    return {"byteorder": byteorder, "pointer_bits": bits, "char": f"{sign}-char"}


def _measured(failing: Sequence[DeviceFacts], spared: Sequence[DeviceFacts]) -> list[str]:
    return [
        f"all have {name} = {value}, and no other does"
        for name, value in failing[0].traits.items()
        if all(each.traits.get(name) == value for each in failing)
        and all(each.traits.get(name, value) != value for each in spared)
    ]


def what_they_share(
    failing: Sequence[DeviceFacts], spared: Sequence[DeviceFacts], suspect: str = ""
) -> str:
    """One phrase. `suspect` names the trait to prefer, where several divide the devices alike."""
    if not failing:
        return ""
    if not spared:
        return "every device" if len(failing) > 1 else "the only device"
    bad, good = [_labels(each) for each in failing], [_labels(each) for each in spared]
    common = {key: label for key, label in bad[0].items() if all(x[key] == label for x in bad)}
    dividing = {
        key: f"all {label}, no {good[0][key]}"
        for key, label in common.items()
        if all(each[key] != label for each in good)
    }
    if dividing:
        return dividing.get(suspect) or "; also ".join(dividing.values())
    for keys in itertools.combinations(common, 2):
        if all(any(each[key] != common[key] for key in keys) for each in good):
            return f"all that are both {common[keys[0]]} and {common[keys[1]]}, and no other"
    if len(failing) == 1:
        return f"only {failing[0].name}"
    return next(iter(_measured(failing, spared)), "no one trait sets them apart")
