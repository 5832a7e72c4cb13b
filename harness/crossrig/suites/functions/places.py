"""A returned pointer, as a number that is the same on every device.

It is NULL, somewhere outside the call's buffers, or a byte of one of them. The buffers are numbered
in the order of the call, and each has 2^32 numbers. So a place in the first is just its offset.

Text outside the buffers, such as a string literal, counts by what it says. Each text has a number
from `_TEXT` down, which c/functions/shim.c makes of its first bytes and its hash.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from crossrig.subjects.functions.signature import Signature

NULL, ELSEWHERE = -1, -2
UNREAD = -3
"""Outside the buffers, at data of unknown length. `ELSEWHERE` is where nothing can be read."""
_TEXT, _START_BYTES = -4, 4
_EACH = 1 << 32


def _of_text(text: bytes) -> int:
    digest = 2166136261
    for byte in text:
        digest = (digest ^ byte) * 16777619 % 2**32
    return _TEXT - ((digest >> 2) * _EACH + int.from_bytes(text[:_START_BYTES], "little"))


def _describe_text(place: int) -> str:
    digest, first = divmod(_TEXT - place, _EACH)
    start = first.to_bytes(_START_BYTES, "little").rstrip(b"\0")
    shown = repr(start)[2:-1]
    if _of_text(start) == place:
        return f'the text "{shown}"'
    return f'a text that starts with "{shown}" (hash {digest:08x})'


def from_shim(value: int, by_region: Mapping[int, str], names: Sequence[str]) -> int:
    """The shim numbers regions, which a reference in C may have in another order."""
    if value < 0:
        return value
    region, offset = divmod(value, _EACH)
    name = by_region.get(region, "")
    return names.index(name) * _EACH + offset if name in names else ELSEWHERE


def from_python(value: Any, signature: Signature) -> int:
    """None, text, an index into the call's first buffer, or a dict of a buffer and an index."""
    if value is None:
        return NULL
    if isinstance(value, str | bytes):
        return _of_text(value.encode() if isinstance(value, str) else value)
    names = [each.name for each in signature.buffers]
    pairs = value if isinstance(value, Mapping) else dict.fromkeys(names[:1], value)
    if len(pairs) != 1 or not pairs.keys() <= set(names):
        raise ValueError(
            f'a pointer is None, text, an index, or like {{"x": 3}}, not {value!r:.40}'
        )
    ((name, index),) = pairs.items()
    return names.index(name) * _EACH + operator.index(index) * signature.variable(name).type.size


def to_python(place: int, signature: Signature) -> Any:
    """As `from_python` takes it, or `...` for a pointer outside the buffers."""
    if place < 0:
        return None if place == NULL else ...
    at, offset = divmod(place, _EACH)
    buffer = signature.buffers[at]
    index = offset // buffer.type.size
    return {buffer.name: index} if at else index


def describe(place: int, names: Sequence[str]) -> str:
    if place <= _TEXT:
        return _describe_text(place)
    if place < 0:
        return "NULL" if place == NULL else "a pointer outside the buffers"
    at, offset = divmod(place, _EACH)
    return f"byte {offset} of {names[at]}" if at < len(names) else "a pointer outside the buffers"
