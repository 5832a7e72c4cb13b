"""What tests of every topic share."""

import contextlib
import json
import socket
import time

import psutil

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


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(pid):
    """Process id -> command line."""
    found = {}
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found[child.pid] = " ".join(child.cmdline())
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def write_lab(path, **devices):
    """Writes a lab file from name -> keys. JSON's values are TOML's too."""
    lines = []
    for name, keys in devices.items():
        lines += [f"[devices.{name}]", *(f"{k} = {json.dumps(v)}" for k, v in keys.items())]
    path.write_text("\n".join(lines) + "\n")
    return path
