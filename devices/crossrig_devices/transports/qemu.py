"""A CPU emulated on this machine by qemu-user.

qemu-user shows a program the host's /proc/cpuinfo, and accepts some models whose instructions it
cannot all emulate. So features are probed by running an instruction of each.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from crossrig_devices import host_programs, probe
from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.targets import Cpu, Feature, Target
from crossrig_devices.transports.base import Facts
from crossrig_devices.transports.local import LocalWorkspace

_INSTALL = "sudo apt-get install qemu-user-static"
_UPGRADE = "Install qemu 7.2 or later, or leave this CPU out."
_PROBE_SECONDS = 60
_WITHOUT_CORE = ("/bin/sh", "-c", 'ulimit -c 0; exec "$@"', "sh")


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
    return folder if os.path.isdir(folder / "lib") else Path("/")  # noqa: PTH112


def launcher(target: Target, cpu: Cpu | None = None) -> list[str]:
    """What goes before a program's command line. With no `cpu`, qemu reads QEMU_CPU."""
    model = ["-cpu", cpu.qemu] if cpu else []
    under_qemu = "CROSSRIG_UNDER_QEMU=1"  # For the runner's qemu.c.
    return [find_emulator(target), *model, "-L", str(sysroot(target)), "-E", under_qemu]


class QemuTransport:
    def __init__(self, target: Target, work_dir: Path, cpu: Cpu | None = None) -> None:
        self._target = target
        self._work_dir = work_dir
        self._cpu = cpu
        self._from_environment = "" if cpu else os.environ.get("QEMU_CPU", "")

    def probe(self) -> Facts:
        emulator = find_emulator(self._target)
        try:
            version = host_programs.run([emulator, "--version"], timeout=30, check=True)
            banner = version.stdout.decode(errors="replace")
            features = self._features()
            lengths = [self._run(f.length_code).returncode for f in features if f.length_code]
        except (OSError, subprocess.SubprocessError) as error:
            raise DeviceUnavailable(
                f"the emulator {emulator} does not start: {error} Install it again with: {_INSTALL}"
            ) from None
        system, vector_bits = banner.partition("\n")[0], 64 * max([0, *lengths])
        names = tuple(feature.name for feature in features)
        if cpu := self._cpu:
            lacking = [name for name in cpu.features if name not in names]
            if vector_bits != cpu.vector_bits:
                lacking.append(f"{cpu.vector_bits}-bit vectors")
            if lacking:
                raise DeviceUnavailable(
                    f"{system} emulates {cpu} without {', '.join(lacking)}. {_UPGRADE}"
                )
        named = (row for row in self._target.cpus if row.qemu == self._from_environment)
        cpu = cpu or next(named, None)
        return Facts(
            self._target,
            emulated=True,
            system=system,
            memory_bytes=probe.own_memory_bytes(),
            features=names,
            vector_bits=vector_bits,
            cpu=cpu.name if cpu else "",
            qemu_cpu=self._from_environment,
        )

    def _features(self) -> list[Feature]:
        """A named CPU is asked only for those of its row."""
        wanted = [f for f in self._target.features if not self._cpu or f.name in self._cpu.features]
        if not self._target.exit_42_code or self._has(wanted):
            return wanted
        return [feature for feature in wanted if self._has([feature])]

    def _has(self, features: Sequence[Feature]) -> bool:
        done = self._run(" ".join([*(f.code for f in features), self._target.exit_42_code]))
        if done.returncode in (42, -signal.SIGILL):
            return done.returncode == 42
        said = done.stderr.strip().partition("\n")[0][:300] or f"status {done.returncode}"
        if self._cpu:
            problem = f"this qemu lacks the CPU {self._cpu} ({said}). {_UPGRADE}"
        elif self._from_environment:
            problem = (
                f"this qemu has no {self._target} CPU {self._from_environment!r}, which QEMU_CPU "
                f"names ({said}). Unset QEMU_CPU, and choose CPUs with --device TARGET@CPU."
            )
        else:
            problem = f"the emulator runs no program ({said}). Install it again with: {_INSTALL}"
        raise DeviceUnavailable(problem)

    def _run(self, machine_code: str) -> "subprocess.CompletedProcess[str]":
        self._work_dir.mkdir(parents=True, exist_ok=True)  # A cleaner may have taken it.
        with tempfile.TemporaryDirectory(dir=self._work_dir) as folder:
            program = Path(folder, "probe").absolute()
            program.write_bytes(probe.executable(self._target, machine_code))
            program.chmod(0o700)
            argv = [*_WITHOUT_CORE, *launcher(self._target, self._cpu), str(program)]
            return host_programs.run_for_text(argv, timeout=_PROBE_SECONDS)

    def workspace(self) -> LocalWorkspace:
        return LocalWorkspace(self._work_dir, launcher(self._target, self._cpu))

    def close(self) -> None:
        """There is nothing to release."""
