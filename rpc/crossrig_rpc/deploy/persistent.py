"""What `crossrig deploy` makes: an agent, and a way to it, that outlast this process."""

import contextlib
import hashlib
import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from crossrig_devices.cache import state_dir
from crossrig_devices.errors import DeviceUnavailable, Error
from crossrig_devices.targets import Target
from crossrig_devices.transports import open_link
from crossrig_devices.transports.remote.link import run_tool
from crossrig_devices.transports.remote.session import RemoteSession
from crossrig_rpc.client import Endpoint
from crossrig_rpc.credentials import ClientTls
from crossrig_rpc.deploy import joining
from crossrig_rpc.v1 import agent_pb2 as pb

SCHEMA = 1
_WAIT_SECONDS = 900.0
"""For another deploy to the same device, which may have an image to build."""


@dataclass(frozen=True)
class DeployOptions:
    target: Target | None = None
    flags: Sequence[str] = ()
    """For the agent."""
    port: int = 0
    """For this end of the tunnel; 0 for any."""
    address: str = ""
    """Where the agent is reached with no tunnel, if it listens on the network."""
    agent_tls: Mapping[str, str] = field(default_factory=dict, repr=False)
    client_tls: ClientTls | None = None
    keeps_flags: bool = False
    """Whether the agent also gets the flags that the user gave to the earlier deploy."""
    force: bool = False
    """Whether to replace an agent that is in use, is newer, or has TLS that this deploy lacks."""


@dataclass(frozen=True)
class Deployed:
    address: str
    token_file: Path
    description: pb.Description
    started: bool
    """False if the agent was running already."""
    notes: Sequence[str]


class _DeployRecord:
    """What this host remembers of a deployment: its token, and how to remove its tunnel."""

    def __init__(self, via: str) -> None:
        stem = state_dir("deployments") / hashlib.sha256(via.encode()).hexdigest()[:16]
        self.token_file = stem.with_suffix(".token")
        self._lock = FileLock(stem.with_suffix(".lock"))
        self._file = stem.with_suffix(".json")
        self._via = via

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        other = f"another `crossrig deploy` to {self._via}"
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            print(f"Waiting for {other}.", file=sys.stderr, flush=True)
            try:
                self._lock.acquire(timeout=_WAIT_SECONDS)
            except Timeout:
                raise DeviceUnavailable(
                    f"{other} has not ended in {_WAIT_SECONDS:.0f} s. "
                    "If it is suspended, resume it or kill it."
                ) from None
        try:
            yield
        finally:
            self._lock.release()

    def port(self) -> int:
        return int(self._read().get("port", 0))

    def save_tunnel(self, port: int, undo: Sequence[str]) -> None:
        record = {"schema": SCHEMA, "via": self._via, "port": port, "undo": list(undo)}
        self._file.write_text(json.dumps(record))

    def save_token(self, token: str) -> None:
        partial = self.token_file.with_suffix(".partial")
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(token + "\n")
        partial.replace(self.token_file)

    def remove_tunnel(self) -> None:
        if undo := self._read().get("undo"):
            with contextlib.suppress(OSError):  # ssh or adb may be gone, and the tunnel with it.
                run_tool(undo)
        self._file.unlink(missing_ok=True)

    def _read(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if (record := json.loads(self._file.read_bytes())).get("schema") == SCHEMA:
                return dict(record)
        return {}


def deploy(
    via: str, options: DeployOptions, announce: Callable[[Deployed], object] = lambda _: None
) -> Deployed:
    """Changes nothing that is already as asked.

    If it fails or is killed before `announce` has returned, what it started ends. So no agent
    stays that the user was not told of.
    """
    link = open_link(via)
    record = _DeployRecord(via)
    with record.locked(), RemoteSession(link) as session, _no_stale_tunnel(session, record):
        agent = joining.join(
            session,
            options.target,
            options.flags,
            options.agent_tls,
            replace=True,
            keeps_flags=options.keeps_flags,
            force=options.force,
        )
        with _route(session, agent, options, record) as (address, description):
            record.save_token(agent.token)
            deployed = Deployed(address, record.token_file, description, agent.started, agent.notes)
            with contextlib.nullcontext() if agent.pinned else _pinning(session):
                announce(deployed)
    return deployed


def undo(via: str) -> None:
    """The tunnel goes even if the device cannot be reached."""
    link = open_link(via)
    record = _DeployRecord(via)
    with record.locked():
        record.remove_tunnel()
        with RemoteSession(link) as session:
            session.ask("uninstall")
        record.token_file.unlink(missing_ok=True)


@contextlib.contextmanager
def _no_stale_tunnel(session: RemoteSession, record: _DeployRecord) -> Iterator[None]:
    """A deploy that fails may have stopped the agent that an earlier tunnel led to."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(Error):
            if not session.exists(str(session.home / "agent/pinned")):
                record.remove_tunnel()
        raise


@contextlib.contextmanager
def _pinning(session: RemoteSession) -> Iterator[None]:
    """The agent stays only if the block succeeds."""
    session.ask("add", "./unconfirmed", "600", "0", "", source=io.BytesIO())
    try:
        joining.control(session, "pin")
        yield
        session.confirm()
    except BaseException:
        with contextlib.suppress(Error):
            joining.control(session, "unpin")
        raise


@contextlib.contextmanager
def _route(
    session: RemoteSession, agent: joining.Joined, options: DeployOptions, record: _DeployRecord
) -> Iterator[tuple[str, pb.Description]]:
    """An address at which the agent answers. A new tunnel is kept only if the block succeeds."""
    via = session.link.via

    def endpoint(address: str) -> Endpoint:
        return Endpoint(address, agent.token, options.client_tls)

    if options.address:
        yield options.address, joining.describe(via, endpoint(options.address))
        record.remove_tunnel()
        return
    port = record.port()
    address = f"127.0.0.1:{port}"
    if port and options.port in (0, port) and (known := _answer(via, endpoint(address))):
        yield address, known
        return
    record.remove_tunnel()
    if options.port:
        forward = session.link.forward(agent.port, options.port)
    else:
        forward = session.forward(agent.port, preferred=port)
    try:
        address = f"127.0.0.1:{forward.port}"
        description = joining.check_tunnel(via, endpoint(address))
        record.save_tunnel(forward.port, forward.undo)
        yield address, description
        forward.guard.disarm()
    finally:
        forward.guard.fire()


def _answer(via: str, endpoint: Endpoint) -> pb.Description | None:
    try:
        return joining.describe(via, endpoint, timeout=10)
    except DeviceUnavailable:
        return None
