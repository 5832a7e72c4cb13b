"""One program with the project around it, for a test tool that calls crossrig as its runner."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from crossrig.calls.device import Device
from crossrig.calls.driver import Driver, file_request
from crossrig.calls.programs import Ended
from crossrig.cases.project import Project
from crossrig.core.errors import Error
from crossrig.packing import programs_c
from crossrig.packing.executables import target_of
from crossrig.packing.sources import ProjectFiles
from crossrig.packing.tree import FileChanged, Tree
from crossrig.suites.projects import cmake
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.session import ProjectSession, open_session
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import Target

_TOPS = "Cargo.lock", "go.work", "go.mod", "CMakeCache.txt"
_OF_THIS_MACHINE = "PATH", "PWD", "OLDPWD", "SHLVL", "_"
_PACKING_ATTEMPTS = 3


def project_folders(program: Path) -> list[Path]:
    """The nearest top of a project or a build above this folder, and a CMake build's sources."""
    here = Path.cwd()
    tops = (p for p in (here, *here.parents) if any((p / name).is_file() for name in _TOPS))
    found = [next(tops, here)]
    for build_dir in [p for p in (found[0], *program.parents) if cmake.is_build_dir(p)][:1]:
        found += [build_dir, Path(cmake.cached_value(build_dir, "CMAKE_HOME_DIRECTORY"))]
    return [folder for folder in dict.fromkeys(found) if folder.is_dir()]


def holds_sources(folder: Path) -> bool:
    if not cmake.is_build_dir(folder):
        return True
    return Path(cmake.cached_value(folder, "CMAKE_HOME_DIRECTORY")) == folder


def callers_variables(caller: int) -> dict[str, str]:
    """Those that the calling tool set for this program. The rest are this machine's own."""
    try:
        inherited = Path(f"/proc/{caller}/environ").read_bytes().split(b"\0")
    except OSError:
        return {}
    return {
        name: value
        for name, value in os.environ.items()
        if os.fsencode(f"{name}={value}") not in inherited
        and name not in _OF_THIS_MACHINE
        and not name.startswith("CROSSRIG_")
    }


def pack(project: Project, folders: Sequence[Path], program: Path, target: Target) -> Manifest:
    """A parallel build may be writing in the folders meanwhile."""
    for _ in range(_PACKING_ATTEMPTS - 1):
        with contextlib.suppress(FileChanged, FileNotFoundError):
            return _pack(project, folders, program, target)
    return _pack(project, folders, program, target)


def _pack(project: Project, folders: Sequence[Path], program: Path, target: Target) -> Manifest:
    tree, toolchain = Tree(target), find_toolchain(target)
    patterns = project.excluded_files, project.included_files
    listed = [ProjectFiles(folder, *patterns) for folder in folders if holds_sources(folder)]
    for sources in listed:
        tree.add_sources(sources)
    for folder in filter(cmake.is_build_dir, folders):
        cmake.add_build_dir(tree, folder, project.excluded_files)
    programs = [program]
    if program.parent.name == "deps":  # Cargo's tests may start the package's own programs.
        programs += [p for p in program.parents[1].iterdir() if target_of(p) == target]
    for path in programs:
        if str(path) not in tree.programs:
            tree.add_file(path)
    if not any(map(program.is_relative_to, folders)):
        tree.folders.append(str(program.parent))
    libraries = [Path(each) for each in project.env.get("LD_LIBRARY_PATH", "").split(":") if each]
    unmatched = set.intersection(*(set(each.notes()) for each in listed)) if listed else set()
    return Manifest(
        target.name,
        driver=str(programs_c.driver(toolchain)),
        notes=sorted(unmatched),
        withheld=[name for sources in listed for name in sources.withheld_names()],
        packed=tree.packed(toolchain, libraries),
    )


def run(
    device: Device,
    driver: Driver,
    project: Project,
    manifest: Manifest,
    argv: Sequence[str],
    timeout: float,
    stdin: bytes,
) -> Ended:
    """Files that it writes in the project's folders come back, and its output names those here."""
    with open_session(device, driver, manifest, project, timeout) as session:
        session.driver.send(file_request("stdin", stdin))
        command = replace(session.command(argv, Path.cwd()), errors_apart=True, stdin="stdin")
        (ended,) = session.ended([command])
        _bring_back(session)
        root = os.fsencode(f"{session.driver.folder}/root")
    return replace(
        ended, stdout=ended.stdout.replace(root, b""), stderr=ended.stderr.replace(root, b"")
    )


def _bring_back(session: ProjectSession) -> None:
    assert session.manifest.packed
    tops = [Path(folder).resolve() for folder in session.manifest.packed["folders"]]

    def is_inside(path: Path) -> bool:
        return any(map(Path(os.path.realpath(path)).is_relative_to, tops))

    files, links, folders = session.place.written()
    try:
        for path in filter(is_inside, folders):
            path.mkdir(parents=True, exist_ok=True)
        for path in filter(is_inside, files):
            path.write_bytes(session.place.read(path))
        for path, sent_target in links.items():
            target = session.place.unmapped(sent_target)
            if not os.path.lexists(path) and is_inside(path) and is_inside(path.parent / target):
                path.symlink_to(target)
    except OSError as error:
        raise Error(f"cannot bring back {error.filename}: {error.strerror}") from None


def without_host_libraries(variables: Mapping[str, str], folders: Sequence[Path]) -> dict[str, str]:
    """Without the folders of libraries that lie outside the project, and so are the host's."""
    listed = variables.get("LD_LIBRARY_PATH", "").split(":")
    own = [each for each in listed if any(map(Path(each).is_relative_to, folders))]
    return {**variables, "LD_LIBRARY_PATH": ":".join(own)} if any(listed) else dict(variables)
