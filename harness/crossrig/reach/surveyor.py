"""Preprocesses a subject's sources for every target and CPU.

A source that mentions nothing of the CPU is preprocessed once. Any other is preprocessed once for
each target, and again only for a CPU that changes a macro which the source's directives mention.
"""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from crossrig.core.errors import ToolchainMissing
from crossrig.reach import conditions
from crossrig.reach.finder import SiteFinder
from crossrig.reach.outline import Outline, identifiers, outline_of
from crossrig.reach.preprocessing import Place, Preprocessed, predefined, preprocess
from crossrig.reach.sites import Site, Survey
from crossrig.subjects.inputs import Inputs, needs_cxx
from crossrig.subjects.settings import BuildSettings
from crossrig.subjects.variants import BASELINE, Recipe
from crossrig.toolchain.linking import SUBJECT_FLAGS
from crossrig.toolchain.toolchains import Toolchain, find_toolchain
from crossrig_devices.targets import TARGETS

_SANITIZER_MACROS = frozenset({"__SANITIZE_THREAD__", "thread_sanitizer"})


class _Build(NamedTuple):
    recipe: Recipe
    tools: Toolchain
    flags: tuple[str, ...]


class Surveyor:
    def __init__(self, settings: BuildSettings, inputs: Inputs, own: Sequence[Recipe]) -> None:
        self._settings, self._inputs, self._own = settings, inputs, own
        self._cxx = needs_cxx([*inputs.sources, *inputs.headers])
        self._outlines: dict[str, Outline] = {}
        self._lock = threading.Lock()
        self._unasked: list[str] = []

    def survey(self) -> Survey:
        first = self._build(self._own[0])
        units = [path for path in self._inputs.sources if path.suffix != ".s"]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            read = dict(zip(units, pool.map(lambda x: self._read(first, x), units), strict=True))
            # A header that no source includes is compiled with the functions' shim.
            for header in self._inputs.headers if self._settings.functions else ():
                if os.path.realpath(header) not in self._outlines:
                    read[header] = self._read(first, header)
            specific = [unit for unit, result in read.items() if self._is_specific(result)]
            by_target = list(self._builds_by_target()) if specific else []
            work = [(unit, builds) for unit in specific for builds in by_target]
            results: dict[str, list[Preprocessed]] = {}
            for found in pool.map(lambda each: self._read_for_each(first, read, *each), work):
                for name, result in found.items():
                    results.setdefault(name, []).append(result)
        broken = frozenset(name for name, each in results.items() if any(r.failed for r in each))
        plain = [result for unit, result in read.items() if unit not in specific]
        results = {name: each + plain for name, each in results.items()}
        results.setdefault(first.recipe.name, plain)
        finder = SiteFinder(self._outlines, results, self._roots())
        everything = {id(result): result for each in results.values() for result in each}.values()

        def any_in_use(places: Iterable[Iterable[Place]]) -> bool:
            return any(map(finder.is_in_use, set[Place]().union(*places)))

        aware = any(_SANITIZER_MACROS & each.in_directives for each in self._outlines.values())
        return Survey(
            (*finder.sites(), *self._prebuilt_sites()),
            tuple(sorted(self._outlines)),
            broken,
            tuple(self._unasked),
            any_in_use(result.thread_starts for result in everything),
            any_in_use(result.fences for result in everything) and not aware,
        )

    def files_that_matter(self) -> set[Path]:
        """Those that were read, and those that would hide one of them if they existed."""
        flags = " ".join(self._settings.cflags)
        folders = [Path(name) for name in re.findall(r"(?:-I|-iquote) ?(\S+)", flags)]
        found = {*map(Path, self._outlines), *self._inputs.sources, *self._inputs.headers}
        for file, outline in self._outlines.items():
            for name, quoted in (each for branch in outline.branches for each in branch.includes):
                found |= {folder / name for folder in [*folders, *[Path(file).parent] * quoted]}
        return found

    def _roots(self) -> set[str] | None:
        """None if prebuilt code may call any of the sources' functions."""
        if self._inputs.prebuilt and self._inputs.sources:
            return None
        return identifiers(
            " ".join(f"{x.call} {x.c_reference or ''}" for x in self._settings.functions)
        )

    def _build(self, recipe: Recipe) -> _Build:
        variant, cpu = recipe.variant, recipe.cpu
        toolchain = variant.toolchain or self._settings.toolchain
        tools = find_toolchain(recipe.target, toolchain, cxx=self._cxx)
        flags = *(cpu.flags if cpu else ()), *self._settings.cflags, *variant.cflags
        return _Build(recipe, tools, (*SUBJECT_FLAGS, *tools.spelled(flags)))

    def _builds_by_target(self) -> Iterator[list[_Build]]:
        in_the_run = {recipe.target for recipe in self._own}
        linkable = {x.cpu.target for x in self._inputs.prebuilt if x.cpu} or TARGETS.values()
        for target in (each for each in TARGETS.values() if each in linkable):
            cpus = None, *target.cpus_within([feature.name for feature in target.features])
            recipes = [*(Recipe(target, cpu) for cpu in cpus), *self._own]
            try:
                builds = {x.name: self._build(x) for x in recipes if x.target == target}
                tools = builds[target.name].tools
                known = target in in_the_run or tools.installed or tools.for_android
            except ToolchainMissing:
                known = False
            if known:
                yield list(builds.values())
            else:
                self._unasked.append(target.name)

    def _read(self, build: _Build, unit: Path) -> Preprocessed:
        cxx = needs_cxx([unit]) or (self._cxx and unit in self._inputs.headers)
        result = preprocess(build.tools, build.flags, unit.absolute(), cxx)
        with self._lock:
            for file in result.lines.keys() - self._outlines.keys():
                text = Path(file).read_bytes().decode(errors="replace")
                self._outlines[file] = outline_of(text, cxx=cxx, assembly=unit.suffix == ".S")
        return result

    def _mentioned(self, result: Preprocessed) -> set[str]:
        return set[str]().union(*(self._outlines[file].in_directives for file in result.lines))

    def _is_specific(self, result: Preprocessed) -> bool:
        return bool(result.target_code) or conditions.any_of_the_cpu(self._mentioned(result))

    def _read_for_each(
        self, first: _Build, read: dict[Path, Preprocessed], unit: Path, builds: Sequence[_Build]
    ) -> dict[str, Preprocessed]:
        """The builds are of one target. Those that the unit cannot tell apart share a result."""
        found: dict[str, Preprocessed] = {}
        seen: list[tuple[dict[str, str], set[str], Preprocessed]] = []
        for build in builds:
            recipe, result = build.recipe, None
            is_plain = recipe.variant == BASELINE
            if is_plain:
                # The user's own choice of a CPU comes later, and wins.
                chosen = [flag for flag in build.flags if flag.startswith("-m")]
                macros = predefined(build.tools, chosen)
                alike = (
                    earlier
                    for theirs, mentioned, earlier in seen
                    if all(macros.get(name) == theirs.get(name) for name in mentioned)
                )
                result = next(alike, None)
            if result is None:
                result = read[unit] if build == first else self._read(build, unit)
                if is_plain:
                    seen.append((macros, self._mentioned(result), result))
            found[recipe.name] = result
        return found

    def _prebuilt_sites(self) -> Iterator[Site]:
        for file in self._inputs.prebuilt:
            if file.cpu and (target := file.cpu.target):
                cpus = None, *target.cpus, *target.other_cpus
                names = frozenset(Recipe(target, cpu).name for cpu in cpus)
                yield Site(str(file.path), 1, f"built for {target}", "file", names)
