"""A CPU emulated on this machine by qemu-user."""

import shutil
import subprocess
from pathlib import Path

from crossrig_devices import probe
from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.targets import Target
from crossrig_devices.transports.base import Facts
from crossrig_devices.transports.local import LocalWorkspace

_INSTALL = "sudo apt-get install qemu-user-static"


def find_emulator(target: Target) -> str:
    names = f"qemu-{target.qemu}-static", f"qemu-{target.qemu}"
    for name in names:
        if path := shutil.which(name):
            return path
    raise DeviceUnavailable(
        f"no emulator for {target}: neither {' nor '.join(names)} is on the PATH. "
        f"Install it with: {_INSTALL}"
    )


def sysroot(target: Target) -> Path:
    """Where Debian's cross packages keep the loader and libraries of dynamic programs."""
    folder = Path("/usr", target.gnu_triple)
    return folder if (folder / "lib").is_dir() else Path("/")


def launcher(target: Target) -> list[str]:
    """What goes before a program's command line. The variable is for the runner's qemu.c."""
    return [find_emulator(target), "-L", str(sysroot(target)), "-E", "CROSSRIG_UNDER_QEMU=1"]


class QemuTransport:
    def __init__(self, target: Target, work_dir: Path) -> None:
        self._target = target
        self._work_dir = work_dir

    def probe(self) -> Facts:
        emulator = find_emulator(self._target)
        try:
            banner = subprocess.run(
                [emulator, "--version"], capture_output=True, text=True, timeout=30, check=True
            ).stdout
        except (OSError, subprocess.SubprocessError) as error:
            raise DeviceUnavailable(
                f"the emulator {emulator} does not start: {error} Install it again with: {_INSTALL}"
            ) from None
        return Facts(
            self._target,
            emulated=True,
            system=banner.partition("\n")[0],
            memory_bytes=probe.own_memory_bytes(),
        )

    def workspace(self) -> LocalWorkspace:
        return LocalWorkspace(self._work_dir, launcher(self._target))

    def close(self) -> None:
        """There is nothing to release."""
