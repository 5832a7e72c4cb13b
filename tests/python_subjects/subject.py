"""Functions that show how a Python subject is called."""

import ctypes
import time
from json import dumps  # noqa: F401  It is no export.
from pathlib import Path

import numpy as np
from numpy import negative  # noqa: F401  It is one, since a suite knows the name.

_held = []


def kinds(*args, **named):
    return " ".join([*(type(each).__name__ for each in args), *named]).encode()


def in_both_orders(x):
    return {"big": x.astype(">f4"), "little": x.astype("<f4").T}


def fill(x, out):
    out[...] = x


def hold(x):
    _held.append(x)
    return tuple(_held)


def size_of(path):
    return Path(path).stat().st_size


def scribble(x):
    x[0] = 9


def decline():
    raise NotImplementedError("not yet")


def refuse(x):
    return np.reshape(x, 7)


def crash():
    ctypes.memset(8, 0, 1)


def hang():
    time.sleep(600)


def no_array():
    return object()


def run_model_scale(file, inputs):
    return {"y": inputs["x"] * np.frombuffer(file, "f4")}


def _address(x):
    return np.frombuffer(x, "u1").ctypes.data if isinstance(x, bytes) else x.ctypes.data


def poke(x, offset):
    """As an extension might."""
    ctypes.memset(_address(x) + int(offset), 7, 1)


def peek(x, offset):
    return ctypes.string_at(_address(x) + int(offset), 1)


def load_params_far(file):
    assert type(file) is bytes
    return peek(file, len(file) + 8)


_files = {}


def hold_file(file, drops):
    """A `bytes` must be as good as any, for as long as it is held."""
    assert (type(file), hash(file)) == (bytes, hash(bytes(bytearray(file))))
    if drops:
        _files.clear()
    _files[file] = memoryview(file)
    return b"|".join(_files.values())


def poke_own(as_bytes, offset):
    result = bytes(bytearray(5)) if as_bytes else np.zeros(2, "u1")
    if not as_bytes:
        result.resize(5, refcheck=False)
    poke(result, offset)
    return result
