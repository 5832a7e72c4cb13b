"""Tests whether a loader reads header fields in its own byte order, by writing them that way."""

import struct
from collections.abc import Callable, Collection

import numpy as np

from crossrig.judging.case import Case, Tensors

_TENSORS = {"w": np.array([1, 2, 3], np.uint8)}
_TVM_FIELDS = [
    ("the magic numbers", "Q", 0xF7E58D4F05049CB7),
    ("", "Q", 0),
    ("the counts", "Q", 1),
    ("a name's length", "Q", 1),
    ("", "c", b"w"),
    ("the counts", "Q", 1),
    ("the magic numbers", "Q", 0xDD5E40F096B4A13F),
    ("", "Q", 0),
    ("the device type", "i", 1),
    ("", "i", 0),
    ("the rank", "i", 1),
    ("", "2s", bytes([1, 8])),
    ("the lanes", "H", 1),
    ("the dimensions", "q", 3),
    ("the byte count", "q", 3),
    ("", "3s", bytes([1, 2, 3])),
]
_JSON = b'{"w":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}}'
_FIELDS = {
    "load_params_tvm": _TVM_FIELDS,
    "load_params_safetensors": [
        ("the header's length", "Q", len(_JSON)),
        ("", f"{len(_JSON) + 3}s", _JSON + bytes([1, 2, 3])),
    ],
}


def host_order_fields(function: str, passes: Callable[[Case], bool]) -> str | None:
    """For a big-endian device: the fields that must be big-endian for a plain file to load."""

    def loads(swapped: Collection[str]) -> bool:
        blob = b"".join(
            struct.pack((">" if name in swapped else "<") + code, value)
            for name, code, value in fields
        )
        return passes(Case("header", function, (blob,), Tensors(_TENSORS)))

    fields = _FIELDS.get(function, [])
    if not fields or loads(()):
        return None
    codes = {name: code for name, code, _ in fields if name}
    magic = {"the magic numbers"}
    by_width = [{name for name in codes if codes[name] in each} for each in ("Qq", "i", "iH")]
    several = [*by_width, set(codes)]
    for swapped in [*({name} for name in codes), *(each - magic for each in several), *several]:
        if swapped and loads(swapped):
            return ", ".join(name for name in codes if name in swapped)
    return None
