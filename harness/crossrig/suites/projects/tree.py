"""The files that a project's tests need on a device, packed so that each travels once.

Every file goes under `root/` on the device, at its path on this machine. Files travel in packs,
named by content. Where a pack ends depends only on the names in it, so an edit resends one pack.

A device may have no C library, and an emulated one cannot exec foreign code. So each program is
stored under a hidden name, with the loader and the libraries that it needs in `lib/`. At its own
path the session writes a script that starts it, which is what lets tests start other programs.
"""

import fnmatch
import hashlib
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from crossrig.calls.driver import file_heading, words
from crossrig.core.errors import BuildError, InputError
from crossrig.toolchain import cache, quota
from crossrig_devices.cache import cache_dir
from crossrig_devices.elf import HEADER_BYTES, elf_cpu
from crossrig_devices.targets import Target

MAX_BYTES, MAX_FILES = 4 << 30, 200_000
PRELOADED = "crossrig-paths.so"
_ALONE_BYTES = 1 << 20
_FILES_A_PACK = 256
_NEVER_SENT = {".git", ".hg", ".svn", "__pycache__", "node_modules", ".tox", "crossrig-findings"}
_MARKS_OF_BUILD_FOLDERS = ("CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")


def hidden(path: str) -> str:
    """Beside the script that takes its place, so that $ORIGIN stays the same."""
    return str(PurePosixPath(path).with_name(f".{PurePosixPath(path).name}.elf"))


def target_of(path: Path) -> Target | None:
    if not os.path.isfile(path):  # noqa: PTH113  Any word of a command comes here.
        return None
    with path.open("rb") as file:
        cpu = elf_cpu(file.read(HEADER_BYTES))
    return cpu.target if cpu else None


def is_not_source(path: Path) -> bool:
    """Version control, environments and the output of builds."""
    return path.name in _NEVER_SENT or (
        path.is_dir() and any((path / mark).exists() for mark in _MARKS_OF_BUILD_FOLDERS)
    )


def source_filter(folder: Path, globs: Sequence[str]) -> Callable[[Path], bool]:
    def left_out(path: Path) -> bool:
        names = path.name, str(path.relative_to(folder)), str(path)
        excluded = any(fnmatch.fnmatchcase(n, glob.rstrip("/")) for glob in globs for n in names)
        return excluded or is_not_source(path) or path == cache_dir()

    return left_out


def walk(folder: Path, left_out: Callable[[Path], bool]) -> Iterator[Path]:
    """Files, folders and links. A link that leads out of the folder is followed."""
    inside = folder.resolve()

    def below(parent: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        for path in sorted(parent.iterdir()):
            if left_out(path) or not (path.is_file() or path.is_dir()):
                continue
            real = path.resolve() if path.is_symlink() else above[-1] / path.name
            if not path.is_dir() or (path.is_symlink() and real.is_relative_to(inside)):
                yield path
            elif not any(each.is_relative_to(real) for each in above):
                yield path
                yield from below(path, (*above, real))

    return below(folder, (inside,))


@dataclass(frozen=True)
class _Linking:
    is_program: bool = False
    loader: str = ""
    needed: Sequence[str] = ()
    search: Sequence[Path] = ()


def _linking(path: Path) -> _Linking:
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            loader = "".join(each.get_interp_name() for each in elf.iter_segments("PT_INTERP"))
            tags = [tag for each in elf.iter_segments("PT_DYNAMIC") for tag in each.iter_tags()]
            pie = any(t.entry.d_tag == "DT_FLAGS_1" and t.entry.d_val & 0x8000000 for t in tags)
            lists = [getattr(tag, key, "") for tag in tags for key in ("rpath", "runpath")]
            folders = [each for text in lists for each in text.split(":") if each]
            return _Linking(
                elf["e_type"] == "ET_EXEC" or pie or bool(loader and ".so" not in path.name),
                PurePosixPath(loader).name,
                [tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"],
                [Path(each.replace("$ORIGIN", str(path.parent))) for each in folders],
            )
    except ELFError:  # A test's data may be a damaged executable.
        return _Linking()


class Tree:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.folders: list[str] = []
        """Those of this machine whose paths work on the device."""
        self.programs: dict[str, list[str]] = {}
        """By its path: the name of its loader, if any, and then the folders of its RUNPATH."""
        self.scripts: list[str] = []
        """Generated ones, in which paths are rewritten."""
        self._groups: list[dict[str, Path | str | None]] = []
        """By the path on the device: a file, a link's text, or None for a folder."""
        self._linked: dict[Path, _Linking] = {}
        self._libraries: dict[str, str] = {}
        self._bytes = self._count = 0

    def add_folder(
        self, folder: Path, left_out: Callable[[Path], bool], *, built: bool = False
    ) -> None:
        """Executables are made startable only if it was `built`: elsewhere they may be data."""
        self.folders.append(str(folder))
        self._groups.append({f"root{folder}": None})
        inside = folder.resolve()
        for path in walk(folder, left_out):
            if path.is_symlink() and (real := path.resolve()).is_relative_to(inside):
                self._groups[-1][f"root{path}"] = os.path.relpath(real, path.parent.resolve())
                if ".so" in path.name and target_of(path) == self.target:
                    self._libraries.setdefault(path.name, str(path))
            elif path.is_dir():
                self._groups[-1][f"root{path}"] = None
            else:
                self.add_file(path, built=built)

    def add_file(self, path: Path, *, built: bool = True, at: Path | None = None) -> None:
        name, status = str(at or path), path.stat()
        self._bytes, self._count = self._bytes + status.st_size, self._count + 1
        if self._bytes > MAX_BYTES or self._count > MAX_FILES:
            raise BuildError(
                f"the project is over {MAX_BYTES >> 30} GiB or {MAX_FILES:,} files, at {path}. "
                "Leave out what the tests do not read, with --exclude GLOB."
            )
        self._groups = self._groups or [{}]
        runs = built and status.st_mode & 0o100
        if (runs or ".so" in path.name) and target_of(path) == self.target:
            self._linked[path] = linking = _linking(path)
            if linking.is_program and runs:
                self.programs[name] = [linking.loader, *map(os.path.normpath, linking.search)]
                for group in self._groups:  # It may have been taken for data.
                    group.pop(f"root{name}", None)
                name = hidden(name)
            else:
                self._libraries.setdefault(path.name, name)
        elif runs:
            with path.open("rb") as file:
                self.scripts += [name] * (file.read(2) == b"#!")
        self._groups[-1][f"root{name}"] = path

    def add_libraries(self, find: Callable[[str], Iterable[Path]], preload: Path | None) -> None:
        """All that the programs load. One that is not found is left for the loader to report."""
        group: dict[str, Path | str | None] = {f"lib/{PRELOADED}": preload} if preload else {}
        pending = list(self._linked.values())
        if any(each.loader for each in pending):  # glibc loads it by name, to cancel a thread.
            pending.append(_Linking(needed=["libgcc_s.so.1"]))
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
                    pending.append(_linking(found))
        self._groups.append(group)

    def to_json(self) -> dict[str, Any]:
        packs = [_pack(entries) for group in self._groups for entries in _split(group)]
        return {
            "packs": packs,
            "folders": self.folders,
            "programs": self.programs,
            "scripts": self.scripts,
            "libraries": [n[4:] for each in self._groups for n in each if n.startswith("lib/")],
        }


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
