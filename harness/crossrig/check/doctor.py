"""Walks all that a run on one device needs, in order, and stops at the first step that fails."""

import contextlib
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from crossrig.core.errors import DeviceUnavailable, Error
from crossrig.lab.api import lease_any
from crossrig.lab.lab_device import LabDevice, WrongDevice
from crossrig.lab.spec import Spec
from crossrig.subjects.build import build
from crossrig_devices.targets import Target
from crossrig_devices.transports import is_remote, open_link
from crossrig_devices.transports.qemu import find_emulator
from crossrig_devices.transports.remote.probing import as_target, probe
from crossrig_devices.transports.remote.session import BadFolder, LoginRefused, RemoteSession
from crossrig_rpc.addresses import split_address
from crossrig_rpc.client.connection import CONNECT_SECONDS
from crossrig_rpc.hub.client import HubClient, device_path
from crossrig_rpc.status import Unauthenticated
from crossrig_rpc.v1 import agent_pb2 as pb

_LEASE_SECONDS = 10.0

# One call may cover several steps, and its error tells which of them failed.
_STEP_OF: dict[type[Exception], str] = {
    LoginRefused: "credentials",
    Unauthenticated: "credentials",
    BadFolder: "folder",
    WrongDevice: "target",
}


@dataclass(frozen=True)
class DoctorStep:
    name: str
    passed: bool | None
    """None if it could not be tried."""
    detail: str


class _Failed(Exception):
    def __init__(self, step: DoctorStep) -> None:
        self.step = step


@contextlib.contextmanager
def _blaming(step: str) -> Iterator[None]:
    try:
        yield
    except (Error, OSError) as error:
        raise _Failed(DoctorStep(_STEP_OF.get(type(error), step), False, str(error))) from None


def examine(lab_device: LabDevice) -> list[DoctorStep]:
    steps: list[DoctorStep] = []
    try:
        for step in _steps(lab_device):
            steps.append(step)
    except _Failed as failure:
        steps.append(failure.step)
    return steps


def _steps(lab_device: LabDevice) -> Iterator[DoctorStep]:
    spec = lab_device.spec
    if spec.target:
        yield _compiler(spec.target)
    if spec.via == "qemu":
        assert spec.target
        with _blaming("emulator"):
            emulator = find_emulator(spec.target)
        yield DoctorStep("emulator", True, emulator)
    elif spec.via == "vm":
        yield from _virtual_machine(spec)
    elif spec.via and is_remote(spec.via):
        yield from _shell(spec.via, spec.target)
    elif spec.address:
        yield from _running_agent(lab_device, spec.address)
    with _blaming("agent"):
        found = lab_device.probe()
        if found.state != found.READY:
            raise DeviceUnavailable(
                f"it grants no leases: {found.state_reason}. "
                f"Once that is dealt with, run `crossrig devices restore {lab_device.name}`."
            )
    yield DoctorStep("agent", True, f"{found.agent_stack} on {found.agent_machine}")
    assert lab_device.target
    if not spec.target:
        yield _compiler(lab_device.target)
    yield _runner(lab_device, lab_device.target, found)


def _compiler(target: Target) -> DoctorStep:
    with _blaming("compiler"):
        return DoctorStep("compiler", True, build(target=target).compiler)


def _virtual_machine(spec: Spec) -> Iterator[DoctorStep]:
    from crossrig_devices.transports.vm.machine import boot_files, find_system_emulator

    assert spec.target
    assert spec.vm
    with _blaming("emulator"):
        emulator = find_system_emulator(spec.target)
    yield DoctorStep("emulator", True, emulator)
    with _blaming("kernel"):
        kernel = boot_files(spec.target, spec.vm)[1]
    yield DoctorStep("kernel", True, str(kernel))


def _shell(via: str, target: Target | None) -> Iterator[DoctorStep]:
    with _blaming("reachable"):
        session = RemoteSession(open_link(via))
    with session:
        yield DoctorStep("reachable", True, via)
        yield DoctorStep("credentials", True, "the login is accepted")
        with _blaming("target"):
            facts = probe(session)
        yield DoctorStep("folder", True, f"programs run from {session.home}")
    with _blaming("target"):
        facts = as_target(via, facts, target)
    yield DoctorStep("target", True, f"{facts.target}, {facts.system}")


def _running_agent(lab_device: LabDevice, address: str) -> Iterator[DoctorStep]:
    try:
        if lab_device.spec.access and (relay := lab_device.spec.access.relay):
            with _blaming("reachable"):
                HubClient(relay.hub).upgrade(device_path(relay.device, "relay")).close()
        else:
            socket.create_connection(split_address(address), CONNECT_SECONDS).close()
    except OSError as error:
        remedy = (
            "Check the address, and that `crossrig agent` runs there. "
            "If `crossrig deploy` made it, run that again to restore its tunnel."
        )
        detail = f"nothing answers at {address}: {error.strerror or error}. {remedy}"
        raise _Failed(DoctorStep("reachable", False, detail)) from None
    yield DoctorStep("reachable", True, address)
    with _blaming("credentials"):
        connection = lab_device.connect()
        found = connection.describe()
    secured = ", over TLS" if connection.endpoint.tls else ""
    yield DoctorStep("credentials", True, f"the token is accepted{secured}")
    with _blaming("target"):
        lab_device.verify(found)
    yield DoctorStep("target", True, f"{found.target}, {found.system}")


def _runner(lab_device: LabDevice, target: Target, found: pb.Description) -> DoctorStep:
    if len(found.holders) >= found.slots:
        return DoctorStep(
            "runner", None, f"not tried, since {found.holders[0].holder} holds the device"
        )
    with _blaming("runner"), lease_any([lab_device], _LEASE_SECONDS, 0) as device:
        device.load(build(target=target))
    emulated = ", emulated" if device.emulated else ""
    return DoctorStep("runner", True, f"it starts, and is {target.byteorder}-endian{emulated}")
