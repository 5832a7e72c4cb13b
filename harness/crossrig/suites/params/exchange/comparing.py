"""Says where the files that two CPUs saved for the same tensors differ, and why.

The bytes show some causes, such as a field that is mirrored. For the rest, and for a compressed
file, the evidence is which CPUs wrote which file.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from crossrig.calls import wire
from crossrig.core import dtypes
from crossrig.core.text import listed
from crossrig.diagnosis.causes import Cause
from crossrig.suites.params.exchange.matrix import Matrix, SavedFile
from crossrig.suites.params.exchange.pairs import tensors_of
from crossrig.suites.params.fields import Field, differing_places, reversal_at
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


class Difference(NamedTuple):
    cause: Cause
    text: str
    """A sentence with the offset."""


def unwritten(file: SavedFile, matrix: Matrix) -> Difference | None:
    """Bytes that still hold what the runner filled the output with."""
    fill = _FILL * (2 if len(file.data) <= _SMALL_FILE else 4)
    if (at := file.data.find(fill)) < 0:
        return None
    if any(fill in array.tobytes() for array in tensors_of(matrix.sample).values()):
        return None
    end = len(file.data) - len(file.data[at:].lstrip(_FILL))
    text = f"Bytes {at} to {end - 1} of the file still hold the runner's fill, 0xA5."
    return Difference(UNINITIALISED, text)


def compare_files(
    matrix: Matrix,
    file: SavedFile,
    good: SavedFile,
    targets: Mapping[str, Target],
    again: bytes | None = None,
) -> Difference:
    """`again` is what one of the file's savers wrote when it was asked a second time."""
    ours, theirs = file.data, good.data

    def follows(trait: Callable[[Target], Hashable], fact: Callable[[bytes], Hashable]) -> bool:
        """Whether the trait alone decides that fact of a file, and makes a difference to it."""
        seen = {
            (trait(targets[saver]), fact(saved.data))
            for saved in matrix.files
            for saver in saved.savers
            if saver in targets
        }
        return 1 < len(seen) == len({t for t, _ in seen}) == len({f for _, f in seen})

    places = differing_places(ours, theirs)
    first = places[0] if places else min(len(ours), len(theirs))
    field, cause = Field(first, _BYTES_SHOWN), BAD_FILE
    orders = {targets[saver].byteorder for saver in file.savers}
    mirrored = (reversal_at(ours, theirs, at) for at in places[:_PLACES_TRIED])
    unstable = differing_places(ours, again) if again and len(again) == len(ours) else []
    excess = len(ours) - len(theirs)
    if excess and excess % 4 == 0 and follows(lambda target: target.pointer_bits, len):
        cause = LONG_FIELD
    elif excess and _has_padding(ours, theirs, first):
        cause = PADDING
    elif len(orders) == 1 and not excess and (found := next(filter(None, mirrored), None)):
        field, cause = found, HOST_ORDER
    elif unstable:
        field, cause = Field(unstable[0], _BYTES_SHOWN), UNINITIALISED
    elif fill := unwritten(file, matrix):
        return fill
    elif follows(lambda target: target.byteorder, bytes):
        cause = HOST_ORDER
    elif follows(lambda target: target.signed_char, bytes):
        cause = PLAIN_CHAR

    sizes = f", and has {len(ours):,} bytes for {len(theirs):,}" if excess else ""
    shown = [field.of(data).hex(" ") or "nothing" for data in (ours, theirs)]
    return Difference(
        cause,
        f"The file from {listed(file.savers, 3)} differs from that from {listed(good.savers, 3)} "
        f"at offset {field.at}{_where(matrix, theirs, field.at)}: it has {shown[0]} for "
        f"{shown[1]}{sizes}.",
    )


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


def _where(matrix: Matrix, file: bytes, at: int) -> str:
    for array in tensors_of(matrix.sample).values():
        for order in ("little", "big"):
            values = dtypes.to_bytes(array, order).tobytes()
            if len(values) >= 4 and 0 <= (start := file.find(values)) <= at < start + len(values):
                return ", among the values"
    return ""
