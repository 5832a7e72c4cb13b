"""The systems that crossrig runs on."""

import contextlib
import platform
import sys
from collections.abc import Iterator

from crossrig_devices.errors import InputError

_INSTEAD = {
    "Darwin": ("macOS", "a Linux container or virtual machine, such as Docker's debian:12"),
    "Windows": ("Windows", "WSL 2 (`wsl --install -d Debian`)"),
}


def require_linux() -> None:
    system = platform.system()
    if system not in ("Linux", "Android"):
        name, instead = _INSTEAD.get(system, (system, "a Linux virtual machine"))
        raise InputError(
            f"{name} is not supported as a host: crossrig needs Linux, for qemu-user and the "
            f"cross compilers. Run it in {instead}."
        )


def exit_unless_linux() -> None:
    try:
        require_linux()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


@contextlib.contextmanager
def explaining_imports() -> Iterator[None]:
    """Blames the host, if it is not Linux, for a missing module such as fcntl."""
    try:
        yield
    except ImportError:
        require_linux()
        raise
