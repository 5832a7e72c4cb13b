"""A target's CPython with pytest and other packages, kept in the cache.

The interpreter is Debian's, or where Debian has none, that of crossrig's own image. A package is
Debian's too if its version will do, since all targets then get the same one, and otherwise a wheel.
"""

import contextlib
import importlib.metadata
import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from crossrig.core.errors import BuildError, InputError, ToolchainMissing
from crossrig.suites.projects import debian
from crossrig.suites.projects.building import Build, key_of, locked
from crossrig_devices.cache import lost_files, note_files
from crossrig_devices.images.apt import PrivateApt
from crossrig_devices.images.image import LOADER, PYTHON
from crossrig_devices.images.store import ensure_image
from crossrig_devices.images.tools import ImageError, host_pythons
from crossrig_devices.targets import TARGETS, Target

PIP = sys.executable, "-m", "pip", "--disable-pip-version-check"
_GLIBC_MINORS = range(36, 16, -1)  # Up to Debian 12's.


@dataclass(frozen=True)
class PythonRoot:
    folder: Path
    version: str

    @property
    def executable(self) -> Path:
        return self.folder / f"usr/bin/python{self.version}"

    @property
    def sites(self) -> list[Path]:
        """Wheels first."""
        return [self.folder / "wheels", self.folder / "usr/lib/python3/dist-packages"]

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


def python_root(build: Build, packages: Sequence[str]) -> PythonRoot:
    wanted = sorted({"pytest", *packages})
    with locked(f"python-{build.target}-{key_of(wanted)}") as folder:
        done = folder / "done"
        if not done.exists() or lost_files(folder / "root"):
            done.unlink(missing_ok=True)
            shutil.rmtree(folder / "root", ignore_errors=True)
            with build.step(f"fetching Python with {', '.join(wanted)}, once"):
                version = _make(build, folder, wanted).version
            note_files(folder / "root")
            done.write_text(json.dumps(version))
        return PythonRoot(folder / "root", json.loads(done.read_text()))


def _make(build: Build, folder: Path, wanted: Sequence[str]) -> PythonRoot:
    with contextlib.ExitStack() as stack:
        apt = None
        if build.target.in_debian:
            apt = stack.enter_context(debian.apt_for(build.target))
            names = [name for each in wanted if (name := _in_debian(apt, requirement(each)))]
            names += ["python3", "libpython3-dev", "libgcc-s1"]
            apt.unpack(names, folder / "root", debian.OF_THE_COMPILER)
            version = (folder / "root/usr/bin/python3").resolve().name.removeprefix("python")
            root = PythonRoot(folder / "root", version)
        else:
            root = _from_image(build.target, folder / "root")
        _install(build, root, apt, wanted)
    debian.keep_links_inside(root.folder)
    if host := host_pythons().get(root.version):
        # Bytecode is the same for every CPU, and an emulator takes seconds to make it.
        folders = [str(p) for p in (root.folder / f"usr/lib/python{root.version}", *root.sites)]
        options = ["-qq", "-j0", "--invalidation-mode=unchecked-hash", "-x", "/tests?/"]
        with contextlib.suppress(BuildError):  # A package may hold files that do not compile.
            build.tool("compiling", [host, "-I", "-m", "compileall", *options, *folders])
    return root


def _from_image(target: Target, folder: Path) -> PythonRoot:
    try:
        image = ensure_image(target)
    except ImageError as error:
        raise ToolchainMissing(str(error)) from None
    root = PythonRoot(folder, image.python)
    shutil.copytree(image.root / "lib", folder / "usr/lib")
    root.executable.parent.mkdir()
    shutil.copy(image.root / PYTHON, root.executable)
    shutil.copy(image.root / LOADER, folder / "loader")
    return root


def _in_debian(apt: PrivateApt, wanted: Requirement) -> str:
    name = canonicalize_name(wanted.name)
    names = name, name.removeprefix("python-"), name.removeprefix("py")
    return next((f"python3-{n}" for n in names if n and apt.has_package(f"python3-{n}")), "")


def _install(build: Build, root: PythonRoot, apt: PrivateApt | None, wanted: Sequence[str]) -> None:
    """One package at a time, so that a wheel's dependencies may come from Debian."""
    facts = {"platform_machine": build.target.machine, "python_version": root.version}
    pending = [(requirement(text), "") for text in wanted]
    seen: set[str] = set()
    while pending:
        each, extra = pending.pop(0)
        if each.marker and not each.marker.evaluate({**facts, "extra": extra}):
            continue
        each.marker = None
        if str(each) in seen:
            continue
        seen.add(str(each))
        if not root.distribution(each.name) and apt and (name := _in_debian(apt, each)):
            apt.unpack([name], root.folder, debian.OF_THE_COMPILER)
        found = root.distribution(each.name)
        fits = found and each.specifier.contains(found.version, prereleases=True) and not each.url
        if not fits:
            _install_wheel(build, root, each)
            found = root.distribution(each.name)
        elif not each.extras:  # apt has brought its dependencies.
            continue
        needs = (found and found.requires) or ()
        pending += [(requirement(text), e) for text in needs for e in ("", *each.extras)]


def _wheel_flags(target: Target, version: str) -> list[str]:
    tags = [*(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS), "manylinux2014"]
    flags = ["--no-deps", "--only-binary=:all:", f"--python-version={version}", "--quiet"]
    return [*flags, *(f"--platform={tag}_{target.machine}" for tag in tags)]


def _install_wheel(build: Build, root: PythonRoot, wanted: Requirement) -> None:
    argv = [*PIP, "install", "--upgrade", "--no-compile", f"--target={root.sites[0]}"]
    try:
        build.tool(
            f"fetching {wanted}", [*argv, *_wheel_flags(build.target, root.version), str(wanted)]
        )
    except BuildError as error:
        if "No matching distribution" not in str(error) or "Retrying" in str(error):
            raise
        raise BuildError(
            f"{wanted} has neither a Debian package nor a wheel for {build.target}. "
            + _who_has(build, root, wanted)
        ) from None


def _who_has(build: Build, root: PythonRoot, wanted: Requirement) -> str:
    """Asks for one big-endian target and two little-endian ones."""
    big = TARGETS[debian.example_target()]
    with tempfile.TemporaryDirectory(dir=root.folder.parent) as work:
        if not build.target.in_debian and not wanted.specifier:
            with debian.apt_for(big) as apt:
                if _in_debian(apt, wanted):
                    return f"{big}, which is big-endian, has it: use --device {big}."
        common = [t for t in TARGETS.values() if t.built_in_position and t.in_debian][:2]
        for other in (t for t in (big, *common[::-1]) if t != build.target):
            argv = [*PIP, "download", f"--dest={work}", *_wheel_flags(other, root.version)]
            with contextlib.suppress(BuildError):
                build.tool("looking", [*argv, str(wanted)])
                return f"{other} has it: use --device {other}."
    return "Nor was it found for another target: check its name and version."
