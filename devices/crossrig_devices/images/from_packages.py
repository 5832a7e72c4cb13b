"""Takes Python and grpcio out of the distribution's packages for the target."""

from pathlib import Path

from crossrig_devices.images.apt import PrivateApt, is_not_found, system_mirrors
from crossrig_devices.images.layout import ImageParts
from crossrig_devices.images.tools import ImageError, Progress
from crossrig_devices.targets import Target


def extract(target: Target, work: Path, progress: Progress) -> ImageParts | None:
    """None if the mirrors have no Python from 3.11 on for this architecture."""
    apt = PrivateApt(
        work / "apt", [m.entry("deb") for m in system_mirrors(target.debian)], target.debian
    )
    progress(f"looking for {target.debian} packages")
    try:
        apt.update()
    except ImageError as error:
        if is_not_found(error):  # Ubuntu lists architectures that only its ports mirror holds.
            return None
        raise
    if not apt.has_package("python3-minimal"):
        return None
    progress("fetching and unpacking Python")
    root = work / "packages"
    grpcio = ["python3-grpcio"] if apt.has_package("python3-grpcio") else []
    apt.unpack(["python3", "libgcc-s1", *grpcio], root)
    executable = (root / "usr/bin/python3").resolve()
    version = executable.name.removeprefix("python")
    if int(version.split(".")[1]) < 11:
        return None
    installed = root / "usr/lib/python3/dist-packages"
    return ImageParts(
        version,
        executable,
        stdlib=root / "usr/lib" / executable.name,
        packages=[*installed.glob("grpc"), *installed.glob("six.py")],  # The bundle has protobuf.
        library_dirs=[*root.glob("lib/*-linux-*"), *root.glob("usr/lib/*-linux-*")],
        licences={
            path.parent.name: path
            for path in root.glob("usr/share/doc/*/copyright")
            if path.is_file()
        },
    )
