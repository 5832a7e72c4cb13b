"""Shows on standard error how far a check is."""

import sys
import time

from crossrig.core.text import printable

_LOG_SECONDS = 5.0


class Progress:
    """One line that is rewritten on a terminal; elsewhere, a new line now and then."""

    def __init__(self) -> None:
        self._stream = sys.stderr  # Kept, since pytest replaces sys.stderr while it runs.
        self._live = self._stream.isatty()
        self._shown = time.monotonic()

    def say(self, text: str) -> None:
        self.clear()
        print(printable(text), file=self._stream, flush=True)

    def update(self, text: str) -> None:
        if self._live:
            print(f"\r{text}\x1b[K", end="", file=self._stream, flush=True)
        elif time.monotonic() - self._shown >= _LOG_SECONDS:
            self._shown = time.monotonic()
            self.say(text)

    def clear(self) -> None:
        if self._live:
            print("\r\x1b[K", end="", file=self._stream, flush=True)
