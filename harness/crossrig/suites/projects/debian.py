"""The distribution's packages for a target, unpacked into the cache. Nothing is installed."""

import contextlib
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from crossrig.core.errors import BuildError, InputError, ToolchainMissing
from crossrig.suites.projects.building import Build, key_of, locked
from crossrig_devices.cache import lost_files, note_files
from crossrig_devices.images.apt import PrivateApt, system_mirrors
from crossrig_devices.images.tools import ImageError
from crossrig_devices.targets import TARGETS, Target

OF_THE_COMPILER = r"libc6-dev|linux-libc-dev|lib(stdc\+\+|gcc)-\d+-dev"
"""The cross compiler has its own. These name their files by absolute paths."""
_LIST_SECONDS = 24 * 3600


def example_target() -> str:
    """A big-endian one that Debian has packages for."""
    return next(t.name for t in TARGETS.values() if t.in_debian and t.byteorder == "big")


@contextlib.contextmanager
def apt_for(target: Target) -> Iterator[PrivateApt]:
    """Its lists of packages are kept for a day."""
    if not target.in_debian:
        raise BuildError(
            f"Debian has no packages for {target}. {example_target()} has them, and is big-endian."
        )
    try:
        with locked(f"apt-{target}") as folder:
            apt = PrivateApt(
                folder, [each.entry("deb") for each in system_mirrors()], target.debian
            )
            stamp = folder / "updated"
            if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > _LIST_SECONDS:
                apt.update()
                stamp.touch()
            for earlier in folder.glob("cache/archives/*.deb"):  # They would be unpacked too.
                earlier.unlink()
            yield apt
    except ImageError as error:
        raise ToolchainMissing(f"cannot fetch packages for {target}: {error}") from None


def unpacked(build: Build, packages: Sequence[str]) -> Path:
    """A root that holds them, and all that they depend on."""
    for name in packages:
        if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+(=[\w.+:~-]+)?", name):
            raise InputError(f"{name!r} is not the name of a Debian package")
    with locked(f"packages-{build.target}-{key_of(sorted(packages))}") as folder:
        if not (folder / "done").exists() or lost_files(folder / "root"):
            (folder / "done").unlink(missing_ok=True)
            shutil.rmtree(folder / "root", ignore_errors=True)
            with build.step(f"fetching {', '.join(packages)}, once"), apt_for(build.target) as apt:
                for name in packages:
                    if not apt.has_package(name.partition("=")[0]):
                        raise BuildError(f"Debian has no package {name} for {build.target}")
                apt.unpack(packages, folder / "root", OF_THE_COMPILER)
            keep_links_inside(folder / "root")
            note_files(folder / "root")
            (folder / "done").touch()
        return folder / "root"


def keep_links_inside(root: Path) -> None:
    """An absolute link would lead to this machine's own file."""
    for path in root.rglob("*"):
        if path.is_symlink() and (to := path.readlink()).is_absolute() and root not in to.parents:
            path.unlink()
            path.symlink_to(root / to.relative_to("/"))


def library_dirs(root: Path) -> list[Path]:
    """With the folders of BLAS and LAPACK, which a package's scripts would have linked."""
    found = *root.glob("lib/*-linux-*"), *root.glob("usr/lib/*-linux-*")
    folders = [path for path in found if path.is_dir()]  # A loader may have such a name too.
    inner = (path for folder in folders for path in sorted(folder.iterdir()) if path.is_dir())
    return [*folders, *(path for path in inner if re.search("blas|lapack", path.name))]
