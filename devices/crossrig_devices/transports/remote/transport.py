"""The transport for any device that has a shell. It needs no Python there."""

import functools
import io
import os
import secrets
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from crossrig_devices.errors import DeviceLost
from crossrig_devices.targets import Target
from crossrig_devices.transports.base import EntryKind, Facts, WorkspaceEntry, link_entry
from crossrig_devices.transports.remote.link import Forward, Link
from crossrig_devices.transports.remote.probing import as_target, probe
from crossrig_devices.transports.remote.process import RemoteProcess
from crossrig_devices.transports.remote.session import GRACE, IDLE_TIMEOUT, Refused, RemoteSession

CACHE_BYTES = 256 << 20
_SLOWEST_DISK_BYTES_A_SECOND = 1 << 20
_KINDS: dict[str, EntryKind] = {
    "f": "file",
    "l": "link",
    "d": "folder",
    "s": "special",
    "u": "unreadable",
}


class RemoteTransport:
    def __init__(self, link: Link, target: Target | None, *, grace: int = GRACE) -> None:
        self._link = link
        self._target = target
        self._grace = grace
        self._lock = threading.Lock()
        self._files: _Files | None = None
        self._holder: str | None = None
        """Set while work must have the device's lock."""
        self._locked_in: RemoteSession | None = None

    def probe(self) -> Facts:
        try:
            facts = probe(self._connected().session)
        except DeviceLost:
            # A dropped link may show only when it is used, and the device may be back by now.
            self.close()
            facts = probe(self._connected().session)
        return as_target(self._link.via, facts, self._target)

    def workspace(self) -> "RemoteWorkspace":
        files = self._connected()
        if (holder := self._holder) and (other := self._lock_in(files.session, holder)):
            raise DeviceLost(f"the link to {self._link.via} dropped, and {other} has taken it")
        return RemoteWorkspace(files)

    def lock(self, holder: str) -> str | None:
        self._holder = "".join(filter(str.isprintable, holder)) or "another harness"
        if other := self._lock_in(self._connected().session, self._holder):
            self._holder = None
        return other

    def unlock(self) -> None:
        session, self._holder, self._locked_in = self._locked_in, None, None
        if session and session.alive:
            session.ask("unlock")

    def _lock_in(self, session: RemoteSession, holder: str) -> str | None:
        if session is not self._locked_in:
            answer = io.BytesIO()
            if not session.transfer("lock", holder, sink=answer):
                other = answer.getvalue()[:800].decode(errors="replace")
                return "".join(filter(str.isprintable, other)) or "another harness"
            self._locked_in = session
        return None

    def close(self) -> None:
        with self._lock:
            files, self._files = self._files, None
        if files:
            files.session.close()

    def _connected(self) -> "_Files":
        with self._lock:
            if self._files and not self._files.session.alive:
                self._files.session.close()
                self._files = None
            self._files = self._files or _Files(RemoteSession(self._link, grace=self._grace))
            return self._files


class _Files:
    """Sends files to a session, and caches recent ones there so a restart needs no upload."""

    def __init__(self, session: RemoteSession) -> None:
        self.session = session
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}  # Least recently used first.

    def add(self, path: str, source: Path, mode: str) -> None:
        size, cached = source.stat().st_size, f"files/{source.name}"
        # The device is silent while it copies and counts.
        idle_timeout = IDLE_TIMEOUT + size / _SLOWEST_DISK_BYTES_A_SECOND
        ask = functools.partial(
            self.session.ask, "add", path, mode, str(size), idle_timeout=idle_timeout
        )
        if size > CACHE_BYTES:
            with source.open("rb") as file:
                ask("", source=file)
            return
        with self._lock, source.open("rb") as file:
            try:
                if self._sizes.pop(cached, None) is not None:
                    ask(cached)
                else:
                    ask(cached, cached, *self._evict(CACHE_BYTES - size), source=file)
                self._sizes[cached] = size
            except Refused:  # The device may be too small for two copies.
                file.seek(0)
                ask("", cached, *self._evict(0), source=file)

    def _evict(self, room: int) -> list[str]:
        evicted = []
        while sum(self._sizes.values()) > room:
            evicted.append(next(iter(self._sizes)))
            del self._sizes[evicted[-1]]
        return evicted


class RemoteWorkspace:
    def __init__(self, files: _Files) -> None:
        self._files = files
        self._session = files.session
        self._folder = f"work-{secrets.token_hex(6)}"
        self._forwards: dict[int, Forward] = {}
        self._forwards_lock = threading.Lock()

    def add(self, name: str, source: Path, *, executable: bool = False, mode: int = 0) -> None:
        mode = mode or (0o700 if executable else 0o600)
        self._files.add(f"{self._folder}/{name}", source, f"{mode:o}")

    def open(self, name: str) -> BinaryIO | None:
        with ExitStack() as unless_found:
            copy = unless_found.enter_context(tempfile.TemporaryFile())
            if not self._session.transfer("fetch", self._folder, name, sink=copy):
                return None
            copy.seek(0)
            os.fchmod(copy.fileno(), _mode_of(copy.readline()))
            unless_found.pop_all()
            return copy

    def entries(self, folder: str) -> list[WorkspaceEntry]:
        listing = self._session.ask("entries", self._folder, folder).split(b"\0")[:-1]
        words = iter(map(os.fsdecode, listing))
        return [
            link_entry(os.path.normpath(name), target.removesuffix("\n"), f"/{self._folder}")
            if kind == "l"
            else WorkspaceEntry(os.path.normpath(name), _KINDS[kind])
            for kind, name, target in zip(words, words, words, strict=False)
            if kind in _KINDS
        ]

    def start(self, program: str, args: Sequence[str], env: Mapping[str, str]) -> RemoteProcess:
        return self.start_command(f"./{program}", args, env)

    def start_command(
        self, command: str, args: Sequence[str], env: Mapping[str, str]
    ) -> RemoteProcess:
        # `env` would take a program whose name holds `=` for one more variable.
        detour = ["sh", "-c", 'exec "$0" "$@"'] if "=" in command else []
        variables = [f"{name}={value}" for name, value in env.items()]
        words = ["--", *variables, *detour, command, *args]
        return RemoteProcess(self._session, self._folder, words)

    def forward(self, port: int) -> int:
        with self._forwards_lock:
            if port not in self._forwards:
                self._forwards[port] = self._session.forward(port)
            return self._forwards[port].port

    def close(self) -> None:
        with self._forwards_lock:
            while self._forwards:
                self._forwards.popitem()[1].guard.fire()
        self._session.ask("discard", self._folder)


def _mode_of(listing: bytes) -> int:
    """From text such as "-rwxr-x---". A device with no ls gives none."""
    bits = "".join("1" if letter in b"rwxst" else "0" for letter in listing[1:10])
    return int(bits, 2) if len(bits) == 9 else 0o644
