"""The agent's link to its hub, for `--connect`.

The agent dials out, and keeps dialling. On the link it says what it is, and then sends its events
and its console from wherever the hub's history ends. The hub can ask for two things: a tunnel,
which the agent joins to its own gRPC port, and an operator's action. So the hub holds no token of
the agent's, and can neither lease the device nor run anything on it.

Each message is a line of JSON with a `type`. Both ends ignore types that they do not know.
"""

import base64
import contextlib
import dataclasses
import json
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from crossrig_devices.errors import DeviceUnavailable, Error, InputError
from crossrig_rpc import hub
from crossrig_rpc.access import Role, User
from crossrig_rpc.agent.service import Service
from crossrig_rpc.hub.client import HubClient, HubRefused, device_path
from crossrig_rpc.hub.splice import splice
from crossrig_rpc.hub.url import HubUrl
from crossrig_rpc.registry.entries import RegistryEntry
from crossrig_rpc.v1 import agent_pb2 as pb

_GATHER_SECONDS = 0.5
"""A busy agent sends its news this often, so that the hub writes few transactions."""
_FEW_EVENTS = 250
_LONGEST_RETRY_SECONDS = 2.0
_FAREWELL_SECONDS = 5.0
_TUNNELS_OPENING = 256


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


class _Session:
    """One connection. To the service it is a call, which lasts as long as the connection."""

    peer = "the hub"
    user = User("", Role.VIEW)

    def __init__(self, stream: socket.socket) -> None:
        # Several threads use it, which a TLS socket does not allow.
        self._socket, inner = socket.socketpair()
        splice(stream, inner)
        self._socket.settimeout(hub.SILENCE_SECONDS)
        self._sending = threading.Lock()
        self._call = Future[None]()
        """It is only ever cancelled, which runs each of its callbacks once."""
        self.over = threading.Event()

    def send(self, kind: str, **fields: object) -> None:
        try:
            with self._sending:
                self._socket.sendall(json.dumps({"type": kind, **fields}).encode() + b"\n")
        except OSError:
            self.cancel()

    def messages(self) -> Iterator[dict[str, Any]]:
        with self._socket.makefile("rb") as lines:
            while line := lines.readline(hub.MAX_LINE_BYTES):
                yield json.loads(line)

    def close(self) -> None:
        self.cancel()
        with self._sending:
            self._socket.close()

    def on_cancel(self, callback: Callable[[], object]) -> None:
        self._call.add_done_callback(lambda _: callback())

    def cancel(self) -> None:
        self.over.set()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._call.cancel()


@dataclasses.dataclass
class _Operation:
    """A call on behalf of somebody whom the hub has signed in."""

    user: User
    peer: str = "the hub"

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """It cannot be cancelled."""

    def cancel(self) -> None:
        """It cannot be cancelled."""


class HubLink:
    def __init__(
        self,
        url: HubUrl,
        entry: RegistryEntry,
        service: Service,
        own_address: tuple[str, int],
        *,
        may_operate: bool,
    ) -> None:
        """Raises only if the hub refuses. One that is down is tried again until it is back."""
        self._url, self._entry, self._service = url, entry, service
        self._hub = HubClient(url.read_files())
        self._own_address, self._may_operate = own_address, may_operate
        self._stopping, self._tried = threading.Event(), threading.Event()
        self._opening = threading.BoundedSemaphore(_TUNNELS_OPENING)
        self._session: _Session | None = None
        self._position = pb.EventsRequest()
        self._claimed = False
        self._last_report = ""
        self._refusal: HubRefused | None = None
        threading.Thread(target=self._keep_dialling, name="hub link", daemon=True).start()
        self._tried.wait(hub.SILENCE_SECONDS)
        if self._refusal:
            self._stopping.set()
            raise self._refusal

    def close(self) -> None:
        """Sends the last events. The device stays in the lab, since only an operator retires it."""
        self._stopping.set()
        if (session := self._session) and not session.over.is_set():
            request = pb.EventsRequest(agent_id=self._position.agent_id, after=self._position.after)
            self._send_events(session, request)
            session.send("stopping")
            session.over.wait(_FAREWELL_SECONDS)

    def _keep_dialling(self) -> None:
        delay = 0.1
        while not self._stopping.is_set():
            started = time.monotonic()
            try:
                self._hub = HubClient(self._url.read_files())  # The token may have been replaced.
                session = _Session(self._hub.upgrade(device_path(self._entry.name, "link")))
                with contextlib.closing(session):
                    self._serve(session)
                problem = "the hub closed the link"
            except (Error, OSError, ValueError, LookupError, TypeError, RecursionError) as error:
                problem = str(error)
                if isinstance(error, HubRefused) and not self._tried.is_set():
                    self._refusal = error
            if not (self._stopping.is_set() or self._refusal):
                self._report("hub_lost", error=problem)
            self._tried.set()
            lasted = time.monotonic() - started > _LONGEST_RETRY_SECONDS
            delay = 0.2 if lasted else min(2 * delay, _LONGEST_RETRY_SECONDS)
            self._stopping.wait(delay * random.uniform(0.5, 1))

    def _serve(self, session: _Session) -> None:
        found = self._service.description()
        session.send(
            "hello",
            entry=dataclasses.asdict(self._entry),
            device=_text(found.SerializeToString()),
            # A new agent takes its name over. One that lost it waits until the name is free.
            takes_over=not self._claimed,
            may_operate=self._may_operate,
            now=time.time(),
        )
        for message in session.messages():
            kind = message["type"]
            if kind == "welcome":
                self._position = pb.EventsRequest(agent_id=found.agent_id, after=message["events"])
                self._claimed, self._session = True, session
                self._report("hub_connected")
                self._tried.set()
                request = pb.EventsRequest(follow=True)
                request.MergeFrom(self._position)
                _start(self._send_events, session, request)
                _start(self._send_pings, session)
                if found.has_console:
                    _start(self._send_console, session)
            elif kind == "refused":
                raise HubRefused(f"the hub at {self._hub.url} refused us: {message['error']}")
            elif kind == "tunnel" and self._opening.acquire(blocking=False):
                _start(self._open_tunnel, str(message["key"]))
            elif kind == "operate":
                _start(self._operate, session, message)

    def _send_events(self, session: _Session, request: pb.EventsRequest) -> None:
        """The hub skips those that it has, so two threads may send the same ones."""
        for batch in self._service.read_events(request, session):
            # With our clock, the hub can correct the times from a board that has none.
            session.send("events", batch=_text(batch.SerializeToString()), now=time.time())
            if batch.events and not session.over.is_set():
                self._position.after = batch.events[-1].sequence
            behind = len(batch.events) > _FEW_EVENTS
            if request.follow and session.over.wait(0 if behind else _GATHER_SECONDS):
                return

    def _send_pings(self, session: _Session) -> None:
        while not session.over.wait(hub.PING_SECONDS):
            session.send("ping", device=_text(self._service.description().SerializeToString()))

    def _send_console(self, session: _Session) -> None:
        request = pb.ConsoleRequest(offset=-hub.CONSOLE_BYTES, follow=True)
        for chunk in self._service.read_console(request, session):
            session.send("console", offset=chunk.offset, data=_text(chunk.data))
            if session.over.wait(_GATHER_SECONDS):
                return

    def _open_tunnel(self, key: str) -> None:
        try:
            with contextlib.ExitStack() as undo:
                local = undo.enter_context(socket.create_connection(self._own_address, 10))
                splice(local, self._hub.upgrade(device_path(self._entry.name, f"tunnels/{key}")))
                undo.pop_all()
        except (DeviceUnavailable, OSError) as error:
            self._service.journal.record("tunnel_failed", error=str(error))
        finally:
            self._opening.release()

    def _operate(self, session: _Session, message: dict[str, Any]) -> None:
        try:
            if not self._may_operate:
                raise InputError("its agent runs with --hub-role view")
            if message["action"] not in hub.ACTIONS:
                raise InputError(f"its agent has no action {message['action']!r}. Upgrade it.")
            request = pb.OperateRequest(
                action=message["action"].upper(),
                operator="on the hub",
                reason=message["reason"],
                serial=message["lease"],
            )
            found = self._service.operate(request, _Operation(User(message["user"], Role.OPERATE)))
            session.send("answer", id=message["id"], device=_text(found.SerializeToString()))
        except (Error, OSError) as error:
            session.send("answer", id=message["id"], error=str(error))

    def _report(self, event: str, **fields: str) -> None:
        if event != self._last_report:
            self._last_report = event
            self._service.journal.record(event, hub=str(self._hub.url), **fields)


def _start(work: Callable[..., None], *args: object) -> None:
    threading.Thread(target=work, args=args, name="hub link", daemon=True).start()
