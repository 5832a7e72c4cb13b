"""Ways to reach a device. Each implements `base.Transport`."""

from pathlib import Path
from typing import TYPE_CHECKING

from crossrig_devices.errors import InputError
from crossrig_devices.targets import Target

if TYPE_CHECKING:
    from crossrig_devices.transports.base import Transport


def check_via(via: str, target: Target | None) -> str:
    """Returns `via` as it is spelled from here on, or raises InputError. It touches no device."""
    scheme, separator, rest = via.strip().partition("://")
    via = scheme.lower() + separator + rest
    if via not in ("local", "qemu"):
        raise InputError(f'via is "local" or "qemu", not {via!r}')
    if via == "qemu" and target is None:
        raise InputError('via = "qemu" needs a target, such as "powerpc64"')
    return via


def open_transport(via: str, target: Target | None, work_dir: Path) -> "Transport":
    """`work_dir` is a folder on this machine that the transport may fill."""
    from crossrig_devices.transports.local import LocalTransport
    from crossrig_devices.transports.qemu import QemuTransport

    if check_via(via, target) == "qemu":
        assert target is not None
        return QemuTransport(target, work_dir)
    return LocalTransport(target, work_dir)
