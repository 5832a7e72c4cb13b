"""The devices of an open lab, and choosing among them.

An Inventory keeps one LabDevice for each Spec, so that a device's agent and connection are shared
by all who use it. Selecting contacts as few devices as it can: it first matches the selector
against what the lab file says, and probes only the devices for which the answer is MAYBE.
"""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig.core.text import suggestion
from crossrig.core.threads import in_parallel
from crossrig.lab.diverse import DIVERSE, built_in_choice, fewest, traits
from crossrig.lab.file import read_lab_file
from crossrig.lab.lab_device import (
    FEATURE_TAGS,
    PROBED_TAGS,
    LabDevice,
    Starter,
    start,
    start_early,
)
from crossrig.lab.selectors import ALL_CPUS, MAYBE, NO, YES, Selector, Term, alternatives
from crossrig.lab.spec import BUILT_IN, Spec, built_in_spec
from crossrig_devices.probe import own_target
from crossrig_devices.targets import TARGETS, Cpu, Target, find_target, get_target
from crossrig_devices.transports import is_labgrid, is_remote
from crossrig_rpc.hub.url import is_hub_url
from crossrig_rpc.launch import Placement
from crossrig_rpc.registry.url import is_registry_url


class Inventory:
    def __init__(
        self,
        title: str,
        specs: Callable[[], Sequence[Spec]],
        *,
        starter: Starter = start,
        built_in: bool = False,
        agent: Placement | None = None,
        retire: Callable[[str], object] | None = None,
    ) -> None:
        """`retire` makes a lab that remembers missing devices forget the one that it names."""
        self.retire = retire
        self.title = title
        self.built_in = built_in
        self.agent = agent
        self.slot_for_each_worker = False
        """As in `Spec`, for the built-in lab. Set it before any device is chosen."""
        self._starter = starter
        self._lock = threading.RLock()
        self._devices: dict[Spec, LabDevice] = {}
        self._specs = specs

    @classmethod
    def open(cls, source: str | os.PathLike[str] | None, agent: Placement | None) -> "Inventory":
        if agent not in ("host", "device", None):
            raise InputError(f'agent is "host" or "device", not {agent!r}')
        if source is None:
            specs = [built_in_spec(target, agent) for target in BUILT_IN]
            return cls("the built-in lab", lambda: specs, built_in=True, agent=agent)
        if is_registry_url(source) or is_hub_url(source):
            from crossrig.lab.registry import Registry

            registry = Registry(os.fspath(source))
            return cls(str(registry.url), registry.specs, retire=registry.retire)
        if not (name := os.fspath(source)).strip():
            raise InputError("the lab's name is empty. Leave it out for the built-in lab.")
        if is_labgrid(name):
            raise InputError(f"{name} is a device, not a lab. Give it as a `via` in a lab file.")
        if is_remote(name):
            raise InputError(
                f"{name} is a device, not a lab. Make a lab file with `crossrig deploy {name} "
                ">> lab.toml`, or give it as a device's `via` in one."
            )
        specs = read_lab_file(Path(name))
        if agent:
            specs = [dataclasses.replace(s, agent=agent) if s.via else s for s in specs]
        return cls(name, lambda: specs)

    def listed(self) -> list[LabDevice]:
        return [self._listed_device(spec) for spec in self._specs()]

    def _listed_device(self, spec: Spec) -> LabDevice:
        if self.built_in and self.slot_for_each_worker:
            spec = dataclasses.replace(spec, slot_for_each_worker=True)
        return self.device_for(spec)

    def device_for(self, spec: Spec) -> LabDevice:
        with self._lock:
            if spec not in self._devices:
                self._devices[spec] = LabDevice(spec, self._starter)
            return self._devices[spec]

    def select(self, text: str | Target | None, also: Sequence[LabDevice] = ()) -> list[LabDevice]:
        """Never empty. It includes a device that might match but cannot be reached to tell.

        `also` are devices chosen earlier, which the built-in lab may have only because of that.
        """
        devices = list(dict.fromkeys([*self.listed(), *(also if self.built_in else ())]))
        if text is None:
            if not devices:
                raise DeviceUnavailable(
                    f"{self.title} has no device. Start one with `crossrig agent "
                    f"{'--connect' if is_hub_url(self.title) else '--registry'}`."
                )
            return devices
        selector = Selector(f"target={text}" if isinstance(text, Target) else text)
        devices, match = self._candidates(selector, devices)
        in_parallel(_probe_quietly, [device for device in devices if match(device) == MAYBE])
        if chosen := [device for device in devices if match(device) != NO]:
            return chosen
        raise DeviceUnavailable(self._no_match(selector, devices))

    def start_early(self, selectors: Sequence[str]) -> None:
        """Starts the agents of the devices that are sure to be chosen, and does not wait."""
        sure = [] if selectors else self.listed()
        for item in (item for selector in selectors for item in alternatives(selector)):
            devices, match = self._candidates(Selector(item), self.listed())
            sure += [device for device in devices if match(device) == YES]
        for device in sure:
            start_early(device.spec)

    def _candidates(
        self, selector: Selector, devices: list[LabDevice]
    ) -> tuple[list[LabDevice], Callable[[LabDevice], int]]:
        """The devices, with any that the built-in lab adds, and a function that matches one."""
        resolved = {term: _resolve(term, devices) for term in selector.terms}
        diverse: list[LabDevice] = []
        # A lab may use the word for something of its own.
        if Term(DIVERSE) in resolved and not any(d.matches(Term(DIVERSE)) for d in devices):
            diverse = self._diverse(devices)
            devices = list(dict.fromkeys(devices + diverse))
        if self.built_in:
            extra = [
                self._listed_device(built_in_spec(target, self.agent, cpu))
                for term in resolved.values()
                if term.kind != "tag"
                for target, cpu in _named_by(term.word)
            ]
            devices = list(dict.fromkeys(devices + extra))

        def match(device: LabDevice) -> int:
            def match_term(term: Term) -> int:
                if term == Term(DIVERSE) and device in diverse:
                    return YES
                return device.matches(resolved[term])

            return selector.matches(match_term)

        return devices, match

    def _diverse(self, devices: list[LabDevice]) -> list[LabDevice]:
        """A device that cannot be reached may have any trait, so it is among them."""
        if self.built_in:
            specs = (built_in_spec(t, self.agent, cpu) for t, cpu in built_in_choice(own_target()))
            return [self._listed_device(spec) for spec in specs]
        in_parallel(_probe_quietly, devices)
        return fewest(
            {
                d: traits(d.target, d.cpu, d.features, d.vector_bits, not d.emulated)
                if d.description and d.target
                else {d}
                for d in devices
            }
        )

    def choose(self, selectors: Sequence[str]) -> list[LabDevice]:
        """The devices that match any of the selectors, each item of which must match one."""
        items = (item for selector in selectors for item in alternatives(selector))
        return list(dict.fromkeys(device for item in items for device in self.select(item)))

    def close(self) -> None:
        with self._lock:
            devices = list(self._devices.values())
        # Plain threads, since a pool takes no work while the interpreter is exiting.
        threads = [threading.Thread(target=device.close) for device in devices]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _no_match(self, selector: Selector, devices: list[LabDevice]) -> str:
        words = {DIVERSE, *PROBED_TAGS, *FEATURE_TAGS, *TARGETS}
        for device in devices:
            words |= {device.name.lower(), device.spec.pool or device.name.lower(), *device.tags}
        hint = ""
        for word in (term.word for term in selector.terms if term.word not in words):
            hint = self._hint(word, words) or hint
        listing = ", ".join(
            d.name + (f" ({d.target})" if d.target and d.target.name != d.name else "")
            for d in devices[:20]
        )
        return (
            f"no device in {self.title} matches {selector.text!r}.{hint} "
            f"It has {listing or 'none'}{', ...' if len(devices) > 20 else ''}. "
            "Add such a device to a lab file, or change the selector."
        )

    def _hint(self, word: str, words: set[str]) -> str:
        first, at, second = word.partition("@")
        if self.built_in and (owners := [t for t in TARGETS.values() if t.find_cpu(word)]):
            return f" Did you mean {' or '.join(repr(f'{t}@{word}') for t in owners)}?"
        try:
            target = get_target(first)
        except InputError as error:
            if "little-endian" in str(error):
                return f" {first} is little-endian, and not a target."
            return suggestion(first, words)
        try:
            if at and second != ALL_CPUS:
                target.get_cpu(second)
        except InputError as error:
            return f" {error}"
        return ""


def _named_by(word: str) -> list[tuple[Target, Cpu | None]]:
    """The devices that the built-in lab adds for TARGET, TARGET@CPU or TARGET@all."""
    first, at, second = word.partition("@")
    if not (target := TARGETS.get(first)):
        return []
    if not at or (second == ALL_CPUS and not target.cpus):
        return [(target, None)]
    return [(target, cpu) for cpu in target.cpus if second in (ALL_CPUS, cpu.name)]


def _resolve(term: Term, devices: list[LabDevice]) -> Term:
    """Reads "arm64" as aarch64, unless the lab uses that word for something of its own."""
    first, at, second = term.word.partition("@")
    target, kind = find_target(first), "cpu" if at else "target"
    if not target or first == target.name or term.kind not in (None, kind):
        return term
    taken = term.kind is None and any(device.matches(term) != NO for device in devices)
    return term if taken else Term(target.name + at + second, kind)


def _probe_quietly(device: LabDevice) -> None:
    with contextlib.suppress(DeviceUnavailable):
        device.probe()
