"""The latest programs that this process ran on devices, for a failing pytest test to show.

Every pytest run imports this, so it imports nothing heavy.
"""

import collections
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from crossrig.core.text import counted, printable

_PROGRAMS = 10
_OUTPUT_BYTES = 4000
_COMMAND_CHARACTERS = 1000


@dataclass(eq=False)
class TranscriptEntry:
    """It has no variables, since their values may be secrets."""

    device: str
    argv: Sequence[str]
    outcome: str = ""
    """Empty while it runs."""
    tails: dict[str, bytes] = field(default_factory=dict)
    sizes: collections.Counter[str] = field(default_factory=collections.Counter)

    def add_output(self, stream: str, data: bytes) -> None:
        self.sizes[stream] += len(data)
        self.tails[stream] = (self.tails.get(stream, b"") + data[-_OUTPUT_BYTES:])[-_OUTPUT_BYTES:]

    def lines(self) -> list[str]:
        command = shlex.join(self.argv)
        if len(command) > _COMMAND_CHARACTERS:
            command = f"{command[:_COMMAND_CHARACTERS]}..."
        lines = [printable(f"{self.device}$ {command}", keep="")]
        for stream, tail in list(self.tails.items()):
            if cut := self.sizes[stream] - len(tail):
                lines.append(f"  {stream}| [{counted(cut, 'byte')} left out]")
            text = tail.decode(errors="replace")
            lines += [printable(f"  {stream}| {line}") for line in text.splitlines()]
        return [*lines, f"  it {self.outcome or 'is still running'}"]


class Transcript:
    def __init__(self) -> None:
        self._latest: collections.deque[TranscriptEntry] = collections.deque(maxlen=_PROGRAMS)
        self._long_running: list[TranscriptEntry] = []
        """Those that were still running when later ones pushed them out."""
        self._left_out = 0

    def begin(self, device: str, argv: Sequence[str]) -> TranscriptEntry:
        if len(self._latest) == _PROGRAMS:
            if self._latest[0].outcome or len(self._long_running) == _PROGRAMS:
                self._left_out += 1
            else:
                self._long_running.append(self._latest[0])
        self._latest.append(entry := TranscriptEntry(device, argv))
        return entry

    def text(self) -> str:
        lines = [line for entry in self._long_running for line in entry.lines()]
        if self._left_out:
            lines.append(f"[{counted(self._left_out, 'earlier program')} left out]")
        return "\n".join(
            [*lines, *(line for entry in list(self._latest) for line in entry.lines())]
        )

    def forget_ended(self) -> None:
        """Call it between tests. It keeps what a fixture still has running."""
        running = [each for each in (*self._long_running, *self._latest) if not each.outcome]
        self._latest = collections.deque(running, maxlen=_PROGRAMS)
        self._long_running, self._left_out = [], 0


current = Transcript()
