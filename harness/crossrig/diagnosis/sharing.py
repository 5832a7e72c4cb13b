"""What the devices that fail have, and those that pass lack.

Among a few devices, many traits divide the failing from the rest by chance. So a trait is named
only where it could explain the fault, given its cause and its dtypes. If a target has both kinds of
device, no trait of a target can be the whole reason, and their CPUs are compared.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from crossrig.core.text import listed
from crossrig_devices.targets import get_target

_ONE_BYTE = ("bool", "int8", "uint8")
_FLOATS = ("float", "bfloat", "complex")
# Each trait that the platform suite measures is one of these, or is about float arithmetic.
_MEASURED_AS = {
    "byte_order": "byteorder",
    "char": "char",
    "pointer_bits": "pointer_bits",
    "long_bits": "pointer_bits",
    "int64_alignment": "pointer_bits",
    "page_size": "page_size",
}


@dataclass(frozen=True)
class DeviceFacts:
    name: str
    target: str
    suites: frozenset[str] = frozenset()
    """Those in which it judged a case."""
    traits: Mapping[str, str | int | bool] = field(default_factory=dict)
    """What the platform suite measured, if it ran."""
    features: Collection[str] | None = None
    """None if they are unknown."""
    vector_bits: int | None = None
    broken: frozenset[str] = frozenset()
    """Exports of which it failed cases and passed none. Their other faults cannot show on it."""
    group: str = ""
    passed: Collection[tuple[str, str]] = ()
    """Each suite and case that it passed, of those suites whose cases are the user's tests."""


def known_features(features: Collection[str], emulated: bool | None) -> Collection[str] | None:
    """A real device that lists none may have an older agent, or may hide /proc/cpuinfo."""
    return features if features or emulated else None


def _labels(device: DeviceFacts) -> dict[str, str]:
    target = get_target(device.target)
    byteorder, bits = target.tags
    sign = "signed" if target.signed_char else "unsigned"
    return {"byteorder": byteorder, "pointer_bits": bits, "char": f"{sign}-char"}


def _could_explain(trait: str, suspect: str, dtypes: Collection[str]) -> bool:
    if suspect:
        return trait == suspect
    if trait == "char":
        return not dtypes or any(name in _ONE_BYTE for name in dtypes)
    if trait == "arithmetic":
        return not dtypes or all(name.startswith(_FLOATS) for name in dtypes)
    return True


def _of_targets(
    failing: Sequence[DeviceFacts], spared: Sequence[DeviceFacts], explains: Callable[[str], bool]
) -> str:
    bad, good = [_labels(each) for each in failing], [_labels(each) for each in spared]
    common = {
        key: label
        for key, label in bad[0].items()
        if explains(key) and all(each[key] == label for each in bad)
    }
    dividing = [
        f"all {label}, no {good[0][key]}"
        for key, label in common.items()
        if all(each[key] != label for each in good)
    ]
    both = (
        f"all that are both {common[keys[0]]} and {common[keys[1]]}, and no other"
        for keys in itertools.combinations(common, 2)
        if all(any(each[key] != common[key] for key in keys) for each in good)
    )
    return "; also ".join(dividing) or next(both, "")


def _measured(
    failing: Sequence[DeviceFacts], spared: Sequence[DeviceFacts], explains: Callable[[str], bool]
) -> list[str]:
    return [
        f"all have {name} = {value}, and no other does"
        for name, value in failing[0].traits.items()
        if explains(_MEASURED_AS.get(name, "arithmetic"))
        and all(each.traits.get(name) == value for each in failing)
        and all(each.traits.get(name, value) != value for each in spared)
    ]


def _of_cpus(failing: Sequence[DeviceFacts], siblings: Sequence[DeviceFacts]) -> str:
    """`siblings` are the spared devices of the failing ones' targets."""
    if any(each.features is None for each in (*failing, *siblings)):
        return ""
    bad, good = ([set(each.features or ()) for each in side] for side in (failing, siblings))
    rows = [[feature.name for feature in get_target(each.target).features] for each in failing]
    names = [name for name in rows[0] if all(name in row for row in rows)]
    have = [name for name in names if all(name in each for each in bad)]
    lack = [name for name in names if not any(name in each for each in bad)]
    others = f"no other {' or '.join(dict.fromkeys(each.target for each in failing))}"

    found = []
    if only := [name for name in have if not any(name in each for each in good)]:
        found.append(f"have {_all_of(only)}")
    if only := [name for name in lack if all(name in each for each in good)]:
        found.append(f"lack {_all_of(only)}")
    lengths, other_lengths = ({x.vector_bits or 0 for x in side} for side in (failing, siblings))
    if all(lengths) and any(other_lengths) and lengths.isdisjoint(other_lengths):
        found.append(f"have vectors of {' or '.join(map(str, sorted(lengths)))} bits")
    # Code that takes one feature as proof of another. The latest feature is the likeliest.
    for name in reversed(have):
        rest = [each for each in good if name in each]
        if not found and (only := [x for x in lack if all(x in each for each in rest)]):
            found.append(f"have {name} but lack {_all_of(only)}")
    return "; also ".join(f"all {phrase}, and {others} does" for phrase in found)


def _all_of(names: Sequence[str]) -> str:
    *first, last = names
    return f"{listed(first, len(first))} and {last}" if first else last


def what_they_share(
    failing: Sequence[DeviceFacts],
    spared: Sequence[DeviceFacts],
    suspect: str = "",
    dtypes: Collection[str] = (),
) -> str:
    """One phrase. `suspect` is the cause's `trait`, and `dtypes` are the failing cases'."""
    if not failing:
        return ""
    if not spared:
        return "every device" if len(failing) > 1 else "the only device"

    def explains(trait: str) -> bool:
        return _could_explain(trait, suspect, dtypes)

    targets = {each.target for each in failing}
    siblings = [each for each in spared if each.target in targets]
    if found := _of_cpus(failing, siblings) if siblings else _of_targets(failing, spared, explains):
        return found
    # Two kernels on one kind of CPU may differ in this alone.
    if siblings and (
        paged := _measured(failing, spared, lambda t: t == "page_size" and explains(t))
    ):
        return paged[0]
    if len(failing) == 1:
        return f"only {failing[0].name}"
    if len(targets) == 1 and not siblings:
        return f"every {failing[0].target} device, and no other"
    return next(iter(_measured(failing, spared, explains)), "no one trait sets them apart")
