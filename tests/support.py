"""What tests of every topic share."""

import time

from crossrig_devices.targets import TARGETS

BUILT_IN = ["x86_64", "powerpc64", "powerpc", "aarch64", "armv7"]
ALL_TARGETS = list(TARGETS)


def wait_until(condition, timeout=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return value
