"""Plain values and arrays as JSON and a list of tensors, for `Device.call`. Both ends use it.

Reading makes only the types that are named here, so nothing that a device sends can run code.
"""

import sys
from collections.abc import Sequence
from typing import Any

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def encode(value: Any, tensors: list[Any]) -> Any:
    """Adds the value's arrays and bytes to `tensors`. Raises TypeError for another type."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        if value.dtype.kind in "OSUMm" or value.dtype.names:
            raise TypeError(f"an array of {value.dtype} cannot travel")
        tensors.append(numpy.asarray(value))
        return ["array" if isinstance(value, numpy.ndarray) else "scalar", len(tensors) - 1]
    if value is None or isinstance(value, bool | float | str):
        return value
    if isinstance(value, int):
        return ["int", hex(value)]
    if isinstance(value, complex):
        return ["complex", [value.real, value.imag]]
    if isinstance(value, bytes | bytearray | memoryview):
        tensors.append(bytes(value))
        return ["bytes", len(tensors) - 1]
    if isinstance(value, dict):
        return ["dict", [[encode(k, tensors), encode(v, tensors)] for k, v in value.items()]]
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return [name, [encode(item, tensors) for item in value]]
    raise TypeError(
        f"a {type(value).__name__} cannot travel. Arrays, numbers, text, bytes and None can, and "
        "lists, tuples, sets and dicts of those"
    )


def decode(encoded: Any, tensors: Sequence[Any]) -> Any:
    match encoded:
        case None | bool() | float() | str():
            return encoded
        case ["array", int(at)]:
            return tensors[at]
        case ["scalar", int(at)]:
            return tensors[at][()]
        case ["bytes", int(at)]:
            return bytes(tensors[at])
        case ["int", str(digits)]:
            return int(digits, 16)
        case ["complex", [float(real), float(imaginary)]]:
            return complex(real, imaginary)
        case ["dict", list(pairs)]:
            return {decode(key, tensors): decode(value, tensors) for key, value in pairs}
        case [str(name), list(items)] if name in _COLLECTIONS:
            return _COLLECTIONS[name](decode(item, tensors) for item in items)
    raise ValueError(f"{encoded!r:.60} is no value")
