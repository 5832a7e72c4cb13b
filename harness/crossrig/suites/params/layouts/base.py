"""What the suite needs to know of a format."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from crossrig.calls.files import PATH_SUFFIX, OnDisk, Sparse
from crossrig.cases.dialect import STANDARD
from crossrig.cases.suite import Job
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.params.formats import get_format
from crossrig.suites.params.values import Blocks, Item, kind_of
from crossrig_devices.targets import ByteOrder

UNKNOWN = "unknown"
"""A kind four bytes wide that no format has."""

WRAPS = {"plus-2^32": 2**32, "plus-2^60": 2**60, "plus-2^63": 2**63}
"""Added to a 64-bit field, each leaves its low 32 bits right."""

Harm = Literal["cut", "magic", "counts", "negative dimension", "size", "padded size", "length"]


@dataclasses.dataclass(frozen=True)
class Hole:
    """Zeros that take no memory."""

    size: int

    def __len__(self) -> int:
        return self.size

    def __bytes__(self) -> bytes:
        return bytes(self.size)


Piece: TypeAlias = bytes | memoryview | Hole


class TensorEntry(NamedTuple):
    """A tensor as it goes into a file."""

    name: bytes
    kind: str
    shape: tuple[int, ...]
    data: Piece
    lies: Mapping[str, Any] = MappingProxyType({})
    """Values to write in place of the true ones, by the layout's name for each field."""

    def lying(self, **lies: Any) -> "TensorEntry":
        return self._replace(lies={**self.lies, **lies})


class WritingStyle(NamedTuple):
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
    overflows: Sequence[bytes] = ()
    """If its size looks right once it overflows: like files whose sizes are wrong without that."""


def file_argument(export: str, suffix: str, file: Any) -> Any:
    """The file as that export takes it: as it is, or on the device's disk."""
    return OnDisk(file, f"weights{suffix}") if export.endswith(PATH_SUFFIX) else file


class Layout:
    """A format in one byte order, as one export takes it."""

    format: str
    kinds: tuple[str, ...]
    """Commonest first."""
    either_order = False
    """Whether the format has files in both byte orders."""
    pads = False
    """Whether a file chooses the alignment of its tensors."""
    has_names = True
    has_columns = False
    """Whether `encode(by_columns=True)` stores a tensor with its first axis running fastest."""
    most_rank = 8
    most_name_bytes = 1000
    """Beyond these two a loader may refuse with an error, as at a limit of its own."""
    states_sizes = True
    """Whether each tensor has a size in bytes, besides its shape, which `lying(size=)` sets."""

    def __init__(self, byteorder: ByteOrder) -> None:
        self.byteorder = byteorder
        self.name = f"{self.format}-{byteorder}" if self.either_order else self.format
        self.export = f"load_params_{self.format}"
        self.rules = STANDARD

    def bound(self, export: str, job: Job, device_order: ByteOrder) -> Self:
        """A copy for this export, under its dialect."""
        layout = copy.copy(self)
        layout.export, layout.rules = export, job.dialect.rules(export)
        layout.name += "-path" * layout.by_path
        native = layout.rules.file_byte_order == "native"
        layout = layout.native(device_order) if native else layout
        layout.kinds = tuple(filter(layout.rules.takes, layout.all_kinds(job)))
        return layout

    def native(self, order: ByteOrder) -> Self:
        layout = copy.copy(self)
        layout.rules = dataclasses.replace(self.rules, file_byte_order="native")
        layout.byteorder = order
        return layout

    def all_kinds(self, job: Job) -> Sequence[str]:
        return self.kinds

    @property
    def by_path(self) -> bool:
        return self.export.endswith(PATH_SUFFIX)

    @property
    def steered_prefix(self) -> str:
        """How the cases of its steered files start."""
        return f"{self.name}/steered-files"

    @property
    def suffix(self) -> str:
        """Of a file's name."""
        return get_format(self.format).suffix

    @property
    def prefix(self) -> str:
        """For `struct`."""
        return ">" if self.byteorder == "big" else "<"

    def argument(self, file: bytes | Array | Sparse | None) -> Any:
        """The file as the export takes it."""
        if self.by_path and isinstance(file, np.ndarray):
            file = file.tobytes()
        return file_argument(self.export, self.suffix, file)

    def holds(self, items: Mapping[str, Item]) -> bool:
        """Whether the format and the dialect allow a file of these."""
        if self.rules == STANDARD:
            return True
        return self.rules.holds_named({name: item.shape for name, item in items.items()})

    def entries(self, items: Mapping[str, Item]) -> list[TensorEntry]:
        return [
            TensorEntry(name.encode(), kind_of(item), item.shape, self._stored(item))
            for name, item in items.items()
        ]

    def _stored(self, item: Item) -> memoryview:
        if isinstance(item, Blocks):
            return item.stored(self.byteorder).data
        return dtypes.to_bytes(item, self.byteorder).data

    def pieces(self, entries: Sequence[TensorEntry], lies: Mapping[str, Any]) -> list[Piece]:
        raise NotImplementedError

    def encode(self, entries: Sequence[TensorEntry], **lies: Any) -> bytes:
        """With `padded=False`, the file ends at the last tensor's last byte."""
        pieces = self.pieces(entries, lies)
        return b"".join([bytes(each) if isinstance(each, Hole) else each for each in pieces])

    def sparse(self, entries: Sequence[TensorEntry], **lies: Any) -> Sparse:
        filled, at = [], 0
        for piece in self.pieces(entries, lies):
            if not isinstance(piece, Hole):
                filled.append((at, bytes(piece)))
            at += len(piece)
        return Sparse(at, tuple(filled))

    def dialects(self, entries: Sequence[TensorEntry]) -> Iterator[WritingStyle]:
        return iter(())

    def damage(self, entries: Sequence[TensorEntry]) -> Iterator[Damage]:
        """What is peculiar to this format."""
        raise NotImplementedError

    def oddities(self, entries: Sequence[TensorEntry]) -> Iterator[tuple[str, bytes]]:
        """Labelled files that a loader may accept or refuse."""
        raise NotImplementedError

    def misordered(self, entry: TensorEntry) -> Iterator[tuple[str, bytes]]:
        """Files in which the named fields, and no others, are in the opposite byte order.

        They are those that a loader checks against its limits, and so may answer by declining.
        """
        return iter(())

    def each_lying(
        self, entries: Sequence[TensorEntry], **lies: Any
    ) -> Iterator[tuple[int, bytes]]:
        """For each tensor in turn, its index and the file in which it alone lies."""
        for at, entry in enumerate(entries):
            yield at, self.encode([*entries[:at], entry.lying(**lies), *entries[at + 1 :]])

    def last_lying(self, entries: Sequence[TensorEntry], **lies: Any) -> bytes:
        return self.encode([*entries[:-1], entries[-1].lying(**lies)])


def reversed_bytes(value: int, width: int = 4) -> int:
    return int.from_bytes(value.to_bytes(width, "little"), "big")


def common_first(kinds: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(kinds, key=lambda kind: (kind != "float32", kind.startswith("float8"))))
