"""Builds a project for one cell, in a private copy, as if this machine were the target.

A build has a folder in the cache. Beside the stand-ins (`stand_ins`), it holds:

    work/src/PATH   the copy of the project and its siblings, each at its whole path
    work/build      for tools that build outside the sources
    built/          work/, as the build left it. Each device's tests get a new copy of it as work/.
    copies/         those copies, where devices mount them on work/ to run at once (`sharing`)
    compiled/       what the compiler made, by command (on_host/compile.py)
    kept/           the same for Cargo and Go, which have their own ways
    state.json      what the build depended on

The preloaded library reports every file that the build reads or looks for, and every folder that
it lists. If none of those has changed, nor a source, a setting or a variable, the build stands.
Otherwise it starts again from a clean copy, so no rule of a Makefile and no date is trusted.

A build ends in a `Manifest`, which the plan pins as its artifact.
"""

import contextlib
import functools
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from crossrig.cases.project import Project
from crossrig.cases.suite import Job
from crossrig.core.errors import BuildError
from crossrig.core.text import listed
from crossrig.packing import debian, host_tools, programs_c
from crossrig.packing.executables import linking_of, start_of, target_of
from crossrig.packing.host_tools import ToolFailed, key_of
from crossrig.packing.sources import ProjectFiles
from crossrig.suites.projects import copying, probes, sharing, stand_ins
from crossrig.suites.projects.evidence import LEFT_OUT, Started, about_left_out
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.on_host.compile import NAMES_IN, SYSTEM_FOLDERS, read_trace, state_of
from crossrig.toolchain import compiler
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.toolchains import Toolchain, find_toolchain, gcc_package
from crossrig_devices.cache import cache_dir, lost_files, note_files
from crossrig_devices.probe import own_target
from crossrig_devices.targets import Target
from crossrig_devices.transports.folders import remove_tree
from crossrig_devices.typed_files import read_source

_MOST_ROUNDS = 8
_UNUSED_SECONDS = 30 * 24 * 3600
_OF_THE_SESSION = re.compile(
    r"_|(OLD)?PWD|SHLVL|TERM.*|COLUMNS|LINES|DISPLAY|WINDOWID|TMUX.*|STY|TMPDIR|MAKE(FLAGS|LEVEL)"
    r"|(SSH|XDG_SESSION|DBUS|PYTEST|VSCODE|GITHUB|RUNNER|CI)_.*|CROSSRIG_(?!CC_|TOOLCHAIN).*"
)
"""Variables that differ from one terminal or CI job to the next, and so start no new build."""
_NOTED = ("built", "bin", "libraries", "guest")
"""The folders whose files are listed, so that the loss of one shows."""
_NOT_OWN_CODE = re.compile(
    r"[._].*|vendor|third[-_]?party|3rd[-_]?party|extern(al)?|deps|subprojects|node_modules|test[-_]?data|fixtures?"
)
_PATH_FLAGS = ("-I", "-L", "-isystem", "-iquote", "-idirafter", "-include")


class Build:
    """One attempt. A kind calls `prepare`, and then runs its tools with `run`."""

    def __init__(
        self, job: Job, target: Target, folder: Path, sources: ProjectFiles, outside_changed: bool
    ) -> None:
        assert job.project
        self.job, self.target, self.folder, self.sources = job, target, folder, sources
        self.project: Project = job.project
        self.copy = self.copy_of(self.project.folder / self.project.subfolder)
        self.out, self.kept = folder / "work/build", folder / "kept"
        top = self.copy_of(self.project.folder)
        self.manifest = Manifest(target.name, folder=str(folder), project=str(top))
        self.compiler = ""
        """Its name and version, if it is not the toolchain's."""
        self.also_read: set[str] = set()
        """Files that tools read out of the preloaded library's sight."""
        self.outside_changed = outside_changed
        """True if a file outside the project has changed since the last build."""
        self.added: dict[str, list[Path]] = {}
        """The roots of the libraries that earlier attempts lacked, by their packages."""
        self.configured = ""
        """What its tools printed as they configured it."""
        self.libraries_named: set[str] = set()
        """Those that its tests may link later, as they run."""
        self.test_commands = ""
        """All that its tests will run, if its kind can tell."""
        self.toolchain: Toolchain

    def copy_of(self, path: Path) -> Path:
        return self.folder / "work/src" / path.relative_to("/")

    def original_of(self, path: str | Path) -> Path:
        return Path("/", os.path.relpath(path, self.folder / "work/src"))

    def inside(self, text: str) -> str:
        """With each path into the project changed to that of its copy."""
        return self.manifest.inside(text, self.project.folder)

    @property
    def args(self) -> list[str]:
        return [self.inside(word) for word in self.project.build_args]

    def is_own(self, path: Path) -> bool:
        """Whether it is a program for the target."""
        return target_of(path) == self.target and linking_of(path).is_program

    def remove(self, path: Path) -> None:
        remove_tree(path)

    def remove_built(self, *, but_own: bool = False) -> None:
        copying.remove_built(self.sources, self.copy_of, self.target if but_own else None)

    def require_cxx(self) -> None:
        find_toolchain(self.target, self.job.toolchain, cxx=True)

    def packages(self) -> list[Path]:
        """The roots of the Debian packages that --with names, and of those that were added."""
        added = (root for roots in self.added.values() for root in roots)
        return list(dict.fromkeys([*self.roots_of(self.project.packages), *added]))

    def roots_of(self, packages: Sequence[str]) -> list[Path]:
        if self.target.in_debian:
            return [debian.unpacked(self.target, packages)] if packages else []
        roots = []
        for name in packages:
            if name in debian.HEADERS_ONLY and (host := own_target()):
                roots.append(debian.unpacked(host, [name]))
            else:
                from crossrig.suites.projects import source_packages  # Few runs need it.

                roots += source_packages.roots_of(
                    self.target, self.job.toolchain, name, build_project
                )
        return roots

    def prepare(self, roots: Sequence[Path] = (), *, needs_cxx: bool = False) -> None:
        """Puts the target's tools in place. `roots` hold its packages."""
        self.toolchain = find_toolchain(self.target, self.job.toolchain, cxx=needs_cxx)
        flags = [self.inside(flag) for flag in _anchored(self.job.cflags)]
        is_native = _is_for_this_cpu(self.project, self.target)
        tools = stand_ins.StandIns(
            self.folder, self.toolchain, flags, self.job.sanitize, roots, is_native
        )
        self.manifest.variables |= tools.variables
        if self.manifest.is_foreign and not self.project.has_boards:
            self.manifest.variables["CROSSRIG_ONLY_EMULATED"] = "1"  # For on_host/compile.py
        self.manifest.library_dirs = [str(folder) for folder in tools.library_dirs]

    def step(self, text: str) -> contextlib.AbstractContextManager[None]:
        return host_tools.step(self.target, text)

    def environment(self) -> dict[str, str]:
        """What is added to this process's."""
        emulator = stand_ins.default_emulator(self.target)
        return {
            **self.manifest.as_target(emulator, os.environ),
            "CROSSRIG_READS": str(self.folder / "reads"),
            "CROSSRIG_LOOKS": "1",
            "CROSSRIG_PYTHON": "",  # A generator that names this machine's may need its packages.
            "CROSSRIG_STARTED": str(self.folder / "started"),
            "TMPDIR": str(self.folder / "work/tmp"),
            "MAKEFLAGS": "",
        }

    def run(
        self,
        doing: str,
        argv: Sequence[str | Path],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        install: str = "",
    ) -> str:
        """Runs a tool as if on the target, by default in the project's copy."""
        cwd = cwd or self.copy
        variables = {**self.environment(), "PWD": str(cwd), **(env or {})}
        printed = host_tools.run_tool(
            self.target, doing, argv, cwd=cwd, env=variables, install=install
        )
        if doing == "configuring":
            self.configured += printed
        return printed

    def run_build_command(self) -> None:
        if command := self.project.build_command:
            with self.step(f"running {command}"):
                self.run("building", ["sh", "-c", self.inside(command)])

    def started(self) -> bytes:
        """The record of what its tools have started so far."""
        record = self.folder / "started"
        return record.read_bytes() if record.exists() else b""


def _is_for_this_cpu(project: Project, target: Target) -> bool:
    """True if only this machine's own CPU will run the build, so that -march=native is safe."""
    return target == own_target() and not project.has_other_host_cpus


def own_files(build: Build) -> list[Path]:
    """The user's, without other people's code, the data of tests and what --exclude matches."""
    top = build.project.folder
    return [
        path
        for path in build.sources.regular_files()
        if build.sources.files[path] != "build"
        and top in path.parents
        and not any(map(_NOT_OWN_CODE.fullmatch, path.parent.relative_to(top).parts))
    ]


def inner_projects(build: Build, mark: str) -> list[Path]:
    """The folders of its own below the project that have a file named `mark`."""
    folders = (path.parent for path in own_files(build) if path.name == mark)
    return [folder for folder in folders if folder != build.project.folder]


def _anchored(flags: Sequence[str]) -> Iterator[str]:
    """The compiler runs in many folders, so a relative path is taken from the user's."""
    for before, flag in zip(["", *flags], flags, strict=False):
        start = "" if before in _PATH_FLAGS else next(filter(flag.startswith, _PATH_FLAGS), None)
        if start is not None and (path := flag.removeprefix(start)) and Path(path).exists():
            yield start + os.path.abspath(path)  # noqa: PTH100
        else:
            yield flag


def build_project(job: Job, target: Target, build_kind: Callable[[Build], Any]) -> Artifact:
    """`build_kind` gives JSON data, from which its kind runs the tests."""
    project = job.project
    assert project
    key = key_of(project.folder, project.kind, project.build_args, job.cflags, job.toolchain)
    with host_tools.locked(
        f"{target}-{key_of(key, job.sanitize, _is_for_this_cpu(project, target))}"
    ) as folder:
        state_file = folder / "state.json"
        try:
            state = json.loads(state_file.read_bytes())
        except (OSError, ValueError):
            state = {"siblings": [], "read": {}, "given": "", "id": ""}
        sources = ProjectFiles(
            project.folder, project.excluded_files, project.included_files, project.own_files
        )
        if project.kind == "programs" and not project.build_command:
            sources.add_programs(project.programs)
        for sibling in state["siblings"]:
            sources.add_sibling(Path(sibling))
        outside_changed = any(_state(path) != was for path, was in state["read"].items())
        given = _given(job, sources)
        if outside_changed or given != state["given"] or not _is_whole(folder, state["id"]):
            sharing.wait_for_sharers(folder)
            _remove_unused(but=folder)
            (folder / "project").write_bytes(bytes(project.folder))
            (folder / "manifest").unlink(missing_ok=True)
            if outside_changed or not state["id"]:
                remove_tree(folder / "kept")
            read_before = [] if outside_changed else list(state["read"])
            attempt = functools.partial(Build, job, target, folder, sources, outside_changed)
            state = _build(attempt, sources, build_kind, read_before)
            state_file.write_text(json.dumps(state))
        (folder / "project").touch()
        return Manifest.read(folder / "manifest").artifact()


def _state(path: str) -> object:
    """As JSON gives it back."""
    state = state_of(path)
    return list(state) if isinstance(state, tuple) else state


def _given(job: Job, sources: ProjectFiles) -> str:
    """Changes with any source, setting or variable, and with crossrig itself."""
    assert job.project
    files = [(str(p), reach, state_of(str(p))) for p, reach in sources.files.items()]
    variables = sorted(
        item for item in os.environ.items() if not _OF_THE_SESSION.fullmatch(item[0])
    )
    folders = Path(__file__).parent, Path(debian.__file__).parent
    own = [
        *(path for folder in folders for path in folder.rglob("*.*")),
        *compiler.C_DIR.rglob("*.[ch]"),
    ]
    own_states = [state_of(str(path)) for path in sorted(own) if path.suffix != ".pyc"]
    settings = job.project.build_settings(), list(_anchored(job.cflags))
    return key_of(files, sources.links, settings, variables, own_states)


def _is_whole(folder: Path, build_id: str) -> bool:
    """A cleaner may have taken some of its files, or a killed run left them aside."""
    if not (folder / "manifest").exists() or not (folder / "built").is_dir():
        return False
    manifest = Manifest.read(folder / "manifest")
    needed = manifest.driver, *manifest.library_dirs, *manifest.needs, *manifest.programs_aside
    return (
        manifest.id == build_id
        and not any(lost_files(folder / name) for name in _NOTED)
        and all(map(os.path.exists, (*needed, f"{folder}/preload.so", f"{folder}/compilers")))
    )


def _build(
    attempt: Callable[[], Build],
    sources: ProjectFiles,
    build_kind: Callable[[Build], Any],
    read_before: Sequence[str],
) -> dict[str, Any]:
    """Starts again whenever the build has looked for a sibling that was not copied, or for a
    library that it is given unasked.

    What was `read_before` still counts, as Cargo and Go do not read again what they have built.
    """
    while _add_siblings(sources, sources.mentioned_siblings()):
        pass
    added: dict[str, list[Path]] = {}
    tried: set[str] = set()
    last_that_built: dict[str, list[Path]] | None = None
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        build, failure = attempt(), None
        build.added = added
        folder, given = build.folder, _given(build.job, sources)
        _lay_out(build)
        try:
            build.manifest.tests = build_kind(build)
        except BuildError as error:
            failure = error
        read, written = read_trace(str(folder / "reads"))
        read = {os.path.normpath(path) if path.startswith(f"{folder}/") else path for path in read}
        copies = [path for path in read if path.startswith(f"{folder}/work/src/")]
        missed = [build.original_of(path) for path in copies if not os.path.lexists(path)]
        if not rounds_left:
            break
        if _add_siblings(sources, iter(missed)):
            continue
        last_that_built = last_that_built if failure else added
        if lacking := _lacking_packages(build, failure, tried):
            added = added | lacking
        elif failure and last_that_built not in (None, added):  # It can do without what broke it.
            added = last_that_built or {}
        else:
            break
    if failure:
        raise _explained(build, failure, missed)
    _note_what_it_lacks(build)
    outside = _outside({*read, *read_before}, written) | build.also_read
    if re.search(rb"(?m)/git$", build.started()):  # A version may come from a commit or a tag.
        outside |= copying.git_state_files(sources)
    # What it made outside its copy is the project's own too, should a test start it.
    made = [p for p in sorted(written) if not p.startswith(f"{folder.parent}/") and target_of(p)]
    if made:
        build.manifest.variables["CROSSRIG_OWN"] += stand_ins.lines(
            list(map(os.path.realpath, made))
        )
    states = {path: _state(path) for path in sorted(outside)}
    build.manifest.id = key_of(given, states)
    _finish(build)
    siblings = list(map(str, sources.siblings))
    return {"given": given, "read": states, "siblings": siblings, "id": build.manifest.id}


def _add_siblings(sources: ProjectFiles, paths: Iterator[Path]) -> bool:
    added = [path for path in sorted(set(paths)) if sources.add_sibling(path)]
    return bool(added)


def _lacking_packages(
    build: Build, failure: BuildError | None, tried: set[str]
) -> dict[str, list[Path]]:
    """The test frameworks that it needs, and what it can do without but would find natively.

    Of the second, only frameworks are built from source. `tried` gains them all.
    """
    if build.project.kind in ("pytest", "python-subject", "library"):
        return {}
    said = failure.said if isinstance(failure, ToolFailed) else build.configured
    named = {debian.framework_of_library(name) for name in build.libraries_named} - {""}
    missing = {*named, *(package for _, package in debian.missing_in(said))}
    missing |= set() if failure else _done_without(build).keys()
    takes_any = not failure and build.manifest.is_foreign and build.target.in_debian
    found = {}
    for package in sorted(missing - tried - {*build.project.packages}):
        if package in debian.TEST_FRAMEWORKS:
            is_wanted = bool(failure) or package in named or debian.is_installed(package)
        else:
            is_wanted = takes_any and debian.is_installed(package)
        if is_wanted:
            tried.add(package)
            with contextlib.suppress(BuildError):  # The build's own error says more.
                found[package] = build.roots_of([package])
    return found


def _done_without(build: Build) -> dict[str, str]:
    """The packages that a build did not find, each with what it looked for."""
    printed = {package: name for name, package in debian.missing_in(build.configured)}
    return probes.missed_packages(build.folder) | printed


def _note_what_it_lacks(build: Build) -> None:
    manifest, had = build.manifest, {*build.added, *build.project.packages}
    if build.added:
        manifest.notes.append(f"it looks for {listed(list(build.added))}, so it got Debian's")
    for package, name in _done_without(build).items():
        if not debian.is_installed(package):
            continue
        if manifest.is_foreign and package not in had:
            manifest.turned_off[f"what needs {package}"] = f"--with {package}"
        else:
            manifest.went_without.append(package)
        if package not in had:
            manifest.notes.append(
                f"it was built without {name}, which this machine has, so it may have fewer "
                f"tests than a native build. {debian.how_to_add(package, build.target)}"
            )
    if flags := Started.read(build.started()).of(LEFT_OUT):
        manifest.went_without += flags
        manifest.notes.append(about_left_out(flags, build.target))
    if advice := _about_submodules(build.project.folder):
        manifest.notes.append(advice)


def _about_cxx(build: Build, said: str) -> str:
    """Stand-ins are made for a toolchain that has only C, since most projects need no more."""
    if missing := re.search(r"crossrig: (\S*\+\+\S*) is not installed", said):
        package = gcc_package(build.target, cxx=True)
        return f"This machine lacks {missing[1]}. GCC's comes with: sudo apt-get install {package}"
    return ""


def _about_submodules(folder: Path) -> str:
    """Tests, or what they need, may lie in one that the checkout lacks."""
    file = folder / ".gitmodules"
    names = (
        re.findall(r"(?m)^\s*path\s*=\s*(\S.*?)\s*$", read_source(file)) if file.is_file() else []
    )
    if empty := [name for name in names if not any((folder / name).glob("*"))]:
        return f"It lacks its submodule {listed(empty, 3)}: run `git submodule update --init`."
    return ""


def _outside(read: set[str], written: set[str]) -> set[str]:
    """Leaves out the caches of tools, which change with every use."""
    home = os.path.expanduser("~")  # noqa: PTH111
    cargo = os.environ.get("CARGO_HOME") or f"{home}/.cargo"
    caches = [os.environ.get("XDG_CACHE_HOME") or f"{home}/.cache", cache_dir().resolve()]
    caches += [f"{cargo}/registry", f"{cargo}/git"]
    volatile = (*SYSTEM_FOLDERS, *(f"{folder}/" for folder in caches), f"{cargo}/.")
    # Many tools list the folders above their own, and others write in those all the time.
    busy = {f"{folder}{NAMES_IN}" for folder in (*cache_dir().resolve().parents, "/tmp")}
    return {path for path in read - written - busy if not path.startswith(volatile)}


def _lay_out(build: Build) -> None:
    folder = build.folder
    for name in ("work", "built", "reads", "started"):
        remove_tree(folder / name)
    for name in ("work/build", "work/tmp", "compiled", "kept"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    copying.copy_sources(build.sources, build.copy_of)


def _explained(build: Build, error: BuildError, missed: Sequence[Path]) -> BuildError:
    """With the user's own paths, and with advice after its first line."""
    if not isinstance(error, ToolFailed):
        return type(error)(str(error).replace(f"{build.folder}/work/src", ""))
    had = {*build.added, *build.project.packages}
    advice = [debian.advice_for(error.said, build.target, but=had)]
    advice += [_about_cxx(build, error.said), _about_submodules(build.project.folder)]
    withheld = {*build.sources.withheld} - build.sources.files.keys()
    wanted = {each for path in missed for each in (path, *path.parents) if each in withheld}
    if names := [os.path.relpath(path, build.project.folder) for path in sorted(wanted)]:
        advice.append(
            f"It looked for {listed(names, 3)}, which the build's copy lacks, as it has only what "
            "git tracks or does not ignore. --include GLOB adds more."
        )
    first, _, rest = str(error).replace(f"{build.folder}/work/src", "").partition("\n")
    return BuildError("\n".join(filter(None, [first, *advice, rest])))


def _finish(build: Build) -> None:
    folder, manifest, sources = build.folder, build.manifest, build.sources
    for path, reach in sources.files.items():
        if reach == "build" and sources.files.get(path.parent) != "build":
            copying.remove_but(build.copy_of(path), _asked_for(build, path))
        elif reach == "machine" and path.parent not in sources.files:
            manifest.not_sent.append(str(build.copy_of(path)))
    for path in build.out.rglob("*") if build.project.excluded_files else ():
        if path.is_file() and sources.excludes(str(path.relative_to(build.out))):
            path.unlink()
    remove_tree(folder / "work/tmp")
    _list_programs(build)
    manifest.withheld = sources.withheld_names()
    manifest.notes += sources.notes()
    manifest.compiler = build.compiler or build.toolchain.version
    manifest.driver = str(shutil.copy(programs_c.driver(build.toolchain), folder / "driver"))
    manifest.host_driver = str(shutil.copy(programs_c.host_driver(), folder / "host-driver"))
    manifest.toolchain = build.job.toolchain
    (folder / "work").rename(folder / "built")
    for name in _NOTED:
        (folder / name).mkdir(exist_ok=True)
        note_files(folder / name)
    manifest.write(folder / "manifest")


def _asked_for(build: Build, folder: Path) -> set[Path]:
    """What tests get in a folder that they otherwise do not."""
    files = build.sources.files.items() if folder.is_dir() else ()
    return {build.copy_of(p) for p, reach in files if reach != "build" and p.is_relative_to(folder)}


def _list_programs(build: Build) -> None:
    """An executable among the sources may be a test's data, unless its kind has listed it."""
    manifest, libraries = build.manifest, dict[str, Path]()
    for folder, inner, names in os.walk(build.folder / "work"):
        inner[:] = [name for name in inner if name not in ("CMakeFiles", "meson-private", ".git")]
        for path in (Path(folder, name) for name in names):
            if ".so" in path.name and target_of(path) == build.target:
                libraries.setdefault(path.name, path)
            if path.is_symlink() or not path.stat().st_mode & 0o100:
                continue
            original = build.original_of(path)
            if original in build.sources.files and copying.is_unchanged(original, path):
                continue
            if start_of(path).startswith(b"#!"):
                manifest.scripts.append(str(path))
            elif target_of(path) and linking_of(path).is_program:
                manifest.programs.append(str(path))
    manifest.programs = list(filter(os.path.exists, dict.fromkeys(manifest.programs)))
    manifest.scripts = list(filter(os.path.exists, dict.fromkeys(manifest.scripts)))
    own = [linking_of(Path(p)) for p in manifest.programs if target_of(p) == build.target]
    manifest.all_static = bool(own) and not any(linking.loader for linking in own)
    for linking in own:
        for name in libraries.keys() & linking.needed:
            if not any((folder / name).exists() for folder in linking.search):
                stand_ins.offer_library(build.folder, libraries[name], manifest.variables)


def _remove_unused(but: Path) -> None:
    """Builds of projects that are gone, and what has not been used for a month."""
    oldest = time.time() - _UNUSED_SECONDS
    for entry in but.glob("compiled/*"):
        if entry.stat().st_mtime < oldest:
            entry.unlink()
    for mark in but.parent.glob("*/project"):
        with contextlib.suppress(OSError, Timeout):
            gone = not Path(os.fsdecode(mark.read_bytes())).exists()
            ours = re.fullmatch(r"\w+-[0-9a-f]{12}", mark.parent.name) and mark.parent != but
            if ours and (gone or mark.stat().st_mtime < oldest):
                with FileLock(f"{mark.parent}.lock", timeout=0):
                    remove_tree(mark.parent)
