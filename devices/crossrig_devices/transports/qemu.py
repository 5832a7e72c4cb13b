"""A CPU emulated on this machine by qemu-user, or by a tool that is used like it.

qemu-user shows a program the host's /proc/cpuinfo, and accepts some models whose instructions it
cannot all emulate. So features are probed by running an instruction of each.
"""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crossrig_devices import fetched_tools, host_programs, probe
from crossrig_devices.errors import DeviceUnavailable, InputError
from crossrig_devices.targets import Cpu, Feature, Target
from crossrig_devices.transports.base import Facts
from crossrig_devices.transports.local import LocalWorkspace

_INSTALL = "sudo apt-get install qemu-user-static, or qemu-user where that name is gone"
_UPGRADE = "Install qemu 7.2 or later, or leave this CPU out."
_PROBE_SECONDS = 60
_WITHOUT_CORE = ("/bin/sh", "-c", 'ulimit -c 0; exec "$@"', "sh")


def find_emulator(target: Target) -> str:
    fetched_tools.add_to_path()
    names = f"qemu-{target.qemu}-static", f"qemu-{target.qemu}"
    for name in names:
        if path := shutil.which(name):
            return path
    raise DeviceUnavailable(
        f"no emulator for {target}: neither {' nor '.join(names)} is on the PATH. "
        f"Install it with: {_INSTALL} (or, with no root: crossrig setup --device {target})"
    )


def sysroot(target: Target) -> Path:
    """Where Debian's cross packages keep the loader and libraries of dynamic programs."""
    folder = fetched_tools.cross_root(target)
    return folder if os.path.isdir(folder / "lib") else Path("/")  # noqa: PTH112


def launcher(target: Target, cpu: Cpu | None = None, qemu: Sequence[str] = ()) -> list[str]:
    """What goes before a program's command line. With no `cpu`, qemu reads QEMU_CPU.

    `qemu` is the command of another qemu than the one on the PATH.
    """
    model = ["-cpu", cpu.qemu] if cpu else []
    if cpu and cpu.page_bytes:
        model += ["-p", str(cpu.page_bytes)]
    under_qemu = "CROSSRIG_UNDER_QEMU=1"  # For the runner's qemu.c.
    program, *own = qemu or [find_emulator(target)]
    return [program, *model, "-L", str(sysroot(target)), "-E", under_qemu, *own]


def launcher_for_this_qemu(
    target: Target, cpu: Cpu | None, emulator: str | None = None
) -> list[str]:
    """As `launcher`, with the CPU spelled as the installed qemu wants it, or as `emulator` does."""
    with tempfile.TemporaryDirectory() as folder:
        transport = QemuTransport(target, Path(folder), cpu, emulator)
        if emulator or (cpu and cpu.qemu_newer):
            transport.probe()
        return transport.launcher()


def split_command(emulator: str) -> list[str]:
    try:
        words = shlex.split(emulator)
    except ValueError as error:
        raise InputError(f"cannot read the emulator's command {emulator!r}: {error}") from None
    if not words or not words[0]:
        raise InputError("the emulator's command is empty")
    return words


_CPU_OVERRIDES = (
    *("OPENBLAS_CORETYPE", "BLIS_ARCH_TYPE", "MKL_ENABLE_INSTRUCTIONS", "ATEN_CPU_CAPABILITY"),
    *(
        "NPY_DISABLE_CPU_FEATURES",
        "NPY_ENABLE_CPU_FEATURES",
        "ONEDNN_MAX_CPU_ISA",
        "DNNL_MAX_CPU_ISA",
    ),
    *(
        "OPENSSL_ia32cap",
        "OPENSSL_armcap",
        "OPENSSL_ppccap",
        "OPENSSL_s390xcap",
        "OPENSSL_riscvcap",
    ),
)
"""They tell a library which CPU's code to run. Set for the host, they would undo a device's CPU."""


class QemuTransport:
    def __init__(
        self, target: Target, work_dir: Path, cpu: Cpu | None = None, emulator: str | None = None
    ) -> None:
        """`emulator` is a command to use in place of the qemu on the PATH."""
        self._target = target
        self._work_dir = work_dir
        self._cpu = cpu
        self._command = [] if emulator is None else split_command(emulator)
        self._from_environment = "" if cpu else os.environ.get("QEMU_CPU", "")
        self._is_qemu = True
        """Known once it is probed. Any other emulator gets none of qemu's options."""

    def probe(self) -> Facts:
        emulator = self._find_program()
        try:
            system = self._identify(emulator)
            self._settle_spelling()
            features = self._features()
            lengths = [self._run(f.length_code).returncode for f in features if f.length_code]
            names, vector_bits = tuple(f.name for f in features), 64 * max([0, *lengths])
            self._check_model(system, names, vector_bits)
        except (OSError, subprocess.SubprocessError) as error:
            raise DeviceUnavailable(
                f"the emulator {emulator} does not start: {error} {self._remedy}"
            ) from None
        qemu_cpu = self._from_environment if self._is_qemu else ""
        cpu = self._cpu or next((row for row in self._target.cpus if row.qemu == qemu_cpu), None)
        return Facts(
            self._target,
            emulated=True,
            system=system,
            memory_bytes=probe.own_memory_bytes(),
            features=names,
            vector_bits=vector_bits,
            cpu=cpu.name if cpu else "",
            qemu_cpu=qemu_cpu,
        )

    @property
    def _remedy(self) -> str:
        if self._command:
            return "Correct the device's `emulator`."
        return f"Install it again with: {_INSTALL}"

    def _find_program(self) -> str:
        if not self._command:
            return find_emulator(self._target)
        if not (path := shutil.which(self._command[0])):
            raise DeviceUnavailable(f"there is no emulator {self._command[0]}. {self._remedy}")
        self._command[0] = str(Path(path).absolute())  # Programs start in other folders.
        return self._command[0]

    def _identify(self, emulator: str) -> str:
        """The first line of its banner. A tool other than qemu need not have one."""
        done = host_programs.run([emulator, "--version"], timeout=30, check=not self._command)
        banner = done.stdout.decode(errors="replace").strip().partition("\n")[0][:200]
        self._is_qemu = not self._command or banner.startswith("qemu-")
        return banner if banner and done.returncode == 0 else Path(emulator).name

    def _settle_spelling(self) -> None:
        cpu = self._cpu
        if cpu and cpu.qemu_newer and self._run(self._target.exit_42_code).returncode != 42:
            self._cpu = replace(cpu, qemu=cpu.qemu_newer, qemu_newer="")

    def _check_model(self, system: str, features: Sequence[str], vector_bits: int) -> None:
        if not (cpu := self._cpu):
            return
        lacking = [name for name in cpu.features if name not in features]
        if vector_bits != cpu.vector_bits:
            lacking.append(f"{cpu.vector_bits}-bit vectors")
        if lacking:
            raise DeviceUnavailable(
                f"{system} emulates {cpu} without {', '.join(lacking)}. {_UPGRADE}"
            )
        if cpu.page_bytes:
            found = self._run(self._target.page_size_code).returncode << 10
            if found != cpu.page_bytes:
                raise DeviceUnavailable(
                    f"{system} does not give {cpu} pages of {cpu.page_bytes >> 10} KiB. Name a "
                    "qemu whose -p does, such as 7.2, as the device's `emulator` in a lab file, "
                    "or leave this CPU out."
                )

    def _features(self) -> list[Feature]:
        """A CPU that qemu is told to be is asked only for those of its row."""
        wanted = list(self._target.features)
        if self._cpu and self._is_qemu:
            wanted = [feature for feature in wanted if feature.name in self._cpu.features]
        if not self._target.exit_42_code or self._has(wanted):
            return wanted
        self._has([])  # Raises if no program runs at all.
        return [feature for feature in wanted if self._has([feature])]

    def _has(self, features: Sequence[Feature]) -> bool:
        done = self._run(" ".join([*(f.code for f in features), self._target.exit_42_code]))
        if done.returncode == 42:
            return True
        # Intel's SDE does not raise SIGILL at an instruction that its chip lacks. It exits.
        if features and (done.returncode == -signal.SIGILL or not self._is_qemu):
            return False
        said = done.stderr.strip().partition("\n")[0][:300] or f"status {done.returncode}"
        if self._command:
            problem = f"the emulator runs no {self._target} program ({said}). {self._remedy}"
        elif self._cpu:
            problem = f"this qemu lacks the CPU {self._cpu} ({said}). {_UPGRADE}"
        elif self._from_environment:
            problem = (
                f"this qemu has no {self._target} CPU {self._from_environment!r}, which QEMU_CPU "
                f"names ({said}). Unset QEMU_CPU, and choose CPUs with --device TARGET@CPU."
            )
        else:
            problem = f"the emulator runs no program ({said}). {self._remedy}"
        raise DeviceUnavailable(problem)

    def launcher(self) -> list[str]:
        return launcher(self._target, self._cpu, self._command) if self._is_qemu else self._command

    def _run(self, machine_code: str) -> "subprocess.CompletedProcess[str]":
        self._work_dir.mkdir(parents=True, exist_ok=True)  # A cleaner may have taken it.
        with tempfile.TemporaryDirectory(dir=self._work_dir) as folder:
            program = Path(folder, "probe").absolute()
            program.write_bytes(probe.executable(self._target, machine_code))
            program.chmod(0o700)
            argv = [*_WITHOUT_CORE, *self.launcher(), str(program)]
            return host_programs.run_for_text(argv, timeout=_PROBE_SECONDS)

    def workspace(self) -> LocalWorkspace:
        return LocalWorkspace(self._work_dir, self.launcher(), _CPU_OVERRIDES if self._cpu else ())

    def close(self) -> None:
        """There is nothing to release."""
