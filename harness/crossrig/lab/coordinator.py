"""The one owner of a run's lab, and the stand-in through which workers ask it.

The controller lists the devices and starts the agents, so that all workers collect the same tests
and queue at the same agents. Workers need none of its files: they are sent the credentials.
"""

import contextlib
import hashlib
import pickle
import secrets
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossrig.core.errors import DeviceUnavailable, Error, InputError
from crossrig.lab.api import Lab
from crossrig.lab.dealing import Routes
from crossrig.lab.groups import DeviceGroup, GroupLeaser, find_groups
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import ExternalAgent, start
from crossrig.lab.spec import Spec, built_in_spec
from crossrig_rpc.client import Endpoint
from crossrig_rpc.launch import Placement, RunningAgent

Marks = tuple[tuple[str, ...], ...]
"""The selectors of each `device` mark on a test."""


@dataclass(frozen=True)
class LeaseOptions:
    """The run's options that every process needs."""

    selectors: tuple[str, ...]
    queue_timeout: float
    priority: int
    run: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass(frozen=True)
class LabSummary:
    title: str
    specs: list[Spec]
    built_in: bool
    agent: Placement | None
    options: LeaseOptions
    network: str


def _network() -> str:
    """Equal in two processes if they share a loopback interface."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return f"{boot} {Path('/proc/self/ns/net').readlink()}"
    return socket.gethostname()


class Coordinator:
    """Its public methods are what a worker may ask. They run on several threads."""

    def __init__(self, inventory: Inventory, options: LeaseOptions) -> None:
        self.inventory = inventory
        self.options = options
        self.routes: Routes = {}
        self.files: dict[str, Path] = {}
        """Those that a worker may fetch, by digest."""
        self._lock = threading.Lock()
        self._groups: dict[Marks, list[DeviceGroup]] = {}

    def summary(self) -> LabSummary:
        inventory = self.inventory
        specs = [member.spec for member in inventory.listed()]
        return LabSummary(
            inventory.title, specs, inventory.built_in, inventory.agent, self.options, _network()
        )

    def groups(self, marks: Marks) -> list[DeviceGroup]:
        with self._lock:
            if marks not in self._groups:
                self._groups[marks] = find_groups(self.inventory, self.options.selectors, marks)
            return self._groups[marks]

    def endpoint(self, spec: Spec) -> Endpoint:
        return self.inventory.device_for(spec).connect().endpoint

    def route(self, routes: Routes) -> None:
        self.routes = routes

    def file(self, digest: str) -> bytes:
        data = self.files[digest].read_bytes()
        if hashlib.sha256(data).hexdigest() != digest:
            raise InputError(f"{self.files[digest]} changed during the run")
        return data


def answer(coordinator: Callable[[], Coordinator], question: bytes) -> bytes:
    """Runs on the controller. Both ends are processes of one run, so pickle is safe."""
    try:
        method, args = pickle.loads(question)
        return pickle.dumps((getattr(coordinator(), method)(*args), None))
    except Exception as error:
        return pickle.dumps(
            (None, error if isinstance(error, Error) else RuntimeError(repr(error)))
        )


class Participant:
    """What a process that runs tests has: the lab, whether it is the controller's or its own."""

    def __init__(
        self, inventory: Inventory, options: LeaseOptions, ask: Callable[..., Any]
    ) -> None:
        self.inventory = inventory
        self.options = options
        self.lab = Lab(inventory)
        self.leaser = GroupLeaser(inventory, options.queue_timeout, options.priority, options.run)
        self._ask = ask
        self._groups: dict[Marks, list[DeviceGroup]] = {}

    @classmethod
    def alone(cls, coordinator: Coordinator) -> "Participant":
        return cls(
            coordinator.inventory,
            coordinator.options,
            lambda m, *args: getattr(coordinator, m)(*args),
        )

    @classmethod
    def as_worker(
        cls, send: Callable[[bytes], object], receive: Callable[[], bytes]
    ) -> "Participant":
        lock = threading.Lock()

        def ask(method: str, *args: object) -> Any:
            try:
                with lock:
                    send(pickle.dumps((method, args)))
                    value, error = pickle.loads(receive())
            except (OSError, EOFError):
                raise DeviceUnavailable("the run's controller is gone") from None
            if error:
                raise error
            return value

        summary: LabSummary = ask("summary")

        def starter(spec: Spec) -> RunningAgent:
            if not spec.via:
                return ExternalAgent(ask("endpoint", spec))
            if summary.network == _network():
                return _BorrowedAgent(lambda: ask("endpoint", spec))
            if summary.built_in and spec.target:
                return start(built_in_spec(spec.target, spec.agent, spec.cpu))
            if spec.via in ("qemu", "vm"):
                return start(spec)
            raise DeviceUnavailable(
                f"its agent listens on the controller's loopback, which {socket.gethostname()} "
                "cannot reach. Run `crossrig agent` for it, and give its address in the lab file."
            )

        inventory = Inventory(
            summary.title,
            lambda: summary.specs,
            starter=starter,
            built_in=summary.built_in,
            agent=summary.agent,
        )
        return cls(inventory, summary.options, ask)

    def groups(self, marks: Marks = ()) -> list[DeviceGroup]:
        if marks not in self._groups:
            self._groups[marks] = self._ask("groups", marks)
        return self._groups[marks]

    def route(self, routes: Routes) -> None:
        """Tells the scheduler what each test needs."""
        self._ask("route", routes)

    def file(self, digest: str) -> bytes:
        data: bytes = self._ask("file", digest)
        return data


class _BorrowedAgent:
    """The controller's. If that starts it again, it has a new address."""

    def __init__(self, locate: Callable[[], Endpoint]) -> None:
        self._locate = locate
        self.endpoint = locate()

    def alive(self) -> bool:
        try:
            return self._locate() == self.endpoint
        except DeviceUnavailable:
            return False

    def stop(self) -> None:
        """The controller stops it."""
