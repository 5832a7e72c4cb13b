"""One program with the project around it, for a test tool that calls crossrig as its runner."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from crossrig.calls.device import Device
from crossrig.calls.driver import file_request
from crossrig.calls.programs import Ended
from crossrig.cases.project import Project
from crossrig.cases.suite import Job
from crossrig.core.errors import Error
from crossrig.suites.projects import cmake
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.session import Session
from crossrig.suites.projects.tree import FileChanged, source_filter, target_of
from crossrig.toolchain.artifact import Artifact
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


def callers_variables() -> dict[str, str]:
    """Those that the calling tool set for this program. The rest are this machine's own."""
    try:
        inherited = Path(f"/proc/{os.getppid()}/environ").read_bytes().split(b"\0")
    except OSError:
        return {}
    return {
        name: value
        for name, value in os.environ.items()
        if os.fsencode(f"{name}={value}") not in inherited
        and name not in _OF_THIS_MACHINE
        and not name.startswith("CROSSRIG_")
    }


def pack(project: Project, folders: Sequence[Path], program: Path, target: Target) -> Artifact:
    """A parallel build may be writing in the folders meanwhile."""
    for _ in range(_PACKING_ATTEMPTS - 1):
        with contextlib.suppress(FileChanged, FileNotFoundError):
            return _pack(project, folders, program, target)
    return _pack(project, folders, program, target)


def _pack(project: Project, folders: Sequence[Path], program: Path, target: Target) -> Artifact:
    build = Build(Job(), project, target)
    for folder in folders:
        if cmake.is_build_dir(folder):
            build.tree.add_folder(folder, cmake.is_not_sent, built=True)
        else:
            build.tree.add_folder(folder, source_filter(folder, project.excluded_files))
    programs = [program]
    if program.parent.name == "deps":  # Cargo's tests may start the package's own programs.
        programs += [p for p in program.parents[1].iterdir() if target_of(p) == target]
    for each in (each for each in programs if str(each) not in build.tree.programs):
        build.tree.add_file(each)
    if not any(map(program.is_relative_to, folders)):
        build.tree.folders.append(str(program.parent))
    return build.finish(None)


def run(
    device: Device,
    project: Project,
    packed: Artifact,
    argv: Sequence[str],
    timeout: float,
    stdin: bytes,
) -> Ended:
    """Files that it writes in the project's folders come back, and its output names those here."""
    session = Session(device, packed, project, timeout)
    with contextlib.closing(session.driver) as driver:
        session.lay_out()
        here = str(Path.cwd())
        driver.send(file_request("stdin", stdin))
        command = replace(session.command(argv, here), errors_apart=True, stdin="stdin")
        (ended,) = session.ended([command])
        _bring_back(session)
    root = os.fsencode(session.root)
    return replace(
        ended, stdout=ended.stdout.replace(root, b""), stderr=ended.stderr.replace(root, b"")
    )


def _bring_back(session: Session) -> None:
    for name, target in session.driver.written("root"):
        if target or name.endswith("/"):
            continue
        path = Path(name.removeprefix("root"))
        within = (path.resolve().is_relative_to(Path(each).resolve()) for each in session.folders)
        if not path.is_absolute() or not any(within):
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(session.driver.read(name))
        except OSError as error:
            raise Error(f"cannot bring back {path}: {error.strerror}") from None


def without_host_libraries(variables: Mapping[str, str], folders: Sequence[Path]) -> dict[str, str]:
    """Without the folders of libraries that lie outside the project, and so are the host's."""
    listed = variables.get("LD_LIBRARY_PATH", "").split(":")
    own = [each for each in listed if any(map(Path(each).is_relative_to, folders))]
    return {**variables, "LD_LIBRARY_PATH": ":".join(own)} if any(listed) else dict(variables)
