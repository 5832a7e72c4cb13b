"""Starts a command that uses devices once: its agents and workers share what it has imported."""

import contextlib
import gc
import os
import time
from collections.abc import Iterator, Sequence

from crossrig.core import fingerprint
from crossrig.core.errors import InputError

_BLAS_SPIN = "OPENBLAS_THREAD_TIMEOUT"

_owns_process = False
_started = time.monotonic()


def begin(*, owns_process: bool) -> None:
    """`owns_process` is False if another program has called `main`, and may have used gRPC."""
    global _owns_process, _started
    _owns_process = fingerprint.runs_only_own_code = owns_process
    # A process of the command's own has done nothing so far but compute.
    _started = time.monotonic() - (time.thread_time() if owns_process else 0)


def seconds_waited() -> float:
    return time.monotonic() - _started


@contextlib.contextmanager
def importing(command: str) -> Iterator[list[str]]:
    """Forks the warm parent after the block. That imports the modules which the block lists.

    The block must load no code of the user's, which might start threads.
    """
    later: list[str] = []
    if not _owns_process:
        yield later
        return
    gc.disable()  # Imports make next to no garbage, so a search for it only wastes time.
    try:
        from crossrig.cli import class_code

        with class_code.reused(command):
            yield later
        from crossrig_rpc.launch import warm_parent

        warm_parent.fork_parent([*later, "grpc._channel"])
    finally:
        gc.enable()


def start_built_in_agents(selectors: Sequence[str], *, slot_for_each_worker: bool) -> None:
    """Inside `importing`: the agents then come up on another core while the imports go on."""
    if not _owns_process:
        return
    from crossrig.lab.inventory import Inventory
    from crossrig_rpc.launch import warm_parent

    warm_parent.fork_parent(())
    inventory = Inventory.open(None, None)
    inventory.slot_for_each_worker = slot_for_each_worker
    with contextlib.suppress(InputError):  # A bad selector is reported when devices are chosen.
        inventory.start_early(selectors)


def prepare_for_devices() -> None:
    """For a command that has no workers: agents are forked from it, and NumPy loads quietly."""
    if _owns_process:
        from crossrig.lab import inventory  # noqa: F401  What agents share with it.
        from crossrig_rpc.launch import host, warm_parent

        warm_parent.fork_parent(host.AGENT_MODULES)
        import_numpy()


def import_numpy() -> None:
    """As it loads, OpenBLAS starts a thread for each core, which would spin for 0.1 s."""
    ours = _owns_process and _BLAS_SPIN not in os.environ
    if ours:
        os.environ[_BLAS_SPIN] = "20"  # As a power of two, in cycles.
    try:
        import numpy  # noqa: F401
    finally:
        if ours:
            del os.environ[_BLAS_SPIN]
