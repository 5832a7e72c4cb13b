"""Tells a command or a webhook when a device's state changes. Agents and the hub both use it.

One thread delivers the changes in order, so a slow receiver never holds up a lease.
"""

import http.client
import json
import os
import queue
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable
from typing import Any

from crossrig_devices import host_programs
from crossrig_rpc.v1 import agent_pb2 as pb

_MAX_WAITING = 1000
_DELIVERY_SECONDS = 30.0
_RETRY_PAUSES = (1.0, 5.0)
_FAREWELL_SECONDS = 10.0

Change = dict[str, Any]


def service_state(found: pb.Description) -> str:
    """The state that is notified. Leases come and go without changing it."""
    if found.state == found.QUARANTINED:
        return "quarantined"
    return "drained" if found.state == found.DRAINING else "ready"


class Notifier:
    def __init__(
        self, command: str | None, url: str | None, on_failure: Callable[[str], object]
    ) -> None:
        self._command, self._url, self._on_failure = command, url, on_failure
        self._lock = threading.Lock()
        self._states: dict[str, str] = {}
        self._changes: queue.Queue[Change | None] = queue.Queue()
        self._thread = threading.Thread(target=self._deliver_all, name="notify", daemon=True)
        if command or url:
            self._thread.start()

    def remember(self, device: str, state: str) -> None:
        """Sets a device's state without telling anybody."""
        with self._lock:
            self._states[device] = state

    def report(self, device: str, state: str, reason: str = "") -> None:
        """Does not block. It does nothing if the device is in that state already."""
        with self._lock:
            previous, self._states[device] = self._states.get(device), state
            if previous == state or not self._thread.is_alive():
                return
            if self._changes.qsize() >= _MAX_WAITING:
                self._on_failure(f"{_MAX_WAITING:,} changes are waiting, so one was dropped")
                return
            self._changes.put(
                {
                    "schema": 1,
                    "time": time.time(),
                    "device": device,
                    "state": state,
                    "previous": previous,
                    "reason": reason,
                    "text": f"{device} is {state}" + (f": {reason}" if reason else ""),
                }
            )

    def close(self) -> None:
        """Gives the changes that are waiting a little time to go out."""
        if self._thread.is_alive():
            self._changes.put(None)
            self._thread.join(_FAREWELL_SECONDS)

    def _deliver_all(self) -> None:
        while change := self._changes.get():
            if self._command:
                self._run(self._command, change)
            if self._url:
                self._post(self._url, change)

    def _run(self, command: str, change: Change) -> None:
        variables = {
            f"CROSSRIG_{key.upper()}": (change[key] or "").replace("\0", "")
            for key in ("device", "state", "previous", "reason")
        }
        try:
            done = host_programs.run_for_text(
                ["sh", "-c", command],
                input=json.dumps(change).encode() + b"\n",
                env=os.environ | variables,
                timeout=_DELIVERY_SECONDS,
                guarded=True,
            )
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            self._on_failure(f"--notify-command failed: {type(error).__name__}")
            return
        if done.returncode:
            said = done.stderr.strip()[-300:] or f"exit status {done.returncode}"
            self._on_failure(f"--notify-command failed: {said}")

    def _post(self, url: str, change: Change) -> None:
        """A webhook's URL is often its secret, so no message quotes it."""
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(change).encode(), headers)
        for pause in (0, *_RETRY_PAUSES):
            time.sleep(pause)
            try:
                urllib.request.urlopen(request, timeout=_DELIVERY_SECONDS).close()
                return
            except (OSError, http.client.HTTPException) as error:
                problem = str(error)
        self._on_failure(f"--notify-url failed: {problem}")
