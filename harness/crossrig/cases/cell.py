"""A cell: one device group with one variant. Each part of a suite runs once in each cell."""

from dataclasses import dataclass

from crossrig.lab.groups import DeviceGroup
from crossrig.reach.sites import Threads
from crossrig.subjects.variants import BASELINE, Recipe, Variant, label
from crossrig_devices import probe
from crossrig_devices.targets import Cpu, Target

_SLOWDOWN = 20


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
    only_suites: frozenset[str] | None = None
    """For a cell that crossrig added unasked, the suites that it is for."""
    has_own_code: bool = False
    """Whether its build has code for its instruction set that no unemulated cell's build has."""
    only_finds_races: bool = False
    """True if its device was not chosen, so that nothing but the sanitizer's reports counts."""
    threads: Threads | None = None
    """For the cell that was added to look for races, what the sources do with threads."""

    def __hash__(self) -> int:
        """Hashing every field would walk the whole group."""
        return hash(self.name)

    @property
    def is_added(self) -> bool:
        return self.only_suites is not None

    def runs(self, suite: str) -> bool:
        return self.only_suites is None or suite in self.only_suites

    @property
    def extensions(self) -> tuple[str, ...] | None:
        """None unless it is this machine or one of qemu's models, of which they are known."""
        spec, *others = self.group.specs
        if others or spec.agent_args:  # A lab's own emulator may differ from qemu.
            return None
        if spec.via == "local":
            return probe.own_extensions(self.target)
        return spec.cpu.extensions if spec.via == "qemu" and spec.cpu else None

    @property
    def slowdown(self) -> int:
        """How many times the run's timeout its calls get. The user chose that for faster code."""
        return _SLOWDOWN if self.is_added and self.variant.cflags else 1

    @property
    def recipe(self) -> Recipe:
        """How its subject is built, as far as that decides which branches are compiled."""
        return Recipe(self.target, self.built_for, BASELINE if self.is_added else self.variant)

    @property
    def name(self) -> str:
        return label(self.group.name, self.variant.name)
