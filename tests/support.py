"""What tests of every topic share."""

import contextlib
import json
import random
import socket
import time

import psutil
import pytest

from crossrig_devices.targets import TARGETS

BUILT_IN = ["x86_64", "powerpc64", "powerpc", "aarch64", "armv7"]
ALL_TARGETS = list(TARGETS)


def sampled(values, keep, always=()):
    """Parameters for `parametrize`, of which most run only with `--all`.

    The default run has those in `always`, and `keep` of the others. The sample is the same in every
    run. A tuple is one value for each of several argument names.
    """
    values, always = list(values), list(always)
    missing = [value for value in always if value not in values]
    assert not missing, f"not among the values: {missing}"
    others = [index for index, value in enumerate(values) if value not in always]
    left_out = set(others) - set(random.Random(0).sample(others, min(keep, len(others))))
    params = []
    for index, value in enumerate(values):
        param = value
        if not isinstance(value, type(pytest.param())):
            param = pytest.param(*value) if isinstance(value, tuple) else pytest.param(value)
        marks = [*param.marks, pytest.mark.exhaustive] if index in left_out else param.marks
        params.append(pytest.param(*param.values, id=param.id, marks=marks))
    return params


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
    """Process id -> name and command line. A fork has its parent's line, but a name of its own."""
    found = {}
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found[child.pid] = " ".join([child.name(), *child.cmdline()])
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
