"""What a user may choose about a virtual machine."""

import re
from dataclasses import dataclass, fields
from pathlib import Path

from crossrig_devices.errors import InputError

DEFAULT_MEMORY = 1 << 30
BOOT_SECONDS = 300.0
"""A boot takes a few seconds of CPU, which on a crowded host can be minutes."""

_MEMORY = range(256 << 20, (1 << 40) + 1, 256 << 20)
"""Some machines take only these steps."""
_MAX_ARGUMENT_CHARACTERS = 700
"""The shortest limit on a kernel's command line is 896 bytes, and crossrig's own words go first."""


@dataclass(frozen=True)
class VmOptions:
    """Each field is a key of a lab file, and a flag of the agent."""

    kernel: Path | None = None
    modules: Path | None = None
    kernel_package: str | None = None
    kernel_args: str | None = None
    memory: int | None = None

    def __post_init__(self) -> None:
        if self.kernel and self.kernel_package:
            raise InputError("give kernel or kernel_package, not both")
        if self.modules and not self.kernel:
            raise InputError("modules goes with kernel. A packaged kernel brings its own.")
        package = self.kernel_package
        if package is not None and not re.fullmatch(r"[a-z0-9][a-z0-9+.-]{1,100}", package):
            raise InputError(f"kernel_package is the name of a Debian package, not {package!r:.80}")
        words = self.kernel_args or ""
        if len(words) > _MAX_ARGUMENT_CHARACTERS or not (words.isascii() and words.isprintable()):
            raise InputError(
                f"kernel_args is one line of at most {_MAX_ARGUMENT_CHARACTERS} ASCII characters"
            )
        if self.memory is not None and self.memory not in _MEMORY:
            raise InputError('memory is a multiple of 256M, up to 1T, such as "2G"')

    def flags(self) -> list[str]:
        values = {key.replace("_", "-"): getattr(self, key) for key in VM_KEYS}
        return [f"--{name}={value}" for name, value in values.items() if value is not None]


VM_KEYS = tuple(field.name for field in fields(VmOptions))
