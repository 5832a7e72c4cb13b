"""A finished image: what is in it, and how to start its Python."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePath

from crossrig_devices.errors import InputError
from crossrig_devices.targets import Target, get_target

SCHEMA = 1
MANIFEST = "image.json"
LOADER = "lib/ld.so"
PYTHON = "bin/python3"


def python_command(root: PurePath) -> list[str]:
    """Starts the Python of the image unpacked at `root`.

    Naming the loader keeps the device's libc out of it, and needs no environment variable that
    the agent's children would inherit.
    """
    loader = [str(root / LOADER), "--library-path", str(root / "lib")]
    return [*loader, str(root / PYTHON), "-I", "-S", "-B", "-X", "utf8"]


@dataclass(frozen=True)
class Image:
    root: Path
    target: Target
    python: str
    """The minor version, such as "3.11"."""
    stack: str
    """The gRPC stack that an agent on it serves through."""
    digest: str
    """Of its files."""

    @classmethod
    def read(cls, root: Path) -> "Image":
        try:
            manifest = json.loads((root / MANIFEST).read_bytes())
            if manifest["schema"] != SCHEMA:
                raise InputError(f"its schema is {manifest['schema']!r}, not {SCHEMA}")
            python, stack, digest = (str(manifest[key]) for key in ("python", "stack", "digest"))
            return cls(root, get_target(manifest["target"]), python, stack, digest)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"it has no usable {MANIFEST} ({error})") from error

    def write_manifest(self) -> None:
        manifest = {
            "schema": SCHEMA,
            "target": self.target.name,
            "python": self.python,
            "stack": self.stack,
            "digest": self.digest,
        }
        (self.root / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
