"""Compares devices with each other, for code that has no reference."""

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from crossrig.calls.device import Device
from crossrig.cases.compare import Tolerance
from crossrig.core.errors import CallError, Crashed, DeviceUnavailable, InputError, Timeout
from crossrig.core.text import printable
from crossrig.diagnosis import causes
from crossrig.diagnosis.assertions import ArrayDifference, as_inputs, difference
from crossrig.diagnosis.peers import doubt
from crossrig.diagnosis.sharing import DeviceFacts, known_features, what_they_share
from crossrig.lab import current_run
from crossrig.lab.api import QUEUE_SECONDS, Lab, inventory_of, lease_any
from crossrig.lab.inventory import Inventory
from crossrig.lab.lab_device import LabDevice
from crossrig.lab.selectors import alternatives
from crossrig_devices.targets import get_target

T = TypeVar("T")


@dataclass
class _AgreeingDevices:
    """Devices that give one answer."""

    result: Any
    members: list[DeviceFacts]

    def __str__(self) -> str:
        return ", ".join(each.name for each in self.members)

    def doubt(self) -> tuple[int, ...]:
        return min(doubt(get_target(each.target), each.features or ()) for each in self.members)


def _select(inventory: Inventory, selectors: list[str], chosen: Sequence[str]) -> list[LabDevice]:
    """As for a test's marker, each selector must match one of the devices that the run chose."""
    within = inventory.choose(chosen) if chosen else None
    found = [] if selectors else within or inventory.select(None)
    for selector in (item for each in selectors for item in alternatives(each)):
        matching = [each for each in inventory.select(selector) if not within or each in within]
        if not matching:
            raise DeviceUnavailable(
                f"compare_devices needs a device that matches {selector!r}, and --crossrig-device "
                "chose none. Choose one that does, or deselect the test."
            )
        found += matching
    devices = list(dict.fromkeys(found))
    if len(devices) < 2:
        raise DeviceUnavailable(
            f"there is only {devices[0].name} to compare, which would prove nothing. "
            "Select two or more."
        )
    return devices


def _each_device(lab: Lab | None, selectors: list[str]) -> Generator[Device, None, None]:
    """Leases one after another. Of entries that lead to one agent, only the first counts."""
    run = current_run.runs[-1] if current_run.runs else None
    chosen: Sequence[str] = ()
    timeout, priority, held = QUEUE_SECONDS, 0, {}
    with contextlib.ExitStack() as stack:
        if run and run.chooses_devices and lab in (None, (participant := run.participate()).lab):
            lab, options, held = participant.lab, participant.options, run.held
            chosen, timeout, priority = options.selectors, options.queue_timeout, options.priority
        lab = lab or stack.enter_context(Lab.open())
        names: dict[str | None, str] = {}
        twins = []
        for entry in _select(inventory_of(lab), selectors, chosen):
            with (
                contextlib.nullcontext(held[entry.name])
                if entry.name in held
                else lease_any([entry], timeout, priority)
            ) as device:
                if (first := names.setdefault(entry.agent_id, entry.name)) == entry.name:
                    if run:
                        run.compared.append(device)
                    yield device
                else:
                    twins.append(f"{entry.name} is the same agent as {first}")
    message = printable(f"{', and '.join(twins)}. Give each device its own address in the lab.")
    if len(names) < 2:
        raise DeviceUnavailable(f"there is only one device to compare: {message}")
    if twins:
        warnings.warn(f"compared only once: {message}", stacklevel=3)


def _contrast(
    first: _AgreeingDevices,
    other: _AgreeingDevices,
    compare: Callable[[Any, Any], ArrayDifference | None],
    inputs: Sequence[Any],
) -> str:
    """Nothing says which is right, so the hypotheses are tried both ways round."""
    forward, backward = compare(other.result, first.result), compare(first.result, other.result)
    assert forward
    found = forward
    if forward.cause == causes.UNKNOWN and backward and backward.cause != causes.UNKNOWN:
        first, other, found = other, first, backward
    dtypes = [str(x.dtype) for x in (other.result, *inputs) if hasattr(x, "dtype")]
    shared = what_they_share(other.members, first.members, found.cause.trait, dtypes)
    return "\n".join([f"{other} ({shared}), taking {first} as expected:", *found.lines])


def compare_devices(
    function: Callable[[Device], T],
    *,
    lab: Lab | None = None,
    devices: Iterable[str] | str = (),
    inputs: Sequence[Any] = (),
    ulps: int = 0,
    rtol: float = 0.0,
    atol: float = 0.0,
) -> dict[str, T]:
    """Calls `function` with each device in turn, and returns the results by device name.

    Raises AssertionError, with a diagnosis, unless the results all match as `assert_matches` has
    it, and no call crashed, hung or was refused. `lab` is by default the pytest run's,
    $CROSSRIG_LAB or the built-in one. `devices` holds selectors; by default all of the lab's
    are used, or all that --crossrig-device chose.
    """
    __tracebackhide__ = True
    if not callable(function):
        raise InputError(f"compare_devices takes a function of a device, not {function!r:.80}")
    tolerance, inputs = Tolerance(ulps, rtol, atol), as_inputs(inputs)

    def compare(actual: Any, expected: Any) -> ArrayDifference | None:
        return difference(actual, expected, tolerance, inputs)

    results: dict[str, T] = {}
    answers: list[_AgreeingDevices] = []
    problems, emulated = [], []
    selectors = [devices] if isinstance(devices, str) else list(devices)
    with contextlib.closing(_each_device(lab, selectors)) as leased:
        for device in leased:
            emulated += [device.name] * device.emulated
            try:
                result = results[device.name] = function(device)
            except (CallError, Crashed, Timeout) as error:
                problems.append(f"{device.name} gave no answer: {error}")
                continue
            same = next((each for each in answers if not compare(result, each.result)), None)
            if same is None:
                answers.append(same := _AgreeingDevices(result, []))
            same.members.append(
                DeviceFacts(
                    device.name,
                    device.target.name,
                    features=known_features(device.features, device.emulated),
                    vector_bits=device.vector_bits,
                )
            )
    answers.sort(key=_AgreeingDevices.doubt)
    problems += [_contrast(answers[0], other, compare, inputs) for other in answers[1:]]
    if problems:
        label = f" (emulated: {', '.join(emulated)})" if emulated else ""
        raise AssertionError(printable("\n\n".join([f"the devices disagree{label}", *problems])))
    return results
