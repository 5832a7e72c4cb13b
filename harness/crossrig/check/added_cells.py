"""Chooses the builds that a run tests unasked, beside the baseline.

- A CPU's own, where the sources have branches that only its flags turn on.
- An unoptimised one. Devices that are all built at -O2 can all be wrong alike, and the optimiser
  can as well remove a faulty access from all of them.
- One with ThreadSanitizer, where the subject starts threads. Only this machine can run that, so it
  gets the cell even if it was not chosen. `races` weighs what comes of it.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, Suite
from crossrig.core.errors import BuildError, first_error
from crossrig.diagnosis.peers import doubt
from crossrig.lab.diverse import fewest
from crossrig.reach.sites import Site, Survey
from crossrig.subjects.variants import (
    BASELINE,
    THREAD_SANITIZER,
    WITH_INLINE_BODIES,
    Recipe,
    Variant,
    choose_variants,
)
from crossrig.toolchain.diagnostics import NEEDS_MORE_FEATURES
from crossrig_devices import probe
from crossrig_devices.targets import Cpu

_UNOPTIMISED, _THREADS, _OWN_CPU = choose_variants(["O0", "threads", "cpu"])
_LEAST_OPTIMISED = (
    _UNOPTIMISED,
    replace(_UNOPTIMISED, cflags=(*_UNOPTIMISED.cflags, *WITH_INLINE_BODIES)),
    *choose_variants(["O1"]),
)
"""Each stands in for the one before. Intrinsics and assembly may need constants to be folded."""
_NO_INTRINSICS = re.compile(r"(intrin|riscv_vector|arm_\w+|altivec)\.h'?:? (No such file|file not)")


@dataclass
class Additions:
    cells: list[Cell] = field(default_factory=list)
    unchecked_races: str = ""
    """Why the cells cannot rule out races, though the subject starts threads."""


@dataclass(frozen=True)
class UnbuiltCell:
    """An added cell that did not compile, and for whose code no other build stands in."""

    cell: str
    recipe: str
    """Empty unless it was for a CPU."""
    message: str
    is_gap: bool = False
    """True if code for a chosen device is at fault, and not crossrig's choice of flags."""
    lacks_header: bool = False
    finds_races: bool = False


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
    starts_threads: bool = False
    """By its sources, or by what its builds have linked."""
    this_machine: Cell | None = None
    """A baseline for it, if it was not asked for but can be used."""

    @property
    def baselines(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.variant == BASELINE]


def additions(now: Situation) -> Additions:
    found = Additions(list(_for_cpus(now)))
    # A project's own tests know the right answers. Agreement alone may be on a wrong one.
    if not now.job.project or now.job.project.compared_files:
        _add_unoptimised(now, found)
    if now.starts_threads and not asks_for_race_finder(now.job):
        _add_threads(now, found)
    taken = {cell.name for cell in now.cells}
    found.cells = [cell for cell in found.cells if cell.name not in taken]
    return found


def steerable_cpus(survey: Survey, cells: Sequence[Cell]) -> list[Cpu]:
    """Those of the run's builds for a CPU that this machine can run, and that have own branches."""
    target = probe.own_target()
    wanted = [cell.built_for for cell in cells if cell.built_for and cell.target == target]
    if target is None or not wanted:
        return []
    here = {*probe.own_features(target)[0], *probe.own_extensions(target)}
    plain = survey.compiled_by(Recipe(target))
    runnable = [cpu for cpu in wanted if set(cpu.features) <= here]
    return fewest({cpu: survey.compiled_by(Recipe(target, cpu)) - plain for cpu in runnable})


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
        for cpu in _further_cpus(now, base, cells, ()):
            richest = max(_runnable(base), key=lambda each: len(each.features))
            own, fullest = (survey.compiled_by(Recipe(base.target, x)) for x in (cpu, richest))
            is_own = own == fullest and base.group.name not in now.models
            yield added(base, cpu, _OWN_CPU if is_own else _named_for(cpu))


def substitutes(now: Situation, built: Sequence[Cell], unbuilt: Collection[Cell]) -> list[Cell]:
    """Other builds for the code of those that did not compile.

    Code under `#ifdef __AVX__` may take for granted a feature that the plainest build lacks.
    """
    following = dict(itertools.pairwise(_LEAST_OPTIMISED))
    found = [replace(x, variant=following[x.variant]) for x in unbuilt if x.variant in following]
    cells = [*now.cells, *built]
    failed = [cell.recipe.name for cell in unbuilt if not cell.variant.cflags]
    for base in now.baselines:
        found += [
            replace(base, variant=_named_for(cpu), built_for=cpu, only_suites=_names(now.suites))
            for cpu in _further_cpus(now, base, [*cells, *found], failed)
        ]
    return [cell for cell in found if cell not in unbuilt and cell not in cells]


def shortfalls(
    now: Situation, built: Sequence[Cell], errors: Mapping[Cell, BuildError]
) -> list[UnbuiltCell]:
    """What is lost with the cells that did not compile."""
    cells, survey = [*now.cells, *built], now.survey
    covered = set[Site]().union(*(survey.compiled_by(cell.recipe) for cell in cells))
    found = []
    for cell, error in errors.items():
        message = f"{cell.name} was not tested: {first_error(error)}"
        if cell.threads:
            if not any(x.recipe.name == cell.recipe.name and not x.variant.cflags for x in errors):
                found.append(UnbuiltCell(cell.name, "", message, finds_races=True))
        elif cell.variant.cflags:
            if cell.variant == _LEAST_OPTIMISED[-1]:
                found.append(UnbuiltCell(cell.name, "", message, is_gap=True))
        elif left := survey.compiled_by(cell.recipe) - covered:
            is_gap = not NEEDS_MORE_FEATURES.search(str(error))
            lacks_header = bool(_NO_INTRINSICS.search(str(error)))
            found.append(UnbuiltCell(cell.name, cell.recipe.name, message, is_gap, lacks_header))
            if is_gap:  # The other builds would only repeat it.
                covered |= left
    return found


def _runnable(cell: Cell) -> list[Cpu]:
    return cell.target.cpus_within([*cell.features, *(cell.extensions or ())])


def _named_for(cpu: Cpu) -> Variant:
    return replace(_OWN_CPU, name=f"cpu-{cpu}")


def _further_cpus(
    now: Situation, base: Cell, cells: Sequence[Cell], failed: Collection[str]
) -> list[Cpu]:
    """The fewest whose builds this device can run, for the branches that `cells` leave out."""
    is_named, survey = base.group.name in now.models, now.survey
    alike = (x for x in cells if x.group == base.group or (is_named and x.target == base.target))
    covered = frozenset[Site]().union(*(survey.compiled_by(cell.recipe) for cell in alike))
    recipes = {cpu: Recipe(base.target, cpu) for cpu in _runnable(base)}
    return fewest(
        {cpu: survey.compiled_by(x) - covered for cpu, x in recipes.items() if x.name not in failed}
    )


def _add_unoptimised(now: Situation, found: Additions) -> None:
    job = now.job
    levels = [flag for flag in job.cflags if flag.startswith("-O")]
    if levels[-1:] == ["-O0"] or _UNOPTIMISED in job.variants:
        return

    def cost(cell: Cell) -> tuple[object, ...]:
        is_emulated = cell.group.name not in now.native
        return is_emulated, not _is_here(cell), doubt(cell.target, cell.features)

    if base := min(now.baselines, key=cost, default=None):
        found.cells.append(replace(base, variant=_UNOPTIMISED, only_suites=_names(now.suites)))


def asks_for_race_finder(job: Job) -> bool:
    return THREAD_SANITIZER in job.cflags or any(each.finds_races for each in job.variants)


def can_find_races(now: Situation, cell: Cell) -> bool:
    """Another machine may lack this one's shared C library."""
    return cell.group.name in now.native and _is_here(cell) and cell.target.pointer_bits == 64


def _add_threads(now: Situation, found: Additions) -> None:
    base = next((cell for cell in now.baselines if can_find_races(now, cell)), None)
    if base is None and now.this_machine:
        base = replace(now.this_machine, only_finds_races=True)
    if base and now.job.project:  # Its tests may fail for being slower, or for using more memory.
        base = replace(base, only_finds_races=True)
    if base is None:
        found.unchecked_races = "this machine cannot run ThreadSanitizer"
        return
    threads = now.survey.threads
    idle = threads.builds_without if threads.are_started and not now.prebuilt else frozenset()
    cells = [x for x in (*now.cells, *found.cells) if x.recipe.name not in idle]
    cells = [cell for cell in cells if not cell.variant.cflags]
    if not cells:
        return
    if now.job.has_python_subject or (now.job.project and now.job.project.kind == "pytest"):
        found.unchecked_races = "Python itself is not built with ThreadSanitizer"
        return
    if now.prebuilt:  # Its sources are searched all the same.
        threads = replace(threads, unfollowed=f"the prebuilt {now.prebuilt[0]}")
    searches = _searches(replace(base, only_suites=_names(now.suites), threads=threads), cells)
    searches = [cell for cell in searches if cell.recipe.name not in idle]
    found.cells += searches
    places, searched = dict(threads.ordered_otherwise), {cell.recipe.name for cell in searches}
    unlike = [x for x in cells if x.recipe.name in places.keys() - searched]
    if now.prebuilt:
        found.unchecked_races = cannot_see_into(now.prebuilt[0])
    elif not searches:
        found.unchecked_races = "it starts none on this machine, where ThreadSanitizer runs"
    elif unlike:
        found.unchecked_races = (
            f"{unlike[0].name} does not order them as {places[unlike[0].recipe.name]} does on this "
            "machine, where ThreadSanitizer runs"
        )


def _searches(base: Cell, cells: Sequence[Cell]) -> list[Cell]:
    """For the baseline, and for each of the run's builds for a CPU that this machine can run."""
    found = [replace(base, variant=_THREADS)]
    built_for = {
        cell.built_for.flags for cell in cells if cell.built_for and cell.target == base.target
    }
    for cpu in (cpu for cpu in _runnable(base) if cpu.flags in built_for):
        variant = replace(_THREADS, name=f"cpu-{cpu}-threads", build_for_cpu=True)
        found.append(replace(base, variant=variant, built_for=cpu))
    return found


def cannot_see_into(prebuilt: str) -> str:
    return f"ThreadSanitizer cannot see into the prebuilt {prebuilt}"


def _is_here(cell: Cell) -> bool:
    return cell.group.specs[0].on_this_machine
