"""Chooses the builds that a run tests unasked, beside the baseline. It is pure.

- A CPU's own, where the sources have branches that only its flags turn on.
- An unoptimised one, where code is judged by other code. Devices that are all built at -O2 can all
  be wrong alike. Against NumPy or a file, such a fault fails the baseline itself.
- One with ThreadSanitizer, where the subject starts threads.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, Suite
from crossrig.lab.diverse import fewest
from crossrig.reach.sites import Site, Survey
from crossrig.subjects.variants import BASELINE, Recipe, Variant, choose_variants
from crossrig_devices.targets import Cpu

_UNOPTIMISED, _THREADS, _OWN_CPU = choose_variants(["O0", "threads", "cpu"])


@dataclass
class Additions:
    cells: list[Cell] = field(default_factory=list)
    left_undone: list[str] = field(default_factory=list)
    """What would have been added, and why it was not."""


@dataclass(frozen=True)
class Situation:
    job: Job
    survey: Survey
    suites: Sequence[Suite]
    """Those that test the subject."""
    cells: Sequence[Cell]
    """Those that were asked for."""
    models: dict[str, Cpu]
    """By group, for those whose devices are all one named CPU."""
    native: Collection[str]
    """The groups that are not emulated."""
    prebuilt: Sequence[str]

    @property
    def baselines(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.variant == BASELINE]


def additions(now: Situation) -> Additions:
    found = Additions(list(_for_cpus(now)))
    if not now.job.project:  # Its tests say themselves what is right, and may be slow.
        _add_unoptimised(now, found)
        _add_threads(now, found)
    taken = {cell.name for cell in now.cells}
    found.cells = [cell for cell in found.cells if cell.name not in taken]
    return found


def _names(suites: Sequence[Suite]) -> frozenset[str]:
    return frozenset(suite.name for suite in suites)


def _for_cpus(now: Situation) -> Iterator[Cell]:
    """A device also runs the builds for plainer CPUs, which take the branches after an #elif."""
    cells, survey = list(now.cells), now.survey

    def added(base: Cell, cpu: Cpu, variant: Variant) -> Cell:
        cells.append(replace(base, variant=variant, built_for=cpu, only_suites=_names(now.suites)))
        return cells[-1]

    for base in now.baselines:
        if model := now.models.get(base.group.name):
            built = [survey.compiled_by(x.recipe) for x in cells if x.group == base.group]
            if survey.compiled_by(Recipe(base.target, model)) not in built:
                yield added(base, model, _OWN_CPU)
    for base in now.baselines:
        is_named = base.group.name in now.models
        alike = (
            x for x in cells if x.group == base.group or (is_named and x.target == base.target)
        )
        covered = frozenset[Site]().union(*(survey.compiled_by(cell.recipe) for cell in alike))
        offers = {
            cpu: survey.compiled_by(Recipe(base.target, cpu)) - covered
            for cpu in base.target.cpus_within([*base.features, *(base.extensions or ())])
        }
        chosen = fewest(offers)
        for cpu in chosen:
            is_own = cpu == chosen[-1] and not is_named
            yield added(base, cpu, _OWN_CPU if is_own else replace(_OWN_CPU, name=f"cpu-{cpu}"))


def _add_unoptimised(now: Situation, found: Additions) -> None:
    job = now.job
    suites = [suite for suite in now.suites if suite.compares_devices and not suite.files(job)]
    levels = [flag for flag in job.cflags if flag.startswith("-O")]
    if not suites or levels[-1:] == ["-O0"] or _UNOPTIMISED in job.variants:
        return
    native = [cell for cell in now.baselines if cell.group.name in now.native]
    if base := min(native, key=lambda cell: not _is_here(cell), default=None):
        found.cells.append(replace(base, variant=_UNOPTIMISED, only_suites=_names(suites)))
    else:
        found.left_undone.append(
            "no unoptimised build was compared, since every device is emulated. Add one that is "
            "not, or --variant O0."
        )


def _add_threads(now: Situation, found: Additions) -> None:
    if not now.survey.starts_threads or any(each.finds_races for each in now.job.variants):
        return
    if any(
        flag.startswith("-fsanitize=") and flag != "-fsanitize=undefined" for flag in now.job.cflags
    ):
        return
    # Another machine may lack this one's shared C library.
    able = [x for x in now.baselines if x.group.name in now.native and _is_here(x)]
    base = next((cell for cell in able if cell.target.pointer_bits == 64), None)
    if base is None:
        why = "it needs this machine among the devices"
    elif now.survey.has_fences:
        why = "it takes code that relies on fences for a race. --variant threads runs it anyway"
    elif now.prebuilt:
        why = f"it cannot see into {now.prebuilt[0]}. --variant threads runs it anyway"
    else:
        found.cells.append(replace(base, variant=_THREADS, only_suites=_names(now.suites)))
        return
    found.left_undone.append(f"the subject starts threads, but ThreadSanitizer did not run: {why}.")


def _is_here(cell: Cell) -> bool:
    return cell.group.specs[0].on_this_machine
