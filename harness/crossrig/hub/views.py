"""Turns devices and their history into what the templates show."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from crossrig.core.text import counted, listed
from crossrig.hub.devices import HubDevice
from crossrig.hub.printing import duration
from crossrig.hub.queries import BARS, Suspicion, Usage
from crossrig.lab.device_status import state_details
from crossrig.reports.pages import html_templates
from crossrig_devices.targets import find_target
from crossrig_rpc.v1 import agent_pb2 as pb

SPANS = {"15m": 900, "1h": 3600, "24h": 86400, "7d": 7 * 86400}
SPAN_WORDS = {"15m": "15 minutes", "1h": "hour", "24h": "24 hours", "7d": "7 days"}

_HEIGHT = 20
_SHOWN_OUTAGES = 100
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\r+(?=\n)|(?<=\n)\r+")


class Band(NamedTuple):
    """An outage on a timeline, in bars."""

    kind: str
    x: float
    width: float


@dataclass
class DeviceView:
    device: HubDevice
    usage: Usage
    suspicion: Suspicion | None
    start: float
    now: float
    """`usage` is of the time from `start` to this."""

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def url(self) -> str:
        return device_url(self.name)

    @property
    def found(self) -> pb.Description:
        return self.device.description

    @property
    def target(self) -> str:
        target = self.found.target or self.device.entry.target
        return "@".join(filter(None, (target, self.found.cpu)))

    @property
    def details(self) -> list[str]:
        """What the word for its state leaves out."""
        found = self.found
        drained = bool(found.drain_reason)
        return state_details(self.device.state, found.slots, len(found.holders), drained)

    @property
    def drained(self) -> bool:
        return bool(self.found.drain_reason) or self.found.state == self.found.DRAINING

    @property
    def tags(self) -> list[str]:
        """All that a selector can name: its own, its target's and its CPU's."""
        found, target = self.found, find_target(self.target.partition("@")[0])
        tags = [*self.device.entry.tags, *(target.tags if target else ()), *found.features]
        tags += [f"vector-{found.vector_bits}"] if found.vector_bits else []
        return tags if found.unprobed else [*tags, "emulated" if found.emulated else "native"]

    @property
    def holders(self) -> list[pb.Claim]:
        return list(self.found.holders) if self.device.link else []

    @property
    def queue(self) -> list[pb.Claim]:
        return list(self.found.queue) if self.device.link else []

    @property
    def waiting(self) -> int:
        return self.found.waiting if self.device.link else 0

    @property
    def reason(self) -> str:
        if self.device.link:
            reasons = dict.fromkeys([self.found.state_reason, self.found.drain_reason])
            return "; ".join(filter(None, reasons))
        return f"last heard {duration(time.time() - self.device.seen)} ago"

    @property
    def warnings(self) -> list[str]:
        return list(self.found.warnings) if self.device.link else []

    @property
    def groups(self) -> set[str]:
        """The overview's filters that it passes."""
        state = self.device.state
        unwell = state not in ("free", "leased") or self.suspicion or self.warnings
        return {"", state, *(["attention"] if unwell else []), *(["queued"] * bool(self.waiting))}

    def matches(self, search: str) -> bool:
        words = [self.name, self.target, self.device.entry.pool or "", self.found.version]
        words += [self.device.state, *self.details, *self.tags]
        words += [claim.holder for claim in (*self.holders, *self.queue)]
        text = " ".join(words).lower()
        return all(word in text for word in search.lower().split())

    def so_far(self, claim: pb.Claim) -> float:
        return claim.seconds + time.time() - self.device.described

    @property
    def since(self) -> float:
        """The span's start, or when the device joined the lab, if that is later."""
        # An agent may tell of leases from before it joined.
        return max(self.start, min(self.device.joined, self.usage.first_lease))

    @property
    def use(self) -> float:
        """The share of the time since then that it was held."""
        known = (self.now - self.since) * max(self.found.slots, 1)
        return min(sum(self.usage.bars) / known, 1) if known > 0 else 0

    @property
    def bars(self) -> str:
        """An SVG path. The shortest lease still shows."""
        full = (self.now - self.start) / BARS * max(self.found.slots, 1)
        return "".join(
            f"M{x}.1 {_HEIGHT}v-{max(round(min(seconds / full, 1) * _HEIGHT), 2)}h.8V{_HEIGHT}z"
            for x, seconds in enumerate(self.usage.bars)
            if seconds > 0
        )

    @property
    def bands(self) -> list[Band]:
        def position(moment: float) -> float:
            return min(max(moment - self.start, 0) / (self.now - self.start), 1) * BARS

        bands = set()
        for outage in self.usage.outages:
            x = min(position(outage["started"]), BARS - 0.5)
            width = max(position(outage["ended"] or self.now) - x, 0.5)
            bands.add(Band(outage["kind"], round(x, 1), round(width, 1)))
        return sorted(bands, key=lambda band: (-band.width, band))[:_SHOWN_OUTAGES]

    @property
    def console(self) -> str:
        text = self.device.console.decode(errors="replace")
        return _TERMINAL_CODE.sub("", text).replace("\r", "\n")


def device_url(name: str) -> str:
    return f"/devices/{quote(name, safe='')}"


def test_url(project: str, name: str) -> str:
    return "/tests/history?" + urlencode({"project": project, "name": name})


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _moment(seconds: float) -> Markup:
    """The page's script rewrites it in the reader's time zone."""
    moment = datetime.fromtimestamp(int(seconds), UTC)
    return Markup('<time datetime="{}">{} UTC</time>').format(
        moment.isoformat(), f"{moment:%Y-%m-%d %H:%M:%S}"
    )


def templates() -> jinja2.Environment:
    environment = html_templates("crossrig.hub")
    environment.filters |= {
        "counted": counted,
        "device_url": device_url,
        "duration": duration,
        "listed": listed,
        "moment": _moment,
        "number": "{:,.0f}".format,
        "percent": percent,
    }
    environment.globals |= {"BARS": BARS, "HEIGHT": _HEIGHT, "SPAN_WORDS": SPAN_WORDS}
    environment.globals["test_url"] = test_url
    return environment
