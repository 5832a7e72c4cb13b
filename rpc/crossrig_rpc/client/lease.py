"""A place in one agent's queue, and then the lease.

Two threads serve a lease. One reads the agent's stream of events: queued, granted, ended. The other
sends heartbeats. Whichever first learns that the lease is over records why, and cancels every call
that was made under it, so that no caller hangs on a device that it has lost.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from crossrig_devices.errors import DeviceLost, DeviceUnavailable, Error
from crossrig_rpc.client.connection import CONNECT_SECONDS, Connection
from crossrig_rpc.v1 import agent_pb2 as pb

_BEATS_PER_TIMEOUT = 5
_RELEASE_SECONDS = 90.0

HELD_VARIABLE = "CROSSRIG_HELD"
"""Pairs of a device's name and its lease's secret, which `crossrig hold` gives its command."""


def held_secret(name: str) -> str:
    words = os.environ.get(HELD_VARIABLE, "").split()
    return dict(zip(words[::2], words[1::2], strict=False)).get(name, "")


class Lease:
    """It joins the queue when it is made. `on_change` is called from other threads."""

    def __init__(
        self, connection: Connection, request: pb.AcquireRequest, on_change: Callable[[], object]
    ) -> None:
        self.connection = connection
        self.event: pb.LeaseEvent | None = None
        """The latest event from the agent."""
        self.failure: Error | None = None
        """Why it is over, once it is."""
        self.lost_the_device = False
        """True once a call has lost it. The agent recovers a device only between leases."""
        self._on_change = on_change
        self._lock = threading.Lock()
        self.over = threading.Event()
        self._answered = threading.Event()
        self._calls: set[Any] = set()
        held = pb.AcquireRequest(within=held_secret(connection.name))
        held.MergeFrom(request)
        self._stream = connection.invoke("Acquire", held)
        threading.Thread(target=self._listen, name="crossrig lease", daemon=True).start()
        threading.Thread(
            target=self._send_heartbeats, name="crossrig heartbeat", daemon=True
        ).start()

    @property
    def granted(self) -> bool:
        return not self.failure and self.event is not None and self.event.kind == self.event.GRANTED

    @property
    def secret(self) -> str:
        if self.failure:
            raise DeviceLost(str(self.failure))
        assert self.event
        return self.event.lease

    def require_current_agent(self, deed: str) -> None:
        """The agents that give no version would ignore what they do not know, and say nothing."""
        if self.event and not self.event.device.version:
            raise DeviceUnavailable(
                f"the agent of {self.connection.name} is too old to {deed}. Upgrade it."
            )

    def invoke(self, method: str, request: Any) -> Any:
        """Starts a call that is cancelled if the lease is lost, so that nothing hangs."""
        with self._lock:
            if self.failure:
                raise DeviceLost(str(self.failure))
            call = self.connection.begin(method, request)
            self._calls = {each for each in self._calls if not each.done()} | {call}
        return call

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns gRPC's errors into ours."""
        try:
            yield
        except (grpc.RpcError, grpc.FutureCancelledError) as failure:
            raise self.explain(failure) from None

    def explain(self, failure: Exception) -> Error:
        if isinstance(failure, grpc.RpcError):
            error = self.connection.explain(failure)
        else:
            error = DeviceLost(f"{self.connection.name}: the call was cancelled")
        self.lost_the_device |= isinstance(error, DeviceLost)
        # If the lease has ended, its stream will soon give a more exact reason.
        if isinstance(error, DeviceLost) and self.over.wait(0.25):
            return DeviceLost(str(self.failure))
        return error

    def release(self) -> None:
        """Returns once the device is free for the next holder."""
        if self.event and self.granted and not self.event.shared:
            with contextlib.suppress(Error, grpc.RpcError, grpc.FutureCancelledError):
                call = self.connection.begin("Release", pb.LeaseRef(lease=self.event.lease))
                # An agent that does not even end the stream is not worth waiting for.
                if self.over.wait(self.event.heartbeat_timeout) and self._ended_by_agent():
                    with contextlib.suppress(grpc.FutureTimeoutError):
                        call.result(_RELEASE_SECONDS)
                call.cancel()
        self.abandon()

    def abandon(self) -> None:
        """Gives up the lease or the place in the queue, without waiting."""
        self._end(DeviceLost(f"{self.connection.name}: the lease has ended"))

    def _ended_by_agent(self) -> bool:
        return self.event is not None and self.event.kind == self.event.ENDED

    def _listen(self) -> None:
        name = self.connection.name
        try:
            for event in self._stream:
                self.event = event
                self._answered.set()
                if self._ended_by_agent():
                    self._end(DeviceLost(f"{name}: the lease ended: {event.reason}"))
                    return
                self._on_change()
            self._end(DeviceLost(f"{name}: the agent closed the lease's stream"))
        except grpc.RpcError as failure:
            self._end(self.connection.explain(failure))

    def _send_heartbeats(self) -> None:
        if not self._answered.wait(CONNECT_SECONDS):
            self._end(self.connection.unreachable(f"no answer in {CONNECT_SECONDS:g} s"))
        if self.event is None:
            return
        timeout, request = self.event.heartbeat_timeout, pb.LeaseRef(lease=self.event.lease)
        heard = time.monotonic()
        while not self.over.wait(timeout / _BEATS_PER_TIMEOUT):
            # A beat may queue behind bulk data, so it gets all the time that is left.
            left = max(heard + timeout - time.monotonic(), timeout / _BEATS_PER_TIMEOUT)
            try:
                self.connection.invoke("Heartbeat", request, left)
                heard = time.monotonic()
            except (grpc.RpcError, grpc.FutureTimeoutError, DeviceLost):
                if time.monotonic() - heard >= timeout and not self.over.wait(0.1):
                    self._end(self.connection.unreachable(f"silent for {timeout:g} s"))

    def _end(self, failure: Error) -> None:
        with self._lock:
            if self.failure:
                return
            self.failure = failure
            calls, self._calls = self._calls, set()
        self.over.set()
        self._answered.set()
        for call in (self._stream, *calls):
            call.cancel()
        self._on_change()
