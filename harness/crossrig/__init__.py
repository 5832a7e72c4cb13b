"""Check that code and weights give the same answers on every CPU.

The names here are the whole public API. They load on first use, so that importing the package,
as every pytest run does, costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

from crossrig.core import version as _version
from crossrig.core.errors import (
    BuildError,
    CallError,
    Crashed,
    DeviceLost,
    DeviceUnavailable,
    Error,
    FormatError,
    InputError,
    Timeout,
    Unsupported,
)

if TYPE_CHECKING:
    from crossrig.calls.device import Device as Device
    from crossrig.calls.device import Library as Library
    from crossrig.calls.programs import Completed as Completed
    from crossrig.calls.timing import Timing as Timing
    from crossrig.calls.wire import Out as Out
    from crossrig.calls.wire import StoredFile as StoredFile
    from crossrig.diagnosis.agreement import compare_devices as compare_devices
    from crossrig.diagnosis.assertions import assert_matches as assert_matches
    from crossrig.lab.api import Lab as Lab
    from crossrig.models.graph import Graph as Graph
    from crossrig.models.session import Session as Session
    from crossrig.models.shapes import Any as Any
    from crossrig.params import load_param_dict as load_param_dict
    from crossrig.params import save_param_dict as save_param_dict
    from crossrig.subjects.build import build as build
    from crossrig.toolchain.artifact import Artifact as Artifact

__version__ = _version.VERSION

_HOMES = {
    "Any": "models.shapes",
    "Artifact": "toolchain.artifact",
    "Completed": "calls.programs",
    "Device": "calls.device",
    "Graph": "models.graph",
    "Lab": "lab.api",
    "Library": "calls.device",
    "Out": "calls.wire",
    "Session": "models.session",
    "StoredFile": "calls.wire",
    "Timing": "calls.timing",
    "assert_matches": "diagnosis.assertions",
    "build": "subjects.build",
    "compare_devices": "diagnosis.agreement",
    "load_param_dict": "params",
    "save_param_dict": "params",
}

__all__ = [
    "BuildError",
    "CallError",
    "Crashed",
    "DeviceLost",
    "DeviceUnavailable",
    "Error",
    "FormatError",
    "InputError",
    "Timeout",
    "Unsupported",
]
__all__ += _HOMES


def __dir__() -> list[str]:
    return sorted(__all__)


if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'crossrig' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"crossrig.{_HOMES[name]}"), name)
        return globals()[name]
