"""What a virtual machine boots, taken out of Debian's packages and kept in the cache."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from crossrig_devices.cache import cache_dir, lost_files, note_files
from crossrig_devices.images.apt import PrivateApt, system_mirrors
from crossrig_devices.images.initramfs import Archive, module_files
from crossrig_devices.images.tools import ImageError, run
from crossrig_devices.images.turns import scratch, turn
from crossrig_devices.targets import Target

USERLAND = "userland.cpio"
KERNEL = "kernel"

_ELSEWHERE = "On a host that is not Debian, copy images/vm1 from the cache of one that is."


def ensure_guest(target: Target, kernel_package: str | None) -> tuple[Path, Path | None]:
    """The archive of programs, and the folder that has the package's kernel and modules."""
    cache = cache_dir("images", "vm1")
    userland = cache / target.name
    kernel = cache / f"{target}-{kernel_package}" if kernel_package else None

    def progress(text: str) -> None:
        print(f"virtual machine for {target}: {text}", file=sys.stderr, flush=True)

    def complete() -> bool:
        return not lost_files(userland) and (kernel is None or not lost_files(kernel))

    if not complete():
        with turn(cache, target.name, progress), scratch(cache) as work:
            try:
                if not complete():
                    progress(f"fetching {kernel_package or 'its programs'}, once")
                    apt = _apt(target, work)
                    if kernel and kernel_package:
                        _keep(kernel, work, lambda into: _kernel(apt, kernel_package, work, into))
                    _keep(userland, work, lambda into: _userland(apt, work, into))
            except (ImageError, OSError) as error:
                raise ImageError(f"cannot make a virtual machine for {target}: {error}") from error
    return userland / USERLAND, kernel


def _apt(target: Target, work: Path) -> PrivateApt:
    try:
        mirrors = system_mirrors()
    except ImageError:
        raise ImageError(f"this host has no apt mirror of Debian. {_ELSEWHERE}") from None
    apt = PrivateApt(work / "apt", [mirror.entry("deb") for mirror in mirrors], target.debian)
    try:
        apt.update()
    except ImageError as error:
        raise ImageError(f"{error}\n{_ELSEWHERE}") from None
    return apt


def _keep(final: Path, work: Path, make: Callable[[Path], None]) -> None:
    """Only a finished folder gets its name."""
    if lost_files(final):
        (made := work / final.name).mkdir()
        make(made)
        note_files(made)
        if lost_files(final):
            shutil.rmtree(final, ignore_errors=True)
            made.rename(final)


def _kernel(apt: PrivateApt, package: str, work: Path, into: Path) -> None:
    if not apt.has_package(package):
        raise ImageError(f"the apt mirrors have no package {package} for it. Check kernel_package.")
    # A name such as linux-image-arm64 only points at the package of the current version.
    real = next((name for name in apt.needs(package) if name.startswith("linux-image-")), package)
    root = work / "kernel-package"
    run(["dpkg-deb", "--extract", *apt.download([real]), root])
    image = next((path for path in root.glob("boot/vmlinu[xz]-*") if path.is_file()), None)
    if image is None:
        raise ImageError(f"the package {real} holds no kernel. Check kernel_package.")
    shutil.copy(image, into / KERNEL)
    for module in module_files(root):
        shutil.copy(module, into)


def _userland(apt: PrivateApt, work: Path, into: Path) -> None:
    root, archive = work / "packages", Archive()
    apt.unpack(["busybox-static", "dropbear-bin"], root)
    for name, pattern in (("busybox", "**/bin/busybox"), ("dropbear", "**/sbin/dropbear")):
        program = next(path for path in root.glob(pattern) if not path.is_symlink())
        archive.add(f"bin/{name}", program.read_bytes(), executable=True)
    # The libraries keep their paths, so that a user's dynamic programs run too.
    for folder in ("lib", "lib64", "usr/lib", "usr/lib64"):
        for path in sorted([*root.glob(f"{folder}/*.so*"), *root.glob(f"{folder}/*-gnu*/*.so*")]):
            name = path.relative_to(root).as_posix().removeprefix("usr/")
            if path.is_symlink():
                archive.link(name, str(path.readlink()))
            else:
                archive.add(name, path.read_bytes(), executable=True)
    archive.link("usr/lib", "/lib")
    (into / USERLAND).write_bytes(archive.finish())
