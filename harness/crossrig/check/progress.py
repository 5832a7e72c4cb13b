"""Shows on standard error how far a check is, and what it waits for."""

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator

from crossrig.core.text import listed, printable
from crossrig_devices.repeating import every

_LOG_SECONDS = 5.0
_QUIET_SECONDS = 30.0
"""Between the lines of a log, while nothing finishes."""


class Progress:
    """One line that is rewritten on a terminal; elsewhere, a new line now and then."""

    def __init__(self) -> None:
        self._stream = sys.stderr  # Kept, since pytest replaces sys.stderr while it runs.
        self._live = self._stream.isatty()
        self._shown = time.monotonic()
        self._text = self._logged = ""
        self._running: dict[tuple[str, str], tuple[float, Callable[[], str]]] = {}
        self._lock = threading.RLock()

    def say(self, text: str) -> None:
        with self._lock:
            self.clear()
            print(printable(text), file=self._stream, flush=True)

    def start(self, device: str, work: str, activity: Callable[[], str] = str) -> None:
        """`activity` may give words for the work that say more than its name."""
        with self._lock:
            self._running[device, work] = time.monotonic(), activity

    def finish(self, device: str, work: str) -> None:
        with self._lock:
            self._running.pop((device, work), None)

    def line(self) -> str:
        """The work that has taken longest comes first."""
        now = time.monotonic()
        waits = [
            f"{activity() or work} on {device} ({now - began:.0f} s)"
            for (device, work), (began, activity) in self._running.items()
        ]
        waiting = f"waiting for {listed(waits, 2)}" if waits else ""
        return printable("; ".join(filter(None, [self._text, waiting])), keep="")

    def update(self, text: str | None = None) -> None:
        with self._lock:
            self._text = text or self._text
            stuck = self._text == self._logged and bool(self._text)
            if self._live:
                line = self.line()[: shutil.get_terminal_size().columns - 1]
                print(f"\r{line}\x1b[K", end="", file=self._stream, flush=True)
            elif time.monotonic() - self._shown >= (_QUIET_SECONDS if stuck else _LOG_SECONDS):
                self._shown, self._logged = time.monotonic(), self._text
                self.say(self.line())

    @contextlib.contextmanager
    def ticking(self, text: str) -> Iterator[None]:
        """Keeps the line up to date while nothing finishes, which is when it is wanted most."""
        self._text = text
        try:
            with every(1.0, self.update):
                yield
        finally:
            self.clear()

    def clear(self) -> None:
        if self._live:
            print("\r\x1b[K", end="", file=self._stream, flush=True)
