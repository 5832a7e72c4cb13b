"""What an agent needs of a transport."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, Protocol, runtime_checkable

from crossrig_devices.targets import Target


@dataclass(frozen=True)
class Facts:
    """What probing found out about a device."""

    target: Target
    emulated: bool
    also_runs: tuple[Target, ...] = ()
    """Other targets that the same CPU executes, such as armv7 on many aarch64 phones."""
    system: str = ""
    """Kernel or emulator, for people to read."""
    memory_bytes: int = 0
    """0 if unknown."""
    features: tuple[str, ...] = ()
    """Those of `Target.features` that the CPU has."""
    vector_bits: int = 0
    """The length of its vectors. 0 if the target fixes that, or if it is unknown."""
    cpu: str = ""
    """The one of `Target.cpus` that is emulated, if any is."""
    qemu_cpu: str = ""
    """The value of QEMU_CPU, if that chose the CPU."""


@dataclass(frozen=True)
class Exit:
    """How a process ended: with `status`, or else by the signal named, such as "SIGSEGV"."""

    status: int = 0
    signal: str = ""


EntryKind = Literal["file", "link", "folder", "special", "unreadable"]
"""A `folder` is an empty one, and `special` is a FIFO, a socket or a device."""


@dataclass(frozen=True)
class WorkspaceEntry:
    """Anything in a workspace but a folder whose entries are listed in its place."""

    name: str
    kind: EntryKind
    target: str = ""
    """A link's."""


def link_entry(name: str, target: str, workspace: str) -> WorkspaceEntry:
    """A whole path into the workspace, whose own ends in `workspace`, becomes a relative one."""
    _, is_inside, rest = f"{target}/".partition(f"{workspace}/")
    if is_inside and target.startswith("/"):
        target = posixpath.relpath(f"/{rest}", posixpath.dirname(f"/{name}"))
    return WorkspaceEntry(name, "link", target)


class TransportProcess(Protocol):
    """A process on a device. Its streams are this host's file descriptors, and binary-safe."""

    @property
    def stdin(self) -> int: ...

    @property
    def stdout(self) -> int: ...

    @property
    def stderr(self) -> int: ...

    def close_stdin(self) -> None: ...

    def wait(self, timeout: float) -> Exit | None:
        """None if it is still running. Raises DeviceLost if the link has dropped."""

    def send_signal(self, name: str) -> None:
        """Sends a signal such as "SIGTERM" to it alone, unless it has ended. For any thread."""

    def kill(self) -> None:
        """Kills it and all that it started, on the device. Any thread may call it, at any time."""

    def close(self) -> None:
        """Kills it and frees the descriptors. The thread that reads them calls it, last."""


class Workspace(Protocol):
    """A private folder on a device. Names are relative paths that the agent has checked."""

    def add(self, name: str, source: Path, *, executable: bool = False, mode: int = 0) -> None:
        """Puts a copy of a stored file there, making folders as needed.

        `source.name` is its SHA-256, so a transport may keep a cache on the device. With no
        `mode`, only the owner has permissions.
        """

    def open(self, name: str) -> BinaryIO | None:
        """Opens a regular file, or a copy with its mode. None if there is none in the folder."""

    def entries(self, folder: str) -> list[WorkspaceEntry]:
        """What lies at any depth in one of its folders, or in ".". It follows no link.

        For the name of a file, or of a special one, it gives just that.
        """

    def start(self, program: str, args: Sequence[str], env: Mapping[str, str]) -> TransportProcess:
        """Starts a file that was added, in this folder, with `env` added to the environment."""

    def start_command(
        self, command: str, args: Sequence[str], env: Mapping[str, str]
    ) -> TransportProcess:
        """The same for one of the device's own programs, by its path or a name on its PATH."""

    def forward(self, port: int) -> int:
        """A port on this machine's loopback that leads to that one on the device's."""

    def close(self) -> None:
        """Removes the folder and the forwards. Raises if the device was left dirty."""


class Transport(Protocol):
    """How files and processes reach one device. Methods raise DeviceLost if the link drops."""

    def probe(self) -> Facts:
        """Asks the device what it is. Raises DeviceUnavailable, with the remedy.

        The agent calls it when it starts, and as the health check that ends a quarantine.
        """

    def workspace(self) -> Workspace: ...

    def close(self) -> None:
        """Ends the link, and removes what the transport left on the device."""


@runtime_checkable
class Lockable(Protocol):
    """A transport whose device other agents may reach too. One thread calls these."""

    def lock(self, holder: str) -> str | None:
        """Takes the device, or returns who has it. The lock ends with the link at the latest."""

    def unlock(self) -> None: ...


@runtime_checkable
class HasConsole(Protocol):
    """A transport that brings the device's console with it. `--console` overrides it."""

    def attach_console(self, output: Callable[[bytes], object]) -> None:
        """Called once, before `probe`. Pass `output` all that the console prints, across resets."""

    def write_console(self, data: bytes) -> None:
        """Types on it. Raises OSError or DeviceUnavailable if it cannot now."""


@runtime_checkable
class Resettable(Protocol):
    """A transport that can power-cycle its device. `--recover-command` overrides it."""

    def reset(self) -> None:
        """Called to recover a quarantined device. The agent then probes until that succeeds."""
