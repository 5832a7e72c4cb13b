"""Compares devices with each other, for code that has no reference."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from crossrig.calls.device import Device
from crossrig.cases.compare import Tolerance
from crossrig.core.errors import CallError, Crashed, DeviceUnavailable, InputError, Timeout
from crossrig.core.text import printable
from crossrig.diagnosis import causes
from crossrig.diagnosis.assertions import Difference, difference
from crossrig.diagnosis.sharing import DeviceFacts, what_they_share
from crossrig.lab.api import Lab

T = TypeVar("T")


@dataclass
class _AgreeingDevices:
    """Devices that give one answer."""

    result: Any
    members: list[DeviceFacts]

    def __str__(self) -> str:
        return ", ".join(each.name for each in self.members)


def _names(lab: Lab, selectors: Iterable[str] | str) -> list[str]:
    chosen = [selectors] if isinstance(selectors, str) else list(selectors)
    found = [name for selector in chosen for name in lab.names(selector)] if chosen else lab.names()
    names = list(dict.fromkeys(found))
    if len(names) < 2:
        raise DeviceUnavailable(
            f"there is only {names[0]} to compare, which would prove nothing. Select two or more."
        )
    return names


def _contrast(
    first: _AgreeingDevices,
    other: _AgreeingDevices,
    compare: Callable[[Any, Any], Difference | None],
) -> str:
    """Nothing says which is right, so the hypotheses are tried both ways round."""
    forward, backward = compare(other.result, first.result), compare(first.result, other.result)
    assert forward
    found = forward
    if forward.cause == causes.UNKNOWN and backward and backward.cause != causes.UNKNOWN:
        first, other, found = other, first, backward
    shared = what_they_share(other.members, first.members, found.cause.trait)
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
    it, and no call crashed, hung or was refused. `lab` is the built-in one by default, and
    `devices` holds selectors; by default all of the lab's are used.
    """
    __tracebackhide__ = True
    if not callable(function):
        raise InputError(f"compare_devices takes a function of a device, not {function!r:.80}")
    tolerance = Tolerance(ulps, rtol, atol)

    def compare(actual: Any, expected: Any) -> Difference | None:
        return difference(actual, expected, tolerance, inputs)

    results: dict[str, T] = {}
    answers: list[_AgreeingDevices] = []
    problems, emulated = [], []
    with contextlib.nullcontext(lab) if lab else Lab.open() as opened:
        for name in _names(opened, devices):
            with opened.lease(name) as device:
                emulated += [device.name] * device.emulated
                try:
                    result = results[device.name] = function(device)
                except (CallError, Crashed, Timeout) as error:
                    problems.append(f"{device.name} gave no answer: {error}")
                    continue
            same = next((each for each in answers if not compare(result, each.result)), None)
            if same is None:
                answers.append(same := _AgreeingDevices(result, []))
            same.members.append(DeviceFacts(device.name, device.target.name))
    problems += [_contrast(answers[0], other, compare) for other in answers[1:]]
    if problems:
        label = f" (emulated: {', '.join(emulated)})" if emulated else ""
        raise AssertionError(printable("\n\n".join([f"the devices disagree{label}", *problems])))
    return results
