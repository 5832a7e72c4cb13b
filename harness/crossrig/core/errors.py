"""Every error that crossrig raises on purpose."""

import re
import traceback
from pathlib import Path

from crossrig_devices.errors import DeviceLost, DeviceUnavailable, Error, InputError, Timeout

__all__ = [
    "BuildError",
    "CallError",
    "Crashed",
    "DeviceLost",
    "DeviceUnavailable",
    "Error",
    "FormatError",
    "Inconclusive",
    "InputError",
    "MemoryFault",
    "NoMemoryForOutput",
    "OutOfMemory",
    "Timeout",
    "ToolchainMissing",
    "Unsupported",
    "UnusableReply",
    "describe_error",
]


class FormatError(InputError):
    """A params file is damaged, or a value cannot be stored in the format."""


class Inconclusive(DeviceUnavailable):
    """The devices were there, and the check still proved nothing. No opt-out excuses it."""


class BuildError(Error):
    """An artifact could not be built, or does not fit the device."""


class ToolchainMissing(BuildError):
    """There is no compiler for the target. Unlike other build errors, it is not the subject's."""


class CallError(Error):
    """The subject refused a call. `reason` holds its own words."""

    impossible_output = False
    """Whether it first gave `crossrig_output` a shape that is invalid, or far beyond its inputs."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class Unsupported(Error):
    """The call was valid, but outside what the subject offers."""

    impossible_output = False
    """As for CallError."""


class OutOfMemory(Unsupported):
    """The device lacks the memory for the call. That says nothing about the subject."""


class NoMemoryForOutput(OutOfMemory, CallError):
    """The subject returned an error because the device had no memory for an output."""


class Crashed(Error):
    """The runner died during a call, or state that a call needs died with an earlier one."""

    line = ""
    """Such as "/src/loader.c:23", if it is certain where in the subject it stopped."""

    def __init__(self, message: str, signal: str = "", function: str = "") -> None:
        super().__init__(message)
        self.signal = signal
        """Such as "SIGSEGV"; empty if the subject called exit()."""
        self.function = function
        """The function that was running, where symbols tell."""


class UnusableReply(Crashed):
    """The call returned, but with an output that NumPy cannot hold."""


class MemoryFault(Crashed):
    """The runner caught the subject writing outside a buffer, or changing an input."""


def describe_error(error: BaseException) -> str:
    """One line for an exception that nobody planned for, with where in a plugin it was raised."""
    own = Path(__file__).parents[1]
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not re.search("/(importlib|numpy|pluggy)/|/pathlib", frame.filename)
    ]
    outside = [frame for frame in frames if own not in Path(frame.filename).parents]
    place = "".join(f" ({each.filename}, line {each.lineno})" for each in (outside or frames)[-1:])
    return f"{type(error).__name__}: {error}{place}"


def first_error(error: Error) -> str:
    """One line of a failed build's message, with the compiler's first complaint."""
    first, *rest = str(error).split("\n")
    errors = (line.strip() for line in rest if "error" in line or "undefined reference" in line)
    complaint = next(errors, "")
    return first if "error: " in first or complaint in first else f"{first} {complaint}"
