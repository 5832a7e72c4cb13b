"""What every format provides."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from crossrig.core.dtypes import Array
from crossrig.core.errors import FormatError, InputError, describe_error
from crossrig.params.source import FileSource
from crossrig.params.tensor import Tensor, Unread
from crossrig_devices.targets import ByteOrder


@dataclass(frozen=True)
class Options:
    byteorder: ByteOrder = "little"
    """Of a file to write."""
    tvm_version: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """To write, as read from a file of the same format."""
    native: bool = False
    """Whether `byteorder` holds even in a format that is always little-endian, for reading too.
    Every number in the file then has that order, as a loader that never swaps would have it."""

    def __post_init__(self) -> None:
        if self.byteorder not in ("little", "big"):
            raise InputError(f"byteorder is 'little' or 'big', not {self.byteorder!r}")
        self.tvm_before(0, 0)

    @property
    def fixed_order(self) -> ByteOrder:
        """That of a format which has only one."""
        return self.byteorder if self.native else "little"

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
    beside: Sequence[Path] = ()
    """Other files that its tensors are read from."""
    unread: Sequence[Unread] = ()
    """Each weight of the file is either here or in `tensors`."""

    @classmethod
    def of_weights(
        cls, format: str, weights: Sequence[Tensor | Unread], path: Path | None, **more: Any
    ) -> "ParamFile":
        tensors = [weight for weight in weights if isinstance(weight, Tensor)]
        unread = [weight for weight in weights if isinstance(weight, Unread)]
        return cls(format, tensors, path, unread=unread, **more)

    @property
    def paths(self) -> list[Path]:
        return [*(each.path for each in (self, *self.shards) if each.path), *self.beside]


class ParamsReader(NamedTuple):
    """A kind of file that holds weights, and that crossrig does not write."""

    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[FileSource], bool]
    read: Callable[[FileSource, Options], ParamFile]


def distinct_names(tensors: Sequence[Tensor | Unread]) -> list[Tensor | Unread]:
    """The subgraphs of a model may share a name. Its second use becomes NAME#2."""
    taken, uses, renamed = set(), Counter[str](), list[Tensor | Unread]()
    for tensor in tensors:
        name = tensor.name
        while name in taken:
            uses[tensor.name] += 1
            name = f"{tensor.name}#{uses[tensor.name] + 1}"
        taken.add(name)
        if isinstance(tensor, Unread):
            renamed.append(tensor._replace(name=name))
        else:
            renamed.append(dataclasses.replace(tensor, name=name))
    return renamed


@dataclass(frozen=True)
class ParamsFormat:
    name: str
    suffix: str
    recognises: Callable[[bytes], bool]
    """Given the start of a file."""
    read: Callable[[FileSource, Options], ParamFile]
    why_unwritable: Callable[[Tensor, Options], str | None]
    """Why the format cannot hold a tensor's name, dtype or shape, if it cannot."""
    write: Callable[[Sequence[Tensor], BinaryIO, Options], None]
    byteorders: tuple[ByteOrder, ...] = ("little",)
    quantised: bool = False
    """Whether it writes quantised blocks as they are."""

    @classmethod
    def of(
        cls,
        name: str,
        *,
        suffix: str,
        recognises: Callable[[bytes], bool],
        load: Callable[[bytes], Mapping[str, Array]],
        save: Callable[[Mapping[str, Array]], bytes],
    ) -> "ParamsFormat":
        """A format from functions of whole files, which must therefore fit in memory.

        `recognises` is given a file's first bytes. `load` and `save` raise for what they cannot do.
        """
        if not re.fullmatch("[a-z0-9_]+", name):
            raise InputError(f"a format's name is lower-case letters and digits, not {name!r}")

        def read(source: FileSource, _: Options) -> ParamFile:
            try:
                arrays = dict(load(source.head(source.size)))
            except Exception as error:
                raise source.error(f"cannot read it as {name}: {describe_error(error)}") from None
            return ParamFile(name, [Tensor.of(*each) for each in arrays.items()], source.path)

        def write(tensors: Sequence[Tensor], out: BinaryIO, _: Options) -> None:
            try:
                data = save({tensor.name: tensor.array() for tensor in tensors})
            except Exception as error:
                raise FormatError(f"cannot save as {name}: {describe_error(error)}") from None
            out.write(data)

        return cls(name, suffix, recognises, read, lambda *_: None, write)
