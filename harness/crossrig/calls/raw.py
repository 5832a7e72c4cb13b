"""Calls that are encoded already, and replies that stay as the bytes they came in.

A caller that sends the same calls to many devices can then encode them once, and need decode only
the replies that it has not seen before.
"""

from collections.abc import Generator, Iterable

from crossrig.calls.pipeline import Pipeline
from crossrig.calls.runner import Runner
from crossrig.calls.wire import BulkCall, Encoder, Reply

Encoded = tuple[str, bytes | BulkCall]
"""A function's name, and a call of it."""


class RawCalls:
    def __init__(
        self, runner: Runner, encoder: Encoder, timeout: float, generation: int | None
    ) -> None:
        self.exports, self.decode = runner.exports, runner.decode
        self.order, self.encode = encoder.order, encoder.encode
        self.runner, self._timeout, self._generation = runner, timeout, generation

    def send(self, calls: Iterable[Encoded]) -> Generator[list[bytes | Reply], None, None]:
        """Replies in order, in lists as they come. Large ones and faults come decoded."""
        pipeline = Pipeline(self.runner, self._timeout, self._generation, raw=True)
        return pipeline.arrivals(iter(calls))
