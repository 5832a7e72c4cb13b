"""What a project's build compiled, and which of its lines the tests ran."""

import contextlib
import marshal
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from crossrig.reach.counts import Counts
from crossrig.reach.sources import Sources, Unit
from crossrig.subjects.inputs import is_source, needs_cxx
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.session import ProjectSession
from crossrig.toolchain.options import options_in
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import TARGETS

_LEFT_OUT = ("-c", "-S", "-o", "-x", "-Xlinker", "-l", "-L")
_WRITE_FILES = ("-M", "-Wp,-M", "-save-temps", "-flto", "-fprofile", "--coverage")


def compilations(manifests: Mapping[str, Manifest], *, is_whole: bool) -> Sources | None:
    """From on_host/compile.py's log. The manifests are by target."""
    units = {name: tuple(dict.fromkeys(_units(each))) for name, each in manifests.items()}
    if not (units := {name: each for name, each in units.items() if each}):
        return None
    first = manifests[next(iter(units))]
    project = Path(_as_built(first, first.project))
    version = tuple(manifest.id for manifest in manifests.values())
    return Sources(units, project=project, is_whole=is_whole, version=version)


def _as_built(manifest: Manifest, text: str) -> str:
    return text.replace(f"{manifest.folder}/work/", f"{manifest.folder}/built/")


def _commands(manifest: Manifest) -> Iterator[list[str]]:
    log = Path(manifest.folder, "built/commands")
    with contextlib.suppress(FileNotFoundError, EOFError), log.open("rb") as file:
        while manifest.folder:
            yield [_as_built(manifest, word) for word in marshal.load(file)]


def _units(manifest: Manifest) -> Iterator[Unit]:
    copy = f"{manifest.folder}/built/src"
    for folder, driver, *words in sorted(_commands(manifest)):
        flags, sources = list[str](), list[Path]()
        for word, *value in options_in(words):
            if is_source(Path(word)) and not word.startswith("-"):
                sources.append(Path(os.path.normpath(Path(folder, word))))
            elif word not in _LEFT_OUT and not word.startswith(_WRITE_FILES):
                flags += [] if word.endswith((".o", ".a", ".so")) else [word, *value]
        for source in sources if "-E" not in flags else ():
            cxx = driver.endswith("++") or needs_cxx([source])
            unit = Unit(source, tuple(flags), cxx, Path(folder), copy)
            # The trials of `configure` are gone, and generated sources are not the user's.
            is_users = source != unit.original and unit.original.is_file()
            if is_users and source.is_file() and source.suffix != ".s":
                yield unit


def counting_variables(session: ProjectSession) -> dict[str, str]:
    """They make a program write its counts into the project's copy, wherever that is."""
    work = Path(session.manifest.folder, "work")
    place = session.place.mapped(str(work))
    return {"GCOV_PREFIX": place, "GCOV_PREFIX_STRIP": str(len(work.parts) - 1)}


def counts_of(session: ProjectSession) -> Counts:
    from crossrig.reach.gcov import read_counts

    manifest, place = session.manifest, session.place
    written, data = set(place.written()[0]), []
    for path in sorted(path for path in written if path.suffix == ".gcda"):
        notes = path.with_suffix(".gcno")
        kept = session.found_at(notes)
        if kept.is_file():
            data.append((place.read(path), kept))
    # A program that no test started has written nothing. Its lines are to be counted all the same.
    top = session.found_at(Path(manifest.folder, "work"))
    counted = {notes for _, notes in data}
    data += [(b"", notes) for notes in sorted(top.rglob("*.gcno")) if notes not in counted]

    def original(path: str) -> str | None:
        name = path.removeprefix(f"{manifest.folder}/work/src")
        return name if name != path and Path(name).is_file() else None

    return read_counts(find_toolchain(TARGETS[manifest.target], manifest.toolchain), data, original)
