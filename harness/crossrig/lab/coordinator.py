"""The one owner of a pytest run's lab, and the stand-in through which xdist workers ask it.

The controller lists the devices and starts the agents, so that all workers collect the same tests
and queue at the same agents. Workers need none of its files: they are sent the credentials.
"""

import contextlib
import pickle
import secrets
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crossrig.core.errors import DeviceUnavailable, Error
from crossrig.lab.api import Lab
from crossrig.lab.groups import DeviceGroup, GroupLeaser, find_groups
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import StandingAgent, start
from crossrig.lab.spec import Spec, built_in_spec
from crossrig_rpc.client import Endpoint
from crossrig_rpc.launch import Placement, RunningAgent

Marks = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class LeaseOptions:
    """The run's options that every process needs."""

    selectors: tuple[str, ...]
    queue_timeout: float
    priority: int
    run: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass(frozen=True)
class Briefing:
    title: str
    specs: list[Spec]
    built_in: bool
    agent: Placement | None
    terms: LeaseOptions
    network: str


def _network() -> str:
    """Equal in two processes if they share a loopback interface."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return f"{boot} {Path('/proc/self/ns/net').readlink()}"
    return socket.gethostname()


class Coordinator:
    """Its public methods are what a worker may ask. They run on several threads."""

    def __init__(self, inventory: Inventory, terms: LeaseOptions) -> None:
        self.inventory = inventory
        self.terms = terms
        self.routes: dict[str, tuple[str, int]] = {}
        """Test -> the name and capacity of its lane, for the scheduler."""
        self._lock = threading.Lock()
        self._lanes: dict[Marks, list[DeviceGroup]] = {}

    def briefing(self) -> Briefing:
        inventory = self.inventory
        specs = [member.spec for member in inventory.listed()]
        return Briefing(
            inventory.title, specs, inventory.built_in, inventory.agent, self.terms, _network()
        )

    def lanes(self, marks: Marks) -> list[DeviceGroup]:
        with self._lock:
            if marks not in self._lanes:
                self._lanes[marks] = find_groups(self.inventory, self.terms.selectors, marks)
            return self._lanes[marks]

    def endpoint(self, spec: Spec) -> Endpoint:
        return self.inventory.member(spec).connect().endpoint

    def route(self, routes: dict[str, tuple[str, int]]) -> None:
        self.routes = routes


def answer(coordinator: Callable[[], Coordinator], question: bytes) -> bytes:
    """Runs on the controller. Both ends are processes of one pytest run, so pickle is safe."""
    try:
        method, args = pickle.loads(question)
        return pickle.dumps((getattr(coordinator(), method)(*args), None))
    except Exception as error:
        return pickle.dumps(
            (None, error if isinstance(error, Error) else RuntimeError(repr(error)))
        )


class Participant:
    """What a process that runs tests has: the lab, whether it is the controller's or its own."""

    def __init__(self, inventory: Inventory, terms: LeaseOptions, ask: Callable[..., Any]) -> None:
        self.inventory = inventory
        self.lab = Lab(inventory)
        self.leaser = GroupLeaser(inventory, terms.queue_timeout, terms.priority, terms.run)
        self._ask = ask
        self._lanes: dict[Marks, list[DeviceGroup]] = {}

    @classmethod
    def alone(cls, coordinator: Coordinator) -> "Participant":
        return cls(
            coordinator.inventory,
            coordinator.terms,
            lambda m, *args: getattr(coordinator, m)(*args),
        )

    @classmethod
    def as_worker(cls, channel: Any) -> "Participant":
        lock = threading.Lock()

        def ask(method: str, *args: object) -> Any:
            try:
                with lock:
                    channel.send(pickle.dumps((method, args)))
                    value, error = pickle.loads(channel.receive())
            except (OSError, EOFError):
                raise DeviceUnavailable("the pytest controller is gone") from None
            if error:
                raise error
            return value

        briefing: Briefing = ask("briefing")

        def starter(spec: Spec) -> RunningAgent:
            if not spec.via:
                return StandingAgent(ask("endpoint", spec))
            if briefing.network == _network():
                return _BorrowedAgent(lambda: ask("endpoint", spec))
            if briefing.built_in and spec.target:
                return start(built_in_spec(spec.target, spec.agent))
            if spec.via == "qemu":
                return start(spec)
            raise DeviceUnavailable(
                f"its agent listens on the controller's loopback, which {socket.gethostname()} "
                "cannot reach. Run `crossrig agent` for it, and give its address in the lab file."
            )

        inventory = Inventory(
            briefing.title,
            lambda: briefing.specs,
            starter=starter,
            built_in=briefing.built_in,
            agent=briefing.agent,
        )
        return cls(inventory, briefing.terms, ask)

    def lanes(self, marks: Marks = ()) -> list[DeviceGroup]:
        if marks not in self._lanes:
            self._lanes[marks] = self._ask("lanes", marks)
        return self._lanes[marks]

    def route(self, lanes: dict[str, DeviceGroup]) -> None:
        """Tells the scheduler which lane each test needs."""
        self._ask("route", {test: (lane.name, lane.capacity) for test, lane in lanes.items()})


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
