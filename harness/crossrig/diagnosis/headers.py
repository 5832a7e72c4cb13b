"""Tests how a loader reads header fields, by giving it files that are wrong in the same way."""

import itertools
import struct
from collections.abc import Callable, Collection

import numpy as np

from crossrig.calls.files import PATH_SUFFIX, OnDisk
from crossrig.cases.case import Case, Tensors

_DATA = bytes([1, 2, 3])
_JSON = b'{"w":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}}'
_MAGIC = "the magic numbers"

# For each loader, a file of one small tensor: each field's name, struct code and value.
_FIELDS: dict[str, list[tuple[str, str, int | bytes]]] = {
    "load_params_tvm": [
        (_MAGIC, "Q", 0xF7E58D4F05049CB7),
        ("", "Q", 0),
        ("the count of names", "Q", 1),
        ("a name's length", "Q", 1),
        ("", "c", b"w"),
        ("the count of tensors", "Q", 1),
        (_MAGIC, "Q", 0xDD5E40F096B4A13F),
        ("", "Q", 0),
        ("the device type", "i", 1),
        ("", "i", 0),
        ("the rank", "i", 1),
        ("", "2s", bytes([1, 8])),
        ("the lanes", "H", 1),
        ("a dimension", "q", 3),
        ("the byte count", "q", 3),
        ("", "3s", _DATA),
    ],
    "load_params_safetensors": [
        ("the header's length", "Q", len(_JSON)),
        ("", f"{len(_JSON) + 3}s", _JSON + _DATA),
    ],
}


class HeaderProbe:
    """`passes` runs a case on the loader. Each method names the fields at fault, if any."""

    def __init__(self, function: str, passes: Callable[[Case], bool]) -> None:
        self._function, self._passes = function, passes
        self._fields = _FIELDS.get(function.removesuffix(PATH_SUFFIX), [])
        self._codes = {name: code for name, code, _ in self._fields if name}

    def _loads(self, swapped: Collection[str] = (), raised: str | None = None, by: int = 0) -> bool:
        blob = b"".join(
            struct.pack(
                (">" if name in swapped else "<") + code,
                value + by if name == raised and isinstance(value, int) else value,
            )
            for name, code, value in self._fields
        )
        expect = Tensors({"w": np.frombuffer(_DATA, np.uint8)})
        file = OnDisk(blob) if self._function.endswith(PATH_SUFFIX) else blob
        return self._passes(Case("header", self._function, (file,), expect))

    def in_host_order(self) -> list[str]:
        """For a big-endian device: those that must be big-endian for the file to load."""
        if not self._fields or self._loads():
            return []
        codes = self._codes
        widths = [[name for name in codes if codes[name] in each] for each in ("Qq", "iH", "QqiH")]
        plain = [[name for name in each if name != _MAGIC] for each in widths]
        few = [*itertools.combinations(codes, 1), *itertools.combinations(codes, 2)]
        return next((list(each) for each in [*few, *plain, *widths] if self._loads(each)), [])

    def truncated(self) -> list[str]:
        """Those that are checked, but in which only the low 32 bits count."""
        return [
            name
            for name, code in self._codes.items()
            if code in "Qq"
            and name != _MAGIC
            and self._loads(raised=name, by=2**32)
            and not self._loads(raised=name, by=1)
        ]
