"""Takes many scenarios through their steps together, so that each step is one round trip."""

from collections.abc import Generator, Iterator, Mapping

from crossrig.calls.device import Library
from crossrig.calls.wire import Reply
from crossrig.core.dtypes import Array
from crossrig.core.errors import Crashed, Timeout
from crossrig.models.session import Call

Steps = Generator[Call, dict[str, Array], None]
"""Yields a call, and gets its outputs by name. An error is raised where it yielded."""


def in_lockstep(lib: Library, every: Mapping[str, Steps]) -> Iterator[tuple[str, Exception | None]]:
    """Gives each one's name as it ends, with what it raised.

    It stops at one that kills the runner, which takes the others' sessions with it.
    """
    replies: dict[str, Reply | None] = dict.fromkeys(every)
    while replies:
        calls = {}
        for name, reply in replies.items():
            try:
                calls[name] = _next_call(every[name], reply)
            except StopIteration:
                yield name, None
            except Exception as error:
                yield name, error
                if isinstance(error, Crashed | Timeout):
                    return
        replies = {}
        for name, reply in zip(calls, lib.replies(calls.values()), strict=True):
            if isinstance(reply.error, Crashed | Timeout):
                yield name, reply.error
                return
            replies[name] = reply


def _next_call(steps: Steps, reply: Reply | None) -> Call:
    if reply is None:
        return next(steps)
    if reply.error:
        return steps.throw(reply.error)
    return steps.send(dict(zip(map(str, reply.names), reply.arrays, strict=True)))
