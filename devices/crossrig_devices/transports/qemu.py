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
        launcher = [find_emulator(self._target)]
        # Where Debian's cross packages keep the loader and libraries of dynamic programs.
        sysroot = Path("/usr", self._target.gnu_triple)
        if sysroot.is_dir():
            launcher += ["-L", str(sysroot)]
        return LocalWorkspace(self._work_dir, launcher)

    def close(self) -> None:
        """Holds nothing."""
