"""TVM params files, whole and damaged."""

import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossrig.core import dtypes
from crossrig.params.tvm import CPU, FILE_MAGIC, TENSOR_MAGIC
from crossrig.suites.params.layouts.base import (
    UNKNOWN,
    WRAPS,
    Damage,
    Layout,
    Piece,
    TensorEntry,
    common_first,
    reversed_bytes,
)

_CODES = {dtype.name: code for code, dtype in dtypes.BY_CODE.items()}


def _u64s(order: str, *values: int) -> bytes:
    return struct.pack(f"{order}{len(values)}Q", *[value % 2**64 for value in values])


def _wrong_magics(magic: int) -> dict[str, int]:
    return {
        **{f"byte-{at}": magic ^ 1 << 8 * at for at in range(8)},
        "swapped": int.from_bytes(_u64s("<", magic), "big"),
        "zero": 0,
        "other": FILE_MAGIC ^ TENSOR_MAGIC ^ magic,
    }


def _tensor(order: str, entry: TensorEntry) -> bytes:
    lie = entry.lies.get
    code, bits = lie("dtype", (99, 32) if entry.kind == UNKNOWN else _CODES[entry.kind])
    shape = lie("shape", entry.shape)
    return struct.pack(
        f"{order}QQiiiBBH",
        lie("magic", TENSOR_MAGIC),
        lie("reserved", 0),
        *lie("device", (CPU, 0)),
        lie("rank", len(shape)),
        code,
        bits,
        lie("lanes", 1),
    ) + _u64s(order, *shape, lie("size", len(entry.data)))


class Tvm(Layout):
    format = "tvm"
    kinds = common_first(list(_CODES))

    def pieces(self, entries: Sequence[TensorEntry], lies: Mapping[str, Any]) -> list[Piece]:
        lie = lies.get
        named, order = lie("named", entries), self.prefix
        parts: list[Piece] = [
            _u64s(order, lie("magic", FILE_MAGIC), lie("reserved", 0), lie("names", len(named)))
        ]
        for entry in named:
            parts += _u64s(order, len(entry.name) + entry.lies.get("name_excess", 0)), entry.name
        parts.append(_u64s(order, lie("tensors", len(entries))))
        for entry in entries:
            parts += _tensor(order, entry), entry.data
        return parts

    def damage(self, entries: Sequence[TensorEntry]) -> Iterator[Damage]:
        for label, magic in _wrong_magics(FILE_MAGIC).items():
            file = self.encode(entries, magic=magic)
            yield Damage(f"file/{label}", "magic", file, plain=label.startswith("byte"))
        yield Damage("no-tensors", "magic", self.encode([], magic=FILE_MAGIC ^ 1))
        for label, magic in _wrong_magics(TENSOR_MAGIC).items():
            for at, file in self.each_lying(entries, magic=magic):
                yield Damage(f"tensor-{at}/{label}", "magic", file, plain=label.startswith("byte"))

        count, extra = len(entries), entries[-1]._replace(name=b"extra")
        for label, excess in {"plus-1": 1, "minus-1": -1, "plus-2^16": 2**16, **WRAPS}.items():
            for field in ("names", "tensors"):
                file = self.encode(entries, **{field: count + excess})
                yield Damage(f"{field}-{label}", "counts", file)
            if excess > 0:
                file = self.encode(entries, names=count + excess, tensors=count + excess)
                yield Damage(f"both-{label}", "counts", file)
        for label, named, stored in (
            ("a-name-too-many", [*entries, extra], entries),
            ("a-name-too-few", entries[:-1], entries),
            ("names-alone", entries, []),
            ("tensors-alone", [], entries),
        ):
            yield Damage(label, "counts", self.encode(stored, named=named))

        for label, excess in WRAPS.items():
            for at, file in self.each_lying(entries, name_excess=excess):
                yield Damage(f"name-{at}-{label}", "length", file)
        minus_one = -len(entries[-1].name) - 1
        yield Damage("name-minus-1", "length", self.last_lying(entries, name_excess=minus_one))

    def misordered(self, entry: TensorEntry) -> Iterator[tuple[str, bytes]]:
        code, bits = _CODES[entry.kind]
        ranks: dict[str, dict[str, Any]] = {
            "": {},
            "rank": {"rank": reversed_bytes(len(entry.shape))},
        }
        types: dict[str, dict[str, Any]] = {
            "": {},
            "lanes": {"lanes": reversed_bytes(1, 2)},
            "dtype": {"dtype": (0, 1), "lanes": code << 8 | bits},
        }
        for rank, kind in list(itertools.product(ranks, types))[1:]:
            file = self.encode([entry.lying(**ranks[rank], **types[kind])])
            yield " and ".join(filter(None, [rank, kind])), file

    def oddities(self, entries: Sequence[TensorEntry]) -> Iterator[tuple[str, bytes]]:
        yield "file-reserved", self.encode(entries, reserved=7)
        fields: dict[str, Sequence[Any]] = {
            "reserved": [7],
            "device": [(2, 0), (CPU, 3)],
            "rank": [-1, -(2**31), 2**31 - 1, 2**29 + 1, 65, 256],
            "lanes": [0, 4, 65535],
            "dtype": [(2, 0), (0, 4), (2, 24), (3, 64), (5, 32), (2, 255), (255, 255)],
        }
        for field, values in fields.items():
            for value in values:
                label = f"{field}-{value}".replace(" ", "")
                yield label, self.last_lying(entries, **{field: value})
