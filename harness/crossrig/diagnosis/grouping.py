"""Decides which failures have one cause, where their causes' keys do not settle it.

Wrong values that nothing explains are grouped by where they show. A fault lies in an op, a dtype
or a loop that several share, so two exports go together only if they fail on the same devices, in
like classes of case, and on the same of the dtypes that both were tested with. A fault that spares
most ops, and shows in every kind of shape, is each failing op's own. Crashes go together by the
function that they are in, whichever signal a CPU turns them into. So do crashes with one signal in
several functions, as in a template's copies, if they show on the same devices in like classes.
Errors in different words go together if they share a class.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crossrig.cases.suite import Outcome
from crossrig.subjects.variants import label

Kernel = tuple[str, str]
"""An export and a dtype."""

_FAMILIES = [
    "maximum minimum fmax fmin",
    "floor_divide remainder mod fmod",
    "equal not_equal less less_equal greater greater_equal",
    "logical_and logical_or logical_xor logical_not",
    "bitwise_and bitwise_or bitwise_xor invert",
    "left_shift right_shift",
]
_FAMILY = {name: family for family in _FAMILIES for name in family.split()}
_MANY_CLASSES = 5


class Failure(NamedTuple):
    device: str
    suite: str
    outcome: Outcome
    variant: str = ""

    @property
    def label(self) -> str:
        return label(self.device, self.variant)

    @property
    def evidence(self) -> Mapping[str, Any]:
        return self.outcome.evidence or {}

    @property
    def measures(self) -> Mapping[str, Any]:
        """As `measures.Measures`. Empty if the suite took none."""
        measures: Mapping[str, Any] = self.evidence.get("measures", {})
        return measures


@dataclass
class _Group:
    devices: set[str]
    classes: set[str]
    failures: list[Failure]
    dtypes: dict[str, set[str]] = field(default_factory=dict)
    """Those that fail, by export."""

    def absorb(self, other: "_Group") -> None:
        self.failures += other.failures
        for export, dtypes in other.dtypes.items():
            self.dtypes.setdefault(export, set()).update(dtypes)

    def looks_like(self, other: "_Group") -> bool:
        shared = self.classes & other.classes
        return self.devices == other.devices and 2 * len(shared) >= len(other.classes)


def split_unexplained(
    failures: Sequence[Failure], tested: Collection[Kernel]
) -> list[list[Failure]]:
    """`tested` has every kernel that was judged, right or wrong."""
    kernels: dict[Kernel, _Group] = {}
    for failure in failures:
        export, dtype = failure.outcome.function, failure.outcome.dtype
        group = kernels.setdefault((export, dtype), _Group(set(), set(), [], {export: {dtype}}))
        group.devices.add(failure.label)
        group.classes.add(failure.outcome.category)
        group.failures.append(failure)

    exports: list[_Group] = []
    # Cases that mix dtypes come last: they fail for a fault that some one dtype shows too.
    for (export, dtype), group in sorted(
        kernels.items(), key=lambda k: (not k[0][1], -len(k[1].failures))
    ):
        same = [each for each in exports if export in each.dtypes]
        fits = (
            each.looks_like(group) or (not dtype and group.devices <= each.devices) for each in same
        )
        _join(
            exports, group, next((each for each, fit in zip(same, fits, strict=True) if fit), None)
        )

    failing, tried = ({_FAMILY.get(name, name) for name, _ in each} for each in (kernels, tested))
    few_ops = 2 * len(failing) < len(tried)
    groups: list[_Group] = []
    for group in sorted(exports, key=lambda each: -len(each.failures)):
        alike = (
            each
            for each in groups
            if each.looks_like(group)
            and _same_dtypes(each, group, tested)
            and not (few_ops and len(group.classes) >= _MANY_CLASSES and not _related(each, group))
        )
        _join(groups, group, next(alike, None))
    return [group.failures for group in groups]


def join_like_crashes(crashes: Sequence[list[Failure]]) -> list[list[Failure]]:
    """Takes the crashes of one suite and signal, by the function that they are in."""
    groups: list[_Group] = []
    for failures in sorted(crashes, key=len, reverse=True):
        classes = {each.outcome.category for each in failures}
        group = _Group({each.label for each in failures}, classes, list(failures))
        # Two functions that crash under one export and dtype are two faults.
        alike = (
            each
            for each in groups
            if each.looks_like(group)
            and group.looks_like(each)
            and not _kernels(each) & _kernels(group)
        )
        _join(groups, group, next(alike, None))
    return [group.failures for group in groups]


def join_like_errors(errors: Sequence[list[Failure]]) -> list[list[Failure]]:
    """Takes the failures of one suite and cause, by wording. One fault may trip several checks."""
    groups: list[_Group] = []
    for failures in sorted(errors, key=len, reverse=True):
        classes = {each.outcome.category for each in failures}
        group = _Group({each.label for each in failures}, classes, list(failures))
        alike = (e for e in groups if group.devices <= e.devices and classes & e.classes)
        _join(groups, group, next(alike, None))
    return [group.failures for group in groups]


def _kernels(group: _Group) -> set[Kernel]:
    return {(each.outcome.function, each.outcome.dtype) for each in group.failures}


def _join(groups: list[_Group], group: _Group, existing: _Group | None) -> None:
    if existing:
        existing.absorb(group)
    else:
        groups.append(group)


def _related(first: _Group, second: _Group) -> bool:
    ours, theirs = ({_FAMILY.get(name, name) for name in each.dtypes} for each in (first, second))
    return bool(ours & theirs)


def _same_dtypes(first: _Group, second: _Group, tested: Collection[Kernel]) -> bool:
    """A fault that shows by chance may miss a dtype or two, so most must agree, not all."""
    (export, ours), (other, theirs) = (next(iter(each.dtypes.items())) for each in (first, second))
    both = {d for d in ours | theirs if d and (export, d) in tested and (other, d) in tested}
    return not both or 2 * len(both & ours & theirs) > len(both)
