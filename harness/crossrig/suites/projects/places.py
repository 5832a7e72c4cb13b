"""Where a build's tests run: in its own folder on this machine, or in a copy on the device.

A device on this machine runs them at the very paths that they were built at, with the stand-ins,
so they may compile, and start any tool. Devices that share a build each mount a copy there, or take
turns where the system forbids that (`sharing`). Any other device is sent the files, and runs the
tests with the tools that it has.
"""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from crossrig.calls.driver import Driver
from crossrig.packing.executables import hidden, target_of
from crossrig.packing.tree import Tree, add_needed
from crossrig.suites.projects import sharing, stand_ins
from crossrig.suites.projects.copying import is_unchanged
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.sending import SentTree, noting
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.probe import runs_natively
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports.folders import remove_tree

_FOR_TOOLS = re.compile(
    r"(C|CXX|CPP|LD|AS|RUST|RUSTDOC|GO)FLAGS|LDLIBS|LIBS|CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH"
    r"|PKG_CONFIG_PATH|CGO_\w+|GO(PATH|ROOT|CACHE|MODCACHE|PROXY|TOOLCHAIN|WORK|ARM|AMD64)"
    r"|(CARGO|RUSTUP)_HOME|RUSTUP_TOOLCHAIN|RUSTC|PYENV_\w+"
)
"""The user's variables that tests on this machine get, since they may compile."""
NOT_SENT = re.compile(
    r"CMakeFiles|Testing|\.cmake|\.ninja_\w+|build\.ninja|CMakeCache\.txt|\.git|meson-(private|info)"
    r"|autom4te\.cache|\.deps"
)
"""What only the build's tools read."""


class Place(Protocol):
    """Paths that go in are those that the build saw."""

    def variables(self) -> dict[str, str]: ...

    def mapped(self, text: str) -> str: ...

    def unmapped(self, text: str) -> str: ...

    def argv(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], bool]:
        """For the driver, and whether it starts a program of the target itself."""

    def written(self) -> tuple[list[Path], dict[Path, str], list[Path]]: ...

    def read(self, path: Path) -> bytes: ...

    def write(self, path: Path, content: bytes, executable: bool = False) -> None: ...


@contextlib.contextmanager
def place_for(manifest: Manifest, driver: Driver, is_shared: bool = False) -> Iterator[Place]:
    """`is_shared` is True if other devices may want the same build meanwhile."""
    if manifest.host_driver and driver.emulator and driver.is_on_this_machine:
        driver.hand_over(manifest.host_driver)
        if limit := TARGETS[manifest.target].addresses_under_qemu:
            driver.limit_addresses(limit)
    if manifest.folder and _shares_this_machine(manifest, driver):
        with _mounted(manifest, driver) if is_shared else contextlib.nullcontext() as mounted:
            if mounted:
                yield mounted
                return
        with in_place(manifest, driver.emulator) as here:
            yield here
    else:
        sent = SentTree(driver, manifest.packed or _packed(manifest))
        sent.also_set = {n: v for n, v in manifest.variables.items() if n == "OPENSSL_MODULES"}
        sent.lay_out()
        yield sent


def _shares_this_machine(manifest: Manifest, driver: Driver) -> bool:
    can_run = bool(driver.emulator) or runs_natively(TARGETS[manifest.target])
    return can_run and driver.is_on_this_machine


@contextlib.contextmanager
def _mounted(manifest: Manifest, driver: Driver) -> Iterator["InPlace | None"]:
    """None if the system allows no mount."""
    with sharing.beside_others(manifest) as own:
        seen = Path(manifest.folder, "work"), *map(Path, manifest.scratch)
        mounts = {path: own / str(number) for number, path in enumerate(seen)}
        for folder in (*mounts, *mounts.values()):
            folder.mkdir(parents=True, exist_ok=True)
        if not driver.mount(mounts):
            yield None
            return
        place = InPlace(manifest, driver.emulator, mounts[seen[0]])
        place.lay_out()
        yield place


@contextlib.contextmanager
def in_place(manifest: Manifest, emulator: Sequence[str]) -> Iterator["InPlace"]:
    """Whatever tests write there is gone afterwards."""
    with sharing.alone(manifest) as folder:
        try:
            for scratch in map(Path, manifest.scratch):
                remove_tree(scratch)
                scratch.mkdir(parents=True)
            place = InPlace(manifest, emulator, folder / "work")
            place.lay_out()
            yield place
        finally:
            with contextlib.suppress(OSError):  # A test's daemon may still be writing.
                remove_tree(folder / "work")


class InPlace:
    def __init__(self, manifest: Manifest, emulator: Sequence[str], copy: Path) -> None:
        """`copy` is where this process finds what tests see as work/."""
        self._manifest, self._emulator, self._copy = manifest, emulator, copy
        self._work = Path(manifest.folder, "work")
        self._starter = manifest.starter(emulator)
        self._is_target: dict[str, bool] = {}
        self._moved: set[str] = set()
        self._variables = self._environment()

    def lay_out(self) -> None:
        built = self._work.with_name("built")
        shutil.copytree(built, self._copy, symlinks=True, dirs_exist_ok=True)
        for name in ("home", "tmp"):
            (self._copy / name).mkdir()
        # The preloaded library cannot reach into static programs, which may start each other.
        if self._emulator and self._manifest.all_static:
            for program in self._manifest.programs:
                if target_of(self.found_at(Path(program))) == self._manifest.target:
                    self._put_script_at(program)

    def found_at(self, path: Path) -> Path:
        """Where this process finds a file that tests see at `path`."""
        if path.is_relative_to(self._work):
            return self._copy / path.relative_to(self._work)
        return path

    def _put_script_at(self, program: str) -> None:
        path = self.found_at(Path(program))
        dates = path.stat()
        path.rename(hidden(str(path)))
        start = shlex.join([*self._starter, program, hidden(program)])
        stand_ins.write_script(path, f'{noting("T", program)}\nexec {start} "$@"')
        os.utime(path, ns=(dates.st_atime_ns, dates.st_mtime_ns))
        self._moved.add(program)

    def _environment(self) -> dict[str, str]:
        home = Path.home()
        caches = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
        env = {
            "CARGO_HOME": str(home / ".cargo"),
            "RUSTUP_HOME": str(home / ".rustup"),
            "GOPATH": str(home / "go"),
            "GOCACHE": str(caches / "go-build"),
            **{name: value for name, value in os.environ.items() if _FOR_TOOLS.fullmatch(name)},
            "HOME": str(self._work / "home"),
            "TMPDIR": str(self._work / "tmp"),
            "LANG": "C.UTF-8",
        }
        path = {"PATH": os.environ.get("PATH", os.defpath)}
        return env | self._manifest.as_target(self._emulator, path)

    def variables(self) -> dict[str, str]:
        return dict(self._variables)

    def mapped(self, text: str) -> str:
        return text

    def unmapped(self, text: str) -> str:
        return text

    def argv(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], bool]:
        program, *rest = argv
        if program in self._moved:
            return [*self._starter, program, hidden(program), *rest], True
        if program not in self._is_target:
            # Where the host is the target, only what was built or fetched for it counts.
            own = program.startswith(f"{self._work.parents[1]}/")
            may_count = own or (program.startswith("/") and self._manifest.is_foreign)
            built_for = target_of(self.found_at(Path(program))) if may_count else None
            self._is_target[program] = built_for == self._manifest.target
        if self._is_target[program]:
            first = [*self._starter, program, program] if self._starter else [program]
            return [*first, *rest], True
        if "CROSSRIG_HIDDEN" not in env:
            return list(argv), False
        # The driver has no preloaded library to look at what it starts.
        through = ["/bin/sh", "-c", 'exec "$0" "$@"'] if "=" in program else ["/usr/bin/env"]
        return [*through, *argv], False

    def written(self) -> tuple[list[Path], dict[Path, str], list[Path]]:
        built, files = self._work.with_name("built"), []
        moved = self._moved | set(map(hidden, self._moved))
        for top in ("src", "build"):
            for folder, inner, names in os.walk(self._copy / top):
                inner[:] = sorted(name for name in inner if name not in (".git", "__pycache__"))
                for path in (Path(folder, name) for name in sorted(names)):
                    name = path.relative_to(self._copy)
                    if path.is_symlink() or not path.is_file() or str(self._work / name) in moved:
                        continue
                    if not is_unchanged(built / name, path):
                        files.append(self._work / name)
        return sorted(files, key=lambda path: self.found_at(path).stat().st_mtime_ns), {}, []

    def read(self, path: Path) -> bytes:
        path = self.found_at(path)
        return path.read_bytes() if path.is_file() else b""

    def write(self, path: Path, content: bytes, executable: bool = False) -> None:
        path = self.found_at(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        path.chmod(0o755 if executable else 0o644)


def _packed(manifest: Manifest) -> dict[str, object]:
    target = TARGETS[manifest.target]
    tree, built = Tree(target), {*manifest.programs, *manifest.scripts}

    def left_out(path: Path) -> bool:
        is_object = path.suffix in (".o", ".a") and bool(target_of(path) or path.suffix == ".a")
        is_new = str(path).startswith(f"{manifest.folder}/work/build/") or path.suffix == ".o"
        unwanted = NOT_SENT.fullmatch(path.name) or (is_object and is_new)
        return bool(unwanted) or str(path) in manifest.not_sent

    with sharing.alone(manifest) as folder:
        (folder / "built").rename(folder / "work")
        try:
            tree.add_folder(folder / "work", left_out, lambda path: str(path) in built)
            tree.scripts += manifest.scripts
            for scratch in map(Path, manifest.scratch):
                scratch.mkdir(parents=True, exist_ok=True)
                tree.add_folder(scratch, left_out=lambda _: True)
            for needed in map(Path, manifest.needs):
                add_needed(tree, needed)
            for program in map(Path, manifest.programs_aside):
                tree.add_file(program)
            tree.folders.append(str(folder / "kept"))
            toolchain = find_toolchain(target, manifest.toolchain)
            return tree.packed(toolchain, [Path(each) for each in manifest.library_dirs])
        finally:
            (folder / "work").rename(folder / "built")
