"""Keeps what a compiler made for as long as every file that it read is unchanged.

An entry is a manifest named by the command. It lists the files that were read, with their
SHA-256, and the product. Products are named by content and never rewritten, so a path that one
process got stays valid while another rebuilds.
"""

import contextlib
import functools
import hashlib
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from crossrig_devices.cache import cache_dir

_SETTLED_NS = 2_000_000_000
_digests: dict[Path, tuple[object, str]] = {}
_watchers: list[list[tuple[Path, str | None]]] = []


class Made(NamedTuple):
    files: Iterable[Path]
    """What a product depends on, with files that do not exist but would matter if they did."""
    complete: bool = True
    """If it may depend on more, it is made again each time."""


def own_prefix() -> str:
    """How the path of each file in the build cache starts."""
    return f"{cache_dir('build')}/"


def signature(path: Path) -> tuple[int, int, int] | None:
    """No write, replacement or change of a link leaves it the same, whatever the file's date."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def file_digest(path: Path) -> str:
    """Empty for a file that is missing."""
    if (now := signature(path)) is None:
        return ""
    if (known := _digests.get(path)) and known[0] == now:
        return known[1]
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
    # Timestamps are coarse: a file this new could change again and keep its signature.
    if time.time_ns() - now[2] > _SETTLED_NS:
        _digests[path] = now, digest
    return digest


def keep(file: Path, name: str) -> Path:
    """Moves a file, which must be on the cache's file system, to its place by content."""
    path = cache_dir("build", "files", file_digest(file)[:40]) / name
    if file_digest(path)[:40] != path.parent.name:
        file.replace(path)
    return path


@functools.cache
def keep_folder(folder: Path, cache_root: Path) -> Path:
    """A copy of a folder, at a path that follows from its content."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    listing = repr([(str(path.relative_to(folder)), file_digest(path)) for path in files])
    copy = cache_root / hashlib.sha256(listing.encode()).hexdigest()[:20]
    if not copy.exists():
        with tempfile.TemporaryDirectory(dir=cache_root) as parent:
            made = shutil.copytree(folder, Path(parent, "copy"), copy_function=shutil.copyfile)
            made.chmod(0o755)
            with contextlib.suppress(OSError):  # Another process was first.
                made.rename(copy)
    return copy


def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=cache_dir("build", "scratch"))


@contextlib.contextmanager
def watching_inputs() -> Iterator[set[Path]]:
    """Gives a set, which afterwards holds each file that changed once a build in it had read it."""
    changed: set[Path] = set()
    seen: list[tuple[Path, str | None]] = []
    _watchers.append(seen)
    try:
        yield changed
    finally:
        _watchers[:] = [each for each in _watchers if each is not seen]
    changed.update(path for path, digest in set(seen) if file_digest(path) != digest)


def _tell_watchers(read: Mapping[str, str | None]) -> None:
    """A digest of None says that the file changed while it was being read."""
    for seen in _watchers:
        seen += [(Path(path).absolute(), digest) for path, digest in read.items()]


def cached(
    key: object, name: str, make: Callable[[Path], Made], started: int | None = None
) -> Path:
    """`make` writes the path that it is given.

    `started` is the time, in nanoseconds, before any file was read to make the key.
    """
    entry = cache_dir("build", "entries") / hashlib.sha256(repr(key).encode()).hexdigest()[:40]
    if product := _look_up(entry):
        return product
    with FileLock(entry.with_suffix(".lock")), scratch() as folder:
        if product := _look_up(entry):
            return product
        started = started or time.time_ns()
        files, complete = make(Path(folder, name))
        paths = {path for path in files if not str(path).startswith(folder)}
        product = keep(Path(folder, name), name)
        read = {str(path): file_digest(path) for path in paths}
        # A file saved during the build may not be the one that was compiled.
        saved = [str(path) for path in paths if read[str(path)] and _saved_since(path, started)]
        _tell_watchers({**read, **dict.fromkeys(saved)})
        if complete and not saved:
            manifest = Path(folder, "manifest")
            manifest.write_text(json.dumps({"product": str(product), "read": read}))
            manifest.replace(entry)
        return product


def _saved_since(path: Path, started: int) -> bool:
    if str(path).startswith(own_prefix()):  # Its path follows from its content.
        return False
    try:
        return max(path.stat().st_ctime_ns, path.lstat().st_ctime_ns) > started
    except OSError:
        return True


def _look_up(entry: Path) -> Path | None:
    try:
        manifest = json.loads(entry.read_text())
        product, read = Path(manifest["product"]), manifest["read"].items()
    except (OSError, ValueError, KeyError):
        return None
    unchanged = all(file_digest(Path(path)) == digest for path, digest in read)
    if not unchanged or file_digest(product)[:40] != product.parent.name:
        return None
    _tell_watchers(dict(read))
    return product
