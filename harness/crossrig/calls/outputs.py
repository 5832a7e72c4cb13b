"""Receives the files that come back from a device, and saves them on this machine."""

import contextlib
import io
import itertools
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from crossrig.core.errors import DeviceLost
from crossrig.core.text import printable
from crossrig_devices.user_files import trying_to
from crossrig_rpc.patterns import matches
from crossrig_rpc.v1 import agent_pb2 as pb


@dataclass(frozen=True)
class Outputs:
    """What came back from a program's folder, by whole names."""

    files: dict[str, bytes] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    empty_folders: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)
    """What could not come back, with the reason."""
    spooled: dict[str, Path] = field(default_factory=dict)
    """In place of `files`, where each waits on this machine's disk, with its mode."""
    saved: dict[Path, str] = field(default_factory=dict)
    """The places that `save_output` has filled, each with the name of what lies there."""


class OutputReceiver:
    """With a `spool` folder, files go there as they come, and are never held in memory."""

    def __init__(self, device: str, spool: Path | None) -> None:
        self._device, self._spool = device, spool
        self._buffers: dict[str, io.BytesIO] = {}
        self._modes: dict[str, int] = {}
        self._outputs = Outputs()

    def add(self, event: pb.RunEvent) -> None:
        """It ignores an event that is not about an output."""
        kind = event.WhichOneof("event")
        if kind == "file":
            self._add_chunk(self._checked(event.file.name), event.file)
        elif kind == "link":
            self._outputs.links[self._checked(event.link.name)] = os.fsdecode(event.link.target)
        elif kind == "empty_folder":
            self._outputs.empty_folders.add(self._checked(event.empty_folder))
        elif kind == "left_out":
            self._outputs.left_out[self._checked(event.left_out.name)] = event.left_out.why

    def finish(self) -> Outputs:
        for name, mode in self._modes.items():
            self._outputs.spooled[name].chmod(mode & 0o777)
        # getvalue hands the buffer over without a copy.
        self._outputs.files.update((name, each.getvalue()) for name, each in self._buffers.items())
        return self._outputs

    def _add_chunk(self, name: str, chunk: pb.FileChunk) -> None:
        if self._spool is None:
            self._buffers.setdefault(name, io.BytesIO()).write(chunk.data)
            return
        spooled = self._outputs.spooled
        path = spooled.setdefault(name, self._spool / str(len(spooled)))
        with trying_to(f"keep {name} in {self._spool}"), path.open("ab") as file:
            file.write(chunk.data)
        if chunk.mode:
            self._modes[name] = chunk.mode

    def _checked(self, name: str) -> str:
        if name.startswith("/") or ".." in name.split("/"):
            raise DeviceLost(f"{self._device} sent a file outside the folder")
        return name


def save_output(
    outputs: Outputs, wanted: str, place: str, say: Callable[[str], object]
) -> list[Path]:
    """Saves the spooled output that a name or a glob matches. Empty if nothing came back.

    `place` is a file's new name, a folder if it ends in /, or empty for the name on the device.
    """
    # Links come last, so that no file is written through one.
    names = [*outputs.spooled, *outputs.empty_folders, *outputs.links, *outputs.left_out]
    found = matches(wanted, names)
    paths = []
    for name, below in found.items():
        if not below and place.endswith("/") and name not in outputs.empty_folders:
            below = Path(name).name
        path = Path(place, below) if place else Path(name)
        depth = max(len(Path(below).parts) - 1, 0)
        if name in outputs.left_out:
            say(printable(f"{name} is left out, as {outputs.left_out[name]}"))
            continue
        if name not in outputs.empty_folders:
            path = _free_place(path, name, outputs.saved, say)
        if any(folder.is_symlink() for folder in path.parents[:depth]):
            say(f"{path} is not saved, as a folder above it is a link here")
        elif name in outputs.spooled:
            path = _save_file(path, outputs.spooled[name], name != wanted, say)
        elif name in outputs.empty_folders:
            path.mkdir(parents=True, exist_ok=True)
        else:
            _save_link(path, outputs.links[name], depth, say)
        paths.append(path)
    return paths


def _free_place(
    path: Path, name: str, saved: dict[Path, str], say: Callable[[str], object]
) -> Path:
    """One output must not replace another, though several may go to one pipe or terminal."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        return path
    places = (path.with_name(f"{path.name}.{n}") if n > 1 else path for n in itertools.count(1))
    free = next(x for x in places if saved.setdefault(x.parent.resolve() / x.name, name) == name)
    if free != path:
        say(printable(f"another output is saved as {path}, so {name} is saved as {free}"))
    return free


def _save_file(path: Path, spooled: Path, in_folder: bool, say: Callable[[str], object]) -> Path:
    if in_folder and path.is_symlink():  # An earlier run brought it back.
        path.unlink()
    if path.is_dir():  # Only now is it known that the output is a file.
        path = path.with_name(f"{path.name}.out")
        say(f"the output is a file, and a folder has its name here. It is saved as {path}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_file() and not os.access(path, os.W_OK):  # It came back read-only before.
        path.unlink()
    # A copy and not a move: the place may be a pipe, and two outputs may name one file.
    with spooled.open("rb") as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
    if path.is_file() and not path.is_symlink():
        with contextlib.suppress(OSError):  # The file may be another user's, or on FAT.
            shutil.copymode(spooled, path)
    return path


def _save_link(path: Path, target: str, depth: int, say: Callable[[str], object]) -> None:
    """`depth` counts the folders between it and the top of its output."""
    place = os.path.normpath(Path(*["folder"] * depth, target))
    if Path(place).is_absolute() or Path(place).parts[:1] == ("..",):
        say(f"the link {path} is left out, as it leads out of the output, to {target}")
    elif path.is_dir() and not path.is_symlink():
        say(f"the link {path} is left out, as a folder has its name here")
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)
