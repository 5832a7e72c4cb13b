"""What every format provides. A new one is a module with a `FORMAT`, listed in `formats`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from crossrig.core.errors import InputError
from crossrig.params.source import Source
from crossrig.params.tensor import Tensor
from crossrig_devices.targets import ByteOrder


@dataclass(frozen=True)
class Options:
    byteorder: ByteOrder = "little"
    """Of a file to write."""
    tvm_version: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """To write, as read from a file of the same format."""

    def __post_init__(self) -> None:
        if self.byteorder not in ("little", "big"):
            raise InputError(f"byteorder is 'little' or 'big', not {self.byteorder!r}")
        self.tvm_before(0, 0)

    def tvm_before(self, major: int, minor: int) -> bool:
        if self.tvm_version is None:
            return False
        found = isinstance(self.tvm_version, str) and re.match(r"v?(\d+)\.(\d+)", self.tvm_version)
        if not found:
            raise InputError(f"tvm_version is text such as '0.16', not {self.tvm_version!r}")
        return (int(found[1]), int(found[2])) < (major, minor)


@dataclass(frozen=True)
class ParamFile:
    """An open file whose structure has been checked. Values are read on demand."""

    format: str
    tensors: Sequence[Tensor]
    path: Path | None
    byteorder: ByteOrder = "little"
    metadata: Mapping[str, Any] = field(default_factory=dict)
    shards: Sequence["ParamFile"] = ()
    """The files that hold the tensors, if this one is only their index."""


@dataclass(frozen=True)
class Format:
    name: str
    suffix: str
    recognises: Callable[[bytes], bool]
    """Given the start of a file."""
    read: Callable[[Source, Options], ParamFile]
    objection: Callable[[Tensor, Options], str | None]
    """Why the format cannot hold a tensor's name, dtype or shape, if it cannot."""
    write: Callable[[Sequence[Tensor], BinaryIO, Options], None]
    byteorders: tuple[ByteOrder, ...] = ("little",)
    quantised: bool = False
    """Whether it writes quantised blocks as they are."""
