"""Says where the bytes that two CPUs wrote for the same values differ, and why.

The bytes show some causes, such as a field that is mirrored. For the rest, and for compressed
bytes, the evidence is which CPUs wrote which.
"""

from collections.abc import Callable, Hashable, Mapping

from crossrig.calls import wire
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.fields import ByteField, differing_places, reversal_at
from crossrig_devices.targets import Target

HOST_ORDER = Cause(
    "saves-own-order",
    "host byte order: the saver writes numbers as the CPU holds them",
    "Give the format one byte order. Write and read each number byte by byte, or swap it.",
    "byteorder",
)
LONG_FIELD = Cause(
    "saves-long-field",
    "the saver writes a field as wide as `long`, `size_t` or a pointer",
    "Those have 4 bytes on 32-bit CPUs, and 8 on others. Write uint32_t or uint64_t.",
    "pointer_bits",
)
PADDING = Cause(
    "saves-padding",
    "the saver writes padding, whose size depends on the CPU",
    "Write a struct's fields one by one, and align to a fixed number, not to a type's alignment.",
)
UNINITIALISED = Cause(
    "saves-uninitialised",
    "the saver leaves uninitialised bytes in the file",
    "Write every byte, reserved fields and padding too. An output does not start as zeros.",
)
PLAIN_CHAR = Cause(
    "saves-plain-char",
    "what the saver writes depends on whether `char` is signed",
    "Plain `char` is signed on x86 and MIPS, and unsigned elsewhere. Use uint8_t for bytes.",
    "char",
)
BAD_FILE = Cause(
    "saves-bad-file",
    "the saver writes a file that does not load",
    "Start from the first byte at which it differs from a file that does.",
)

_FILL = bytes([wire.POISON])
_SMALL_FILE = 256
"""In a longer one, a short run of the fill may be chance."""
_PLACES_TRIED = 64
_BYTES_SHOWN = 8


def left_unwritten(data: bytes) -> ByteField | None:
    """The first run of bytes that still hold what the runner filled the output with."""
    if (at := data.find(_FILL * (2 if len(data) <= _SMALL_FILE else 4))) < 0:
        return None
    return ByteField(at, len(data) - at - len(data[at:].lstrip(_FILL)))


def compare_bytes(
    ours: bytes,
    theirs: bytes,
    written: Mapping[str, bytes],
    targets: Mapping[str, Target],
    again: bytes | None = None,
) -> tuple[Cause, ByteField]:
    """Why `ours` is not `theirs`, and the place that shows it.

    `written` and `targets` are by cell. `again` is what a writer of `ours` gave a second time.
    """

    def follows(trait: Callable[[Target], Hashable], fact: Callable[[bytes], Hashable]) -> bool:
        """Whether the trait alone decides that fact of the bytes, and makes a difference to it."""
        seen = {(trait(targets[cell]), fact(data)) for cell, data in written.items()}
        return 1 < len(seen) == len({t for t, _ in seen}) == len({f for _, f in seen})

    places = differing_places(ours, theirs)
    first = ByteField(places[0] if places else min(len(ours), len(theirs)), _BYTES_SHOWN)
    excess = len(ours) - len(theirs)
    if excess and excess % 4 == 0 and follows(lambda target: target.pointer_bits, len):
        return LONG_FIELD, first
    if excess and _has_padding(ours, theirs, first.at):
        return PADDING, first
    orders = {targets[cell].byteorder for cell, data in written.items() if data == ours}
    mirrored = (reversal_at(ours, theirs, at) for at in places[:_PLACES_TRIED])
    if len(orders) == 1 and not excess and (field := next(filter(None, mirrored), None)):
        return HOST_ORDER, field
    if again and len(again) == len(ours) and (unstable := differing_places(ours, again)):
        return UNINITIALISED, ByteField(unstable[0], _BYTES_SHOWN)
    if (field := left_unwritten(ours)) and field.of(ours) != field.of(theirs):
        return UNINITIALISED, field
    if follows(lambda target: target.byteorder, bytes):
        return HOST_ORDER, first
    if follows(lambda target: target.signed_char, bytes):
        return PLAIN_CHAR, first
    return BAD_FILE, first


def _has_padding(ours: bytes, theirs: bytes, first: int) -> bool:
    """Whether the longer file has a few more bytes there, up to an aligned offset."""
    short, long = sorted((ours, theirs), key=len)
    for count in range(1, min(len(long) - len(short), 15) + 1):
        rest = short[first : first + 4]
        # Zeros that the files share may hide where the padding starts.
        start = len(long[:first].rstrip(b"\0"))
        aligned = any((at + count) % 4 == 0 for at in range(start, first + 1))
        if aligned and rest and long[first + count :].startswith(rest):
            return True
    return False
