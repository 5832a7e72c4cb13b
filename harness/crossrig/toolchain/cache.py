"""Keeps what a compiler made for as long as every file that it read is unchanged.

An entry is a manifest named by the command. It lists the files that were read, with their
SHA-256, and the product. A look-up hashes a file of the system's again only if its signature has
changed. Products are named by content and never rewritten, so a path that one
process got stays valid while another rebuilds.
"""

import contextlib
import errno
import functools
import hashlib
import json
import os
import pickle
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from crossrig.core.errors import BuildError, InputError
from crossrig.core.locks import holding
from crossrig.toolchain import quota
from crossrig_devices.cache import cache_dir

_SETTLED_NS = 2_000_000_000
_SILENT_WAIT_SECONDS = 10.0
_WAIT_SECONDS = 20.0
_NEARLY_FULL_BYTES = 16 << 20
_Signature = tuple[int, int, int]
_digests: dict[str, tuple[_Signature, str]] = {}
_watchers: list[set[tuple[str, str | None]]] = []


T = TypeVar("T")


class Made(NamedTuple):
    files: Iterable[Path]
    """What a product depends on, with files that do not exist but would matter if they did."""
    complete: bool = True
    """If it may depend on more, it is made again each time."""


def own_prefix() -> str:
    """How the path of each file in the build cache starts."""
    return f"{cache_dir('build')}/"


def signature(path: Path | str) -> _Signature | None:
    """No write, replacement or change of a link leaves it the same, whatever the file's date."""
    try:
        status = os.stat(path)  # noqa: PTH116  A look-up has thousands, and a Path is dear to make.
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def file_digest(file: Path | str) -> str:
    """Empty for a file that is missing."""
    if (now := signature(name := os.fspath(file))) is None:
        return ""
    if (known := _digests.get(name)) and known[0] == now:
        return known[1]
    path = Path(name)
    if not path.is_file():  # Such as /dev/zero, which has no end.
        return ""
    try:
        with path.open("rb") as opened:
            digest = hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError:
        return ""
    # Timestamps are coarse: a file this new could change again and keep its signature.
    if time.time_ns() - now[2] > _SETTLED_NS:
        _digests[name] = now, digest
    return digest


def place_of(digest: str, name: str) -> Path:
    """Where `keep` puts a file that has this SHA-256."""
    return cache_dir("build", "files", digest[:40]) / name


def keep(file: Path, name: str) -> Path:
    """Moves a file, which must be on the cache's file system, to its place by content."""
    path = place_of(file_digest(file), name)
    quota.mark_used(path.parent)
    if file_digest(path)[:40] != path.parent.name:
        path.parent.mkdir(exist_ok=True)  # It may have been pruned just before it was marked.
        file.replace(path)
    return path


def is_intact(kept: Path) -> bool:
    """Whether a file that `keep` gave is still there as it was. It then stays for this process."""
    with _using():
        quota.mark_used(kept.parent)
    return file_digest(kept)[:40] == kept.parent.name


def remember(key: object, data: bytes) -> None:
    """Keeps bytes for `recall`, if there is room. Unlike a build, they are never worth an error."""
    with contextlib.suppress(OSError, BuildError, InputError):
        quota.prune_if_due()
        with scratch() as folder:
            with Path(folder, "data").open("wb") as file:
                file.writelines([_checksum(key, data), data])
            Path(folder, "data").replace(_entry(key))


def recall(key: object) -> memoryview | None:
    """What `remember` kept under an equal repr. None if that is missing or damaged."""
    try:
        whole = memoryview(_entry(key).read_bytes())
    except (OSError, InputError):
        return None
    checksum, data = whole[:4], whole[4:]
    if checksum != _checksum(key, data):
        return None
    quota.mark_used(_entry(key))
    return data


def _checksum(key: object, data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, zlib.crc32(_entry(key).name.encode())).to_bytes(4)


def _entry(key: object) -> Path:
    return cache_dir("build", "entries") / hashlib.sha256(ascii(key).encode()).hexdigest()[:40]


def keep_folder(folder: Path) -> Path:
    """A copy of a folder, at a path that follows from its content. Lost files are put back."""
    digest, sizes = _listing(folder)
    copy = cache_dir("build", "c") / digest
    with _using():
        quota.mark_used(copy)
        found = {name: signature(f"{copy}/{name}") for name in sizes}
    lost = [name for name, each in found.items() if each is None or each[1] != sizes[name]]
    for name in lost:
        with scratch() as work:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.copyfile(folder / name, Path(work, "copy"))).replace(copy / name)
    return copy


def is_in_kept_folder(path: Path) -> bool:
    return str(path).startswith(f"{own_prefix()}c/")


@functools.cache
def _listing(folder: Path) -> tuple[str, dict[str, int]]:
    """A digest of a folder, and the size of each file in it."""
    paths = sorted(f"{at}/{name}" for at, _, names in os.walk(folder) for name in names)
    files = {path.removeprefix(f"{folder}/"): path for path in paths}
    listing = repr([(name, file_digest(path)) for name, path in files.items()])
    sizes = {name: os.path.getsize(path) for name, path in files.items()}  # noqa: PTH202
    return hashlib.sha256(listing.encode()).hexdigest()[:20], sizes


@contextlib.contextmanager
def scratch() -> Iterator[str]:
    with _using(), tempfile.TemporaryDirectory(dir=cache_dir("build", "scratch")) as folder:
        yield folder


@contextlib.contextmanager
def _using(build: Path | None = None) -> Iterator[None]:
    """Guards this process's files from pruning, and names a full disk where tools may not."""
    try:
        quota.register(build or cache_dir("build"))
        yield
    except (OSError, BuildError) as error:
        free = shutil.disk_usage(cache_dir()).free
        said = any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
        if not said and free >= _NEARLY_FULL_BYTES:
            raise
        raise BuildError(
            f"the cache, {cache_dir()}, is nearly full: its disk has {free >> 10:,} KiB free. Run "
            f"`crossrig cache --clear`, or set CROSSRIG_CACHE_DIR to another disk.\n{error}"
        ) from None


def _turn_to_make(entry: Path, name: str) -> contextlib.AbstractContextManager[None]:
    """The lock only saves work, as two processes can safely make the same thing."""
    waiting = (
        f"Waiting for another build of {name}. If that is stopped or slow, "
        f"this one goes ahead in {_WAIT_SECONDS:.0f} s."
    )
    return holding(
        entry.with_suffix(".lock"),
        lambda: print(waiting, file=sys.stderr, flush=True),
        quiet_seconds=_SILENT_WAIT_SECONDS,
        more_seconds=_WAIT_SECONDS,
    )


@contextlib.contextmanager
def watching_inputs() -> Iterator[set[Path]]:
    """Gives a set, which afterwards holds each file that changed once a build in it had read it."""
    changed: set[Path] = set()
    seen: set[tuple[str, str | None]] = set()
    _watchers.append(seen)
    try:
        yield changed
    finally:
        _watchers[:] = [each for each in _watchers if each is not seen]
    changed.update(Path(path) for path, digest in seen if file_digest(path) != digest)


def _tell_watchers(read: Mapping[str, str | None]) -> None:
    """A digest of None says that the file changed while it was being read."""
    for seen in _watchers:
        seen.update(
            (path if path.startswith("/") else str(Path(path).absolute()), digest)
            for path, digest in read.items()
        )


def look_up(key: object, digest_of: Callable[[str], str]) -> Path | None:
    """What `cached` would give, if that need not be made."""
    entry = _entry(key)
    with _using(entry.parents[1]):
        return _look_up(entry, digest_of)


def cached(
    key: object,
    name: str,
    make: Callable[[Path], Made],
    started: int | None = None,
    digest_of: Callable[[str], str] = file_digest,
) -> Path:
    """`make` writes the path that it is given.

    `started` is the time, in nanoseconds, before any file was read to make the key.
    `digest_of` may remember its answers, so that the objects of a build check each header once.
    """
    if product := look_up(key, digest_of):
        return product
    entry = _entry(key)
    quota.prune_if_due()
    with scratch() as folder, _turn_to_make(entry, name):
        if product := _look_up(entry, file_digest):
            return product
        started = started or time.time_ns()
        files, complete = make(Path(folder, name))
        paths, own = {path for path in files if not str(path).startswith(folder)}, own_prefix()
        product = keep(Path(folder, name), name)
        read = {str(path): file_digest(path) for path in paths}
        # A file saved during the build may not be the one that was compiled.
        # The path of one in the cache follows from its content.
        others = (path for path in paths if read[str(path)] and not str(path).startswith(own))
        saved = [str(path) for path in others if _saved_since(path, started)]
        _tell_watchers({**read, **dict.fromkeys(saved)})
        if complete and not saved:
            manifest = Path(folder, "manifest")
            manifest.write_text(json.dumps({"product": str(product), "read": read}))
            manifest.replace(entry)
        return product


def cached_value(key: object, name: str, make: Callable[[], tuple[T, Made]]) -> T:
    """As `cached`, for a value that pickle takes."""

    def write(output: Path) -> Made:
        value, made = make()
        output.write_bytes(pickle.dumps(value))
        return made

    found: T = pickle.loads(cached(key, name, write).read_bytes())
    return found


def _saved_since(path: Path, started: int) -> bool:
    try:
        return max(path.stat().st_ctime_ns, path.lstat().st_ctime_ns) > started
    except OSError:
        return True


def _look_up(entry: Path, digest_of: Callable[[str], str]) -> Path | None:
    try:
        manifest = json.loads(entry.read_text())
        product, read = Path(manifest["product"]), manifest["read"].items()
        hashed = manifest.get("hashed", {})
        for path, (inode, size, changed, digest) in hashed.items():
            _digests.setdefault(path, ((inode, size, changed), digest))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    unchanged = all(digest_of(path) == digest for path, digest in read)
    if unchanged:
        quota.mark_used(entry)
        quota.mark_used(product.parent)
    if not unchanged or file_digest(product)[:40] != product.parent.name:
        return None
    _tell_watchers(dict(read))
    if (now := _hashed_already([*manifest["read"], str(product)])) != hashed:
        with contextlib.suppress(OSError, BuildError), scratch() as folder:
            Path(folder, "manifest").write_text(json.dumps({**manifest, "hashed": now}))
            Path(folder, "manifest").replace(entry)
    return product


def _hashed_already(paths: Iterable[str]) -> dict[str, list[object]]:
    """The signatures and digests of the system's and the cache's files, for the next process.

    Hashing the C library again is most of a look-up. A user's own files are hashed by every run,
    since they may lie on a file system that keeps no time of change.
    """
    trusted = "/usr/", own_prefix()
    known = {path: _digests.get(path) for path in paths if path.startswith(trusted)}
    return {path: [*found[0], found[1]] for path, found in known.items() if found}
