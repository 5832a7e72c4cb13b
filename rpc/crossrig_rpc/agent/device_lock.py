"""Makes agents on different hosts take turns at one ssh or adb device.

Each harness with `agent = "host"` starts an agent of its own, whose ledger knows nothing of the
others. So such an agent grants leases only while it has the device's lock, which lives on the
device and ends with the link. One thread takes the lock when a client waits, and gives it back once
the agent has been idle for a moment. Clients just see a device that somebody else holds.
"""

import contextlib
import random
import threading
import time

from crossrig_devices.errors import Error
from crossrig_devices.transports.base import Lockable
from crossrig_rpc.agent.leases import Leases

_IDLE_SECONDS = 0.5
"""A harness takes leases one after another, and should not pay for the lock each time."""
_RETRY_SECONDS = (0.3, 0.8)
"""At random, since two agents that ask at one moment both step back."""


def take_turns(device: Lockable, leases: Leases) -> None:
    leases.set_locked(False)
    threading.Thread(target=_serve, args=(device, leases), name="device lock", daemon=True).start()


def _serve(device: Lockable, leases: Leases) -> None:
    while holder := leases.await_waiter():
        try:
            other = device.lock(holder)
        except (Error, OSError):
            # The next check or job tries again, and its failure counts toward quarantine.
            other = None
        if other:
            leases.set_locked(False, other)
            time.sleep(random.uniform(*_RETRY_SECONDS))
            continue
        leases.set_locked(True)
        leases.stop_granting_when_idle(_IDLE_SECONDS)
        with contextlib.suppress(Error, OSError):
            device.unlock()
