"""Serialises a message of bulk data with one copy of that data, where protobuf makes four.

Fields may come in any order on the wire. So the bulk field is written after the others, straight
from its pieces, and the receiver parses an ordinary message.
"""

from collections.abc import Sequence

from google.protobuf.message import Message

_LENGTH_DELIMITED = 2


def with_bytes(message: Message, field_number: int, pieces: Sequence[bytes | memoryview]) -> bytes:
    """The message, with the pieces joined as the value of one of its `bytes` fields."""
    head = _varint(field_number << 3 | _LENGTH_DELIMITED) + _varint(sum(map(len, pieces)))
    return b"".join([message.SerializeToString(), head, *pieces])


def serialised(message: Message | bytes) -> bytes:
    """What gRPC sends for a message, or for what `with_bytes` gave."""
    return message if isinstance(message, bytes) else message.SerializeToString()


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
