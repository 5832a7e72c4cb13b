"""Finds the numbers in a file whose layout is not known, to try them in the other byte order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from crossrig.core.text import listed
from crossrig_devices.targets import ByteOrder

WIDTHS = (2, 4, 8)
_HEADER_BYTES = 256
_MOST_SUSPECTS = 60


class ByteField(NamedTuple):
    at: int
    width: int

    def of(self, file: bytes) -> bytes:
        return file[self.at : self.at + self.width]


def name_fields(fields: Sequence[ByteField]) -> str:
    return "bytes " + listed((f"{at} to {at + width - 1}" for at, width in fields), 3)


def with_reversed(file: bytes, fields: Sequence[ByteField]) -> bytes:
    changed = bytearray(file)
    for field in fields:
        changed[field.at : field.at + field.width] = field.of(file)[::-1]
    return bytes(changed)


def differing_places(first: bytes, second: bytes) -> list[int]:
    """As far as the shorter one goes."""
    size = min(len(first), len(second))
    ours, theirs = (np.frombuffer(file, np.uint8, size) for file in (first, second))
    return list(map(int, np.flatnonzero(ours != theirs)))


def reversal_at(first: bytes, second: bytes, at: int) -> ByteField | None:
    """The field round a differing byte that one file has as the other's mirror image."""
    for start in range(at, max(at - max(WIDTHS) // 2, -1), -1):
        for field in (ByteField(start, width) for width in WIDTHS if at < start + width):
            if len(field.of(first)) == field.width and field.of(first) == field.of(second)[::-1]:
                return field
    return None


def reversals(first: bytes, second: bytes) -> list[ByteField]:
    """Empty unless the files differ in nothing but the byte order of some fields."""
    if len(first) != len(second):
        return []
    fields, end = [], 0
    for at in differing_places(first, second):
        if at < end:
            continue
        if not (field := reversal_at(first, second, at)):
            return []
        fields.append(field)
        end = field.at + field.width
    return fields


def small_numbers(file: bytes, order: ByteOrder) -> list[ByteField]:
    """The places near either end that could be a count, a length or a code in this byte order."""

    def candidates() -> Iterator[ByteField]:
        head = range(min(len(file), _HEADER_BYTES))
        for at in [*head, *range(max(len(head), len(file) - _HEADER_BYTES), len(file))]:
            for width in reversed(WIDTHS):
                data = ByteField(at, width).of(file)
                value = int.from_bytes(data, order)
                is_small = value < int.from_bytes(data[::-1], order) and value <= len(file) + 255
                # Without its low byte, it is more likely the tail of a neighbour.
                if len(data) == width and is_small and value % 256 and 0 in data:
                    yield ByteField(at, width)

    return list(candidates())[:_MOST_SUSPECTS]
