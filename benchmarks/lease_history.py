"""Judges a history of leases. It shares no code with the agent, and trusts none of its logs.

A span runs from just after a client was granted a device to just before the client's last
successful use of it, so the client certainly held the device throughout. Clocks are one machine's.
"""

from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    device: str
    start: float
    end: float
    client: int


def overlaps(spans: Iterable[Span]) -> list[tuple[Span, Span]]:
    """The pairs in which one device had two holders."""
    found = []
    latest: dict[str, Span] = {}
    for span in sorted(spans):
        before = latest.get(span.device)
        if before and span.start < before.end:
            found.append((before, span))
        if not before or span.end > before.end:
            latest[span.device] = span
    return found
