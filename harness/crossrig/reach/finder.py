"""Finds the sites of CPU-specific code in outlines, given what each build made of the files.

It is pure. A *build* is only a name here, with the preprocessor's results for its sources.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from crossrig.reach import conditions
from crossrig.reach.conditions import Truth
from crossrig.reach.outline import Branch, Definition, Outline, identifiers
from crossrig.reach.preprocessing import Preprocessed, TargetCode
from crossrig.reach.references import in_use
from crossrig.reach.sites import Place, Site
from crossrig_devices.targets import TARGETS


class SiteFinder:
    def __init__(
        self,
        outlines: Mapping[str, Outline],
        builds: Mapping[str, Sequence[Preprocessed]],
        roots: Iterable[str] | None,
    ) -> None:
        """`roots` are the functions that the run calls by name. With None, all code is in use."""
        self._outlines = outlines
        self._builds_of: dict[int, set[str]] = {}
        """By the identity of a result, which many builds may share."""
        for name, results in builds.items():
            for result in results:
                self._builds_of.setdefault(id(result), set()).add(name)
        self._results = list({id(r): r for each in builds.values() for r in each}.values())
        definitions = [each for outline in outlines.values() for each in outline.definitions]
        self._written: dict[str, list[Definition]] = {}
        """The user's macros."""
        for macro in (each for each in definitions if each.is_macro):
            self._written.setdefault(min(macro.names), []).append(macro)
        self._given = {name for result in self._results for name in result.given}
        self._compiled = {
            branch: self._builds_that_compile(file, branch)
            for file, outline in outlines.items()
            for branch in outline.branches
        }
        self._of_the_cpu = {
            name
            for outline in outlines.values()
            for name in filter(conditions.is_of_the_cpu, outline.in_directives)
        }
        self._dead: set[Branch] = set()
        self._specific: set[Branch] = set()
        while self._classify():
            pass
        self._used = set(definitions) if roots is None else in_use(self._units(), roots)

    def sites(self) -> list[Site]:
        targeted = list(self._target_sites())
        taken = {(site.file, line) for site in targeted for line in site.lines}
        found = [
            site
            for file, outline in self._outlines.items()
            if not outline.renumbered
            for site in self._branch_sites(file, outline, taken)
        ]
        found += self._layout_sites()
        found += self._fall_backs(targeted, [*found, *targeted])
        found += [
            Site(file, branch.line, f"{branch.directive}, in a header with #line", "file")
            for file, outline in self._outlines.items()
            if outline.renumbered
            for branch in outline.branches
            if conditions.any_of_the_cpu(identifiers(branch.condition))
        ]
        wanted = [x for x in (*found, *targeted) if x.line not in self._outlines[x.file].excused]
        return sorted(wanted, key=lambda site: (site.file, site.line, site.condition))

    def is_in_use(self, place: Place) -> bool:
        owners = self._owners(place)
        return not owners or not self._used.isdisjoint(owners)

    def leads_to(self, call: str, places: Iterable[Place]) -> bool:
        """True if one of the places is in use for that call's sake."""
        units = self._units()
        own = in_use(units, identifiers(call)) - in_use(units, ())
        return any(not own.isdisjoint(self._owners(place)) for place in places)

    def _units(self) -> list[list[Definition]]:
        """For each source, the definitions of all the files that it includes in any build.

        Those that no CPU would compile are left out, such as macros that would rename a function.
        """
        live = {
            definition
            for outline in self._outlines.values()
            for branch in outline.branches
            if outline.renumbered or branch not in self._dead
            for _, definition in branch.code
        }
        files: dict[Path, set[str]] = {}
        for result in self._results:
            files.setdefault(result.source, set()).update(result.lines)
        return [
            [x for file in each for x in self._outlines[file].definitions if x in live]
            for each in files.values()
        ]

    def _owners(self, place: Place) -> list[Definition]:
        file, line = place
        definitions = self._outlines[file].definitions
        return [x for x in definitions if x.line <= line <= x.last_line and not x.is_macro]

    def _builds_that_compile(self, file: str, branch: Branch) -> frozenset[str]:
        having = (r for r in self._results if r.has_any(file, branch.line, branch.end))
        return frozenset[str]().union(*(self._builds_of[id(result)] for result in having))

    def _classify(self) -> bool:
        """One pass. True if it found more macros that depend on the CPU, and so is not final."""
        before = len(self._of_the_cpu)
        self._dead, self._specific, inside = set(), set(), set[Branch]()
        for branch in self._compiled:
            if branch.parent in self._dead or self._is_dead(branch):
                self._dead.add(branch)
                continue
            if any(map(self._asks_the_cpu, [*branch.earlier, branch])):
                self._specific.add(branch)
            if branch in self._specific or branch.parent in inside:
                inside.add(branch)
            for _, macro in branch.code:
                if macro.is_macro and (branch in inside or macro.uses & self._of_the_cpu):
                    self._of_the_cpu |= macro.names
        return len(self._of_the_cpu) > before

    def _asks_the_cpu(self, branch: Branch) -> bool:
        return not self._of_the_cpu.isdisjoint(identifiers(branch.condition))

    def _is_dead(self, branch: Branch) -> bool:
        """True if no CPU at all would take it, with these flags."""
        if self._compiled[branch] or branch.parent is None:
            return False
        if self._compiled[branch.parent] and not any(
            map(self._asks_the_cpu, [*branch.earlier, branch])
        ):
            return True
        truths = [conditions.negated(self._truth(each)) for each in branch.earlier]
        return conditions.all_hold([*truths, self._truth(branch)]) is False

    def _truth(self, branch: Branch) -> Truth:
        """Of its own condition."""
        if not branch.condition:
            return True
        if not self._asks_the_cpu(branch):
            if self._compiled[branch]:
                return True
            if any(self._compiled[each] for each in branch.siblings[len(branch.earlier) :]):
                return False
        return conditions.truth_of(branch.condition, self)

    def values(self, macro: str) -> set[int] | None:
        if self.is_defined(macro) is False:
            return {0}
        if macro not in self._written or conditions.is_of_the_cpu(macro) or macro in self._given:
            return None
        bodies = [" ".join(definition.uses) for definition in self._written[macro]]
        numbers = all(re.fullmatch("0|[1-9][0-9]*", body) for body in bodies)
        return {0, *map(int, bodies)} if numbers else None

    def is_defined(self, macro: str) -> Truth:
        if conditions.is_always_defined(macro):
            return True
        if macro in self._of_the_cpu or macro.startswith("__has_"):
            return None
        found = {macro in result.defined for result in self._results}
        if found == {True} and macro not in self._written:
            return True
        return False if found == {False} else None

    def _site_of(self, branch: Branch) -> Branch | None:
        """Where its code is listed. Of nested branches that no build takes, it is the outermost."""
        found = None
        while branch.parent:
            if branch in self._specific and not (found and self._compiled[branch]):
                found = branch
                if self._compiled[branch]:
                    break
            branch = branch.parent
        return found

    def _branch_sites(self, file: str, outline: Outline, taken: set[Place]) -> Iterator[Site]:
        lines: dict[Branch, list[int]] = {}
        for branch in outline.branches:
            if branch in self._dead or (site := self._site_of(branch)) is None:
                continue
            code = [line for line, owner in branch.code if self._is_code(owner)]
            if code or any(self._brings_code(*each) for each in branch.includes):
                lines.setdefault(site, []).extend(x for x in code if (file, x) not in taken)
        for site, own in lines.items():
            builds = self._compiled[site]
            yield Site(file, site.line, site.directive, "branch", builds, tuple(sorted(set(own))))

    def _is_code(self, definition: Definition) -> bool:
        return definition.is_code and definition in self._used

    def _brings_code(self, name: str, quoted: bool) -> bool:
        ending = "/" + name.rpartition("../")[2].removeprefix("./")
        known = [outline for file, outline in self._outlines.items() if file.endswith(ending)]
        if not known:
            return quoted
        return any(any(map(self._is_code, outline.definitions)) for outline in known)

    def _layout_sites(self) -> Iterator[Site]:
        """The compiler drops one side of `if (sizeof(void *) == 4)`, so no count could show it."""
        builds: dict[tuple[Place, str], set[str]] = {}
        for result in self._results:
            for test in (each for each in result.layout_tests if self.is_in_use(each[0])):
                builds.setdefault(test, set()).update(self._builds_of[id(result)])
        for (place, what), names in builds.items():
            by_trait: dict[str, set[str]] = {}
            for name in names:
                order, width = TARGETS[name.partition(" ")[0]].tags
                by_trait.setdefault(width if what == "word size" else order, set()).add(name)
            for trait, having in by_trait.items() if len(by_trait) > 1 else ():
                condition = f"the {trait} side of a test for the {what}"
                yield Site(*place, condition, "layout", frozenset(having))

    def _fall_backs(self, targeted: Sequence[Site], others: Sequence[Site]) -> list[Site]:
        """Plain functions that a caller chooses in place of one with a target attribute.

        They are known by taking as many parameters as that does.
        """
        names = {site.function for site in targeted if not site.versions}
        told = {(site.file, line) for site in others for line in site.lines}
        functions = [
            (file, each)
            for file, outline in self._outlines.items()
            for each in outline.definitions
            if self._is_code(each) and not each.is_macro and {"(", "{"} <= each.head
        ]
        rivals: dict[str, set[int]] = {}
        for _, caller in (x for x in functions if names.isdisjoint(x[1].names)):
            commas = {x.commas for _, x in functions if x.names & names & caller.uses}
            for name in caller.uses - caller.names if commas else ():
                rivals.setdefault(name, set()).update(commas)
        found = []
        for file, each in functions:
            chosen = [name for name in sorted(each.names) if each.commas in rivals.get(name, ())]
            if chosen and (file, each.line) not in told:
                having = (r for r in self._results if r.has_any(file, each.line - 1, each.line + 1))
                builds = frozenset[str]().union(*(self._builds_of[id(result)] for result in having))
                condition = f"{chosen[0]}, the fall-back of a dispatch"
                found.append(Site(file, each.line, condition, "target", builds, function=chosen[0]))
        return found

    def _target_sites(self) -> Iterator[Site]:
        builds: dict[TargetCode, set[str]] = {}
        first: dict[TargetCode, TargetCode] = {}
        """A function may ask for less in a build that has more. The baseline's comes first."""
        for result in self._results:
            for code in result.target_code:
                code = first.setdefault(code if code.versions else code._replace(options=""), code)
                builds.setdefault(code, set()).update(self._builds_of[id(result)])
        for code, names in builds.items():
            if code.function:
                owners = self._owners((code.file, code.line))
                condition = f'{code.function} has target("{code.options}")'
                if code.versions:
                    condition = f'the "{code.options}" version of {code.function}'
            else:
                definitions = self._outlines[code.file].definitions
                owners = [x for x in definitions if code.line < x.line <= code.last_line]
                condition = f'#pragma target("{code.options}")'
            if used := [owner for owner in owners if self._is_code(owner) and not owner.is_macro]:
                lines = tuple(n for x in used for n in range(x.line, x.last_line + 1))
                place = code.file, code.line, condition
                choice = code.options, code.function, code.versions
                yield Site(*place, "target", frozenset(names), lines, *choice)
