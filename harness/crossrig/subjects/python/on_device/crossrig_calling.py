"""The subject that `Device.call` loads. Its one export runs the function that a request names."""

import functools
import importlib
import json
import linecache
import operator
import sys
from types import ModuleType
from typing import Any

__all__ = ["call"]

values = importlib.import_module("crossrig_values")


@functools.cache
def _module(name: str, file: str, source: str) -> ModuleType:
    """With no source, it is a module that the device has."""
    if not source:
        return importlib.import_module(name)
    module = ModuleType(name)
    module.__file__, module.__package__ = file, name.rpartition(".")[0]
    sys.modules.setdefault(name, module)  # A dataclass looks its module up.
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), vars(module))
    return module


def call(request: bytes, *tensors: Any) -> tuple[Any, ...]:
    asked = json.loads(request)
    root = sys.modules["__main__"]._ROOT
    module = _module(asked["module"], root + asked["file"], asked["source"])
    sys.modules["crossrig_runner"].allow_changes()  # It gets the guarded arrays themselves.
    args, keywords = values.decode(asked["arguments"], tensors)
    result = operator.attrgetter(asked["name"])(module)(*args, **keywords)
    outputs: list[Any] = []
    return json.dumps(values.encode(result, outputs)).encode(), *outputs
