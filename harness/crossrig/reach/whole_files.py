"""Files that are specific to a CPU as a whole, by how they are built or by being left out."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from crossrig.reach.outline import EXCUSE, Outline
from crossrig.reach.sites import Site
from crossrig.reach.sources import Sources, Unit
from crossrig.subjects.inputs import is_source
from crossrig.subjects.variants import Recipe
from crossrig_devices.targets import TARGETS, Target

_INCLUDE = re.compile(r"\s*#\s*include\s*<(\w+\.h)>")
_NOT_FEATURES = re.compile(r"(32|64|thumb|arm|(abi|tune|float-abi|fpmath|cmodel)=.*|no-.*)")


def sites(sources: Sources, read: Mapping[str, Outline], own: Sequence[Recipe]) -> Iterator[Site]:
    for file, name in sources.prebuilt:
        yield Site(file, 1, f"built for {name}", "file", _builds_of([TARGETS[name]]))
    if sources.project:
        yield from _with_flags_of_their_own(sources, read, own)
        yield from _left_out(sources, read)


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


def _left_out(sources: Sources, read: Mapping[str, Outline]) -> Iterator[Site]:
    """A source that no build compiled, and that includes some CPU's intrinsics."""
    assert sources.project
    copy = next(unit.copy for units in sources.units.values() for unit in units)
    for path in sorted(filter(is_source, sources.project.rglob("*"))):
        original = str(path).removeprefix(copy)
        if original in read or not (path.is_file() and Path(original).is_file()):
            continue
        for number, written in enumerate(path.read_bytes().splitlines(), 1):
            line = written.decode(errors="replace")
            header = found[1] if (found := _INCLUDE.match(line)) else "-"
            if owners := [t for t in TARGETS.values() if re.fullmatch(t.intrinsics, header)]:
                if EXCUSE not in line:
                    builds = _builds_of(t for t in owners if t.name not in sources.units)
                    condition = f"no build compiled this file, which includes <{header}>"
                    yield Site(original, number, condition, "file", builds)
                break
