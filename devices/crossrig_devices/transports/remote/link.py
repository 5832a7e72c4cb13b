"""What differs between ssh and adb."""

import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from crossrig_devices import host_programs
from crossrig_devices.errors import DeviceUnavailable, InputError
from crossrig_devices.guard import Guard

TOOL_TIMEOUT = 60.0


@dataclass(frozen=True)
class Forward:
    """A port on this host's loopback that leads to one on the device's."""

    port: int
    undo: Sequence[str]
    """The command that removes it."""
    guard: Guard
    """Runs `undo` when fired, or when this process dies. Disarm it to keep the forward."""


class Link(Protocol):
    @property
    def via(self) -> str: ...

    @property
    def folder(self) -> str:
        """Where on the device crossrig may make its own folder. Empty for the user's home."""

    def first_command(self, remote: str) -> list[str]:
        """Like `command`, for a shell that outlasts all later ones and may carry them."""

    def command(self, remote: str) -> list[str]:
        """The host command that runs `remote` in the device's shell, with binary-safe pipes."""

    def remedy(self, complaint: str) -> str:
        """What to do about what the tool printed when it could not connect."""

    def is_refusal(self, complaint: str) -> bool:
        """Whether that was about credentials, and not about reaching the device."""

    def forward(self, device_port: int, port: int) -> Forward:
        """Raises DeviceUnavailable, and leaves nothing behind, if it cannot be made."""


def checked_folder(via: str, path: str) -> str:
    if any(not character.isprintable() or character in ":;" for character in path):
        # The dynamic loader splits its search path at those two.
        raise InputError(f"the folder in {via!r} must not hold ':', ';' or control characters")
    return path.rstrip("/")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run_tool(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return host_programs.run_for_text(
            command, stderr=subprocess.STDOUT, timeout=TOOL_TIMEOUT, start_new_session=True
        )
    except subprocess.TimeoutExpired:
        raise DeviceUnavailable(f"{command[0]} gave no answer in {TOOL_TIMEOUT:.0f} s") from None
