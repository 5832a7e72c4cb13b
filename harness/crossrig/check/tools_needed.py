"""The tools that devices need on this machine, for `setup` and for a run that lacks them."""

import shlex
from collections.abc import Iterable, Sequence

from crossrig.cases.suite import Job
from crossrig.lab.lab_device import LabDevice
from crossrig.lab.spec import BUILT_IN
from crossrig.toolchain import fetching
from crossrig.toolchain.fetching import Tool
from crossrig_devices.probe import own_target

_OF_KIND = {
    "cmake": ("cmake",),
    "make": ("make",),
    "autotools": ("make",),
    "meson": ("meson", "ninja"),
}


def emulators(devices: Iterable[LabDevice]) -> list[Tool]:
    targets = dict.fromkeys(device.target for device in devices if device.spec.via == "qemu")
    return [fetching.emulator(target) for target in targets if target]


def compilers(devices: Iterable[LabDevice], *, for_host: bool, cxx: bool = False) -> list[Tool]:
    """A project's build needs one `for_host` too."""
    targets = [*(device.target for device in devices), own_target() if for_host else None]
    return [fetching.compiler(target, cxx=cxx) for target in dict.fromkeys(targets) if target]


def what_is_lacking(job: Job, devices: Sequence[LabDevice], built_in_lab: bool) -> str:
    """A sentence that names all of it at once. Empty if nothing is."""
    tools = emulators(devices)
    if not job.toolchain:
        tools += compilers(devices, for_host=bool(job.project))
    kind = job.project.kind if job.project else ""
    tools += [fetching.BUILD_TOOLS[name] for name in _OF_KIND.get(kind, ())]
    if not (lacking := [tool.name for tool in tools if not tool.is_there()]):
        return ""
    command = "crossrig setup, with this run's --lab and --device"
    if built_in_lab:
        names = list(dict.fromkeys(str(device.target) for device in devices))
        is_default = names == [target.name for target in BUILT_IN]
        flags = [] if is_default else [word for name in names for word in ("--device", name)]
        command = shlex.join(["crossrig", "setup", *flags])
    return f"this machine lacks {', '.join(lacking)}. To fetch them with no root, run: {command}"
