"""Agents that only speak the link, to fill a hub with a made-up lab and its past."""

import base64
import contextlib
import json
import random
import threading
import time

from crossrig_rpc.hub import PING_SECONDS
from crossrig_rpc.v1 import agent_pb2 as pb


def _text(data):
    return base64.b64encode(data).decode()


class PretendAgent:
    def __init__(self, hub, name, target="aarch64", pool=None, clock=0, **description):
        """`clock` is how far its time is off."""
        self.found = pb.Description(
            **{"target": target, "agent_id": "1", "slots": 1, "state": "READY"} | description
        )
        self._link = hub.client("agents").upgrade(f"devices/{name}/link")
        self._clock, self._lock, self._closed = clock, threading.Lock(), threading.Event()
        self._events, self._serial, self._printed = [], 0, 0
        entry = {"name": name, "address": "", "target": target, "tags": [], "pool": pool}
        self._send("hello", entry=entry | {"tls": True}, takes_over=True, may_operate=True)
        with self._link.makefile() as lines:
            self._sent = next(m["events"] for m in map(json.loads, lines) if m["type"] != "ping")
        threading.Thread(target=self._ping, daemon=True).start()

    def event(self, kind, ago, **fields):
        number, when = self._sent + len(self._events) + 1, time.time() + self._clock - ago
        self._events.append(pb.Event(sequence=number, time=when, kind=kind, **fields))

    def lease(self, holder, ago, seconds=None, failed=False):
        """With no `seconds`, it is still held."""
        self._serial += 1
        self.event("lease_granted", ago, lease=self._serial, holder=holder)
        if seconds is None:
            self.found.holders.add(holder=holder, serial=self._serial, seconds=ago)
            return
        if failed:
            self.event("device_failed", ago - seconds)
        reason = "the link to the device dropped" if failed else "released by its holder"
        self.event("lease_ended", ago - seconds, lease=self._serial, reason=reason)

    def wait(self, holder, seconds):
        self._serial += 1
        self.found.queue.add(holder=holder, serial=self._serial, seconds=seconds)
        self.found.waiting += 1

    def print(self, data):
        self._send("console", offset=self._printed, data=_text(data))
        self._printed += len(data)

    def flush(self):
        for start in range(0, len(self._events) + 1, 500):
            batch = pb.EventBatch(events=self._events[start : start + 500], device=self.found)
            self._send("events", batch=_text(batch.SerializeToString()))
        self._sent += len(self._events)
        self._events = []

    def stop(self):
        """As an agent of the first hub's time does at SIGTERM."""
        self._send("retire")
        while self._link.recv(4096):
            pass

    def close(self):
        self._closed.set()
        self._link.close()

    def _send(self, kind, **fields):
        fields |= {
            "now": time.time() + self._clock,
            "device": _text(self.found.SerializeToString()),
        }
        with self._lock:
            self._link.sendall(json.dumps({"type": kind, **fields}).encode() + b"\n")

    def _ping(self):
        with contextlib.suppress(OSError):
            while not self._closed.wait(PING_SECONDS):
                self._send("ping")


def busy_lab(hub, devices, leases):
    """Pools of ten, with that many leases in all over the last day."""
    rng, agents, each = random.Random(0), [], leases // devices
    for number in range(devices):
        agents.append(agent := PretendAgent(hub, f"board{number}", pool=f"rack{number // 10}"))
        for left in range(each, 0, -1):
            gap = 86_000 / each
            agent.lease(f"ci [job {left}]", left * gap, rng.uniform(0, gap), rng.random() < 0.01)
        if number % 2:
            agent.lease("ci [job 0]", 5)
        agent.flush()
    return agents
