"""Check that code and weights give the same answers on every CPU.

The names here are the whole public API. They load on first use, so that importing the package,
as every pytest run does, costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

from crossrig.errors import (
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
    from crossrig.agreement import compare_devices as compare_devices
    from crossrig.assertions import assert_matches as assert_matches
    from crossrig.building.api import build as build
    from crossrig.building.artifact import Artifact as Artifact
    from crossrig.device import Completed as Completed
    from crossrig.device import Device as Device
    from crossrig.lab.api import Lab as Lab
    from crossrig.library import Library as Library
    from crossrig.models.graph import Graph as Graph
    from crossrig.models.session import Session as Session
    from crossrig.models.shapes import Any as Any
    from crossrig.params import load_param_dict as load_param_dict
    from crossrig.params import save_param_dict as save_param_dict
    from crossrig.timing import Timing as Timing
    from crossrig.wire import Out as Out
    from crossrig.wire import StoredFile as StoredFile

__version__ = "0.1.0"

_HOMES = {
    "Any": "models.shapes",
    "Artifact": "building.artifact",
    "Completed": "device",
    "Device": "device",
    "Graph": "models.graph",
    "Lab": "lab.api",
    "Library": "library",
    "Out": "wire",
    "Session": "models.session",
    "StoredFile": "wire",
    "Timing": "timing",
    "assert_matches": "assertions",
    "build": "building.api",
    "compare_devices": "agreement",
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
