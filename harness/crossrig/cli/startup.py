"""Starts a command that uses devices once: its agents and workers share what it has imported."""

import argparse
import contextlib
import gc
from collections.abc import Iterator, Sequence


@contextlib.contextmanager
def importing(args: argparse.Namespace, later: Sequence[str] = ()) -> Iterator[None]:
    """Forks the warm parent after the block, and has it import the `later` modules too.

    The block must load no code of the user's, which might start threads.
    """
    if not args.owns_process:  # Another program has called `main`, and may have used gRPC.
        yield
        return
    gc.disable()  # Imports make next to no garbage, so a search for it only wastes time.
    try:
        yield
        from crossrig_rpc.launch import host, warm_parent

        warm_parent.fork_parent([*host.AGENT_MODULES, *later])
    finally:
        gc.enable()
