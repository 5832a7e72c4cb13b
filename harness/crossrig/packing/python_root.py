"""A target's CPython, and sets of packages for it, kept in the cache.

The interpreter is Debian's, or where Debian has none, that of crossrig's own image. pytest and its
plugins are wheels, as pip would choose them. Another package is Debian's if its version will do,
since all targets then get the same one, and otherwise a wheel.

`python -m` runs this module for a target whose `python3` a build or a test has just asked for.
Requirements may follow the target's name, and it then prints their PYTHONPATH.
"""

import contextlib
import importlib.metadata
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from crossrig.core.errors import BuildError, Error, InputError, ToolchainMissing
from crossrig.packing import debian
from crossrig.packing.executables import linking_of
from crossrig.packing.host_tools import ToolFailed, key_of, run_tool, step
from crossrig.packing.interpreter import LAYOUT, Interpreter
from crossrig_devices.images.apt import PrivateApt
from crossrig_devices.images.image import LOADER, PYTHON
from crossrig_devices.images.tools import ImageError, host_pythons
from crossrig_devices.targets import TARGETS, Target

PIP = sys.executable, "-m", "pip", "--disable-pip-version-check"
_GLIBC_MINORS = range(36, 16, -1)  # Up to Debian 12's.
_FROM_WHEELS = r"pytest.*|setuptools.*|wheel|cython|meson.*|scikit-build.*|pybind11|packaging"
"""Tools, whose old versions ignore or refuse what projects write today."""


class PackageMissing(BuildError):
    """A requirement has neither a Debian package nor a wheel for the target."""


@dataclass(frozen=True)
class Packages:
    folder: Path

    @property
    def sites(self) -> list[Path]:
        """Wheels first."""
        return [self.folder / "wheels", self.folder / "usr/lib/python3/dist-packages"]

    @property
    def standard_library(self) -> list[Path]:
        """The folders of its parts that Debian packages apart from the interpreter."""
        return [
            *self.folder.glob("usr/lib/python3.*"),
            *self.folder.glob("usr/lib/python3.*/lib-*"),
        ]

    @property
    def left_out(self) -> list[str]:
        """The optional requirements that the target lacks."""
        return (self.folder / "left-out").read_text().splitlines()

    def distribution(self, name: str) -> importlib.metadata.Distribution | None:
        importlib.metadata.MetadataPathFinder().invalidate_caches()
        found = importlib.metadata.distributions(name=name, path=list(map(str, self.sites)))
        return next(iter(found), None)


def requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise InputError(
            f"{text!r} is no Python requirement, such as numpy or 'numpy>=2'"
        ) from None


def interpreter(target: Target) -> Interpreter:
    def make(root: Path) -> None:
        with step(target, "fetching Python, once"):
            if target.in_debian:
                _from_debian(target, root)
            else:
                _from_image(target, root)
            debian.link_libraries(debian.library_dirs(root), root / "libraries")
            version = Interpreter(root).version
            _compile(target, version, [root / f"usr/lib/python{version}"])

    return Interpreter(debian.made_once(Interpreter.place(target).parent.name, make))


def _from_debian(target: Target, root: Path) -> None:
    with debian.apt_for(target) as apt:
        names = apt.unpack(["python3", "libpython3-dev", "libgcc-s1"], root, debian.OF_THE_COMPILER)
    (root / "packages").write_text("|".join(map(re.escape, names)))


def _from_image(target: Target, root: Path) -> None:
    from crossrig_devices.images.store import ensure_image  # It loads an ELF parser.

    try:
        image = ensure_image(target)
    except ImageError as error:
        raise ToolchainMissing(str(error)) from None
    shutil.copytree(image.root / "lib", root / "usr/lib")
    (root / "usr/bin").mkdir()
    shutil.copy(image.root / PYTHON, root / f"usr/bin/python{image.python}")
    (root / "usr/bin/python3").symlink_to(f"python{image.python}")
    # The image has its loader under a name of its own.
    loader = linking_of(image.root / PYTHON).loader
    shutil.copy(image.root / LOADER, root / "usr/lib" / loader)


def _compile(target: Target, version: str, folders: Sequence[Path]) -> None:
    """Bytecode is the same for every CPU, and an emulator takes seconds to make it."""
    if host := host_pythons().get(version):
        skipped = r"/tests?/|/_sysconfigdata_"  # The second is still to be rewritten.
        options = ["-qq", "-j0", "--invalidation-mode=unchecked-hash", "-x", skipped]
        with contextlib.suppress(BuildError):  # A package may hold files that do not compile.
            run_tool(target, "compiling", [host, "-I", "-m", "compileall", *options, *folders])


def python_packages(
    target: Target,
    needed: Collection[str],
    optional: Collection[str] = (),
    of_debian: Sequence[str] = (),
) -> Packages:
    """With all that they depend on. One of the `optional` that the target lacks is left out.

    `of_debian` names packages with more of the standard library.
    """
    python, wanted = interpreter(target), sorted({*needed, *optional})

    def make(root: Path) -> None:
        with step(target, f"fetching {', '.join(wanted)}, once"), contextlib.ExitStack() as stack:
            installer = _Installer(target, python, Packages(root), stack)
            left_out = installer.install_all(wanted, set(optional) - set(needed))
            if of_debian and target.in_debian:
                installer.unpack(of_debian)
            (root / "left-out").write_text("\n".join(left_out))
            _compile(target, python.version, Packages(root).sites)

    name = f"wheels-{target}-{key_of(LAYOUT, python.version, sorted(needed), wanted, *of_debian)}"
    return Packages(debian.made_once(name, make))


class _Installer:
    def __init__(
        self, target: Target, python: Interpreter, packages: Packages, stack: contextlib.ExitStack
    ) -> None:
        self._target, self._python, self._packages, self._stack = target, python, packages, stack
        self._opened: PrivateApt | None = None
        self._asked: dict[str, Requirement] = {}

    def install_all(self, wanted: Sequence[str], optional: Collection[str]) -> list[str]:
        """Returns those of `optional` that it left out."""
        applying = [text for text in wanted if self._applies(requirement(text), "")]
        tools = [text for text in applying if _is_tool(requirement(text))]
        if tools:  # pip can choose these together, unless one needs a package of Debian's.
            with contextlib.suppress(ToolFailed):
                self._pip(self._target, "install", [_unmarked(text) for text in tools])
        left_out = []
        for text in applying:
            try:
                self._install(requirement(text))
            except PackageMissing:
                if text not in optional:
                    raise
                left_out.append(text)
        self._match_numpy()
        return left_out

    def _applies(self, wanted: Requirement, extra: str) -> bool:
        facts = {"platform_machine": self._target.machine, "python_version": self._python.version}
        return not wanted.marker or wanted.marker.evaluate({**facts, "extra": extra})

    def _install(self, first: Requirement, as_wheel: bool = False) -> None:
        """One package at a time, so that a wheel's dependencies may come from Debian."""
        pending, seen = [first], set[str]()
        while pending:
            wanted = self._with_earlier_bounds(pending.pop(0))
            if str(wanted) in seen:
                continue
            seen.add(str(wanted))
            if not self._packages.distribution(wanted.name) and not _is_tool(wanted):
                self._from_debian(wanted)
            found = self._packages.distribution(wanted.name)
            fits = found and wanted.specifier.contains(found.version, prereleases=True)
            if not fits or wanted.url or as_wheel:
                self._from_wheel(wanted)
                found, as_wheel = self._packages.distribution(wanted.name), False
            elif not wanted.extras:  # apt or pip has brought its dependencies.
                continue
            for need in map(requirement, (found and found.requires) or ()):
                if any(self._applies(need, extra) for extra in ("", *wanted.extras)):
                    pending.append(need)

    def _with_earlier_bounds(self, wanted: Requirement) -> Requirement:
        name = canonicalize_name(wanted.name)
        wanted.marker = None
        if name in self._asked and not wanted.url:
            wanted.specifier &= self._asked[name].specifier
        self._asked[name] = wanted
        return wanted

    def _match_numpy(self) -> None:
        """Debian's packages are built for Debian's NumPy, and do not load beside another."""
        wheels, of_debian = ([str(site)] for site in self._packages.sites)
        if not any(importlib.metadata.distributions(name="numpy", path=wheels)):
            return
        # Debian keeps dependencies in its own lists, and not in a package's metadata.
        for found in list(importlib.metadata.distributions(path=of_debian)):
            if not self._opened or any(
                importlib.metadata.distributions(name=found.name, path=wheels)
            ):
                continue
            name = _in_debian(self._opened, requirement(found.name))
            if name and "python3-numpy" in self._opened.needs(name):
                self._install(requirement(found.name), as_wheel=True)

    def _from_debian(self, wanted: Requirement) -> None:
        if not self._target.in_debian:
            return
        if name := _in_debian(self._apt(), wanted):
            self.unpack([name])

    def _apt(self) -> PrivateApt:
        self._opened = self._opened or self._stack.enter_context(debian.apt_for(self._target))
        return self._opened

    def unpack(self, names: Sequence[str]) -> None:
        """Debian's packages, without those that the interpreter came with."""
        there = (self._python.folder / "packages").read_text()
        self._apt().unpack(names, self._packages.folder, f"{debian.OF_THE_COMPILER}|{there}")

    def _from_wheel(self, wanted: Requirement) -> None:
        name = canonicalize_name(wanted.name)
        for old in self._packages.sites[0].glob("*.dist-info"):  # pip leaves the older one's.
            if canonicalize_name(old.name.partition("-")[0]) == name:
                shutil.rmtree(old)
        try:
            self._pip(self._target, "install", ["--no-deps", str(wanted)])
        except ToolFailed as error:
            if "No matching distribution" not in error.said or "Retrying" in error.said:
                raise
            raise PackageMissing(
                f"{wanted} has neither a Debian package nor a wheel for {self._target}. "
                + self._who_has(wanted)
            ) from None

    def _pip(self, target: Target, command: str, words: Sequence[str]) -> None:
        tags = [*(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS), "manylinux2014"]
        argv = [*PIP, command, "--quiet", "--only-binary=:all:"]
        argv += [f"--python-version={self._python.version}"]
        argv += [f"--platform={tag}_{target.machine}" for tag in tags]
        if command == "install":
            argv += ["--upgrade", "--no-compile", f"--target={self._packages.sites[0]}"]
        run_tool(target, f"fetching {words[-1]}", [*argv, *words])

    def _who_has(self, wanted: Requirement) -> str:
        """Asks for one big-endian target and two little-endian ones."""
        big = TARGETS[debian.example_target()]
        if not self._target.in_debian and not wanted.specifier:
            with debian.apt_for(big) as apt:
                if _in_debian(apt, wanted):
                    return f"{big}, which is big-endian, has it: use --device {big}."
        common = [t for t in TARGETS.values() if t.built_in_position and t.in_debian][:2]
        with tempfile.TemporaryDirectory(dir=self._packages.folder.parent) as work:
            for other in (t for t in (big, *common[::-1]) if t != self._target):
                with contextlib.suppress(BuildError):
                    self._pip(other, "download", ["--no-deps", f"--dest={work}", str(wanted)])
                    return f"{other} has it: use --device {other}."
        return "Nor was it found for another target: check its name and version."


def _is_tool(wanted: Requirement) -> bool:
    return bool(re.fullmatch(_FROM_WHEELS, canonicalize_name(wanted.name)))


def _unmarked(text: str) -> str:
    """pip would judge its marker by this machine."""
    wanted = requirement(text)
    wanted.marker = None
    return str(wanted)


def _in_debian(apt: PrivateApt, wanted: Requirement) -> str:
    name = canonicalize_name(wanted.name)
    names = name, name.removeprefix("python-"), name.removeprefix("py")
    return next((f"python3-{n}" for n in names if n and apt.has_package(f"python3-{n}")), "")


if __name__ == "__main__":
    try:
        interpreter(TARGETS[sys.argv[1]])
        if sys.argv[2:]:
            print(*python_packages(TARGETS[sys.argv[1]], sys.argv[2:]).sites, sep=":")
    except Error as failure:
        sys.exit(str(failure))
