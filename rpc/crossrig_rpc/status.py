"""The one mapping between exceptions and gRPC statuses. Codes are names, to suit any stack."""

import errno

from crossrig_devices.errors import DeviceLost, DeviceUnavailable, Error, InputError


class Unauthenticated(DeviceUnavailable):
    """The token is missing or wrong."""


class Forbidden(DeviceUnavailable):
    """The caller's role does not allow this."""


class NotListed(Unauthenticated, Forbidden):
    """The agent has an access file, which names neither the caller's token nor its certificate."""


NOT_LISTED = "is not in the access file"
"""Ends NotListed's message. That is how a client tells it from a wrong token."""


class WrongCpu(InputError):
    """The executable is not for this device."""


class NotStored(Error):
    """The store lacks a file. Sending it again cures this."""


class Corrupted(Error):
    """Bytes do not match their digest."""


class Exhausted(DeviceUnavailable):
    """The store, the disk or the queue is full."""


# List a subclass before its base class.
_CODES: tuple[tuple[type[Error], str], ...] = (
    (Unauthenticated, "UNAUTHENTICATED"),
    (Forbidden, "PERMISSION_DENIED"),
    (WrongCpu, "FAILED_PRECONDITION"),
    (NotStored, "NOT_FOUND"),
    (Corrupted, "DATA_LOSS"),
    (Exhausted, "RESOURCE_EXHAUSTED"),
    (InputError, "INVALID_ARGUMENT"),
    (DeviceLost, "ABORTED"),
    (DeviceUnavailable, "ABORTED"),
)
_MESSAGE_CHARACTERS = 1500  # gRPC sends it as a header, and headers are limited.


def status_of(error: BaseException) -> tuple[str, str]:
    """The code and message that an agent answers an exception with."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        error = Exhausted("the agent's disk is full. Free some space, or lower --store-quota.")
    code = next((code for kind, code in _CODES if isinstance(error, kind)), "INTERNAL")
    message = str(error) if code != "INTERNAL" else f"the agent failed: {error!r}"
    return code, message.encode(errors="backslashreplace").decode()[:_MESSAGE_CHARACTERS]


def error_of(code: str, message: str) -> Error:
    """The exception that a client raises for a status."""
    return next((kind for kind, name in _CODES if name == code), DeviceLost)(message)
