"""One device of an open lab: its agent, started when first needed, and what it turned out to be."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from crossrig.core.errors import DeviceLost, DeviceUnavailable, InputError
from crossrig.lab.selectors import ALL_CPUS, KINDS, MAYBE, NO, YES, Term
from crossrig.lab.spec import Spec
from crossrig_devices.targets import TARGETS, Cpu, Target, find_target
from crossrig_rpc.client import Endpoint
from crossrig_rpc.client.connection import CONNECT_SECONDS, Connection
from crossrig_rpc.client.console import console_tail
from crossrig_rpc.launch import RunningAgent, start_agent, start_agent_early
from crossrig_rpc.status import Forbidden, Unauthenticated
from crossrig_rpc.v1 import agent_pb2 as pb

_CPU_TAGS = frozenset(tag for target in TARGETS.values() for tag in target.tags)
_EMULATION_TAGS = ("native", "emulated")
PROBED_TAGS = _CPU_TAGS | set(_EMULATION_TAGS)
FEATURE_TAGS = frozenset(f.name for target in TARGETS.values() for f in target.features)
_SPARE_SLOTS = "--slots=1000"

Starter = Callable[[Spec], RunningAgent]


class WrongDevice(DeviceUnavailable):
    """The agent answers, but its device is not what the lab says."""


class Missing(DeviceUnavailable):
    """The lab remembers the device, but its agent is gone."""


class Unprobed(DeviceUnavailable):
    """The agent answers, but its device has been down since the agent started."""

    def __init__(self, name: str, description: pb.Description) -> None:
        super().__init__(f"{name} is quarantined: {description.state_reason}")
        self.description = description


class ViewOnly(Forbidden):
    """The agent describes its device, but would grant no lease."""


@dataclass(frozen=True)
class ExternalAgent:
    """An agent that somebody else started and will stop."""

    endpoint: Endpoint

    def alive(self) -> bool:
        return True

    def stop(self) -> None:
        """It is not ours to stop."""


def start(spec: Spec) -> RunningAgent:
    if spec.via:
        return start_agent(
            spec.via, spec.target, spec.agent, _flags(spec), cpu=spec.cpu, vm=spec.vm
        )
    assert spec.address
    assert spec.access
    try:
        return ExternalAgent(spec.access.endpoint(spec.address))
    except InputError as error:  # Its token or a certificate cannot be read.
        raise Unauthenticated(str(error)) from None


def start_early(spec: Spec) -> None:
    """Does not wait, and uses neither gRPC nor a thread. `start` takes over from it."""
    if spec.via:
        start_agent_early(spec.via, spec.target, spec.agent, _flags(spec), spec.cpu)


def _flags(spec: Spec) -> list[str]:
    return [*spec.agent_args, *([_SPARE_SLOTS] if spec.slot_for_each_worker else [])]


def _cpu_words(target: Target, cpus: Sequence[Cpu]) -> set[str]:
    """How a selector may name a device of the target that is one of those CPUs."""
    words = {word for cpu in cpus for word in (cpu.name, f"{target}@{cpu}")}
    return words | {f"{target}@{ALL_CPUS}"} if cpus or not target.cpus else words


def _unlike(cpu: Cpu, found: pb.Description) -> str:
    """How a device differs from the CPU that it is said to be. Empty if it does not."""
    if found.cpu and found.cpu != cpu.name:
        return f"its agent emulates {found.cpu}"
    if lacking := [name for name in cpu.features if name not in found.features]:
        return f"its agent does not find {', '.join(lacking)}"
    if more := [name for name in found.features if name not in cpu.features]:
        return f"it also has {', '.join(more)}"
    if found.vector_bits not in (0, cpu.vector_bits):
        return f"its vectors have {found.vector_bits} bits"
    return ""


class LabDevice:
    def __init__(self, spec: Spec, starter: Starter) -> None:
        self.spec = spec
        self.name = spec.name
        self.description: pb.Description | None = None
        """The latest description from its agent."""
        self.seen = False
        """Whether its agent has answered since it was last given up on."""
        self.silent = False
        """Whether the latest attempt to reach it has had no answer."""
        self._starter = starter
        self._lock = threading.Lock()
        self._agent: RunningAgent | None = None
        self._connection: Connection | None = None
        self._closed = self._probed = False
        self._first_error: DeviceUnavailable | None = None

    @property
    def target(self) -> Target | None:
        return self.spec.target or (
            find_target(self.description.target) if self.description else None
        )

    @property
    def cpu(self) -> Cpu | None:
        if self.spec.cpu or not (self.description and self.target):
            return self.spec.cpu
        return self.target.find_cpu(self.description.cpu)

    @property
    def features(self) -> tuple[str, ...]:
        """Empty until it is probed, unless the lab names its CPU."""
        if self.description:
            return tuple(self.description.features)
        return self.cpu.features if self.cpu else ()

    @property
    def vector_bits(self) -> int:
        found = self.description.vector_bits if self.description else 0
        return found or (self.cpu.vector_bits if self.cpu else 0)

    @property
    def capacity(self) -> int:
        """How many tests it should be given at once."""
        if self.description and not self.spec.slot_for_each_worker:
            return self.description.slots
        return 1

    @property
    def identity(self) -> str:
        """The same in each process of a run."""
        return f"{self.name} ({self.spec.address})" if self.spec.address else self.name

    @property
    def agent_id(self) -> str | None:
        """Equal for two entries that lead to one agent. None until that has answered."""
        return self.description.agent_id if self.description else None

    @property
    def emulated(self) -> bool | None:
        if self.description:
            return self.description.emulated
        return self.spec.via != "local" if self.spec.on_this_machine else None

    @property
    def tags(self) -> set[str]:
        probed = {*self.target.tags} if self.target else set()
        if self.emulated is not None:
            probed.add(_EMULATION_TAGS[self.emulated])
        if self.vector_bits:
            probed.add(f"vector-{self.vector_bits}")
        return probed | {*self.features} | {tag.lower() for tag in self.spec.tags}

    def matches(self, term: Term) -> int:
        word, kinds = term.word, [term.kind] if term.kind else KINDS
        target, cpu = self.target, self.cpu
        known = {
            "name": [self.name.lower()],
            "pool": [self.spec.pool],
            "tag": self.tags,
            "target": [target and target.name],
            "cpu": _cpu_words(target, [cpu] if cpu else []) if target else [],
        }
        if any(word in known[kind] for kind in kinds):  # type: ignore[operator]
            return YES
        # The targets of which it may yet turn out to be any CPU.
        open_targets = [] if self.description or cpu else [target] if target else TARGETS.values()
        features = [feature for each in open_targets for feature in each.features]
        unknown = {
            "tag": (word in _CPU_TAGS and not self.target)
            or (word in _EMULATION_TAGS and self.emulated is None)
            or any(word == feature.name for feature in features)
            or (bool(re.fullmatch(r"vector-\d+", word)) and any(f.length_code for f in features)),
            # Only an agent that somebody else started can emulate a CPU that the lab does not name.
            "cpu": bool(self.spec.address)
            and any(word in _cpu_words(each, each.cpus) for each in open_targets),
            "target": word in TARGETS and not self.target,
        }
        return MAYBE if any(unknown.get(kind) for kind in kinds) else NO

    def connect(self) -> Connection:
        with self._lock:
            if self._closed:
                raise DeviceUnavailable(f"{self.name}: its lab is closed")
            self.silent = True
            if self.spec.missing:  # Its address may be another device's by now.
                raise Missing(
                    f"{self.name} is missing: its agent, last at {self.spec.address}, has stopped "
                    f"or gone away. Start it again, or run `crossrig devices retire {self.name}`."
                )
            if self._agent and not self._agent.alive():
                self._disconnect()
            if self._connection is None:
                try:
                    self._agent = self._starter(self.spec)
                except (DeviceUnavailable, DeviceLost, InputError) as error:
                    cause = str(error).removeprefix(f"{self.name}: ")
                    kind = Unauthenticated if type(error) is Unauthenticated else DeviceUnavailable
                    raise kind(f"{self.name}: {cause}") from None
                self._connection = Connection(self.name, self._agent.endpoint)
            return self._connection

    def probe(self, timeout: float = CONNECT_SECONDS) -> pb.Description:
        """Raises DeviceUnavailable."""
        description = self.connect().describe(timeout)
        self.verify(description)
        if description.unprobed:
            raise Unprobed(self.name, description)
        return description

    def probe_error(self) -> DeviceUnavailable | None:
        """Probes it on the first call only, and returns the error from that probe, if any."""
        if not self._probed:
            self._probed = True
            try:
                self.probe()
            except DeviceUnavailable as error:
                self._first_error = error
        return self._first_error

    def verify(self, description: pb.Description) -> None:
        self.seen, self.silent = True, False
        if description.unprobed:  # Its empty facts must not rule it out of any selector.
            return
        self.description = description
        found = find_target(description.target)
        if found is None:
            raise WrongDevice(
                f"{self.name} is {description.target!r}, an unknown target. Upgrade crossrig."
            )
        if self.spec.target and found != self.spec.target:
            raise WrongDevice(
                f"{self.name} is {found}, but the lab says {self.spec.target}. "
                "Correct its target, or point it at the right device."
            )
        if self.spec.cpu and (unlike := _unlike(self.spec.cpu, description)):
            raise WrongDevice(
                f"the lab says that {self.name} is a {self.spec.cpu}, but {unlike}. "
                "Correct or remove its cpu."
            )
        actual = {found.name, *found.tags, _EMULATION_TAGS[description.emulated]}
        for tag in self.spec.tags:
            if tag.lower() in (PROBED_TAGS | TARGETS.keys()) - actual:
                raise WrongDevice(
                    f"{self.name} is tagged {tag}, but it is {', '.join(sorted(actual))}. "
                    "Remove the tag."
                )
        if description.role == "view":
            raise ViewOnly(
                f'{self.name}: you may not use it: {description.user} has the role "view". '
                "Ask whoever keeps its agent's access file, or choose other devices with --device."
            )

    def console_tail(self, lease: int = 0) -> list[str]:
        """The console's last lines, if its agent has one and still answers."""
        if self._connection and self.description:
            return console_tail(self._connection, self.description, lease)
        return []

    @property
    def quarantined(self) -> bool:
        """As of its latest description."""
        return bool(self.description and self.description.state == pb.Description.QUARANTINED)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        if self._agent:
            self._agent.stop()
        self._agent = self._connection = None


def twins(devices: Sequence[LabDevice]) -> dict[LabDevice, WrongDevice]:
    """Of devices that have answered, those that lead to the same agent as an earlier one."""
    first: dict[str | None, LabDevice] = {}
    return {
        device: WrongDevice(
            f"{device.name} is the same agent as {other.name}, so it was not tested again. "
            "Give each device its own address in the lab, or choose only one of them."
        )
        for device in devices
        if device.agent_id and (other := first.setdefault(device.agent_id, device)) is not device
    }
