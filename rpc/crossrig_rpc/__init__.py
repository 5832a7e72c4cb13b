"""The agent, and the client that talks to it."""

import os

# gRPC's core reads this when it loads. Left alone, it logs every closed connection to stderr.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

CHUNK_BYTES = 1 << 20
"""Bulk data travels in messages of this size."""

DEFAULT_PORT = 7357
