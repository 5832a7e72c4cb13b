"""An executable for one target."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from crossrig.core.errors import BuildError
from crossrig_devices.elf import HEADER_BYTES, elf_cpu
from crossrig_devices.targets import Target
from crossrig_devices.user_files import open_regular, read_start


@dataclass(frozen=True)
class Artifact:
    """What `crossrig.build` makes, and `Device.load` takes. It can be used as a path."""

    path: Path
    digest: str
    target: Target
    compiler: str = ""
    files: tuple[tuple[Path, str], ...] = ()
    """Those that must lie beside it when it starts, each under its digest, as a Python's do."""
    extensions: Path | None = None
    """For a Python subject, the folder into which its project was built."""

    def __fspath__(self) -> str:
        return str(self.path)


def read_artifact(file: str | os.PathLike[str], compiler: str = "") -> Artifact:
    path = Path(file)
    cpu = elf_cpu(read_start(path, HEADER_BYTES))
    if cpu is None:
        raise BuildError(f"{path} is not an ELF executable. crossrig.build makes one.")
    if cpu.target is None:
        raise BuildError(f"{path} is built for {cpu}, which is none of the targets")
    with open_regular(path) as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
    return Artifact(path, digest, cpu.target, compiler)
