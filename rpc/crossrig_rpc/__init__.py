"""The agent, and the client that talks to it."""

import contextlib
import functools
import os

# gRPC's core reads this when it loads. Left alone, it logs every closed connection to stderr.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# Its own resolver reads only /etc/hosts and DNS. The system's also knows raspberrypi.local.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

VERSION = "0.1.0"
"""Of all of crossrig. It is here since an agent has no other package to ask."""

LEASE_BEGAN = "[crossrig: the lease began here]"
"""Stands among a console's last lines, if some are from before the lease."""
CHUNK_BYTES = 1 << 20
"""Bulk data travels in messages of this size."""

DEFAULT_PORT = 7357

FIXED_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 8 * CHUNK_BYTES)]
"""Options that fix grpcio's flow-control window, which bounds a slow reader's memory."""


@functools.cache
def keep_chunks_on_the_heap() -> None:
    """Spares bulk transfers a page fault for every 4 KiB of every copy of every chunk.

    glibc hands memory back to the kernel above a threshold, which it raises to suit the largest
    block that has been freed. The first block is never touched, and so costs nothing. A second
    would come from the heap, and be cleared.
    """
    with contextlib.suppress(MemoryError):
        bytes(24 * CHUNK_BYTES)
