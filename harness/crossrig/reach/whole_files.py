"""Files that are specific to a CPU as a whole, by how they are built or by being left out."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from crossrig.reach.conditions import switches_in
from crossrig.reach.outline import EXCUSE, Outline
from crossrig.reach.sites import Site
from crossrig.reach.sources import Sources, Unit
from crossrig.subjects.inputs import is_source, needs_cxx
from crossrig.subjects.variants import Recipe
from crossrig_devices.targets import TARGETS, Target

_INCLUDE = re.compile(r"\s*#\s*include\s*<(\w+\.h)>")
_NOT_FEATURES = re.compile(r"(32|64|thumb|arm|(abi|tune|float-abi|fpmath|cmodel)=.*|no-.*)")
_OTHER_CPUS = re.compile("loongarch(64)?|lsx|lasx|msa|wasm|sparc(64)?|hexagon|xtensa")


class CpuSign(NamedTuple):
    """What shows that a file is for some CPUs alone."""

    line: int
    text: str
    targets: Sequence[Target]


class LeftOut(NamedTuple):
    unit: Unit
    """A guess at how it would be compiled: as the nearest source that was."""
    sign: CpuSign
    is_beside_built_code: bool
    """If not, it may be of a library that no target builds, so its branches are not listed."""


def sites(
    sources: Sources, unread: Iterable[LeftOut], read: Mapping[str, Outline], own: Sequence[Recipe]
) -> Iterator[Site]:
    for file, name in sources.prebuilt:
        yield Site(file, 1, f"built for {name}", "file", _builds_of([TARGETS[name]]))
    if sources.project:
        yield from _with_flags_of_their_own(sources, read, own)
    for unit, sign, _ in unread:
        builds = _builds_of(target for target in sign.targets if target.name not in sources.units)
        condition = f"no build compiled this file, which {sign.text}"
        yield Site(str(unit.original), sign.line, condition, "file", builds)


def with_switched_on(site: Site, sources: Sources) -> Site:
    """A project may well define HAVE_NEON once it is configured for a target that has that."""
    if site.builds or not sources.project or site.condition.startswith(("#else", "#ifndef")):
        return site
    features = switches_in(site.condition).values()
    owners = (t for t in TARGETS.values() if any(re.fullmatch(t.path_words, x) for x in features))
    return replace(site, builds=_builds_of(t for t in owners if t.name not in sources.units))


def feature_options(unit: Unit, units: Sequence[Unit]) -> str:
    """The flags for a CPU that it has and some other source lacks, as a target attribute's."""
    own = [x for x in unit.flags if x.startswith("-m") and not _NOT_FEATURES.fullmatch(x[2:])]
    return ",".join(flag[2:] for flag in own if not all(flag in each.flags for each in units))


def _builds_of(targets: Iterable[Target]) -> frozenset[str]:
    return frozenset(Recipe(t, cpu).name for t in targets for cpu in (None, *t.cpus, *t.other_cpus))


def _with_flags_of_their_own(
    sources: Sources, read: Mapping[str, Outline], own: Sequence[Recipe]
) -> Iterator[Site]:
    """A project that compiles one file with -mavx2 chooses it while it runs."""
    for name, units in sources.units.items():
        builds = _builds_of([TARGETS[name]]) | {x.name for x in own if x.target == name}
        for unit in units:
            outline = read.get(file := str(unit.original))
            if (options := feature_options(unit, units)) and outline and 1 not in outline.excused:
                condition = f"compiled with -m{options.replace(',', ' -m')}"
                lines = tuple(range(1, outline.branches[0].end))
                yield Site(file, 1, condition, "target", builds, lines, options)


def left_out(sources: Sources) -> list[LeftOut]:
    """The project's sources that no build compiled, and that are plainly for some CPU."""
    if not (sources.project and sources.is_whole):
        return []
    units = [unit for each in sources.units.values() for unit in each]
    compiled, found = {unit.original for unit in units}, []
    for path in sorted(filter(is_source, sources.project.rglob("*"))):
        original = Path(str(path).removeprefix(units[0].copy))
        if original in compiled or not (path.is_file() and original.is_file()):
            continue
        lines = [line.decode(errors="replace") for line in path.read_bytes().splitlines()]
        is_beside = _is_beside_built_code(path, sources.project, units)
        sign = _sign_in_text(lines)
        if sign is None and is_beside:
            sign = _sign_in_path(path.relative_to(sources.project))
            if sign is None and path.suffix.lower() == ".s":
                sign = CpuSign(1, "is in assembly", ())
        if sign and lines and EXCUSE not in lines[sign.line - 1]:
            nearest = max(units, key=lambda x: len(os.path.commonpath([x.source, path])))
            flags = tuple(flag for flag in nearest.flags if not flag.startswith("-m"))
            unit = nearest._replace(source=path, flags=flags, cxx=needs_cxx([path]))
            found.append(LeftOut(unit, sign, is_beside))
    return found


def _is_beside_built_code(path: Path, project: Path, units: Sequence[Unit]) -> bool:
    """As src/arch/arm/dot.c is beside src/arch/x86/dot.c, and beside src/main.c."""
    folder = path.parent
    while folder != project and _sign_in_path(folder.relative_to(project)):
        folder = folder.parent
    return any(x.source.is_relative_to(folder) or x.source.parent == folder.parent for x in units)


def is_for_others(unit: Unit, target: Target, sources: Sources) -> bool:
    """True if the source's path names a CPU, and not this one."""
    if not (sources.project and unit.source.is_relative_to(sources.project)):
        return False
    sign = _sign_in_path(unit.source.relative_to(sources.project))
    return sign is not None and target not in sign.targets


def _sign_in_text(lines: Sequence[str]) -> CpuSign | None:
    for number, line in enumerate(lines, 1):
        header = found[1] if (found := _INCLUDE.match(line)) else "-"
        if owners := [t for t in TARGETS.values() if re.fullmatch(t.intrinsics, header)]:
            return CpuSign(number, f"includes <{header}>", owners)
    return None


def _sign_in_path(path: Path) -> CpuSign | None:
    """The last such word says most, as in arm/sve.c."""
    for word in reversed(re.findall("[a-z0-9]+", str(path).lower())):
        owners = [t for t in TARGETS.values() if re.fullmatch(t.path_words, word)]
        if owners or _OTHER_CPUS.fullmatch(word):
            return CpuSign(1, f"has {word} in its path", owners)
    return None
