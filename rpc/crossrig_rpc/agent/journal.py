"""The agent's record of who did what: JSON lines, and counts for the metrics."""

import json
import logging
import logging.handlers
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from crossrig_rpc.agent.events import Events

_ROTATE_BYTES = 16 << 20


class Journal:
    def __init__(self, path: Path | None = None) -> None:
        """Writes to standard error, or to a file of bounded size."""
        self._handler: logging.Handler = (
            logging.handlers.RotatingFileHandler(path, maxBytes=_ROTATE_BYTES, backupCount=3)
            if path
            else logging.StreamHandler(sys.stderr)
        )
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self.events = Events()

    def record(self, event: str, **fields: object) -> None:
        """Never give it a token, a lease's secret or a program's environment."""
        self.count(event)
        now = time.time()
        self.events.add(event, now, fields)
        line = json.dumps({"schema": 1, "time": now, "event": event, **fields})
        self._handler.handle(logging.makeLogRecord({"msg": line}))

    def count(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[name] += amount

    def counts(self) -> Counter[str]:
        with self._lock:
            return self._counts.copy()
