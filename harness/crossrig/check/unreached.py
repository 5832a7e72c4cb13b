"""The CPU-specific code that ran nowhere, and the fewest devices that would run it.

A branch has run if a cell that judged cases compiled it, unless that cell's lines were counted and
none of the branch's was. Code with a target attribute is chosen while the program runs, so only
counts can show that it ran. Without them, it is listed only where no device has its features.
Where every cell that compiled a piece was counted, its lines that never ran are listed too: a guard
may have run alone, or a fall-back may have been passed over.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from crossrig.cases.cell import Cell
from crossrig.check.added_cells import UnbuiltCell
from crossrig.core.text import counted, listed
from crossrig.lab.diverse import fewest
from crossrig.reach import versions
from crossrig.reach.conditions import switches_in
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
    features: tuple[str, ...]
    """With its extensions."""

    @property
    def selector(self) -> str:
        return f"{self.target}@{self.cpu}" if self.cpu else self.target.name

    @property
    def vector_bits(self) -> int:
        return self.cpu.vector_bits if self.cpu else 0

    def can_run(self, site: Site) -> bool | None:
        if site.versions and not versions.are_for(site.versions, self.target):
            return False
        return _can_run(site, self.target, self.features, self.cpu)

    @property
    def is_odd(self) -> bool:
        return bool(self.cpu and self.cpu.quirk)


def reach(
    survey: Survey,
    cells: Sequence[Cell],
    counts: Mapping[str, Counts],
    models: Mapping[str, str | None],
    unbuilt: Sequence[UnbuiltCell],
    adds_builds: bool,
) -> Reach:
    """`cells` are those that judged a case, and `counts` are by their names.

    `models` has the CPU of each of their groups.
    """
    # An added build that differs only in its flags is not counted, and runs what its baseline does.
    cells = [cell for cell in cells if not (cell.is_added and cell.variant.cflags)]
    found, missed = Reach(sites=len(survey.sites)), []
    for site in survey.sites:
        answers = {_ran(site, cell, counts.get(cell.name)) for cell in cells}
        if None in answers and True not in answers:
            found.unknown.append(site)
        elif True not in answers:
            missed.append(site)
    recipes = {cell.recipe.name for cell in cells}
    missed = [site for site in missed if not _is_inside_another(site, missed, recipes)]
    missed += _idle_lines(survey, missed, cells, counts)
    missed.sort(key=lambda site: (site.file, site.line))
    if not missed:
        return found
    present = {(cell.target, models.get(cell.group.name)) for cell in cells}
    advisor = _Advisor(survey, cells, unbuilt, adds_builds)
    offers = {
        each.selector: {(x, advisor.way(each, x)) for x in missed if advisor.would_run(each, x)}
        for each in advisor.candidates
        if (each.target, each.cpu and each.cpu.name) not in present
    }
    found.selectors = fewest(offers)
    devices = {site: name for name in reversed(found.selectors) for site, _ in offers[name]}
    for site in missed:
        device = devices.get(site)
        why = "" if device else advisor.why_not(site)
        found.unreached.append(Unreached(site.file, site.line, site.condition, device, why))
    return found


def _can_run(site: Site, target: Target, features: Sequence[str], cpu: Cpu | None) -> bool | None:
    if site.versions:
        model = cpu.name if cpu else ""
        chosen = versions.chosen(site.versions, target, features, model)
        return chosen == site.options
    needs = target.features_for(site.options)
    return None if needs is None else needs <= set(features)


def _cell_can_run(site: Site, cell: Cell) -> bool | None:
    cpu = cell.group.specs[0].cpu
    if cell.extensions is not None:
        return _can_run(site, cell.target, [*cell.features, *cell.extensions], cpu)
    if _can_run(site, cell.target, cell.features, cpu):
        return True
    at_best = [*cell.features, *(each.name for each in cell.target.extensions)]
    return False if _can_run(site, cell.target, at_best, cpu) is False else None


def _ran(site: Site, cell: Cell, counts: Counts | None) -> bool | None:
    if site.versions and not (cell.recipe.name in site.builds and _cell_can_run(site, cell)):
        return False
    if counts and counts.functions.get((site.file, site.function)):
        return True  # Perhaps in a build that needs no attribute for it.
    if cell.recipe.name not in site.builds:
        return False
    if not site.can_be_counted:
        return None
    if counts is None:
        if site.kind != "target":
            return True
        return False if _cell_can_run(site, cell) is False else None
    if (site.file, site.function) in counts.functions:
        return False
    of_file = counts.lines.get(site.file, {})
    own = [of_file[line] for line in site.lines if line in of_file]
    # With none, it has only declarations and macros, or the compiler found that nothing calls it.
    return any(own) or not own


def _idle_lines(
    survey: Survey, missed: Sequence[Site], cells: Sequence[Cell], counts: Mapping[str, Counts]
) -> list[Site]:
    """Each stretch of lines that never ran, within the pieces that did."""
    told = {(site.file, line) for site in missed for line in site.lines}
    found = []
    for site in survey.sites:
        names = [cell.name for cell in cells if cell.recipe.name in site.builds]
        if not names or not all(name in counts for name in names):
            continue
        by_cell = [counts[name].lines.get(site.file, {}) for name in names]
        code = [
            n for n in site.lines if (site.file, n) not in told and any(n in x for x in by_cell)
        ]
        ran = {line for line in code if any(each.get(line) for each in by_cell)}
        told.update((site.file, line) for line in code)
        for has_run, stretch in itertools.groupby(code, ran.__contains__):
            lines = tuple(stretch)
            if not has_run and survey.excused.isdisjoint((site.file, line) for line in lines):
                condition = f"{counted(len(lines), 'line')} within {site.condition}"
                found.append(
                    replace(site, line=lines[0], condition=condition, kind="lines", lines=lines)
                )
    return found


def _is_inside_another(site: Site, missed: Sequence[Site], recipes: set[str]) -> bool:
    """A compiled branch is not listed beside the function round it, which nothing called."""
    return (
        site.kind == "branch"
        and not recipes.isdisjoint(site.builds)
        and any(x.kind == "target" and x.file == site.file and site.line in x.lines for x in missed)
    )


class _Advisor:
    def __init__(
        self,
        survey: Survey,
        cells: Sequence[Cell],
        unbuilt: Sequence[UnbuiltCell],
        adds_builds: bool,
    ) -> None:
        self._survey, self._cells, self._adds_builds = survey, cells, adds_builds
        self._broken = survey.broken.union(each.recipe for each in unbuilt)
        self._faulty = [each for each in unbuilt if each.is_gap]
        self._tested = {cell.recipe.name for cell in cells}
        self._builds = {each: self._builds_of(each) for each in self._candidates()}
        self.candidates = list(self._builds)
        self._choosers = functools.cache(self._likely_to_choose)
        self._choosers_of_lines = functools.cache(self._likely_to_take)

    @staticmethod
    def _candidates() -> Iterator[_Candidate]:
        """The plainest first. What qemu's default CPU has is not known until it is probed."""
        for target in TARGETS.values():
            if probe.runs_natively(target):
                features = *probe.own_features(target)[0], *probe.own_extensions(target)
                yield _Candidate(target, None, features)
            else:
                yield _Candidate(target, None, ())
        for target in TARGETS.values():
            for cpu in sorted(target.cpus, key=lambda cpu: len(cpu.features)):
                yield _Candidate(target, cpu, (*cpu.features, *cpu.extensions))

    def _builds_of(self, candidate: _Candidate) -> set[str]:
        """Those that a run with it could test."""
        target = candidate.target
        if target.name in self._broken:
            return set()
        cpus = [None, *(target.cpus_within(candidate.features) if self._adds_builds else ())]
        return {Recipe(target, cpu).name for cpu in cpus} - self._broken

    def way(self, candidate: _Candidate, site: Site) -> int:
        """Tells apart the devices that may each run other lines of one stretch."""
        return candidate.vector_bits if self._was_passed_over(site) else 0

    def _was_passed_over(self, site: Site) -> bool:
        return site.kind in ("branch", "lines") and not self._tested.isdisjoint(site.builds)

    def _error_in(self, site: Site) -> UnbuiltCell | None:
        """No other device would help, until the code is mended."""
        failing = (each for each in self._faulty if each.recipe in site.builds)
        return next(failing, None) if self._tested.isdisjoint(site.builds) else None

    def would_run(self, candidate: _Candidate, site: Site) -> bool:
        if self._error_in(site):
            return False
        if self._was_passed_over(site):
            return candidate in self._choosers_of_lines(site)
        if site.kind == "target":
            return candidate in self._choosers(site)
        return not (candidate.is_odd or self._builds[candidate].isdisjoint(site.builds))

    def _likely_to_choose(self, site: Site) -> list[_Candidate]:
        """A program takes the best code that its CPU has, so only the plainest CPU takes this."""
        able = [
            each
            for each in self.candidates
            if self._builds[each] & site.builds and each.can_run(site)
        ]
        by_target: dict[Target, _Candidate] = {}
        for model in (each for each in able if each.cpu and not each.is_odd):
            by_target.setdefault(model.target, model)
        for odd in (each for each in able if each.is_odd and each.target in by_target):
            if self._has_better_code(by_target[odd.target], odd, site.file):
                by_target[odd.target] = odd
        if by_target:
            return list(by_target.values())
        # Only this machine is left. If it has passed the code over, so will it with 32 bits.
        return [] if self._able_cells(site) else able

    def _likely_to_take(self, site: Site) -> list[_Candidate]:
        """Lines may be for vectors of another length, or be a fall-back for the plainest CPU."""
        cells = [cell for cell in self._cells if cell.recipe.name in site.builds]
        able = [
            each
            for each in self.candidates
            if each.cpu and not each.is_odd and any(each.target == x.target for x in cells)
            if self._builds[each] & site.builds and each.can_run(site)
        ]
        is_in_baselines = not site.options and any(x.target.name in site.builds for x in cells)
        if is_in_baselines:
            plainest = {each.target: each for each in reversed(able)}
            return list(plainest.values()) if self._survey.dispatches else []
        if not self._survey.asks_vector_length or not all(cell.vector_bits for cell in cells):
            return []
        tried = {(cell.target, cell.vector_bits) for cell in cells}
        return [x for x in able if x.vector_bits and (x.target, x.vector_bits) not in tried]

    def _has_better_code(self, richer: _Candidate, plainer: _Candidate, file: str) -> bool:
        return any(
            richer.can_run(rival) and not plainer.can_run(rival)
            for rival in self._survey.sites
            if rival.kind == "target" and rival.file == file
        )

    def _able_cells(self, site: Site) -> list[Cell]:
        """Those of this run that compiled it, and had all that it asks for."""
        compiling = [cell for cell in self._cells if cell.recipe.name in site.builds]
        return [cell for cell in compiling if not site.options or _cell_can_run(site, cell)]

    def why_not(self, site: Site) -> str:
        if error := self._error_in(site):
            return f"it does not compile for {error.cell}"
        if able := self._able_cells(site):
            names = listed(dict.fromkeys(cell.group.name for cell in able))
            if site.kind == "target":
                return f"no case took it on {names}, and no plainer built-in CPU can run it"
            return f"no case took it on {names}"
        if site.builds and site.builds <= self._broken:
            return f"it does not compile for {min(site.builds, key=len)}"
        if site.builds and site.kind != "target" and not self._adds_builds:
            return "it needs a build for its CPU, which --no-added-builds leaves out"
        if site.builds:
            return "it needs a CPU that the built-in lab lacks"
        if site.condition.endswith("#line"):
            return "its lines cannot be followed, so no build was added for it"
        if switches := switches_in(site.condition):
            return f"no build takes it, with {listed(switches)} as your flags have it"
        if flag := self._survey.overriding_flag:
            return f"no build takes it, with your {flag}, which overrides each CPU's own"
        if unasked := self._survey.unasked:
            return f"no build takes it, but there is no compiler to ask for {listed(unasked)}"
        if targets := self._survey.configured_for:
            return f"no build takes it, as the project is configured for {listed(targets)}"
        return "no build for crossrig's CPUs takes it"
