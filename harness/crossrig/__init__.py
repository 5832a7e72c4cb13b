"""Check that code and weights give the same answers on every CPU.

The names here are the whole public API. They load on first use, so that importing the package,
as every pytest run does, costs nothing.
"""

TYPE_CHECKING = False  # Type checkers know this name, and `typing` is slow to import.

if TYPE_CHECKING:
    from crossrig.api.function import Function as Function
    from crossrig.calls.device import Device as Device
    from crossrig.calls.device import Library as Library
    from crossrig.calls.files import OnDisk as OnDisk
    from crossrig.calls.folder import Folder as Folder
    from crossrig.calls.process import Process as Process
    from crossrig.calls.programs import Completed as Completed
    from crossrig.calls.programs import OnDevice as OnDevice
    from crossrig.calls.timing import Timing as Timing
    from crossrig.calls.wire import Out as Out
    from crossrig.calls.wire import StoredFile as StoredFile
    from crossrig.cases.case import Case as Case
    from crossrig.cases.case import Refuses as Refuses
    from crossrig.cases.case import Returns as Returns
    from crossrig.cases.compare import Tolerance as Tolerance
    from crossrig.cases.operator import Operator as Operator
    from crossrig.cases.suite import Job as Job
    from crossrig.cases.suite import Suite as Suite
    from crossrig.core.errors import BuildError as BuildError
    from crossrig.core.errors import CallError as CallError
    from crossrig.core.errors import Crashed as Crashed
    from crossrig.core.errors import DeviceLost as DeviceLost
    from crossrig.core.errors import DeviceUnavailable as DeviceUnavailable
    from crossrig.core.errors import Error as Error
    from crossrig.core.errors import FormatError as FormatError
    from crossrig.core.errors import InputError as InputError
    from crossrig.core.errors import Timeout as Timeout
    from crossrig.core.errors import Unsupported as Unsupported
    from crossrig.core.plugins import hookimpl as hookimpl
    from crossrig.diagnosis.agreement import compare_devices as compare_devices
    from crossrig.diagnosis.assertions import assert_matches as assert_matches
    from crossrig.diagnosis.causes import Cause as Cause
    from crossrig.diagnosis.causes import Guess as Guess
    from crossrig.diagnosis.causes import Observation as Observation
    from crossrig.lab.api import Lab as Lab
    from crossrig.models.graph import Graph as Graph
    from crossrig.models.session import Session as Session
    from crossrig.models.shapes import Any as Any
    from crossrig.params import load_param_dict as load_param_dict
    from crossrig.params import save_param_dict as save_param_dict
    from crossrig.params.base import ParamsFormat as ParamsFormat
    from crossrig.subjects.build import build as build
    from crossrig.toolchain.artifact import Artifact as Artifact

    __version__: str

_HOMES = {
    "Any": "models.shapes",
    "Artifact": "toolchain.artifact",
    "BuildError": "core.errors",
    "CallError": "core.errors",
    "Case": "cases.case",
    "Cause": "diagnosis.causes",
    "Completed": "calls.programs",
    "Crashed": "core.errors",
    "Device": "calls.device",
    "DeviceLost": "core.errors",
    "DeviceUnavailable": "core.errors",
    "Error": "core.errors",
    "Folder": "calls.folder",
    "FormatError": "core.errors",
    "Function": "api.function",
    "Graph": "models.graph",
    "Guess": "diagnosis.causes",
    "InputError": "core.errors",
    "Job": "cases.suite",
    "Lab": "lab.api",
    "Library": "calls.device",
    "Observation": "diagnosis.causes",
    "OnDevice": "calls.programs",
    "OnDisk": "calls.files",
    "Operator": "cases.operator",
    "Out": "calls.wire",
    "ParamsFormat": "params.base",
    "Process": "calls.process",
    "Refuses": "cases.case",
    "Returns": "cases.case",
    "Session": "models.session",
    "StoredFile": "calls.wire",
    "Suite": "cases.suite",
    "Timeout": "core.errors",
    "Timing": "calls.timing",
    "Tolerance": "cases.compare",
    "Unsupported": "core.errors",
    "assert_matches": "diagnosis.assertions",
    "build": "subjects.build",
    "compare_devices": "diagnosis.agreement",
    "hookimpl": "core.plugins",
    "load_param_dict": "params",
    "save_param_dict": "params",
}

__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return sorted(__all__)


if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> object:
        import importlib

        from crossrig_devices import host

        if name == "__version__":
            return importlib.import_module("crossrig.core.version").VERSION
        if name not in _HOMES:
            raise AttributeError(f"module 'crossrig' has no attribute {name!r}")
        if name in ("Function", "Lab", "build", "compare_devices"):
            host.require_linux()
        with host.explaining_imports():
            globals()[name] = getattr(importlib.import_module(f"crossrig.{_HOMES[name]}"), name)
        return globals()[name]
