"""Imports a Python subject on the device, and answers the runner's calls with its functions.

    python crossrig_subject.py ORDERS.json

The paths in the orders are the host's. On the device they lie under `root/` in the working folder.
"""

import importlib.machinery
import importlib.util
import json
import linecache
import os
import site
import sys
from collections.abc import Callable, Iterable
from types import ModuleType, TracebackType
from typing import Any

TENSOR, BYTES, PATH = range(3)
OK, ERROR, UNSUPPORTED = range(3)
CANNOT_IMPORT, LACKS_A_MODULE = 77, 78
"""Exit statuses, which calls/runner.py knows."""

_ROOT = os.getcwd() + "/root"  # noqa: PTH109  An emulator takes long to import pathlib.
_OPAQUE_BYTE = 3 << 8 | 8
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5}
_FLOAT8 = "e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
_NAMES = {
    **{code << 8 | n: f"{kind}{n}" for kind, code in _CODES.items() for n in (8, 16, 32, 64, 128)},
    6 << 8 | 8: "bool",
    **{7 + at << 8 | 8: f"float8_{name}" for at, name in enumerate(_FLOAT8)},
}
"""By DLPack's code, shifted left by 8, plus the bits."""
_KEYS = {name: key for key, name in _NAMES.items() if name != "float128"}
_TAKE_TENSORS = "save_params_", "run_model_"
_KNOWN_PREFIXES = *_TAKE_TENSORS, "load_params_", "keep_model_"
_VAR_KEYWORDS = 0x08

numpy: Any = None
runner: Any = None
_dtypes: dict[int, Any] = {}
_native: dict[Any, tuple[int, Any]] = {}


class _Unsendable(Exception):
    """A result that is no array of a dtype that the wire has."""


def _dtype(key: int) -> Any:
    if numpy is None:
        raise NotImplementedError("this target has no NumPy")
    name = _NAMES[key]
    try:
        if name.startswith(("bfloat", "float8")):
            _dtypes[key] = numpy.dtype(getattr(importlib.import_module("ml_dtypes"), name))
        else:
            _dtypes[key] = numpy.dtype(name)
    except (ImportError, AttributeError):
        raise NotImplementedError(f"{name} needs --with ml_dtypes") from None
    return _dtypes[key]


def _argument(described: tuple[Any, ...]) -> Any:
    data, kind, _, key, shape, strides, offset = described
    if kind != TENSOR:
        return data if kind == BYTES else os.fsdecode(data)
    dtype = _dtypes[key] if key in _dtypes else _dtype(key)
    steps = [stride * dtype.itemsize for stride in strides] if strides else None
    try:
        return numpy.ndarray(shape, dtype, data, offset, steps)
    except (ValueError, OverflowError) as error:
        raise NotImplementedError(f"NumPy holds no such array here: {error}") from None


def _as_array(value: Any) -> Any:
    try:
        return numpy.asarray(value)
    except Exception as error:
        raise _Unsendable(
            f"a value of type {type(value).__name__}, which is no array: {error}"
        ) from None


def _send(name: tuple[bytes, ...], value: Any) -> None:
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
        runner.check_end(data)
        if (memory := runner.output(name, _KEYS["uint8"], (len(data),))) is None:
            raise MemoryError("there is no room for an output")
        memory[:] = data
        return
    array = value if type(value) is numpy.ndarray else _as_array(value)
    if array.dtype not in _native:
        if array.dtype.name not in _KEYS:
            raise _Unsendable(
                f"a value of type {type(value).__name__}, with the dtype {array.dtype}"
            )
        plain = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        _native[array.dtype] = _KEYS[array.dtype.name], plain
    key, plain = _native[array.dtype]
    if (memory := runner.output(name, key, array.shape)) is None:
        raise MemoryError("there is no room for an output")
    if memory.nbytes:  # An array counts by its values, whatever its order and strides.
        numpy.ndarray(array.shape, plain, memory)[...] = array


def _outputs(result: Any) -> Iterable[tuple[tuple[bytes, ...], Any]]:
    if result is None:
        return ()
    if isinstance(result, tuple):
        return [((), value) for value in result]
    if type(result) is not bytes and hasattr(result, "keys"):
        return [((_name(key),), result[key]) for key in result.keys()]  # noqa: SIM118
    return (((), result),)


def _name(key: Any) -> bytes:
    if isinstance(key, bytes):
        return key.partition(b"\0")[0]
    return str(key).encode("utf-8", "backslashreplace").partition(b"\0")[0]


def _wants_one_dict(function: Any, name: str, positional: int, keywords: Iterable[str]) -> bool:
    """A saver or a runtime may take its named tensors as one dict, in place of keywords."""
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    if not name.startswith(_TAKE_TENSORS) or (code and code.co_flags & _VAR_KEYWORDS):
        return False
    if code is None or name.startswith("save_params_"):
        return True
    rest = code.co_varnames[positional : code.co_argcount]
    return bool(rest) and not set(keywords) <= set(rest)


def _call(function: Any, name: str, inputs: tuple[Any, ...]) -> Any:
    # A saver's tensor may be named "", which is otherwise the mark of a positional argument.
    saves = name.startswith("save_params_")
    positional, named = [], {}
    for described in inputs:
        if described[2] or (saves and described[1] == TENSOR):
            named[described[2].decode("utf-8", "surrogateescape")] = _argument(described)
        else:
            positional.append(_argument(described))
    if (named or saves) and _wants_one_dict(function, name, len(positional), named):
        return function(*positional, named)
    return function(*positional, **named)


def _frames(traceback: TracebackType | None) -> list[tuple[str, int, str]]:
    frames = []
    while traceback:
        code = traceback.tb_frame.f_code
        if code.co_filename != __file__ and not code.co_filename.startswith("<frozen"):
            frames.append((code.co_filename, traceback.tb_lineno, code.co_name))
        traceback = traceback.tb_next
    return frames


def _place(file: str, line: int, function: str) -> str:
    source = linecache.getline(file, line).strip()[:120]
    return f"{function} ({file.rpartition('/')[2]}:{line})" + (f": {source}" if source else "")


def describe(error: BaseException, own_file: str) -> str:
    """One line: the exception, where it was raised, and the subject's last line before that."""
    frames = _frames(error.__traceback__)
    if own_file.endswith("/crossrig_calling.py"):  # The user's file is the one that it calls.
        frames = [each for each in frames if each[0] != own_file]
        own_file = frames[0][0] if frames else ""
    shown = dict.fromkeys([*frames[-1:], *[each for each in frames if each[0] == own_file][-1:]])
    places = "; called from ".join(_place(*frame) for frame in shown)
    try:
        said = " ".join(str(error).split())[:2000]
    except Exception:
        said = ""
    text = type(error).__name__ + (f": {said}" if said else "")
    return f"{text} [in {places}]" if places else text


def dispatcher(functions: dict[str, Any], own_file: str) -> Callable[..., tuple[int, bytes]]:
    by_bytes = {name.encode(): (function, name) for name, function in functions.items()}

    def dispatch(name: bytes, inputs: tuple[Any, ...]) -> tuple[int, bytes]:
        try:
            for label, value in _outputs(_call(*by_bytes[name], inputs)):
                _send(label, value)
        except _Unsendable as error:
            # That is no refusal of the input. The host takes this output's name for the reason.
            runner.output((_name(f"it returned {error}"),), _OPAQUE_BYTE, (0,))
        except NotImplementedError as error:
            return UNSUPPORTED, _name(error)
        except ModuleNotFoundError as error:  # That is no refusal of the input either.
            return UNSUPPORTED, _name(describe(error, own_file))
        except BaseException as error:
            return ERROR, _name(describe(error, own_file).replace("\0", "\\0"))
        return OK, b""

    return dispatch


def exports_of(module: ModuleType) -> dict[str, Any]:
    """Its `__all__`, or its public functions. An imported one counts if a suite knows its name."""
    names = vars(module)
    if "__all__" in names:
        return {name: names[name] for name in names["__all__"] if callable(names[name])}
    return {
        name: value
        for name, value in names.items()
        if callable(value) and not isinstance(value, type) and not name.startswith("_")
        if getattr(value, "__module__", None) == module.__name__ or _is_known(name)
    }


def _is_known(name: str) -> bool:
    is_op = numpy is not None and isinstance(vars(numpy).get(name), numpy.ufunc)
    return is_op or name in ("where", "astype") or name.startswith(_KNOWN_PREFIXES)


def _load(name: str, loader: Any) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _guard_own_arrays() -> None:
    version = tuple(map(int, numpy.__version__.split(".")[:2]))
    if version >= (1, 22):  # Older ones have no allocator to replace.
        core = "numpy._core" if version >= (2, 0) else "numpy.core"
        runner.guard_own_arrays(importlib.import_module(f"{core}._multiarray_umath")._ARRAY_API)


def main(orders: dict[str, Any]) -> int:
    global numpy, runner
    # From here on, what is printed goes to standard error.
    name = "crossrig_runner"
    runner = _load(name, importlib.machinery.ExtensionFileLoader(name, _ROOT + orders["runner"]))
    sys.path[:1] = [_ROOT + folder for folder in orders["path"]]
    for folder in orders["sites"]:
        site.addsitedir(_ROOT + folder)
    functions: dict[str, Any] = {}
    file = ""
    try:
        if orders["numpy"]:
            numpy = importlib.import_module("numpy")
            numpy.seterr(all="ignore")  # The suites overflow and divide by zero on purpose.
            _guard_own_arrays()
        for at, path in enumerate(orders["modules"]):
            file, name = _ROOT + path, f"crossrig_subject_{at}"
            found = exports_of(_load(name, importlib.machinery.SourceFileLoader(name, file)))
            for twice in found.keys() & functions.keys():
                raise NameError(f"two files define {twice}. Rename one")
            functions |= found
    except BaseException as error:
        print(describe(error, file).replace(_ROOT, ""), file=sys.stderr)
        return LACKS_A_MODULE if isinstance(error, ModuleNotFoundError) else CANNOT_IMPORT
    status: int = runner.serve(dispatcher(functions, file), tuple(functions))
    return status


if __name__ == "__main__":
    with open(_ROOT + sys.argv[1], "rb") as opened:  # noqa: PTH123
        os._exit(main(json.load(opened)))
