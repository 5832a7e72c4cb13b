"""The files that a project's tests need on another machine, packed so that each travels once.

Every file goes under `root/` on the device, at its path on this machine. Files travel in packs,
named by content. Where a pack ends depends only on the names in it, so an edit resends one pack.

A device may have no C library, and an emulated one cannot exec foreign code. So each program is
stored under a hidden name, with the loader and the libraries that it needs in `lib/`. At its own
path `sending` writes a script that starts it, which is what lets tests start other programs.
"""

import hashlib
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from crossrig.calls.driver import file_heading, words
from crossrig.core.errors import BuildError, InputError
from crossrig.packing.executables import Linking, hidden, linking_of, start_of, target_of
from crossrig.packing.sources import MAX_BYTES, MAX_FILES, ProjectFiles
from crossrig.toolchain import cache, compiler, quota
from crossrig.toolchain.toolchains import Toolchain
from crossrig_devices.cache import cache_dir
from crossrig_devices.fetched_tools import cross_root
from crossrig_devices.targets import Target

PRELOADED = "crossrig-paths.so"
_ALONE_BYTES = 1 << 20
_FILES_A_PACK = 256
_OF_PYTHON = re.compile(r"wheels|usr(/lib)?$|usr/lib/python3|usr/share(/zoneinfo|$)")


class Tree:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.folders: list[str] = []
        """Those of this machine whose paths work on the device."""
        self.programs: dict[str, list[str]] = {}
        """By its path: the name of its loader, if any, and then the folders of its RUNPATH."""
        self.scripts: list[str] = []
        """Generated ones, in which paths are rewritten."""
        self.foreign: list[str] = []
        """Programs for another CPU, which must not pass for the device's."""
        self._groups: list[dict[str, Path | str | None]] = [{}]
        """By the path on the device: a file, a link's text, or None for a folder."""
        self._linked: dict[Path, Linking] = {}
        self._libraries: dict[str, str] = {}
        self._bytes = self._count = 0

    def add_folder(
        self,
        folder: Path,
        left_out: Callable[[Path], bool] = lambda _: False,
        is_built: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        """No link is followed. An executable is made startable only if it `is_built`."""
        self._begin(folder)
        pending = [folder]
        while pending:
            for path in sorted(pending.pop().iterdir()):
                if left_out(path):
                    continue
                if path.is_symlink():
                    self._add_link(path, folder)
                elif path.is_dir():
                    self._groups[-1][f"root{path}"] = None
                    pending.append(path)
                elif path.is_file():
                    self.add_file(path, built=is_built(path))

    def add_sources(self, sources: ProjectFiles) -> None:
        """Those that may leave this machine, from where they are."""
        self._begin(sources.folder)
        for path, reach in sources.files.items():
            if reach != "devices":
                continue
            if path in sources.links:
                self._add_link(path, sources.folder)
            elif path.is_dir():
                self._groups[-1][f"root{path}"] = None
            else:
                self.add_file(path, built=False)

    def _begin(self, folder: Path) -> None:
        self.folders.append(str(folder))
        self._groups.append({f"root{folder}": None})

    def _add_link(self, path: Path, top: Path) -> None:
        real = Path(os.path.realpath(path))
        to = str(path.readlink())
        if any(real.is_relative_to(Path(folder).resolve()) for folder in (str(top), *self.folders)):
            to = os.path.relpath(real, path.parent.resolve())
            if ".so" in path.name and target_of(path) == self.target:
                self._libraries.setdefault(path.name, str(path))
        self._groups[-1][f"root{path}"] = to

    def add_file(self, path: Path, *, built: bool = True) -> None:
        name, status = str(path), path.stat()
        self._bytes, self._count = self._bytes + status.st_size, self._count + 1
        if self._bytes > MAX_BYTES or self._count > MAX_FILES:
            raise BuildError(
                f"the project is over {MAX_BYTES >> 30} GiB or {MAX_FILES:,} files, at {path}. "
                "Leave out what the tests do not read, with --exclude GLOB."
            )
        is_executable = status.st_mode & 0o100
        target = target_of(path) if is_executable or ".so" in path.name else None
        if target == self.target and (built or ".so" in path.name):
            self._linked[path] = linking = linking_of(path)
            if linking.is_program and built and is_executable:
                self.programs[name] = [linking.loader, *map(os.path.normpath, linking.search)]
                for group in self._groups:  # It may have been taken for data.
                    group.pop(f"root{name}", None)
                name = hidden(name)
            else:
                self._libraries.setdefault(path.name, name)
        elif target and target != self.target and is_executable and linking_of(path).is_program:
            self.foreign.append(name)
        elif built and is_executable and start_of(path).startswith(b"#!"):
            self.scripts.append(name)
        self._groups[-1][f"root{name}"] = path

    def packed(self, toolchain: Toolchain, library_dirs: Sequence[Path] = ()) -> dict[str, Any]:
        """With the libraries that its programs load. It is JSON data, for `sending`."""

        def places(name: str) -> Iterator[Path]:
            yield from (folder / name for folder in library_dirs)
            if found := toolchain.library(name):
                yield found
            yield from cross_root(self.target).glob(f"lib*/{name}")
            yield Path("/usr/local/lib", name)

        libraries = self._needed_libraries(places)
        if any(loader for loader, *_ in self.programs.values()) and not toolchain.for_android:
            libraries[f"lib/{PRELOADED}"] = compiler.preload(toolchain, sent=True)
        groups = [*self._groups, libraries]
        return {
            "packs": [_pack(entries) for group in groups for entries in _split(group)],
            "folders": self.folders,
            "programs": self.programs,
            "scripts": list(dict.fromkeys(self.scripts)),
            "foreign": self.foreign,
            "libraries": [name.removeprefix("lib/") for name in libraries],
        }

    def _needed_libraries(
        self, find: Callable[[str], Iterable[Path]]
    ) -> dict[str, Path | str | None]:
        """One that is not found is left for the loader to report."""
        group: dict[str, Path | str | None] = {}
        pending = list(self._linked.values())
        if any(linking.loader for linking in pending):  # glibc loads it, to cancel a thread.
            pending.append(Linking(needed=["libgcc_s.so.1"]))
        seen = {""}
        while pending:
            linking = pending.pop()
            for name in (linking.loader, *linking.needed):
                if name in seen or "/" in name:
                    continue
                seen.add(name)
                if name in self._libraries:
                    group[f"lib/{name}"] = f"../root{self._libraries[name]}"
                    continue
                places = (*(folder / name for folder in linking.search), *find(name))
                if found := next((p for p in places if target_of(p) == self.target), None):
                    group[f"lib/{name}"] = found
                    pending.append(linking_of(found))
        return group


def add_needed(tree: Tree, folder: Path, unused: Callable[[Path], bool] = lambda _: False) -> None:
    """Of a root of packages, only Python's part is sent, and the libraries that programs load."""

    def left_out(path: Path) -> bool:
        if path.name.startswith("config-3") or path.suffix in (".o", ".a") or unused(path):
            return True
        name = str(path.relative_to(folder))
        is_wanted = _OF_PYTHON.match(name) or re.match(r"usr/lib/[^/]+-linux-\w+(/ossl-|$)", name)
        return folder.name == "root" and not is_wanted

    tree.add_folder(folder, left_out)


_Entries = list[tuple[str, Path | str | None]]


def _split(group: dict[str, Path | str | None]) -> Iterator[_Entries]:
    small: _Entries = []
    for name, source in sorted(group.items()):
        if isinstance(source, Path) and source.stat().st_size > _ALONE_BYTES:
            yield [(name, source)]
            continue
        small.append((name, source))
        if zlib.crc32(os.fsencode(name)) % _FILES_A_PACK == 0:
            yield small
            small = []
    if small:
        yield small


def _pack(entries: _Entries) -> tuple[str, str]:
    """Its path and its digest. It is a copy, which no edit during the run can change."""
    state = [(n, s, cache.signature(s) if isinstance(s, Path) else None) for n, s in entries]
    note = (
        cache_dir("build", "entries") / f"pack-{hashlib.sha256(ascii(state).encode()).hexdigest()}"
    )
    if note.exists():
        path, _, digest = os.fsdecode(note.read_bytes()).rpartition("\n")
        quota.mark_used(Path(path).parent)
        quota.mark_used(note)
        if len(digest) == 64 and Path(path).is_file():
            return path, digest
    with cache.scratch() as folder:
        with Path(folder, "pack").open("wb") as pack:
            for name, source in entries:
                if source is None:
                    pack.write(words("folder", f"{name}/"))
                elif isinstance(source, str):
                    pack.write(words("link", name, source))
                else:
                    _copy(name, source, pack)
        digest = cache.file_digest(Path(folder, "pack"))
        kept = cache.keep(Path(folder, "pack"), "pack")
    note.write_bytes(os.fsencode(f"{kept}\n{digest}"))
    return str(kept), digest


class FileChanged(InputError):
    """A file of the project changed while it was packed."""


def _copy(name: str, source: Path, pack: BinaryIO) -> None:
    with source.open("rb") as file:
        status = os.fstat(file.fileno())
        runs = bool(status.st_mode & 0o100) or name.startswith("lib/")
        pack.write(file_heading(name, status.st_size, runs))
        shutil.copyfileobj(file, pack)
        if file.tell() != status.st_size:
            raise FileChanged(f"{source} changed while it was read. Leave it out with --exclude.")
