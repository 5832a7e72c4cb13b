"""`Device.call`: one Python function, on the device's own CPython."""

import ast
import functools
import importlib.metadata
import inspect
import json
import sys
import sysconfig
import tokenize
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from crossrig.calls.device import Device, Library
from crossrig.core.errors import CallError, InputError
from crossrig.subjects.python.building import ON_DEVICE, PythonSubject, needs_numpy, python_artifact
from crossrig.subjects.python.imports import Imports
from crossrig.subjects.python.on_device import crossrig_values as values
from crossrig.subjects.python.project import Compiling, with_packages
from crossrig.subjects.python.slicing import slice_for
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target

_SECONDS = 600.0


class _Located(NamedTuple):
    module: str
    name: str
    file: Path | None = None
    source: str = ""
    """Empty for a function of the standard library, or of an installed package."""


def _is_installed(path: Path) -> bool:
    folders = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return any(map(path.is_relative_to, folders)) or path.name.endswith("-packages")


@functools.cache
def _locate(function: Callable[..., Any]) -> _Located:
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "")
    if module is None or getattr(module, name, None) is not function:
        raise InputError(
            f"{function!r:.80} cannot run on a device: only a function that is defined at the top "
            "level of a module can"
        )
    file = getattr(module, "__file__", None)
    if file is None and module.__name__ == "__main__":
        raise InputError(f"{name} cannot run on a device, as it is in no file. Save it in one.")
    if file is None or _is_installed(Path(file)):
        return _Located(module.__name__, name)
    with tokenize.open(inspect.getsourcefile(module) or file) as opened:
        return _Located(module.__name__, name, Path(file).resolve(), slice_for(opened.read(), name))


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    return importlib.metadata.packages_distributions()


def _artifact(located: _Located, has_arrays: bool, target: Target) -> Artifact:
    """A package goes to the device if the function imports it, and this machine has it."""
    own = [located.file.parent] if located.file else []
    folders = (Path(entry).resolve() for entry in sys.path)
    search = list(
        dict.fromkeys([*own, *(x for x in folders if x.is_dir() and not _is_installed(x))])
    )
    imports = Imports(search)
    if located.file:
        imports.add_code(ast.parse(located.source), located.file.parent)
    else:
        imports.add_name(located.module)
    wanted = {each for name in imports.outside for each in _distributions().get(name, ())}
    if has_arrays or "numpy" in wanted:
        needs_numpy(target)
        wanted.add("numpy")
    subject = PythonSubject([ON_DEVICE / "crossrig_calling.py"], imports, search)
    subject = with_packages(subject, located.file, target, sorted(wanted), Compiling())
    return python_artifact(subject, target, None)


def call_function(
    device: Device,
    libraries: dict[object, Library],
    function: Callable[..., Any],
    args: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    """`libraries` keeps the device's Python running from one call to the next."""
    tensors: list[Any] = []
    try:
        arguments = values.encode((tuple(args), dict(keywords)), tensors)
    except (TypeError, RecursionError) as error:
        raise InputError(f"an argument cannot be sent: {error}") from None
    key = function, any(not isinstance(tensor, bytes) for tensor in tensors)
    located = _locate(function)
    if key not in libraries:
        artifact = _artifact(located, key[1], device.target)
        if artifact.digest not in libraries:
            libraries[artifact.digest] = device.load(artifact).options(timeout=_SECONDS)
        libraries[key] = libraries[artifact.digest]
    request = {**located._asdict(), "file": str(located.file or ""), "arguments": arguments}
    (reply,) = libraries[key].replies([("call", (json.dumps(request), *tensors))])
    if reply.error:
        reply.error.args = (str(reply.error).replace("call", located.name, 1),)
        raise reply.error
    try:
        tensors = [array.copy() for array in reply.arrays[1:]]
        return values.decode(json.loads(reply.arrays[0].tobytes()), tensors)
    except (ValueError, TypeError, IndexError, RecursionError) as error:
        raise CallError(
            f"{located.name} on {device.name} gave an unreadable result: {error}"
        ) from None
