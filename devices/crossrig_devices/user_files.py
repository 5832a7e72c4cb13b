"""Opens and replaces the files that users name, with errors that say which and why."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from crossrig_devices.errors import InputError


@contextlib.contextmanager
def trying_to(deed: str, afterword: str = "") -> Iterator[None]:
    """Turns an OSError into "cannot DEED: reason"."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {deed}: {error.strerror or error}{afterword}") from None


def read_start(path: Path, size: int, title: str = "") -> bytes:
    """At most `size` bytes. `title` names the file in errors, in place of its path."""
    with trying_to(f"read {title or path}"), path.open("rb") as file:
        return file.read(size)


def open_regular(path: Path) -> io.BufferedReader:
    """Refuses a pipe, since opening one would wait for ever."""
    with trying_to(f"read {path}"):
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path} is not a regular file")
        return path.open("rb")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file keeps its old content until the new is whole and on disk. Its mode and owner stay.

    A link is replaced itself. To write the file that it leads to, resolve the path first.
    """
    draft = path.with_name(f".crossrig-{os.urandom(8).hex()}.tmp")
    with trying_to(f"write {path}", ". It is as it was."), draft.open("xb") as file:
        try:
            if path.exists():
                before = path.stat()
                with contextlib.suppress(PermissionError):
                    os.chown(draft, before.st_uid, before.st_gid)
                draft.chmod(stat.S_IMODE(before.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
