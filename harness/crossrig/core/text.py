"""Keeps text from users and devices from acting on a terminal or breaking a report."""

from collections.abc import Iterable
from typing import Any

from crossrig_devices.typed_files import suggestion as suggestion


def printable(text: str, keep: str = "\n\t") -> str:
    """Spells out control characters, and others that are invisible, as Python would."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def listed(names: Iterable[str], most: int = 8, between: str = ", ") -> str:
    every = list(names)
    if len(every) <= most + 1:
        return between.join(every)
    return f"{between.join(every[:most])} and {len(every) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: Iterable[Iterable[str]]) -> str:
    """Left-aligned columns."""
    cells = [[printable(cell, keep="") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def dtype_and_shape(array: Any) -> str:
    """Such as float32[2,3]."""
    return f"{array.dtype}[{','.join(map(str, array.shape))}]"


def says_yes(value: str) -> bool:
    """For the value of an environment variable that stands in for a flag."""
    return value.strip().lower() not in ("0", "false", "no", "off")
