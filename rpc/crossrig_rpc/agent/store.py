"""Files named by their SHA-256.

    FORMAT            the layout's version
    objects/DIGEST    whole files
    partial/DIGEST    the start of an upload that was cut off

It is a cache, so nothing is synced to disk. Instead a file is hashed again on its first use after
a restart, and whenever the file system says that it has changed.
"""

import contextlib
import hashlib
import os
import re
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from crossrig_devices.errors import InputError
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.agent.journal import Journal
from crossrig_rpc.status import Corrupted, Exhausted, NotStored

_FORMAT = "crossrig store 1\n"
_DIGEST = re.compile("[0-9a-f]{64}")
_WRITES_AHEAD = 4
_BLOCK = 4096  # Even an empty file takes room.


def check_digest(digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise InputError(f"{digest[:80]!r} is not a SHA-256 in lower-case hex")
    return digest


def _signature(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns


class Store:
    def __init__(
        self, root: Path, quota: int, pinned: Callable[[], set[str]], journal: Journal
    ) -> None:
        """`pinned` gives the digests that leases are using, which are never evicted."""
        self.quota = quota
        self._pinned = pinned
        self._journal = journal
        self._objects, self._partial = root / "objects", root / "partial"
        self._guard = threading.Condition()
        self._busy: set[str] = set()
        self._verified: dict[str, tuple[int, int, int]] = {}
        self._sizes: OrderedDict[Path, int] = OrderedDict()  # Least recently used first.
        self.used = 0
        self._open(root)

    def _open(self, root: Path) -> None:
        marker = root / "FORMAT"
        found = marker.read_text(errors="replace") if marker.exists() else ""
        if found and found != _FORMAT:
            raise InputError(
                f"{root} is {found.strip()[:40]!r}, which this crossrig cannot read. "
                "Upgrade crossrig, or choose another --state-dir."
            )
        self._lay_out()
        paths = [*self._objects.iterdir(), *self._partial.iterdir()]
        for path in sorted(paths, key=lambda path: path.stat().st_mtime):
            if _DIGEST.fullmatch(path.name):
                self._account(path, path.stat().st_size)
        self._make_room(0, "")

    def _lay_out(self) -> None:
        """Also before each upload, as a cleaner may empty the cache while an agent runs."""
        for folder in (self._objects, self._partial):
            folder.mkdir(parents=True, exist_ok=True)
        marker = self._objects.with_name("FORMAT")
        if not marker.exists() or not marker.stat().st_size:
            marker.write_text(_FORMAT)

    def path(self, digest: str) -> Path:
        """Where a verified file is. Pin it first."""
        with self._exclusive(digest):
            if self._intact(digest):
                return self._objects / digest
        raise NotStored(f"{digest} is not in the store")

    def stat(self, digest: str) -> tuple[bool, int]:
        """Whether it is stored, and if not, how many bytes an upload may skip."""
        with self._exclusive(digest):
            if self._intact(digest):
                return True, 0
            partial = self._partial / digest
            return False, partial.stat().st_size if partial.exists() else 0

    def put(self, digest: str, size: int, offset: int, chunks: Iterable[bytes]) -> None:
        """Stores the file once all of it matches. If `chunks` stops short, its start is kept."""
        with self._exclusive(digest):
            if self._intact(digest):
                return
            partial = self._partial / digest
            self._lay_out()
            self._make_room(size, digest)
            try:
                self._receive(partial, size, offset, chunks)
            except (OSError, Corrupted):
                self._remove(partial)  # On a full disk, this gives the room back.
                raise
            except BaseException:
                self._account(partial, partial.stat().st_size)
                raise
            whole = self._objects / digest
            partial.replace(whole)
            self._verified[digest] = _signature(whole)
            with self._guard:
                self._account(partial, None)
                self._account(whole, size)

    def _receive(self, partial: Path, size: int, offset: int, chunks: Iterable[bytes]) -> None:
        hasher = hashlib.sha256()
        with os.fdopen(os.open(partial, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            if offset > min(size, os.fstat(file.fileno()).st_size):
                raise Corrupted(f"the upload resumes at byte {offset}, but the store has less")
            file.truncate(offset)
            while kept := file.read(CHUNK_BYTES):
                hasher.update(kept)
            # Writing costs as much as receiving and hashing together, so it goes on beside them.
            with ThreadPoolExecutor(1) as writer:
                writes: deque[Future[int]] = deque()
                for chunk in filter(None, chunks):
                    offset += len(chunk)
                    if offset > size:
                        raise Corrupted(f"the upload is longer than the {size} bytes announced")
                    writes.append(writer.submit(file.write, chunk))
                    hasher.update(chunk)
                    self._journal.count("bytes_received", len(chunk))
                    if len(writes) > _WRITES_AHEAD:
                        writes.popleft().result()
                for write in writes:
                    write.result()
        if offset < size:
            raise InputError(f"the upload ended after {offset} of {size} bytes")
        if hasher.hexdigest() != partial.name:
            raise Corrupted(f"the upload's SHA-256 is {hasher.hexdigest()}, not {partial.name}")

    def _intact(self, digest: str) -> bool:
        path = self._objects / digest
        try:
            signature = _signature(path)
            if self._verified.get(digest) != signature:
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                        self._journal.record("file_corrupted", digest=digest)
                        raise OSError
                os.utime(path)  # Carries the order of use over a restart.
                self._verified[digest] = _signature(path)
        except OSError:
            self._remove(path)
            return False
        self._account(path, signature[1])
        return True

    def _make_room(self, size: int, digest: str) -> None:
        """Evicts until `size` more bytes fit, and reserves them for an upload of `digest`."""
        upload = self._partial / digest
        with self._guard:
            keep = self._pinned() | self._busy
            spare = [path for path in self._sizes if path.name not in keep]
            excess = self.used - self._sizes.get(upload, 0) - self.quota
            excess += max(size, _BLOCK) if digest else 0
            if excess > sum(self._sizes[path] for path in spare):
                raise Exhausted(
                    f"a file of {size} bytes does not fit the store's quota of {self.quota} bytes "
                    "beside the files that leases are using. Raise the agent's --store-quota."
                )
            for path in spare:
                if excess <= 0:
                    break
                excess -= self._sizes[path]
                self._remove(path)
                self._journal.record("file_evicted", digest=path.name)
            if digest:
                self._account(upload, size)

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._verified.pop(path.name, None)
        self._account(path, None)

    def _account(self, path: Path, size: int | None) -> None:
        with self._guard:
            self.used -= self._sizes.pop(path, 0)
            if size is not None:
                self._sizes[path] = max(size, _BLOCK)
                self.used += self._sizes[path]

    @contextlib.contextmanager
    def _exclusive(self, digest: str) -> Iterator[None]:
        check_digest(digest)
        with self._guard:
            self._guard.wait_for(lambda: digest not in self._busy)
            self._busy.add(digest)
        try:
            yield
        finally:
            with self._guard:
                self._busy.remove(digest)
                self._guard.notify_all()
