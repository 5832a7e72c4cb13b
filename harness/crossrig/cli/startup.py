"""Starts a command that uses devices once: its agents and workers share what it has imported."""

import contextlib
import gc
import time
from collections.abc import Iterator, Sequence

_owns_process = False
_started = time.monotonic()


def begin(*, owns_process: bool) -> None:
    """`owns_process` is False if another program has called `main`, and may have used gRPC."""
    global _owns_process, _started
    _owns_process = owns_process
    # A process of the command's own has done nothing so far but compute.
    _started = time.monotonic() - (time.thread_time() if owns_process else 0)


def seconds_waited() -> float:
    return time.monotonic() - _started


@contextlib.contextmanager
def importing(later: Sequence[str] = ()) -> Iterator[None]:
    """Forks the warm parent after the block, and has it import the `later` modules too.

    The block must load no code of the user's, which might start threads.
    """
    if not _owns_process:
        yield
        return
    gc.disable()  # Imports make next to no garbage, so a search for it only wastes time.
    try:
        yield
        from crossrig_rpc.launch import host, warm_parent

        warm_parent.fork_parent([*host.AGENT_MODULES, *later])
    finally:
        gc.enable()
