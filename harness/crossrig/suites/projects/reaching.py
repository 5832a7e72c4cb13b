"""What a project compiled, and which of its lines the tests ran.

on_host/compile.py logs each command. The build's are in `built/`. A `--command` or `make check`
may compile while it runs, so that log is kept too, with the sources, in `tested/`.
"""

import contextlib
import marshal
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from crossrig.cases.project import Project
from crossrig.packing.host_tools import key_of
from crossrig.reach.counts import Counts
from crossrig.reach.sources import Sources, Unit
from crossrig.subjects.inputs import is_source, needs_cxx
from crossrig.suites.projects.copying import is_unchanged
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.session import ProjectSession
from crossrig.toolchain.options import libraries_in, options_in
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.cache import cache_dir
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports.folders import remove_tree

_BUILT, _TESTED = "built", "tested"
_COMPILED = (".o", ".a", ".so")
_GENERATED = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".def", ".c", ".cc", ".cpp")
_LEFT_OUT = ("-c", "-S", "-o", "-x", "-Xlinker", "-l", "-L")
_WRITE_FILES = ("-M", "-Wp,-M", "-save-temps", "-flto", "-fprofile", "--coverage")


def compilations(
    manifests: Mapping[str, Manifest], *, is_whole: bool, tested_as: Project | None = None
) -> Sources | None:
    """The manifests are by target. With `tested_as`, it is None unless the tests compiled too."""
    trees = dict.fromkeys(manifests, _BUILT)
    if tested_as:
        trees |= {name: _TESTED for name, each in manifests.items() if _was_kept(each, tested_as)}
        if _TESTED not in trees.values():
            return None
    units = {
        name: tuple(dict.fromkeys(_units(each, trees[name]))) for name, each in manifests.items()
    }
    if not (units := {name: each for name, each in units.items() if each}):
        return None
    name = next(iter(units))
    project = Path(_as_kept(manifests[name], trees[name], manifests[name].project))
    version = tuple(manifest.id for manifest in manifests.values())
    linked = {path for name, each in manifests.items() for path in _prebuilt(each, trees[name])}
    return Sources(
        units, project=project, is_whole=is_whole, version=version, linked=tuple(sorted(linked))
    )


def _prebuilt(manifest: Manifest, tree: str) -> Iterator[Path]:
    """The user's own files that it linked as they are, where the user has them."""
    copy, others = f"{manifest.folder}/{_BUILT}/src", (f"{cache_dir()}/", "/usr/", "/lib")
    for command in _commands(Path(manifest.folder, tree)) if manifest.folder else ():
        folder, _, *words = (_as_kept(manifest, _BUILT, word) for word in command)
        for path in libraries_in(words, Path(folder)) if "-c" not in words else ():
            original = Path(str(path).removeprefix(copy))
            is_users = original.is_file() and not str(original).startswith(others)
            if is_users and is_unchanged(original, path):
                yield original


def extensions(sites: Mapping[str, Path]) -> Sources | None:
    """Of a Python subject's project, which was built into those folders, by target."""
    manifests = {name: Manifest.read(site.parents[2] / "manifest") for name, site in sites.items()}
    return compilations(manifests, is_whole=True)


def finished_programs(manifest: Manifest) -> list[Path]:
    """Those that tests may start, as this process finds them."""
    names = manifest.packed["programs"] if manifest.packed else manifest.programs
    paths = (Path(_as_kept(manifest, _BUILT, name) if manifest.folder else name) for name in names)
    return [path for path in paths if path.is_file()]


def keep_compilations(session: ProjectSession, hide: Callable[[str], str]) -> None:
    """If the tests have compiled. `hide` takes the secrets out of a word."""
    manifest, folder = session.manifest, Path(session.manifest.folder)
    work, built, kept = session.found_at(folder / "work"), folder / _BUILT, folder / _TESTED
    if not session.in_place or _log_size(work) <= _log_size(built):
        return

    def needless(inner: str, names: list[str]) -> list[str]:
        paths = (Path(inner, name) for name in names)
        return [x.name for x in paths if not _may_be_included(x, built / x.relative_to(work))]

    commands = [list(map(hide, command)) for command in _commands(work)]
    with FileLock(folder / "tested.lock"):
        earlier = list(_commands(kept)) if _was_kept(manifest, session.project) else []
        if earlier and _sources_in(commands) <= _sources_in(earlier):
            return
        remove_tree(kept)
        with contextlib.suppress(shutil.Error):  # A test's daemon may still be writing.
            shutil.copytree(work, kept, symlinks=True, ignore=needless)
        (kept / "commands").write_bytes(b"".join(map(marshal.dumps, earlier + commands)))
        (kept / "id").write_text(_run_id(manifest, session.project))


def _log_size(tree: Path) -> int:
    return (tree / "commands").stat().st_size if (tree / "commands").exists() else 0


def _may_be_included(path: Path, as_built: Path) -> bool:
    if path.is_dir():
        return path.name != ".git"
    return path.suffix not in _COMPILED and (as_built.is_file() or path.suffix in _GENERATED)


def _sources_in(commands: Iterable[Sequence[str]]) -> set[tuple[str, str]]:
    return {(words[0], word) for words in commands for word in words if is_source(Path(word))}


def _run_id(manifest: Manifest, project: Project) -> str:
    return key_of(manifest.id, project.command, project.then, project.args, dict(project.env))


def _was_kept(manifest: Manifest, project: Project) -> bool:
    file = Path(manifest.folder, _TESTED, "id")
    return (
        bool(manifest.folder) and file.is_file() and file.read_text() == _run_id(manifest, project)
    )


def _as_kept(manifest: Manifest, tree: str, text: str) -> str:
    return text.replace(f"{manifest.folder}/work/", f"{manifest.folder}/{tree}/")


def _commands(tree: Path) -> Iterator[list[str]]:
    with contextlib.suppress(FileNotFoundError, EOFError), (tree / "commands").open("rb") as file:
        while True:
            yield marshal.load(file)


def _units(manifest: Manifest, tree: str) -> Iterator[Unit]:
    copy = f"{manifest.folder}/{tree}/src"
    for command in sorted(_commands(Path(manifest.folder, tree))) if manifest.folder else ():
        folder, driver, *words = (_as_kept(manifest, tree, word) for word in command)
        flags, sources = list[str](), list[Path]()
        for word, *value in options_in(words):
            if is_source(Path(word)) and not word.startswith("-"):
                sources.append(Path(os.path.normpath(Path(folder, word))))
            elif word not in _LEFT_OUT and not word.startswith(_WRITE_FILES):
                flags += [] if word.endswith(_COMPILED) else [word, *value]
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
