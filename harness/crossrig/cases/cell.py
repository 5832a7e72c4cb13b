"""A cell: one device group with one variant. Each part of a suite runs once in each cell."""

from dataclasses import dataclass

from crossrig.lab.groups import DeviceGroup
from crossrig.subjects.variants import BASELINE, Variant, label
from crossrig_devices.targets import Cpu, Target


@dataclass(frozen=True)
class Cell:
    group: DeviceGroup
    """Where it runs. The cells of one group take turns on its devices."""
    target: Target
    """This and the next two are those of the group's first device."""
    features: tuple[str, ...] = ()
    vector_bits: int | None = None
    variant: Variant = BASELINE
    built_for: Cpu | None = None
    """The model that its builds are compiled for, if not for the target's baseline."""

    @property
    def name(self) -> str:
        return label(self.group.name, self.variant.name)
