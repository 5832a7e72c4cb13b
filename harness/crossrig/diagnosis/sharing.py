"""What the devices that fail have, and those that pass lack.

Among a few devices, many traits divide the failing from the rest by chance. So a trait is named
only where it could explain the fault, given its cause and its dtypes. If a target has both kinds of
device, no trait of a target can be the whole reason, and their CPUs are compared. Devices are
compared only within one variant, and a variant only with the baseline on the same devices.
"""

import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field

from crossrig.core.text import listed
from crossrig.diagnosis import causes
from crossrig.subjects.variants import family_of, label
from crossrig_devices.targets import get_target

_TARGETS_FOR_A_PAIR = 4
_ONE_BYTE = ("bool", "int8", "uint8")
_FLOATS = ("float", "bfloat", "complex")
# Each trait, of a target or measured, is one of these, or is about float arithmetic.
_MEASURED_AS = {
    "byteorder": "byteorder",
    "byte_order": "byteorder",
    "char": "char",
    "pointer_bits": "pointer_bits",
    "long_bits": "pointer_bits",
    "int64_alignment": "pointer_bits",
    "page_size": "page_size",
}
_FLUSHING = ("flush_to_zero", "vector_flush_to_zero")
_PRECISION = ("excess_precision", "long_double_mantissa_bits")
_TRAITS_OF_CAUSE = {
    causes.FLUSHED.key: _FLUSHING,
    causes.FUSED.key: ("fused_multiply_add",),
    causes.EXCESS_PRECISION.key: _PRECISION,
}
_FLOAT_TRAITS = {*_FLUSHING, *_PRECISION, "fused_multiply_add"}
_INPUTS_NEEDED = {
    "nan_to_int": r"\bnan\b",
    "infinity_to_int": r"(?<!-)\b(inf|[\d.]+e\+(09|[1-9]\d+)|\d{10,}\.)",
    "minus_infinity_to_int": r"-(inf|[\d.]+e\+(09|[1-9]\d+)|\d{10,}\.)",
    # The product of two such numbers is subnormal.
    **dict.fromkeys(_FLUSHING, r"e-(19|[2-9]\d|\d{3})"),
}
"""Traits that are about special values, with how such a value is written in a call."""


@dataclass(frozen=True)
class DeviceFacts:
    """One device with one variant."""

    name: str
    target: str
    traits: Mapping[str, str | int | bool] = field(default_factory=dict)
    """What the platform suite measured, if it ran."""
    features: Collection[str] | None = None
    """None if they are unknown."""
    vector_bits: int | None = None
    pool: str | None = None
    variant: str = ""
    passed: Set[tuple[str, str]] = frozenset()
    """Each suite and case that it passed, of those that failed somewhere."""
    failed: Set[tuple[str, str]] = frozenset()
    """Those of them that it failed for any cause, known or not, or that were given up on it."""
    judges: Collection[str] = ()
    """The suites in which its answers are the expected ones, as `--against` makes them."""

    @property
    def label(self) -> str:
        return label(self.name, self.variant)

    @property
    def group(self) -> str:
        return self.pool or self.name

    @property
    def cell(self) -> str:
        return label(self.group, self.variant)


def known_features(features: Collection[str], emulated: bool | None) -> Collection[str] | None:
    """A real device that lists none may have an older agent, or may hide /proc/cpuinfo."""
    return features if features or emulated else None


def _tags(device: DeviceFacts) -> dict[str, str]:
    target = get_target(device.target)
    byteorder, bits = target.tags
    sign = "signed" if target.signed_char else "unsigned"
    return {"byteorder": byteorder, "pointer_bits": bits, "char": f"{sign}-char"}


def traits_ruled_out(cause: str, call: str) -> set[str]:
    """The measured traits that have nothing to do with a cause, or with its example's inputs."""
    if own := _TRAITS_OF_CAUSE.get(cause):
        return {*_INPUTS_NEEDED, *_FLOAT_TRAITS} - set(own)
    return {trait for trait, value in _INPUTS_NEEDED.items() if not re.search(value, call)}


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
    bad, good = [_tags(each) for each in failing], [_tags(each) for each in spared]
    common = {
        key: tag
        for key, tag in bad[0].items()
        if explains(key) and all(each[key] == tag for each in bad)
    }
    dividing = [
        f"all {tag}, no {good[0][key]}"
        for key, tag in common.items()
        if all(each[key] != tag for each in good)
    ]
    both = (
        f"all that are both {common[keys[0]]} and {common[keys[1]]}, and no other"
        for keys in itertools.combinations(common, 2)
        if all(any(each[key] != common[key] for key in keys) for each in good)
    )
    # Among so few targets, some pair of traits sets any one of them apart.
    if len({each.target for each in (*failing, *spared)}) < _TARGETS_FOR_A_PAIR:
        return "; also ".join(dividing)
    return "; also ".join(dividing) or next(both, "")


def _measured(
    failing: Sequence[DeviceFacts], spared: Sequence[DeviceFacts], explains: Callable[[str], bool]
) -> list[str]:
    return [
        f"all have {name} = {value}, and no other does"
        for name, value in failing[0].traits.items()
        if explains(name)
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
    undecided: Sequence[DeviceFacts] = (),
    ruled_out: Collection[str] = (),
) -> str:
    """One phrase. `suspect` is the cause's `trait`, and `dtypes` are the failing cases'.

    The `undecided` devices neither have the failure nor passed its cases.
    """
    if not failing:
        return ""

    def explains(trait: str) -> bool:
        kind = _MEASURED_AS.get(trait, "arithmetic")
        return not {trait, kind}.intersection(ruled_out) and _could_explain(kind, suspect, dtypes)

    def within(variant: str) -> str:
        bad, good, unknown = (
            [each for each in side if each.variant == variant]
            for side in (failing, spared, undecided)
        )
        return _of_devices(bad, good, unknown, explains)

    fail_in, pass_in = _groups_by_variant(failing), _groups_by_variant(spared)
    if "" not in fail_in:
        phrases = []
        for variant, groups in fail_in.items():
            if not groups <= pass_in.get("", set()):
                phrases.append(f"with the variant {variant}, {within(variant)}")
            elif variant in pass_in:
                phrases.append(f"it needs the variant {variant}, and then: {within(variant)}")
            else:
                cpus = {(f.target, *(f.features or ())) for f in failing if f.variant == variant}
                which = ", not the CPU" if len(cpus) > 1 and family_of(variant) != "cpu" else ""
                phrases.append(f"it follows the variant {variant}{which}: the baseline passes")
        return "; ".join(phrases)

    runs_in = _groups_by_variant([*failing, *spared, *undecided])
    others = [
        f"with the variant {variant}, {within(variant)}"
        for variant, groups in fail_in.items()
        if groups != fail_in[""] & runs_in[variant]
    ]
    phrases = [f"in the baseline, {within('')}", *others] if others else [within("")]
    cures = [v for v, groups in pass_in.items() if v not in fail_in and fail_in[""] <= groups]
    if cures:
        phrases.append(f"it goes away with the variant {' or '.join(cures)}")
    return "; ".join(phrases)


def _groups_by_variant(devices: Sequence[DeviceFacts]) -> dict[str, set[str]]:
    groups: dict[str, set[str]] = {}
    for device in devices:
        groups.setdefault(device.variant, set()).add(device.group)
    return groups


def _of_devices(
    failing: Sequence[DeviceFacts],
    spared: Sequence[DeviceFacts],
    undecided: Sequence[DeviceFacts],
    explains: Callable[[str], bool],
) -> str:
    """A phrase stands as it is only if it would also hold with the undecided devices failing."""
    if not spared:
        if undecided:
            return "no device is known to be free of it"
        return "every device" if len(failing) > 1 else "the only device"
    phrase = _contrast(failing, spared, explains)
    if undecided and phrase != _contrast([*failing, *undecided], spared, explains):
        return f"of the devices that can be compared, {phrase}"
    return phrase


def _contrast(
    failing: Sequence[DeviceFacts], spared: Sequence[DeviceFacts], explains: Callable[[str], bool]
) -> str:
    targets = {each.target for each in failing}
    siblings = [each for each in spared if each.target in targets]
    if found := _of_cpus(failing, siblings) if siblings else _of_targets(failing, spared, explains):
        return found
    # Two kernels on one kind of CPU may differ in this alone.
    if siblings and (
        paged := _measured(failing, spared, lambda t: t == "page_size" and explains(t))
    ):
        return paged[0]
    if len({each.group for each in failing}) == 1:
        return f"only the pool {failing[0].pool}" if failing[0].pool else f"only {failing[0].name}"
    if len(targets) == 1 and not siblings:
        return f"every {failing[0].target} device, and no other"
    return next(iter(_measured(failing, spared, explains)), "no one trait sets them apart")
