"""A device's console, as a report shows it."""

import grpc

from crossrig_devices.errors import Error
from crossrig_rpc.client.connection import Connection
from crossrig_rpc.v1 import agent_pb2 as pb

_TAIL_SECONDS = 8.0


def console_tail(connection: Connection, device: pb.Description, lease: int = 0) -> list[str]:
    """The last lines, around the lease with that serial. Empty if they cannot be had."""
    if not device.has_console:
        return []
    request = pb.TailRequest(agent_id=device.agent_id, lease=lease)
    try:
        return list(connection.invoke("TailConsole", request, _TAIL_SECONDS).lines)
    except (Error, grpc.RpcError, grpc.FutureTimeoutError, grpc.FutureCancelledError):
        return []
