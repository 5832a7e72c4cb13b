"""NumPy's .npz files in either byte order, whole and damaged.

A loader may go by the directory at the archive's end, or by the header before each member. So only
what is wrong by both counts as damage.
"""

import functools
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossrig.suites.params.layouts.base import Damage, Hole, Piece, TensorEntry, WritingStyle
from crossrig.suites.params.layouts.npy import Npy
from crossrig.suites.params.values import Item

_IN_ZIP64 = 0xFFFFFFFF
_UTF8, _SIZES_FOLLOW = 0x800, 8
_MOST_NAME_BYTES = 0xFFFF - len(".npy")
_A_DATE = 0x21


@functools.lru_cache(maxsize=4)
def _crc_of_zeros(count: int, before: int) -> int:
    return zlib.crc32(bytes(count), before)


def _crc(pieces: Sequence[Piece]) -> int:
    crc = 0
    for piece in pieces:
        crc = _crc_of_zeros(len(piece), crc) if isinstance(piece, Hole) else zlib.crc32(piece, crc)
    return crc


def _zip64(*values: int) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", 1, 8 * len(values), *values) if values else b""


class Npz(Npy):
    format = "npz"
    has_names = True

    def holds(self, items: Mapping[str, Item]) -> bool:
        fit = all(len(name.encode()) <= _MOST_NAME_BYTES for name in items)
        return fit and super().holds(items)

    def pieces(self, entries: Sequence[TensorEntry], lies: Mapping[str, Any]) -> list[Piece]:
        pieces: list[Piece] = []
        directory, at = [], 0
        for entry in entries:
            member, record = self._member(entry, lies, at)
            pieces += member
            directory.append(record)
            at += sum(map(len, member))
        if not lies.get("padded", True):
            return pieces
        count, size = len(entries) + lies.get("count_excess", 0), sum(map(len, directory))
        if count >= 0xFFFF or at >= _IN_ZIP64:
            fields = 44, 45, 45, 0, 0, count, count, size, at
            directory.append(struct.pack("<4sQHHIIQQQQ", b"PK\6\6", *fields))
            directory.append(struct.pack("<4sIQI", b"PK\6\7", 0, at + size, 1))
        count, comment = min(count, 0xFFFF), lies.get("comment", b"")
        end = count, count, size, lies.get("directory_at", min(at, _IN_ZIP64)), len(comment)
        return [*pieces, *directory, struct.pack("<4s4xHHIIH", b"PK\5\6", *end), comment]

    def _member(
        self, entry: TensorEntry, lies: Mapping[str, Any], at: int
    ) -> tuple[list[Piece], bytes]:
        """Its header and data, and its record in the directory."""
        lie = {**lies, **entry.lies}.get
        data, name = self.array(entry, lies), entry.name + b".npy"
        crc, size = _crc(data) ^ lie("crc_flip", 0), sum(map(len, data)) + lie("size_excess", 0)
        stored, method = size, lie("method", 0)
        if method == zlib.DEFLATED:
            data = [zlib.compress(b"".join(map(bytes, data)), wbits=-15)]
            stored = len(data[0])
        flags = _UTF8 * (not name.isascii()) | _SIZES_FOLLOW * lie("sizes_follow", False)
        common = struct.pack("<HHHHH", 45, flags, method, 0, _A_DATE)

        own = (0, 0, 0) if flags & _SIZES_FOLLOW else (crc, stored, size)
        extra = _zip64(own[2], own[1]) if lie("zip64", True) else b""
        if extra and lie("marked", True):
            own = own[0], _IN_ZIP64, _IN_ZIP64
        head = lie("signature", b"PK\3\4") + common
        head += struct.pack("<IIIHH", *own, len(name), len(extra)) + name + extra
        if flags & _SIZES_FOLLOW:
            data.append(struct.pack("<4sIQQ", b"PK\7\x08", crc, stored, size))

        at += lie("shift", 0)
        extra = _zip64(*[each for each in (size, stored, at) if each >= _IN_ZIP64])
        stored, size, at = (min(each, _IN_ZIP64) for each in (stored, size, at))
        fields = struct.pack("<IIIHH10xI", crc, stored, size, len(name), len(extra), at)
        return [head, *data], b"PK\1\2\x2d\3" + common + fields + name + extra

    def dialects(self, entries: Sequence[TensorEntry]) -> Iterator[WritingStyle]:
        yield from super().dialects(entries)
        # As older versions of NumPy and of Python wrote them.
        yield WritingStyle("no-zip64", self.encode(entries, zip64=False))
        yield WritingStyle("sizes-twice", self.encode(entries, marked=False))
        rarer: dict[str, dict[str, Any]] = {
            "compressed": {"method": zlib.DEFLATED},
            "sizes-follow": {"sizes_follow": True},
            "comment": {"comment": b"a comment"},
        }
        for label, lies in rarer.items():
            yield WritingStyle(label, self.encode(entries, **lies), optional=True)

    def damage(self, entries: Sequence[TensorEntry]) -> Iterator[Damage]:
        yield from super().damage(entries)
        for label, excess in {"2^16": 2**16, "2^32": 2**32, "2^63": 2**63}.items():
            for at, file in self.each_lying(entries, size_excess=excess):
                yield Damage(f"member-{at}-plus-{label}", "length", file)

    def oddities(self, entries: Sequence[TensorEntry]) -> Iterator[tuple[str, bytes]]:
        yield from super().oddities(entries)
        whole = self.encode(entries)
        for at in range(len(self.encode(entries, padded=False)), len(whole)):
            yield f"directory-cut-at-{at}", whole[:at]
        odd: dict[str, dict[str, Any]] = {
            "wrong-crc": {"crc_flip": 1},
            "unknown-method": {"method": 99},
            "wrong-signature": {"signature": b"PK\3\5"},
            "a-member-too-many": {"count_excess": 1},
            "many-members": {"count_excess": 2**62},
            "directory-outside": {"directory_at": 2**32 - 2},
            **{f"offset-plus-2^{bits}": {"shift": 2**bits} for bits in (0, 31, 32, 63)},
        }
        for label, lies in odd.items():
            yield label, self.encode(entries, **lies)
