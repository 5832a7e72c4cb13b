"""The CPU-specific code that ran nowhere, and the fewest devices that would run it.

A branch has run if a cell that judged cases compiled it, unless that cell's lines were counted and
none of the branch's was. Code with a target attribute is chosen while the program runs, so only
counts can show that it ran. Without them, it is listed only where no device has its features.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from crossrig.cases.cell import Cell
from crossrig.core.text import listed
from crossrig.lab.diverse import fewest
from crossrig.reach.counts import Counts
from crossrig.reach.sites import Site, Survey
from crossrig.subjects.variants import Recipe
from crossrig_devices import probe
from crossrig_devices.targets import TARGETS, Cpu, Target


@dataclass(frozen=True)
class Unreached:
    file: str
    line: int
    condition: str
    device: str | None
    """A selector of the built-in lab that would reach it."""
    why: str
    """Empty if there is such a device."""


@dataclass
class Reach:
    unreached: list[Unreached] = field(default_factory=list)
    selectors: list[str] = field(default_factory=list)
    """The fewest that reach all of it that any can."""
    unknown: list[Site] = field(default_factory=list)
    """Code that a device could have chosen, where no lines were counted."""
    sites: int = 0


@dataclass(frozen=True)
class _Candidate:
    target: Target
    cpu: Cpu | None
    features: Sequence[str]

    @property
    def selector(self) -> str:
        return f"{self.target}@{self.cpu}" if self.cpu else self.target.name


def reach(
    survey: Survey,
    cells: Sequence[Cell],
    counts: Mapping[str, Counts],
    models: Mapping[str, str | None],
    unbuilt: Sequence[str],
    adds_builds: bool,
) -> Reach:
    """`cells` are those that judged a case, and `counts` are by their names.

    `models` has the CPU of each of their groups. `unbuilt` are the recipes that failed in this run.
    """
    found, missed = Reach(sites=len(survey.sites)), []
    for site in survey.sites:
        answers = {_ran(site, cell, counts.get(cell.name)) for cell in cells}
        if None in answers and True not in answers:
            found.unknown.append(site)
        elif True not in answers:
            missed.append(site)
    recipes = {cell.recipe.name for cell in cells}
    missed = [site for site in missed if not _is_inside_another(site, missed, recipes)]

    if not missed:
        return found
    present = {(cell.target, models.get(cell.group.name)) for cell in cells}
    advisor = _Advisor(survey.broken.union(unbuilt), recipes, adds_builds)
    offers = {
        each.selector: {site for site in missed if advisor.would_run(each, site)}
        for each in advisor.candidates
        if (each.target, each.cpu and each.cpu.name) not in present
    }
    found.selectors = fewest(offers)
    for site in missed:
        device = next((name for name in found.selectors if site in offers[name]), None)
        why = "" if device else advisor.why_not(site, survey, cells)
        found.unreached.append(Unreached(site.file, site.line, site.condition, device, why))
    return found


def _can_run(site: Site, target: Target, features: Sequence[str]) -> bool | None:
    needs = target.features_for(site.options)
    return None if needs is None else needs <= set(features)


def _ran(site: Site, cell: Cell, counts: Counts | None) -> bool | None:
    if counts and counts.functions.get((site.file, site.function)):
        return True  # Perhaps in a build that needs no attribute for it.
    if cell.recipe.name not in site.builds:
        return False
    if site.kind == "target" and cell.is_added and cell.variant.cflags:
        return False  # It chooses as its baseline does.
    if counts is None:
        if site.kind != "target":
            return True
        return False if _can_run(site, cell.target, cell.features) is False else None
    if (site.file, site.function) in counts.functions:
        return False
    counted = counts.lines.get(site.file, {})
    own = [counted[line] for line in site.lines if line in counted]
    # With none, it has only declarations and macros, or the compiler found that nothing calls it.
    return any(own) or not own


def _is_inside_another(site: Site, missed: Sequence[Site], recipes: set[str]) -> bool:
    """A compiled branch is not listed beside the function round it, which nothing called."""
    return (
        site.kind == "branch"
        and not recipes.isdisjoint(site.builds)
        and any(x.kind == "target" and x.file == site.file and site.line in x.lines for x in missed)
    )


class _Advisor:
    def __init__(self, broken: frozenset[str], tested: set[str], adds_builds: bool) -> None:
        self._broken, self._tested, self._adds_builds = broken, tested, adds_builds
        self.candidates = list(self._candidates())

    @staticmethod
    def _candidates() -> Iterator[_Candidate]:
        """The plainest first. What qemu's default CPU has is not known until it is probed."""
        for target in TARGETS.values():
            features = probe.own_features(target)[0] if probe.runs_natively(target) else ()
            yield _Candidate(target, None, features)
        for target in TARGETS.values():
            for cpu in sorted(target.cpus, key=lambda cpu: len(cpu.features)):
                if not cpu.quirk:
                    yield _Candidate(target, cpu, cpu.features)

    def would_run(self, candidate: _Candidate, site: Site) -> bool:
        target = candidate.target
        cpus = [None, *(target.cpus_within(candidate.features) if self._adds_builds else ())]
        builds = {Recipe(target, cpu).name for cpu in cpus} & site.builds - self._broken
        if target.name in self._broken or not builds:
            return False
        if site.kind != "target":
            # If it was compiled and no case took it, another device is unlikely to.
            return self._tested.isdisjoint(site.builds)
        # A program takes the best code that its CPU has, so only the plainest CPU takes this.
        able = [
            each
            for each in self.candidates
            if each.target == target and _can_run(site, target, each.features)
        ]
        return candidate == min(able, key=lambda each: each.cpu is None, default=None)

    def why_not(self, site: Site, survey: Survey, cells: Sequence[Cell]) -> str:
        compiling = [cell for cell in cells if cell.recipe.name in site.builds]
        if site.kind == "target":
            able = [x for x in compiling if _can_run(site, x.target, x.features)]
            if not able and site.builds - self._broken:
                return "it needs a CPU that the built-in lab lacks"
            compiling = able
        if compiling:
            return f"no case took it on {listed(dict.fromkeys(x.group.name for x in compiling))}"
        if site.builds and site.builds <= self._broken:
            return f"it does not compile for {min(site.builds, key=len)}"
        if site.builds and not self._adds_builds:
            return "it needs a build for its CPU, which --no-added-builds leaves out"
        if site.builds:
            return "it needs a CPU that the built-in lab lacks"
        if survey.unasked:
            return (
                f"no build takes it, but there is no compiler to ask for {listed(survey.unasked)}"
            )
        return "no build for crossrig's CPUs takes it"
