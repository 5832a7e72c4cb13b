"""Runs the database off the event loop: one thread writes, in order, and another reads."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from crossrig.core.errors import DeviceUnavailable
from crossrig.hub.history import History
from crossrig.hub.queries import Queries

T = TypeVar("T")

_FRESH_SECONDS = 1.0


class Storage:
    def __init__(self, path: Path, limit: int) -> None:
        self.history = History(path, limit)
        self.queries = Queries(path)
        self.problem = ""
        """Why the latest write failed. Empty if it did not."""
        self._writer, self._reader = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._cache: dict[object, tuple[asyncio.Future[Any], float]] = {}

    def write(self, method: Callable[..., T], *args: object) -> "asyncio.Future[T | None]":
        """It is queued at once. A failure gives None: a full disk must not stop the relay."""

        def attempt() -> T | None:
            try:
                result = method(*args)
            except (sqlite3.Error, OverflowError) as error:
                if not self.problem:
                    logging.getLogger(__package__).error("cannot write the history: %s", error)
                self.problem = f"the history cannot be written: {error}"
                return None
            self.problem = ""
            return result

        return asyncio.wrap_future(self._writer.submit(attempt))

    async def read(self, method: Callable[..., T], *args: object) -> T:
        try:
            return await asyncio.wrap_future(self._reader.submit(method, *args))
        except sqlite3.Error as error:
            raise DeviceUnavailable(f"the history cannot be read: {error}") from None

    async def read_shared(self, key: object, work: Callable[[], T]) -> T:
        """For a costly read. However many pages are open, it takes a tenth of a core at most."""

        async def read() -> T:
            started = time.monotonic()
            try:
                return await self.read(work)
            finally:
                now = time.monotonic()
                self._cache[key] = task, now + max(_FRESH_SECONDS, 10 * (now - started))

        if key not in self._cache or self._cache[key][1] < time.monotonic():
            task = asyncio.ensure_future(read())
            self._cache[key] = task, float("inf")
        result: T = await asyncio.shield(self._cache[key][0])
        return result

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
        self._writer.shutdown()
        self.queries.close()
        self.history.close()
