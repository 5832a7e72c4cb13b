"""The errors that every layer can raise. `crossrig` exports them."""

from collections.abc import Mapping


class Error(Exception):
    """Base of every error that crossrig raises on purpose."""


class InputError(Error, ValueError):
    """An argument, option or file from the user is wrong."""


class Timeout(Error):
    """Code on a device ran past its time limit, and was killed."""

    def __init__(
        self,
        message: str,
        stdout: bytes = b"",
        stderr: bytes = b"",
        files: Mapping[str, bytes] | None = None,
    ) -> None:
        super().__init__(message)
        self.stdout = stdout
        self.stderr = stderr
        self.files = files or {}
        """Those of the requested outputs that the program had written by then."""


class DeviceUnavailable(Error):
    """A device could not be had: missing, unreachable, busy, or not what the lab file says."""


class DeviceDown(DeviceUnavailable):
    """The device does not answer. Unlike a wrong address or key, a reset may cure that."""


class DeviceLost(Error):
    """A device, or the lease on it, went away while in use."""
