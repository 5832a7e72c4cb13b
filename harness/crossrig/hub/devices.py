"""The lab as the hub knows it: each device, and the link that its agent dialled.

All of it runs on the event loop. The hub decides nothing about leases: it shows what agents say,
and passes operators' actions on to them. A device whose agent stops, or whose link drops, stays
listed until an operator retires it, so that runs miss it. After the hub's own restart, agents get a
few seconds to dial again before they count as missing.
agent/hub_link.py is the other end of a link.
"""

import asyncio
import base64
import contextlib
import itertools
import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError
from tornado.iostream import IOStream, StreamBufferFullError, StreamClosedError

from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig.core.text import suggestion
from crossrig.hub.storage import Storage
from crossrig.lab.device_status import state_of
from crossrig_rpc import hub
from crossrig_rpc.access import User
from crossrig_rpc.agent import console_tail
from crossrig_rpc.hub.client import entry_of
from crossrig_rpc.notify import Notifier, service_state
from crossrig_rpc.registry.entries import RegistryEntry
from crossrig_rpc.v1 import agent_pb2 as pb

MAX_DEVICES = 10_000
RETURN_SECONDS = 10.0
"""How long agents have to dial again after the hub starts."""

_ANSWER_SECONDS = 10.0
_CLOCK_SECONDS = 2.0
_CLOCK_STEP_SECONDS = 60.0
_BAD_MESSAGE = (ValueError, LookupError, TypeError, RecursionError, DecodeError, InputError)
_log = logging.getLogger(__package__)


class NotFound(InputError):
    """There is no such device, run or report."""


class LinkToAgent:
    def __init__(self, stream: IOStream, still_admitted: Callable[[], bool]) -> None:
        self.still_admitted = still_admitted
        self.may_operate = False
        self.shift = 0.0
        """Add it to the agent's times. A board may have no clock."""
        self.answers: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._stream = stream
        stream.max_write_buffer_size = hub.MAX_LINE_BYTES
        stream.set_nodelay(True)

    def send(self, kind: str, **fields: object) -> None:
        try:
            self._stream.write(json.dumps({"type": kind, **fields}).encode() + b"\n")
        except (StreamClosedError, StreamBufferFullError):
            self.close()

    async def receive(self) -> dict[str, Any]:
        async with asyncio.timeout(hub.SILENCE_SECONDS):
            line = await self._stream.read_until(b"\n", hub.MAX_LINE_BYTES)
        message: dict[str, Any] = json.loads(line)
        return message

    def set_clock(self, agents_time: float, tolerance: float) -> None:
        """A small difference is the message's own delay."""
        if abs((shift := time.time() - agents_time) - self.shift) > tolerance:
            self.shift = shift

    def refuse(self, why: str) -> None:
        self.send("refused", error=why)
        self.close()

    def close(self) -> None:
        self._stream.close()


@dataclass(eq=False)
class HubDevice:
    entry: RegistryEntry
    description: pb.Description
    joined: float
    seen: float
    absence: str = ""
    """Either "missing" or "stopped", while its agent is known to be away."""
    link: LinkToAgent | None = None
    described: float = field(default_factory=time.time)
    console: bytes = b""
    console_end: int = 0
    """Where `console` ends, in bytes since the agent started."""
    console_saved: bool = True
    last_event: int = 0
    """The sequence of the latest event from its agent."""

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def state(self) -> str:
        if not self.link:
            return self.absence or "reconnecting"
        return state_of(self.description)

    @property
    def given_up(self) -> bool:
        """It has been away for longer than an agent takes to dial again."""
        return bool(self.absence) and time.time() - self.seen > hub.PING_SECONDS

    @property
    def console_is_cut(self) -> bool:
        return len(self.console) >= hub.CONSOLE_BYTES or self.console_end > len(self.console)

    def last_console_lines(self) -> str:
        return "\n".join(console_tail.last_lines(None, self.console)[-console_tail.LINES :])

    def describe(self, description: pb.Description) -> None:
        if description.agent_id != self.description.agent_id:
            raise ValueError("its agent's id changed")
        self.description, self.described = description, time.time()

    def print(self, offset: int, data: bytes) -> None:
        """An agent sends the end of its log again on each new link."""
        gap = b"\n[some output is lost here]\n" if offset > self.console_end > 0 else b""
        if new := data[max(self.console_end - offset, 0) :]:
            self.console = (self.console + gap + new)[-hub.CONSOLE_BYTES :]
            self.console_end, self.console_saved = offset + len(data), False


class Devices:
    def __init__(
        self, storage: Storage, notifier: Notifier, on_replaced: Callable[[str], object]
    ) -> None:
        """`on_replaced` is given the name of a device whose agent is no longer the one for it."""
        self._storage, self._history = storage, storage.history
        self._notifier, self._on_replaced = notifier, on_replaced
        self._started = time.monotonic()
        self._questions = itertools.count(1)
        self._closed = False
        self.by_name: dict[str, HubDevice] = {}
        for row in self._history.devices():
            self.by_name[row["name"]] = device = HubDevice(
                entry_of(json.loads(row["entry"])),
                pb.Description.FromString(row["description"]),
                row["joined"],
                row["away_since"] or row["seen"],
                absence=row["absence"] or "",
                console=row["console"] or b"",
                console_end=row["console_end"],
            )
            notifier.remember(device.name, device.absence or service_state(device.description))

    def find(self, name: str) -> HubDevice:
        if name not in self.by_name:
            raise NotFound(f"there is no device {name[:100]!r}.{suggestion(name, self.by_name)}")
        return self.by_name[name]

    async def link_of(self, name: str) -> LinkToAgent:
        """It waits for an agent that may be dialling again just now."""
        while not (link := (device := self.find(name)).link):
            if device.given_up:
                since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(device.seen))
                raise DeviceUnavailable(
                    f"{name} is {device.absence}: its agent was last heard at {since}. "
                    f"Start it again, or run `crossrig devices retire {name}`."
                )
            await asyncio.sleep(0.05)
        return link

    async def operate(
        self, name: str, action: str, user: User, reason: str, lease: int, agent_id: str = ""
    ) -> None:
        """`agent_id` is of the agent that gave out the number `lease`, if that is known."""
        if action == "retire":
            await self._retire_missing(self.find(name), user)
            return
        if action not in hub.ACTIONS:
            raise InputError(f"the actions are {', '.join(hub.ACTIONS)} and retire")
        link, number = await self.link_of(name), next(self._questions)
        if agent_id and agent_id != self.find(name).description.agent_id:
            raise InputError(
                f"nothing was revoked: the agent of {name} has restarted since that page was "
                f"loaded, so its lease #{lease} is over. Load the page again."
            )
        reason = reason[:200].encode(errors="backslashreplace").decode()
        link.answers[number] = asyncio.get_running_loop().create_future()
        link.send("operate", id=number, action=action, user=user.name, reason=reason, lease=lease)
        try:
            answer = await asyncio.wait_for(link.answers[number], _ANSWER_SECONDS)
        except TimeoutError:
            raise DeviceUnavailable(f"{name} did not answer. It may still {action}.") from None
        finally:
            del link.answers[number]
        if "error" in answer:
            raise InputError(f"cannot {action} {name}: {str(answer['error'])[:500]}")
        _log.info("%s: %s by %s", name, action, user.name)

    async def serve(self, name: str, link: LinkToAgent) -> None:
        """Returns when the link is over."""
        reason = "its link closed"
        try:
            if device := await self._greet(name, link, await link.receive()):
                while (message := await link.receive()) and device.link is link:
                    await self._handle(device, link, message)
        except StreamClosedError:
            pass
        except TimeoutError:
            reason = f"its agent was silent for {hub.SILENCE_SECONDS:g} s"
        except _BAD_MESSAGE as error:
            reason = f"its agent sent what the hub cannot read: {error!r:.200}"
            link.refuse(reason)
        finally:
            link.close()
            if (device := self.by_name.get(name)) and device.link is link and not self._closed:
                self._lose(device, reason)

    async def tend(self) -> None:
        """Pings the agents, notices those that have not come back, and saves the consoles."""
        while True:
            await asyncio.sleep(hub.PING_SECONDS)
            late = time.monotonic() - self._started >= RETURN_SECONDS
            for device in self.by_name.values():
                if device.link and not device.link.still_admitted():
                    device.link.refuse("its token is no longer the right one")
                    self._on_replaced(device.name)
                elif device.link:
                    device.link.send("ping")
                elif late and not device.absence:
                    self._lose(device, "its agent did not come back after the hub started")
            await self._save(*self.by_name.values())

    async def close(self) -> None:
        self._closed = True
        await self._save(*self.by_name.values())
        for device in self.by_name.values():
            if device.link:
                device.link.close()

    async def _greet(self, name: str, link: LinkToAgent, hello: dict[str, Any]) -> HubDevice | None:
        entry, found, now = entry_of(hello["entry"]), _description(hello), time.time()
        if entry.name != name or not 0 < len(found.agent_id) <= 64:
            raise ValueError("it gave two names, or no id")
        link.may_operate = bool(hello["may_operate"])
        link.set_clock(hello["now"], _CLOCK_SECONDS)
        device = self.by_name.get(name) or HubDevice(entry, found, now, now)
        same = device.description.agent_id == found.agent_id
        if device.link and not same and not hello["takes_over"]:
            link.refuse(f"a newer agent has taken the name {name}")
            return None
        if name not in self.by_name and (why := self._cannot_add(name)):
            link.refuse(why)
            return None
        if device.link:
            device.link.refuse(f"a newer agent has taken the name {name}")
        if not same:
            self._on_replaced(name)
            device.console += b"\n[a new agent started]\n" if device.console else b""
            device.console_end, device.console_saved = 0, False
        seen, self.by_name[name] = device.seen, device
        device.entry, device.description, device.described = entry, found, now
        device.link, device.absence, device.seen = link, "", now
        self._report_state(device)
        _log.info("%s: linked", name)
        last = await self._storage.write(self._history.linked, entry, found, seen, now)
        device.last_event = last or 0
        link.send("welcome", events=device.last_event)
        return device

    def _cannot_add(self, name: str) -> str:
        if len(self.by_name) >= MAX_DEVICES:
            return f"it has {MAX_DEVICES:,} devices already. Retire those that are missing."
        twin = next((other for other in self.by_name if other.lower() == name.lower()), None)
        return f"it has a device {twin}, which differs only in letter case" if twin else ""

    async def _handle(self, device: HubDevice, link: LinkToAgent, message: dict[str, Any]) -> None:
        kind, device.seen = message["type"], time.time()
        if "device" in message:
            device.describe(_description(message))
        if kind == "events":
            batch = pb.EventBatch.FromString(base64.b64decode(message["batch"]))
            device.describe(batch.device)
            link.set_clock(message["now"], _CLOCK_STEP_SECONDS)
            for event in batch.events:
                # A short quarantine may be over by the time that its batch is sent.
                if event.kind == "quarantined" and event.sequence > device.last_event:
                    self._notifier.report(device.name, "quarantined", event.reason)
                device.last_event = max(device.last_event, event.sequence)
            self._report_state(device)
            add = self._history.add_events
            await self._storage.write(add, device.name, batch, link.shift, device.seen)
        elif kind == "console":
            if not 0 <= (offset := message["offset"]) < 1 << 62:
                raise ValueError("its console's offset is out of range")
            device.print(offset, base64.b64decode(message["data"]))
        elif kind == "answer":
            with contextlib.suppress(KeyError, asyncio.InvalidStateError):  # It came too late.
                link.answers[message["id"]].set_result(message)
        elif kind in ("stopping", "retire"):  # The second is the first agents' word for it.
            _log.info("%s: stopped", device.name)
            saved = self._save(device)
            device.link, device.absence = None, "stopped"
            self._notifier.report(device.name, "stopped")
            lines = device.last_console_lines()
            stored = self._storage.write(self._history.stopped, device.name, device.seen, lines)
            await asyncio.gather(saved, stored)
            link.close()

    def _report_state(self, device: HubDevice) -> None:
        found = device.description
        self._notifier.report(device.name, service_state(found), found.state_reason[:500])

    def _lose(self, device: HubDevice, reason: str) -> None:
        _log.warning("%s: missing: %s", device.name, reason)
        if reason == "its link closed":
            device.seen = time.time()
        device.link, device.absence = None, "missing"
        self._notifier.report(device.name, "missing", reason)
        self._save(device)
        lines = device.last_console_lines()
        self._storage.write(self._history.lost, device.name, device.seen, reason, lines)

    async def _retire_missing(self, device: HubDevice, user: User) -> None:
        if device.link:
            raise InputError(f"{device.name} is not missing. Stop its agent first.")
        _log.info("%s: retired by %s", device.name, user.name)
        self._notifier.report(device.name, "retired", f"by {user.name}")
        self._on_replaced(device.name)
        del self.by_name[device.name]
        await self._storage.write(self._history.retired, device.name, time.time())

    def _save(self, *devices: HubDevice) -> "asyncio.Future[None]":
        states = [(each.name, each.description, each.seen) for each in devices if each.link]
        consoles = [(d.console, d.console_end, d.name) for d in devices if not d.console_saved]
        for device in devices:
            device.console_saved = True
        return self._storage.write(self._history.save, states, consoles)


def _description(message: dict[str, Any]) -> pb.Description:
    return pb.Description.FromString(base64.b64decode(message["device"]))
