"""Numbers the leases, so that an operator's `revoke --lease N` never meets a second lease N."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

_BLOCK = 100


def serials(note: Path) -> Iterator[int]:
    """Goes on past those of the folder's earlier agents. It writes the note once for each block."""
    try:
        used = int(note.read_text())
    except (OSError, ValueError):
        used = 0
    for start in itertools.count(used, _BLOCK):
        with contextlib.suppress(OSError):  # A full disk must not stop leasing.
            note.write_text(f"{start + _BLOCK}\n")
        yield from range(start + 1, start + _BLOCK + 1)
