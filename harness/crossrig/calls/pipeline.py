"""Packs a stream of calls into batches, and keeps several of those in flight.

A round trip for each call would cost far more than the call. So small calls are joined into
batches, and a window of batches is sent ahead of the replies. The window is bounded in calls and in
bytes. It starts small and grows as the caller takes replies. Replies come back in the order of the
calls.
"""

import contextlib
import itertools
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any

from crossrig.calls.runner import Batch, Runner
from crossrig.calls.wire import BulkCall, Reply
from crossrig_rpc import CHUNK_BYTES

_BATCH_CALLS = 1024
_FIRST_WINDOW_CALLS = 64
_WINDOW_CALLS = 16 * _BATCH_CALLS
_WINDOW_BYTES = 16 * CHUNK_BYTES


def _copied(call: BulkCall) -> BulkCall:
    """The source may fill the same array again for the next case."""
    return BulkCall([bytes(part) for part in call.parts], call.files)


class Pipeline:
    """It reads ahead by at most twice what has been taken, so stopping early wastes little."""

    def __init__(
        self,
        runner: Runner,
        timeout: float,
        generation: int | None,
        *,
        numbered: bool = False,
        raw: bool = False,
    ) -> None:
        """With `numbered`, an error names its case's place in the stream. `raw` is as in `Batch`,
        starts with the whole window, and is for calls whose arrays never change."""
        self._raw, self._first_window = raw, _WINDOW_CALLS if raw else _FIRST_WINDOW_CALLS
        self._runner = runner
        self._timeout, self._generation, self._numbered = timeout, generation, numbered
        self._in_flight: deque[tuple[Batch, int]] = deque()
        self._sent = self._taken = self._in_flight_bytes = 0
        self._exhausted = False
        self._failure: Exception | None = None

    def replies(self, calls: Iterator[tuple[str, bytes | BulkCall]]) -> Iterator[Reply]:
        """Takes each function's name and encoded call. If `calls` raises, so does this, last."""
        with contextlib.closing(self.arrivals(calls)) as arrivals:
            for replies in arrivals:
                yield from replies

    def arrivals(
        self, calls: Iterator[tuple[str, bytes | BulkCall]]
    ) -> Generator[list[Any], None, None]:
        """The same, in lists as they come. One that killed the runner is the last of its list."""
        try:
            self._fill_window(calls)
            while self._in_flight:
                batch, size = self._in_flight[0]
                left = len(batch.calls)
                while left:
                    replies = self._runner.take(batch)
                    left -= len(replies)
                    yield replies
                self._in_flight.popleft()
                self._taken += len(batch.calls)
                self._in_flight_bytes -= size
                self._fill_window(calls)
        finally:
            for batch, _ in self._in_flight:
                batch.abandoned = True
        if self._failure:
            raise self._failure

    def _fill_window(self, calls: Iterator[tuple[str, bytes | BulkCall]]) -> None:
        window = min(self._first_window + 2 * self._taken, _WINDOW_CALLS)
        while (
            not self._exhausted
            and self._sent - self._taken < window
            and self._in_flight_bytes < _WINDOW_BYTES
        ):
            self._send_some(calls, min(window // 2, _BATCH_CALLS))

    def _send_some(self, calls: Iterator[tuple[str, bytes | BulkCall]], count: int) -> None:
        small: list[bytes | BulkCall] = []
        functions: list[str] = []
        size, bulk = 0, None
        try:
            for function, call in itertools.islice(calls, count):
                if isinstance(call, BulkCall):
                    bulk = call if self._raw else _copied(call)
                    break
                small.append(call)
                functions.append(function)
                size += len(call)
                if size >= CHUNK_BYTES:
                    break
            else:
                self._exhausted = len(small) < count
        except Exception as error:  # The cases before a bad one still get answers.
            self._exhausted, self._failure = True, error
        if small:
            self._send(small, functions, size)
        if bulk:
            self._send([bulk], [function], sum(map(len, bulk.parts)))

    def _send(self, calls: list[bytes | BulkCall], functions: list[str], size: int) -> None:
        index = self._sent if self._numbered else None
        batch = Batch(calls, functions, self._timeout, index, self._generation, self._raw)
        self._in_flight.append((batch, size))
        self._runner.submit(batch)
        self._sent += len(calls)
        self._in_flight_bytes += size
