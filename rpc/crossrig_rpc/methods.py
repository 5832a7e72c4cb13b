"""Describes RPCs from their descriptors, for the client and for each server stack."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

from crossrig_rpc.access import User


class Call(Protocol):
    """What a handler needs of the stack that serves it."""

    user: User
    """Who is calling. It is set once the call is admitted."""

    @property
    def peer(self) -> str: ...

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Calls back once the call is over for any reason, at once if it already is.

        The callback must not block.
        """

    def cancel(self) -> None:
        """Ends the call from another thread."""


@dataclass(frozen=True)
class Method:
    service: str
    name: str
    request: Any
    reply: Any
    streams_requests: bool
    streams_replies: bool

    @property
    def path(self) -> str:
        return f"/{self.service}/{self.name}"

    @property
    def kind(self) -> str:
        """Such as "unary_stream"."""
        streams = self.streams_requests, self.streams_replies
        return "_".join("stream" if each else "unary" for each in streams)

    @property
    def python_name(self) -> str:
        return re.sub("(?<=.)([A-Z])", r"_\1", self.name).lower()


Handler = Callable[[Any, Call], Any]
"""Takes a request or an iterator of them. Returns a reply, or is a generator of them."""


def methods_of(stubs: ModuleType) -> list[Method]:
    return [
        Method(
            service.full_name,
            method.name,
            getattr(stubs, method.input_type.name),
            getattr(stubs, method.output_type.name),
            method.client_streaming,
            method.server_streaming,
        )
        for service in stubs.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    ]
