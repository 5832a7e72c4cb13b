"""Turns devices and their history into what the templates show."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from crossrig.core.text import counted, listed, printable
from crossrig.hub.devices import Device
from crossrig.hub.printing import duration
from crossrig.hub.queries import BARS, Suspicion, Usage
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
    device: Device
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
        return "@".join(filter(None, (self.device.entry.target, self.found.cpu)))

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
            return self.found.state_reason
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
        entry = self.device.entry
        words = (self.name, self.target, entry.pool or "", self.device.state, *entry.tags)
        text = " ".join((*words, *(claim.holder for claim in self.holders))).lower()
        return all(word in text for word in search.lower().split())

    def so_far(self, claim: pb.Claim) -> float:
        return claim.seconds + time.time() - self.device.described

    @property
    def use(self) -> float:
        """The share of its time in the lab that it was held."""
        # An agent may tell of leases from before it joined.
        since = max(self.start, min(self.device.joined, self.usage.first_lease))
        known = (self.now - since) * max(self.found.slots, 1)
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


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _moment(seconds: float) -> Markup:
    """The page's script rewrites it in the reader's time zone."""
    moment = datetime.fromtimestamp(int(seconds), UTC)
    return Markup('<time datetime="{}">{} UTC</time>').format(
        moment.isoformat(), f"{moment:%Y-%m-%d %H:%M:%S}"
    )


def _visible(value: Any) -> Any:
    """Every value passes through this, and is then escaped."""
    return value if isinstance(value, Markup) else printable(str(value))


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("crossrig.hub"),
        autoescape=True,
        auto_reload=False,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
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
    return environment
