"""Ways to reach a device. Each implements `base.Transport`."""

from pathlib import Path
from typing import TYPE_CHECKING

from crossrig_devices.errors import InputError
from crossrig_devices.targets import TARGETS, Target

if TYPE_CHECKING:
    from crossrig_devices.transports.base import Transport
    from crossrig_devices.transports.remote.link import Link
    from crossrig_devices.transports.vm.options import VmOptions

VIAS = '"local", "qemu", "vm", "ssh://HOST", "adb://SERIAL" or "labgrid://PLACE"'


def is_remote(via: str) -> bool:
    return via.strip().lower().startswith(("ssh://", "adb://"))


def is_labgrid(via: str) -> bool:
    return via.strip().lower().startswith("labgrid://")


def check_via(via: str, target: Target | None) -> str:
    """Returns `via` as it is spelled from here on, or raises InputError. It touches no device."""
    scheme, separator, rest = via.strip().partition("://")
    via = scheme.lower() + separator + rest
    if is_remote(via):
        open_link(via)
    elif is_labgrid(via):
        from crossrig_devices.transports.labgrid.address import parse_address

        parse_address(via)
    elif via not in ("local", "qemu", "vm"):
        raise InputError(f"via is {VIAS}, not {via!r}")
    elif via == "qemu" and target is None:
        raise InputError('via = "qemu" needs a target, such as "powerpc64"')
    elif via == "vm" and not (target and target.vm):
        bootable = ", ".join(name for name, row in TARGETS.items() if row.vm)
        instead = f'. For {target}, use via = "qemu".' if target else ""
        raise InputError(f'via = "vm" needs one of the targets {bootable}{instead}')
    return via


def open_link(via: str) -> "Link":
    """For an ssh:// or adb:// address. It does not connect yet."""
    from crossrig_devices.transports.adb import AdbLink
    from crossrig_devices.transports.ssh import SshLink

    return SshLink(via) if via.startswith("ssh://") else AdbLink(via)


def open_transport(
    via: str,
    target: Target | None,
    work_dir: Path,
    cpu: str | None = None,
    vm: "VmOptions | None" = None,
    emulator: str | None = None,
) -> "Transport":
    """`work_dir` is a folder on this machine that the transport may fill."""
    via = check_via(via, target)
    if cpu is not None and via not in ("qemu", "vm"):
        raise InputError("--cpu goes with --via qemu or vm. A real device's features are probed.")
    if emulator is not None and via != "qemu":
        raise InputError("--emulator goes with --via qemu")
    if vm and vm.flags() and via != "vm":
        raise InputError(f"{vm.flags()[0].partition('=')[0]} goes with --via vm")
    if is_labgrid(via):
        from crossrig_devices.transports.labgrid.transport import LabgridTransport

        return LabgridTransport(via, target)
    if via == "vm":
        from crossrig_devices.transports.vm.machine import Machine
        from crossrig_devices.transports.vm.options import VmOptions
        from crossrig_devices.transports.vm.transport import VmTransport

        assert target is not None
        model = None if cpu is None else target.get_cpu(cpu)
        if model and model.page_bytes:
            raise InputError(f"a virtual machine cannot be a {model}: its kernel sets its pages")
        return VmTransport(Machine(target, model, vm or VmOptions(), work_dir), target)
    if is_remote(via):
        from crossrig_devices.transports.remote.transport import RemoteTransport

        return RemoteTransport(open_link(via), target)
    if via == "qemu":
        from crossrig_devices.transports.qemu import QemuTransport

        assert target is not None
        model = None if cpu is None else target.get_cpu(cpu)
        return QemuTransport(target, work_dir, model, emulator)
    from crossrig_devices.transports.local import LocalTransport

    return LocalTransport(target, work_dir)
