"""The programs of the test devices, unpacked from the distribution's packages into the cache.

Installing them instead would start an sshd and an adbd on this machine.
"""

import dataclasses
import functools
import hashlib
import platform
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from crossrig_devices.cache import cache_dir
from crossrig_devices.images.apt import PrivateApt, system_mirrors

PACKAGES = (
    "bash", "busybox-static", "coreutils", "dash", "dropbear-bin", "grep", "libnss-myhostname",
    "mksh", "openssh-server", "python3", "toybox", "util-linux",
)  # fmt: skip
NO_VSOCK = Path(__file__).with_name("no_vsock.c")


@functools.cache
def userland():
    name = hashlib.sha256(repr(PACKAGES).encode() + NO_VSOCK.read_bytes()).hexdigest()[:12]
    root = cache_dir("test-userland") / name
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=root.parent) as work:
                _unpack(Path(work)).rename(root)
    return root


def _unpack(work):
    mirrors, android = system_mirrors(), ["adb", "adbd"]
    if platform.freedesktop_os_release().get("VERSION_CODENAME") == "bookworm":
        suite = "bookworm-backports"
        android += [f"android-lib{n}" for n in ("base", "boringssl", "cutils", "log", "ziparchive")]
        android = [f"{package}/{suite}" for package in android]
        main = next(mirror for mirror in mirrors if mirror.suite in ("bookworm", "oldstable"))
        mirrors.append(dataclasses.replace(main, suite=suite))
    apt = PrivateApt(work / "apt", [mirror.entry("deb") for mirror in mirrors])
    apt.update()
    apt.unpack([*PACKAGES, *android], work / "root")
    preload = work / "root/usr/lib/no_vsock.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", preload, NO_VSOCK], check=True)
    return work / "root"


def dynamic(program, *loader_options, seen_at=None):
    """The command for one of those programs, with its own loader and libraries."""
    root = userland()
    base = Path(seen_at or root)
    folders = [*root.glob("lib/*-linux-gnu*"), *root.glob("usr/lib/*-linux-gnu*")]
    folders += root.glob("usr/lib/*-linux-gnu*/android")
    loader = next(path for folder in folders for path in folder.glob("ld-linux*"))
    search = ":".join(str(base / folder.relative_to(root)) for folder in folders)
    return [
        str(base / loader.relative_to(root)),
        *("--library-path", search, *loader_options),
        str(base / program),
    ]
