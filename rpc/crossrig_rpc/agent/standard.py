"""gRPC's standard health and reflection services, for any stack."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from crossrig_rpc.agent.feed import Waiter
from crossrig_rpc.agent.leases import Leases
from crossrig_rpc.methods import Call, Handler, Method, methods_of
from crossrig_rpc.status import NotStored
from crossrig_rpc.v1 import agent_pb2 as pb

_AGENT = "crossrig.v1.Agent"
_SERVICES = (_AGENT, "grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection")
_NOT_FOUND = 5


class StandardServices:
    """The server as a whole is healthy while it runs; the Agent service, while it grants leases."""

    def __init__(self, leases: Leases) -> None:
        self._leases = leases

    def handlers(self) -> dict[Method, Handler]:
        methods = methods_of(health_pb2) + methods_of(reflection_pb2)
        # Version 1 of reflection is the same on the wire.
        methods.append(
            dataclasses.replace(methods[-1], service="grpc.reflection.v1.ServerReflection")
        )
        return {m: getattr(self, m.python_name) for m in methods if hasattr(self, m.python_name)}

    def _status(self, service: str) -> Any:
        reply = health_pb2.HealthCheckResponse
        if service and service not in _SERVICES:
            return reply(status=reply.SERVICE_UNKNOWN)
        serving = service != _AGENT or self._leases.state()[0] == pb.Description.READY
        return reply(status=reply.SERVING if serving else reply.NOT_SERVING)

    def check(self, request: Any, call: Call) -> Any:
        reply = self._status(request.service)
        if reply.status == reply.SERVICE_UNKNOWN:
            raise NotStored(f"there is no service {request.service[:200]!r}")
        return reply

    def watch(self, request: Any, call: Call) -> Iterator[Any]:
        def has_changed() -> bool:
            return bool(self._status(request.service) != last)

        changed, last = self._leases.state_changed, None
        waiter = Waiter(changed, call)
        while True:
            with changed:
                if not waiter.wait_for(has_changed):
                    return
                last = self._status(request.service)
            yield last

    def server_reflection_info(self, requests: Iterator[Any], call: Call) -> Iterator[Any]:
        pool: Any = pb.DESCRIPTOR.pool
        finders = {
            "file_by_filename": pool.FindFileByName,
            "file_containing_symbol": lambda symbol: _file_with(pool, symbol),
        }
        for request in requests:
            reply = reflection_pb2.ServerReflectionResponse(original_request=request)
            kind = request.WhichOneof("message_request")
            try:
                if kind == "list_services":
                    for name in _SERVICES:
                        reply.list_services_response.service.add(name=name)
                else:
                    file = finders[kind](getattr(request, kind))
                    reply.file_descriptor_response.file_descriptor_proto.append(file.serialized_pb)
            except KeyError:
                reply.error_response.error_code = _NOT_FOUND
                reply.error_response.error_message = "not found"
            yield reply


def _file_with(pool: Any, symbol: str) -> Any:
    try:
        return pool.FindFileContainingSymbol(symbol)
    except KeyError:  # The pool does not index methods.
        return pool.FindMethodByName(symbol).containing_service.file
