"""Where a target's CPython lies in the cache. `python_root` puts it there."""

from dataclasses import dataclass
from pathlib import Path

from crossrig.packing.host_tools import cache_folder, key_of
from crossrig_devices.targets import Target

LAYOUT = 2


@dataclass(frozen=True)
class Interpreter:
    folder: Path

    @staticmethod
    def place(target: Target) -> Path:
        """Where it is, or will be."""
        return cache_folder(f"python-{target}-{key_of(LAYOUT)}") / "root"

    @property
    def executable(self) -> Path:
        return (self.folder / "usr/bin/python3").resolve()

    @property
    def version(self) -> str:
        return self.executable.name.removeprefix("python")

    @property
    def has_headers(self) -> bool:
        return (self.folder / f"usr/include/python{self.version}").is_dir()
