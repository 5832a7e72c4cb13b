"""The machine that the agent runs on."""

import errno
import os
import platform
import shutil
import stat
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from crossrig_devices import probe
from crossrig_devices.errors import DeviceUnavailable, InputError
from crossrig_devices.targets import TARGETS, Target
from crossrig_devices.transports.base import Facts, WorkspaceEntry, link_entry
from crossrig_devices.transports.folders import remove_tree
from crossrig_devices.transports.host_process import LocalProcess


class LocalWorkspace:
    """A temporary folder. Programs start through `launcher`, if there is one."""

    def __init__(
        self, parent: Path, launcher: Sequence[str] = (), withheld: tuple[str, ...] = ()
    ) -> None:
        """Programs inherit no variable whose name starts with one of `withheld`."""
        parent.mkdir(parents=True, exist_ok=True)  # A cleaner may have taken it.
        self._folder = Path(tempfile.mkdtemp(dir=parent)).resolve()
        self._launcher = launcher
        self._withheld = "CROSSRIG_", *withheld  # The agent's own settings include credentials.

    def add(self, name: str, source: Path, *, executable: bool = False, mode: int = 0) -> None:
        # A copy and not a link, so that a program cannot damage the store.
        path = self._folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
        except (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
            # The client's own files are in the way, which is no failure of the device.
            raise InputError(f"cannot put {name} in the folder: {error.strerror}") from None
        shutil.copyfile(source, path)
        path.chmod(mode or (0o700 if executable else 0o600))

    def open(self, name: str) -> BinaryIO | None:
        try:
            path = (self._folder / name).resolve(strict=True)
            if path.is_relative_to(self._folder) and stat.S_ISREG(path.stat().st_mode):
                return path.open("rb")
        except (OSError, RuntimeError):  # RuntimeError: a symlink loop.
            pass
        return None

    def entries(self, folder: str) -> list[WorkspaceEntry]:
        top = self._folder / folder
        if os.path.realpath(top) != str(top):
            return []
        found, pending = [], [top]
        while pending:
            path = pending.pop()
            name = str(path.relative_to(self._folder))
            try:
                mode = path.lstat().st_mode
                if stat.S_ISREG(mode):
                    found.append(WorkspaceEntry(name, "file"))
                elif stat.S_ISLNK(mode):
                    found.append(link_entry(name, str(path.readlink()), str(self._folder)))
                elif stat.S_ISDIR(mode):
                    inner = list(path.iterdir())
                    pending += inner
                    if not inner:
                        found.append(WorkspaceEntry(name, "folder"))
                else:
                    found.append(WorkspaceEntry(name, "special"))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                found.append(WorkspaceEntry(name, "unreadable"))
        return found

    def start(self, program: str, args: Sequence[str], env: Mapping[str, str]) -> LocalProcess:
        if not (self._folder / program).is_file():
            raise InputError(f"the folder has no {program}")
        if not (self._folder / program).stat().st_mode & stat.S_IXUSR:
            raise InputError(f"{program} is not executable. Send it with mode=0o755.")
        return self._start(program, [*self._launcher, str(self._folder / program), *args], env)

    def start_command(
        self, command: str, args: Sequence[str], env: Mapping[str, str]
    ) -> LocalProcess:
        if self._launcher:
            raise InputError(
                f"qemu-user has no commands of its own, so {command} would run on the host and "
                "prove nothing. Send an executable, or use a virtual machine or a real device."
            )
        if not shutil.which(command, path=env.get("PATH")):
            raise InputError(f"the device has no command {command}")
        return self._start(command, [command, *args], env)

    def forward(self, port: int) -> int:
        return port

    def _start(self, program: str, argv: Sequence[str], env: Mapping[str, str]) -> LocalProcess:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(self._withheld)}
        try:
            return LocalProcess(argv, self._folder, {**inherited, **env})
        except OSError as error:
            hints = {
                errno.ENOENT: "Its interpreter or dynamic loader is missing: link it statically.",
                errno.EACCES: f"Is {self._folder.parent} mounted noexec? Change --state-dir.",
                errno.ENOEXEC: "It is neither an executable for this CPU nor a script with #!.",
                errno.E2BIG: "Pass that much in a file.",
            }
            if error.errno not in hints:
                raise
            raise InputError(
                f"cannot start {program}: {error.strerror}. {hints[error.errno]}"
            ) from None

    def close(self) -> None:
        remove_tree(self._folder)


class LocalTransport:
    def __init__(self, target: Target | None, work_dir: Path) -> None:
        self._wanted = target
        self._work_dir = work_dir

    def probe(self) -> Facts:
        target = self._wanted or probe.own_target()
        if target is None:
            raise DeviceUnavailable(
                f"this machine is {platform.machine()}, which is none of the targets: "
                f"{', '.join(TARGETS)}"
            )
        if not probe.runs_natively(target):
            raise DeviceUnavailable(
                f"this machine is {platform.machine()}, not {target}. "
                'Use via = "qemu" to emulate it, or correct the target.'
            )
        features, vector_bits = probe.own_features(target)
        return Facts(
            target,
            emulated=probe.EMULATED in os.environ,
            also_runs=tuple(t for t in TARGETS.values() if t != target and probe.runs_natively(t)),
            system=f"{platform.system()} {platform.release()}",
            memory_bytes=probe.own_memory_bytes(),
            features=features,
            vector_bits=vector_bits,
        )

    def workspace(self) -> LocalWorkspace:
        return LocalWorkspace(self._work_dir)

    def close(self) -> None:
        """There is nothing to release."""
