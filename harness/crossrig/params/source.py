"""A file's bytes, on disk or in memory, read in bounded amounts.

Files are read, not mapped: mapped pages count as the process's memory, and a file that shrinks
under a mapping kills it.
"""

import io
import os
import struct
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from crossrig.core.dtypes import Array
from crossrig.core.errors import FormatError, InputError
from crossrig_devices.user_files import open_regular

MAX_HEADER_BYTES = 100_000_000
MAX_TENSORS = 1_000_000
LIKELY_CUT = "It is an incomplete (truncated) download or copy, or its header is damaged."


class FileSource:
    """Open until `stack` closes."""

    def __init__(self, content: bytes | Path, stack: ExitStack) -> None:
        self.stack = stack
        self.path = content if isinstance(content, Path) else None
        self.file = stack.enter_context(
            open_regular(content) if isinstance(content, Path) else io.BytesIO(content)
        )
        self.size = self.file.seek(0, os.SEEK_END)
        self._siblings: dict[str, FileSource] = {}

    def error(self, problem: str) -> FormatError:
        return FormatError(f"{self.path}: {problem}" if self.path else problem)

    def cut_short(self, what: str, needed: int | None = None) -> FormatError:
        needs = f", but needs {needed:,}" if needed else ""
        return self.error(
            f"the file is cut short in {what}: it has {self.size:,} bytes{needs}. " + LIKELY_CUT
        )

    def require(self, end: int, what: str) -> None:
        if end > self.size:
            raise self.cut_short(what, end)

    def sibling(self, name: str) -> "FileSource":
        """A file that this one names. An InputError's text completes "it lies in ..."."""
        shown = repr(name[:80])
        if self.path is None:
            raise InputError(f"another file, {shown}. Pass the model's path instead")
        # Symlinks are followed, as the Hugging Face cache is made of them.
        if Path(name).is_absolute() or ".." in Path(name).parts or not name.isprintable():
            raise InputError(f"{shown}, outside the model's folder")
        if name not in self._siblings:
            try:
                self._siblings[name] = FileSource(self.path.parent / name, self.stack)
            except InputError as error:
                raise InputError(f"{shown}, and that external data is missing: {error}") from None
        return self._siblings[name]

    @property
    def sibling_paths(self) -> list[Path]:
        return [sibling.path for sibling in self._siblings.values() if sibling.path]

    def head(self, size: int) -> bytes:
        self.file.seek(0)
        return self.file.read(min(size, self.size))

    def reader(self, start: int) -> Callable[[int, int], Array]:
        """For `Tensor.read`."""

        def read(offset: int, size: int) -> Array:
            data = np.empty(size, np.uint8)
            self.file.seek(start + offset)
            if self.file.readinto(data) != size:  # type: ignore[arg-type]
                raise self.error("the file shrank while it was being read")
            return data

        return read


class Cursor:
    """Reads a header from its start. Every length is checked before anything is allocated."""

    def __init__(self, source: FileSource, order: str = "<") -> None:
        self.source = source
        self.order = order
        self.at = source.file.seek(0)
        self._taken = 0

    def require(self, size: int, what: str) -> None:
        self.source.require(self.at + size, what)
        if self._taken + size > MAX_HEADER_BYTES:
            raise self.source.error(f"at {what}, the header passes {MAX_HEADER_BYTES:,} bytes")

    def take(self, size: int, what: str) -> bytes:
        self.require(size, what)
        self.at += size
        self._taken += size
        return self.source.file.read(size)

    def skip(self, size: int, what: str) -> None:
        self.source.require(self.at + size, what)
        self.at = self.source.file.seek(self.at + size)

    def unpack(self, layout: str, what: str) -> tuple[Any, ...]:
        layout = self.order + layout
        return struct.unpack(layout, self.take(struct.calcsize(layout), what))

    def count(self, least_bytes_each: int, things: str) -> int:
        count: int = self.unpack("Q", "its header")[0]
        self.require(count * least_bytes_each, f"the {count:,} {things} that it claims")
        if count > MAX_TENSORS:
            raise self.source.error(f"it has {count:,} {things}; the limit is {MAX_TENSORS:,}")
        return count

    def string(self, what: str) -> bytes:
        return self.take(self.unpack("Q", what)[0], what)

    def text(self, what: str) -> str:
        raw = self.string(what)
        try:
            return raw.decode()
        except UnicodeDecodeError:
            raise self.source.error(f"{what} is not UTF-8: {raw[:40]!r}") from None
