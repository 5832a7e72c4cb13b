"""NumPy's .npy files in either byte order, whole and damaged."""

import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from crossrig.core import dtypes
from crossrig.suites.params.layouts.base import (
    UNKNOWN,
    Damage,
    Layout,
    Piece,
    TensorEntry,
    WritingStyle,
    common_first,
)
from crossrig.suites.params.values import Item

MAGIC = b"\x93NUMPY"
_DTYPES = {each.name: each for each in dtypes.BY_CODE.values() if each.type.__module__ == "numpy"}
_KEYS = ("descr", "fortran_order", "shape")
_DEPTH = 30_000


class Npy(Layout):
    format = "npy"
    kinds = common_first(list(_DTYPES))
    either_order = True
    states_sizes = False
    has_names = False
    has_columns = True

    def holds(self, items: Mapping[str, Item]) -> bool:
        return (self.has_names or len(items) == 1) and super().holds(items)

    def array(self, entry: TensorEntry, lies: Mapping[str, Any]) -> list[Piece]:
        lie = {**lies, **entry.lies}.get
        dtype = np.dtype("U1") if entry.kind == UNKNOWN else _DTYPES[entry.kind]
        data, shape = entry.data, tuple(lie("shape", entry.shape))
        if lie("by_columns"):
            values = np.frombuffer(bytes(data), f"V{dtype.itemsize}")
            data = values.reshape(shape).tobytes("F")
        texts = {
            "descr": repr(lie("descr", dtype.newbyteorder(self.byteorder).str)),
            "fortran_order": repr(lie("by_columns", False)),
            "shape": lie("shape_text", repr(shape)),
        }
        fields = "".join(f"'{key}': {texts[key]}, " for key in lie("keys", _KEYS))
        text = lie("edit", str)(f"{{{fields}}}").encode()
        version = lie("version", (1, 0))
        code = "<H" if version[0] == 1 else "<I"
        start = len(MAGIC) + 2 + struct.calcsize(code)
        text += b" " * (-(start + len(text) + 1) % lie("alignment", 64) + lie("more", 0)) + b"\n"
        length = struct.pack(code, len(text) + lie("header_excess", 0))
        return [lie("magic", MAGIC) + bytes(version) + length + text, data]

    def pieces(self, entries: Sequence[TensorEntry], lies: Mapping[str, Any]) -> list[Piece]:
        return [piece for entry in entries for piece in self.array(entry, lies)]

    def dialects(self, entries: Sequence[TensorEntry]) -> Iterator[WritingStyle]:
        # NumPy aligned the data to 16 bytes before 1.14.
        yield WritingStyle("aligned-to-16", self.encode(entries, alignment=16))
        for more in (64, 192, 4096):
            yield WritingStyle(f"header-plus-{more}", self.encode(entries, more=more))
        yield WritingStyle("version-2", self.encode(entries, version=(2, 0)))
        disputed: dict[str, dict[str, Any]] = {
            "version-3": {"version": (3, 0)},
            "no-last-comma": {"edit": lambda text: text.replace(", }", "}")},
            "no-spaces": {"edit": lambda text: text.replace(" ", "")},
            "double-quotes": {"edit": lambda text: text.replace("'", '"')},
            **{"-".join(keys): {"keys": keys} for keys in list(itertools.permutations(_KEYS))[1:]},
        }
        for label, lies in disputed.items():
            yield WritingStyle(label, self.encode(entries, **lies), optional=True)

    def damage(self, entries: Sequence[TensorEntry]) -> Iterator[Damage]:
        for at in range(len(MAGIC)):
            magic = MAGIC[:at] + bytes([MAGIC[at] ^ 32]) + MAGIC[at + 1 :]
            yield Damage(f"byte-{at}", "magic", self.last_lying(entries, magic=magic), plain=True)
        for version, excess in {(1, 0): 2**15, (2, 0): 2**16, (3, 0): 2**32 - 2**16}.items():
            file = self.last_lying(entries, version=version, header_excess=excess)
            yield Damage(f"header-of-version-{version[0]}", "length", file)

    def oddities(self, entries: Sequence[TensorEntry]) -> Iterator[tuple[str, bytes]]:
        for version in ((0, 0), (1, 1), (4, 0), (255, 255)):
            yield f"version-{version[0]}.{version[1]}", self.last_lying(entries, version=version)
        for label, descr in {
            "object": "|O",
            "empty": "",
            "no-width": "<f",
            "width-0": "<f0",
            "huge-width": f"<f{2**64 + 4}",
            "record": [("a", "<f4")],
            "long": "f" * 5000,
        }.items():
            yield f"descr-{label}", self.last_lying(entries, descr=descr)
        for label, text in {
            "open": "(3,",
            "none": "None",
            "float": "(1.5,)",
            "2^64": f"({2**64 + 1},)",
            "digits": f"({'9' * 3000},)",
            "deep": "(" * _DEPTH + ")" * _DEPTH,
        }.items():
            yield f"shape-{label}", self.last_lying(entries, shape_text=text)
        for key in _KEYS:
            yield f"no-{key}", self.last_lying(entries, keys=[k for k in _KEYS if k != key])
        yield "empty-header", self.last_lying(entries, edit=lambda _: "")
