"""Preprocesses the user's sources for every target and CPU.

A source that mentions nothing of the CPU is preprocessed once. Any other is preprocessed once for
each target, and again only for a CPU that changes a macro which the source's directives mention.
"""

import functools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from crossrig.core.errors import ToolchainMissing
from crossrig.reach import conditions, threads, whole_files
from crossrig.reach.finder import SiteFinder
from crossrig.reach.outline import Outline, identifiers, outline_of
from crossrig.reach.preprocessing import Preprocessed, predefined, preprocess, without_renumbering
from crossrig.reach.sites import Place, Survey, Threads
from crossrig.reach.sources import Sources, Unit
from crossrig.subjects.cpu_flags import CHOOSE_A_CPU, joined
from crossrig.subjects.settings import BuildSettings
from crossrig.subjects.variants import BASELINE, Recipe
from crossrig.toolchain import cache
from crossrig.toolchain.toolchains import Toolchain, find_toolchain
from crossrig_devices.probe import own_target
from crossrig_devices.targets import TARGETS, Target
from crossrig_devices.typed_files import read_source

_SANITIZER_MACROS = frozenset({"__SANITIZE_THREAD__", "thread_sanitizer"})


class _Build(NamedTuple):
    recipe: Recipe
    tools: Toolchain
    flags: tuple[str, ...]


def _places_of(result: Preprocessed) -> list[Place]:
    """Of its code with target attributes, which something must choose among."""
    return [(code.file, code.line) for code in result.target_code]


def _foreign_constants(results: Mapping[str, Sequence[Preprocessed]]) -> tuple[int, ...]:
    """Small ones are left out, since the usual inputs have them."""
    own, here, elsewhere = own_target(), set[tuple[Place, int]](), set[tuple[Place, int]]()
    for name, each in results.items():
        is_here = name.partition(" ")[0] == own
        (here if is_here else elsewhere).update(*(result.constants for result in each))
    return tuple(sorted({x for _, x in elsewhere - here if 256 <= x < 2**64}, reverse=True))


class Surveyor:
    def __init__(
        self, settings: BuildSettings, sources: Sources, own: Sequence[Recipe], identity: object
    ) -> None:
        """`identity` changes with crossrig's code and with the compilers."""
        self._settings, self._sources, self._own, self._identity = settings, sources, own, identity
        units = [*sources.headers, *(unit for each in sources.units.values() for unit in each)]
        self._cxx = any(unit.cxx for unit in units)
        self._outlines: dict[str, Outline] = {}
        self._renumbered: set[str] = set()
        """The sources with #line, whose counts belong to other lines."""
        self._lock = threading.Lock()
        self._unasked: list[str] = []
        self._left_out: list[whole_files.LeftOut] = []
        self.files_that_matter: set[Path] = set()

    def survey(self) -> Survey:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            first = self._read_each_once(pool)
            specific = {unit.original for unit, result in first if self._is_specific(result)}
            headers = [unit for unit, _ in first if unit in self._sources.headers]
            # One that another source includes has been read by now.
            unbuilt = whole_files.left_out(self._sources)
            self._left_out = [x for x in unbuilt if str(x.unit.original) not in self._outlines]
            specific |= {each.unit.original for each in self._left_out}
            work = [
                (unit, builds)
                for builds in (self._builds_by_target() if specific else ())
                for unit in (*self._units_of(builds[0].recipe.target), *headers)
                if unit.original in specific
            ]
            results: dict[str, list[Preprocessed]] = {self._own[0].name: []}
            for found in pool.map(lambda each: self._read_for_each(*each), work):
                for name, result in found.items():
                    results.setdefault(name, []).append(result)
        plain = [result for unit, result in first if unit.original not in specific]
        # These have been built, so whatever the preprocessor refuses here is not the user's fault.
        built = {recipe.name for recipe in self._own}
        broken = {
            name
            for name, each in results.items()
            if name not in built and not self._is_guessed(name) and any(r.failed for r in each)
        }
        return self._conclude({name: each + plain for name, each in results.items()}, broken)

    def _is_guessed(self, build: str) -> bool:
        """A project may configure itself otherwise for a target that is not in the run."""
        return bool(self._sources.project) and build.partition(" ")[0] not in self._sources.units

    def _conclude(self, results: dict[str, list[Preprocessed]], broken: set[str]) -> Survey:
        calls = self._sources.calls
        roots = None if calls is None else identifiers(" ".join(calls))
        finder = SiteFinder(self._outlines, results, roots)
        everything = {id(result): result for each in results.values() for result in each}.values()

        def any_in_use(places: Iterable[Iterable[Place]]) -> bool:
            return any(map(finder.is_in_use, set[Place]().union(*places)))

        mentions = {mention for result in everything for mention in result.of_threads}
        # A source may include one of those for a target that the first reading was not for.
        included = {f for x in everything for f in x.lines if f != str(x.source)}
        unread = [each for each in self._left_out if str(each.unit.original) not in included]
        files = whole_files.sites(self._sources, unread, self._outlines, self._own)
        sites = [
            replace(x, lines=(), can_be_counted=len(x.lines) < 2)
            if x.file in self._renumbered
            else x
            for x in finder.sites()
        ]
        overriding = (x for x in self._settings.cflags if x.startswith(CHOOSE_A_CPU))
        return Survey(
            (
                *(whole_files.with_switched_on(site, self._sources) for site in sites),
                *files,
            ),
            tuple(sorted(self._outlines)),
            frozenset(broken),
            tuple(self._unasked),
            self._threads(results, finder),
            any(not finder.is_in_use(x.place) for x in mentions if x.kind == "start"),
            any_in_use(result.dispatches + _places_of(result) for result in everything),
            any_in_use(result.vector_lengths for result in everything),
            frozenset((file, n) for file, each in self._outlines.items() for n in each.excused),
            "" if self._sources.project else next(overriding, ""),
            _foreign_constants(results),
            tuple(self._sources.units) if self._sources.project else (),
        )

    def _threads(self, results: dict[str, list[Preprocessed]], finder: SiteFinder) -> Threads:
        is_in_use = functools.cache(finder.is_in_use)
        by_build = {
            name: [x for result in each for x in result.of_threads if is_in_use(x.place)]
            for name, each in results.items()
        }
        is_aware = any(_SANITIZER_MACROS & each.in_directives for each in self._outlines.values())
        found = threads.conclude(by_build, str(own_target()), is_aware)
        starts = {x.place for each in by_build.values() for x in each if x.kind == "start"}
        calls = (self._sources.calls or ()) if starts else ()
        return replace(found, started_by=frozenset(x for x in calls if finder.leads_to(x, starts)))

    def _read_each_once(self, pool: ThreadPoolExecutor) -> list[tuple[Unit, Preprocessed]]:
        """Each source, with the first of the run's builds that has it."""
        work: dict[Path, tuple[_Build, Unit]] = {}
        for recipe in self._own:
            for unit in self._sources.units.get(recipe.target.name, ()):
                work.setdefault(unit.original, (self._build(recipe), unit))
        results = pool.map(lambda each: self._read(*each), work.values())
        found = list(zip((unit for _, unit in work.values()), results, strict=True))
        for header in self._sources.headers:
            if os.path.realpath(header.source) not in self._outlines:
                found.append((header, self._read(self._build(self._own[0]), header)))
        return found

    def _units_of(self, target: Target) -> Sequence[Unit]:
        """What a project would compile for a target that is not in the run can only be guessed."""
        units = self._sources.units
        if target.name in units or not self._sources.project:
            return units.get(target.name) or next(iter(units.values()))
        lender = min(units, key=lambda name: TARGETS[name].byteorder != target.byteorder)
        # A big-endian lender has shown whether the project's build defines this.
        is_unlike = (TARGETS[lender].byteorder, target.byteorder) == ("little", "big")
        order = ["-DWORDS_BIGENDIAN=1"] if is_unlike else []
        shared = [
            unit
            for unit in units[lender]
            if not whole_files.feature_options(unit, units[lender])
            and not whole_files.is_for_others(unit, target, self._sources)
        ]
        own = [
            x.unit for x in self._left_out if x.is_beside_built_code and target in x.sign.targets
        ]
        return [
            unit._replace(flags=(*(x for x in unit.flags if not x.startswith("-m")), *order))
            for unit in (*shared, *own)
            if unit.source.suffix != ".s"
        ]

    def _build(self, recipe: Recipe) -> _Build:
        variant, cpu = recipe.variant, recipe.cpu
        toolchain = variant.toolchain or self._settings.toolchain
        tools = find_toolchain(recipe.target, toolchain, cxx=self._cxx)
        flags = *joined(cpu.flags if cpu else (), self._settings.cflags), *variant.cflags
        return _Build(recipe, tools, tools.spelled(flags))

    def _builds_by_target(self) -> Iterator[list[_Build]]:
        in_the_run = {recipe.target for recipe in self._own}
        linkable = {target for _, target in self._sources.prebuilt} or TARGETS.keys()
        for target in (each for each in TARGETS.values() if each.name in linkable):
            distinct = {cpu.flags: cpu for cpu in (*target.cpus, *target.other_cpus)}
            cpus = None, *distinct.values()
            recipes = [*(Recipe(target, cpu) for cpu in cpus), *self._own]
            try:
                builds = {x.name: self._build(x) for x in recipes if x.target == target}
                tools = builds[target.name].tools
                known = tools.installed or tools.for_android
                if self._sources.project and self._cxx:  # Its build takes the compiler for C.
                    known &= tools == find_toolchain(target, self._settings.toolchain)
                known |= target in in_the_run
            except ToolchainMissing:
                known = False
            if known:
                yield list(builds.values())
            else:
                self._unasked.append(target.name)

    def _read(self, build: _Build, unit: Unit) -> Preprocessed:
        def make() -> tuple[Preprocessed, cache.Made]:
            result = preprocess(build.tools, unit, build.flags, is_guess=is_guess)
            return result, cache.Made(result.depends_on, not result.failed)

        is_guess = self._is_guessed(build.recipe.name)
        key = "preprocessed", self._identity, build.tools, unit, build.flags, is_guess
        result = cache.cached_value(key, "lines", make)
        with self._lock:
            self.files_that_matter |= result.depends_on
            for file in result.lines.keys() - self._outlines.keys():
                text = read_source(Path(file))
                if file == str(unit.original) and (plain := without_renumbering(text)) != text:
                    self._renumbered.add(file)
                    text = plain
                assembly = unit.source.suffix == ".S"
                self._outlines[file] = outline_of(text, cxx=unit.cxx, assembly=assembly)
        return result

    def _mentioned(self, result: Preprocessed) -> set[str]:
        return set[str]().union(*(self._outlines[file].in_directives for file in result.lines))

    def _is_specific(self, result: Preprocessed) -> bool:
        if result.target_code or result.layout_tests:
            return True
        return conditions.any_of_the_cpu(self._mentioned(result))

    def _read_for_each(self, unit: Unit, builds: Sequence[_Build]) -> dict[str, Preprocessed]:
        """The builds are of one target. Those that the unit cannot tell apart share a result."""
        found: dict[str, Preprocessed] = {}
        seen: list[tuple[dict[str, str], set[str], Preprocessed]] = []
        for build in builds:
            if build.recipe.variant != BASELINE:
                found[build.recipe.name] = self._read(build, unit)
                continue
            chosen = [flag for flag in (*unit.flags, *build.flags) if flag.startswith("-m")]
            macros = predefined(build.tools, chosen)
            alike = (
                earlier
                for theirs, mentioned, earlier in seen
                if all(macros.get(name) == theirs.get(name) for name in mentioned)
            )
            if (result := next(alike, None)) is None:
                result = self._read(build, unit)
                seen.append((macros, self._mentioned(result), result))
            found[build.recipe.name] = result
        return found
