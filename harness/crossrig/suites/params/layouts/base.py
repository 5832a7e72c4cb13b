"""What the suite needs to know of a format."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from crossrig.core import dtypes
from crossrig.suites.params.values import Blocks, Item, kind_of
from crossrig_devices.targets import ByteOrder

UNKNOWN = "unknown"
"""A kind four bytes wide that no format has."""

WRAPS = {"plus-2^32": 2**32, "plus-2^60": 2**60, "plus-2^63": 2**63}
"""Added to a 64-bit field, each leaves its low 32 bits right."""

Harm = Literal["cut", "magic", "counts", "negative dimension", "size", "length"]


class Entry(NamedTuple):
    """A tensor as it goes into a file."""

    name: bytes
    kind: str
    shape: tuple[int, ...]
    data: bytes | memoryview
    lies: Mapping[str, Any] = MappingProxyType({})
    """Values to write in place of the true ones, by the layout's name for each field."""

    def lying(self, **lies: Any) -> "Entry":
        return self._replace(lies={**self.lies, **lies})


class Dialect(NamedTuple):
    """Another valid way to write the same tensors."""

    label: str
    file: bytes
    optional: bool = False
    """Whether the format's own readers disagree about it, so that a loader may refuse."""


class Damage(NamedTuple):
    """A file that a loader must refuse."""

    label: str
    harm: Harm
    file: bytes
    plain: bool = False
    """Whether nothing in it could be taken for a dtype, rank or size beyond a loader's limits."""


class Layout:
    name: str
    export: str
    kinds: tuple[str, ...]
    """Commonest first."""
    byteorder: ByteOrder = "little"
    most_rank = 8
    most_name_bytes = 1000
    """Beyond these two a loader may refuse with an error, as at a limit of its own."""
    states_sizes = True
    """Whether each tensor has a size in bytes, besides its shape, which `lying(size=)` sets."""

    def entries(self, items: Mapping[str, Item]) -> list[Entry]:
        return [
            Entry(name.encode(), kind_of(item), item.shape, self._stored(item))
            for name, item in items.items()
        ]

    def _stored(self, item: Item) -> memoryview:
        if isinstance(item, Blocks):
            return item.stored(self.byteorder).data
        return dtypes.to_bytes(item, self.byteorder).data

    def encode(self, entries: Sequence[Entry], **lies: Any) -> bytes:
        """With `padded=False`, the file ends at the last tensor's last byte."""
        raise NotImplementedError

    def dialects(self, entries: Sequence[Entry]) -> Iterator[Dialect]:
        return iter(())

    def damage(self, entries: Sequence[Entry]) -> Iterator[Damage]:
        """What is peculiar to this format."""
        raise NotImplementedError

    def oddities(self, entries: Sequence[Entry]) -> Iterator[tuple[str, bytes]]:
        """Labelled files that a loader may accept or refuse."""
        raise NotImplementedError

    def misordered(self, entry: Entry) -> Iterator[tuple[str, bytes]]:
        """Files in which the named fields, and no others, are in the opposite byte order.

        They are those that a loader checks against its limits, and so may answer by declining.
        """
        return iter(())

    def each_lying(self, entries: Sequence[Entry], **lies: Any) -> Iterator[tuple[int, bytes]]:
        """For each tensor in turn, its index and the file in which it alone lies."""
        for at, entry in enumerate(entries):
            yield at, self.encode([*entries[:at], entry.lying(**lies), *entries[at + 1 :]])

    def last_lying(self, entries: Sequence[Entry], **lies: Any) -> bytes:
        return self.encode([*entries[:-1], entries[-1].lying(**lies)])


def reversed_bytes(value: int, width: int = 4) -> int:
    return int.from_bytes(value.to_bytes(width, "little"), "big")


def common_first(kinds: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(kinds, key=lambda kind: (kind != "float32", kind.startswith("float8"))))
