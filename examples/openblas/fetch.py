"""Unpacks Debian's own builds of OpenBLAS. It needs no root, and installs nothing.

    python fetch.py [TARGET]...

It leaves debian/cblas.h, and debian/TARGET/libopenblas.a for each target.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from crossrig_devices.images.apt import PrivateApt, system_mirrors
from crossrig_devices.targets import get_target

TARGETS = ("s390x", "powerpc64le", "aarch64")


def fetch(target: str, folder: Path) -> None:
    library = folder / target / "libopenblas.a"
    if library.exists():
        return
    with tempfile.TemporaryDirectory() as work:
        mirrors = [each.entry("deb") for each in system_mirrors()]
        apt = PrivateApt(Path(work, "apt"), mirrors, get_target(target).debian)
        apt.update()
        apt.unpack(["libopenblas-serial-dev"], root := Path(work, "root"))
        library.parent.mkdir(parents=True, exist_ok=True)
        for header in ("cblas.h", "openblas_config.h"):
            shutil.copy(next(root.glob(f"usr/include/*/*/{header}")), folder)
        partial = shutil.copy(next(root.glob("usr/lib/*/*/libopenblas.a")), f"{library}.part")
        Path(partial).rename(library)


if __name__ == "__main__":
    for name in sys.argv[1:] or TARGETS:
        fetch(name, Path(__file__).with_name("debian"))
