"""Puts into words how the files that were saved for one sample differ."""

from collections.abc import Mapping
from typing import NamedTuple

from crossrig.core import dtypes
from crossrig.core.text import listed
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.fields import name_fields
from crossrig.diagnosis.saved_bytes import UNINITIALISED, compare_bytes, left_unwritten
from crossrig.suites.params.exchange.matrix import Matrix, SavedFile
from crossrig.suites.params.exchange.pairs import tensors_of
from crossrig_devices.targets import Target


class FileDifference(NamedTuple):
    cause: Cause
    text: str
    """A sentence with the offset."""


def unwritten(file: SavedFile, matrix: Matrix) -> FileDifference | None:
    field = left_unwritten(file.data)
    if not field or any(left_unwritten(x.tobytes()) for x in tensors_of(matrix.sample).values()):
        return None
    text = f"The file's {name_fields([field])} still hold the runner's fill, 0xA5."
    return FileDifference(UNINITIALISED, text)


def compare_files(
    matrix: Matrix,
    file: SavedFile,
    good: SavedFile,
    targets: Mapping[str, Target],
    again: bytes | None = None,
) -> FileDifference:
    """`again` is what one of the file's savers wrote when it was asked a second time."""
    ours, theirs = file.data, good.data
    written = {name: f.data for f in matrix.files for name in f.savers if name in targets}
    cause, field = compare_bytes(ours, theirs, written, targets, again)
    sizes = f", and has {len(ours):,} bytes for {len(theirs):,}" * (len(ours) != len(theirs))
    shown = [field.of(data)[:8].hex(" ") or "nothing" for data in (ours, theirs)]
    return FileDifference(
        cause,
        f"The file from {listed(file.savers, 3)} differs from that from {listed(good.savers, 3)} "
        f"at offset {field.at}{_where(matrix, theirs, field.at)}: it has {shown[0]} for "
        f"{shown[1]}{sizes}.",
    )


def _where(matrix: Matrix, file: bytes, at: int) -> str:
    for array in tensors_of(matrix.sample).values():
        for order in ("little", "big"):
            values = dtypes.to_bytes(array, order).tobytes()
            if len(values) >= 4 and 0 <= (start := file.find(values)) <= at < start + len(values):
                return ", among the values"
    return ""
