"""How two files' tensors differ."""

import dataclasses
import filecmp
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.core.text import listed
from crossrig.params.base import ParamFile
from crossrig.params.quants import has_big_endian_form
from crossrig.params.tensor import Tensor


class TensorDifference(NamedTuple):
    name: str
    text: str
    swapped: bool = False
    """Whether changing the byte order of one side would make them equal."""


def differences(first: ParamFile, second: ParamFile) -> Iterator[TensorDifference]:
    """By bits, so NaN equals itself and the zeros differ. A file's own byte order is undone."""
    ours, theirs = ({tensor.name: tensor for tensor in file.tensors} for file in (first, second))
    if "npy" in (first.format, second.format) and len(ours) == len(theirs) == 1:
        theirs = dict(zip(ours, theirs.values(), strict=True))  # .npy stores no name
    unread = {lost.name for lost in (*first.unread, *second.unread)}
    for name in ours | theirs:
        if name in unread:
            continue
        if name not in ours or name not in theirs:
            yield TensorDifference(
                name, f"only in the {'first' if name in ours else 'second'} file"
            )
        elif difference := _compare(ours[name], theirs[name]):
            yield difference


def other_differences(first: ParamFile, second: ParamFile) -> str:
    """For two files with the same tensors: what else differs. Empty if nothing is known to."""
    if first.format != second.format:
        return ""
    keys = [
        key
        for key in {**first.metadata, **second.metadata}
        if _plain(first.metadata.get(key)) != _plain(second.metadata.get(key))
    ]
    if keys:
        return f"Their metadata differs: {listed(keys, 8)}."
    if first.format not in ("onnx", "tflite") or not (first.path and second.path):
        return ""
    if not filecmp.cmp(first.path, second.path, shallow=False):
        return "They differ elsewhere, as in the graph or a node's settings, which is not compared."
    return ""


def _plain(value: object) -> object:
    """Equal for equal values in either byte order, NaN included."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.astype(value.dtype.newbyteorder("<")).tobytes()
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return repr(value)


def _compare(first: Tensor, second: Tensor) -> TensorDifference | None:
    found = []
    ours, theirs = first.declared, second.declared
    if ours.type_name != theirs.type_name:
        found.append(f"dtype {ours.type_name} against {theirs.type_name}")
    if ours.shape != theirs.shape:
        found.append(f"shape {ours.shape} against {theirs.shape}")
    if not found and first.shape != second.shape:
        found.append(f"{first.stored_bytes:,} bytes against {second.stored_bytes:,}")
    if found:
        return TensorDifference(first.name, "; ".join(found))
    if _same_bytes(first, second):
        return None
    other = dataclasses.replace(
        second, byteorder="big" if second.byteorder == "little" else "little"
    )
    if (not first.quant or has_big_endian_form(first.quant.name)) and _same_bytes(first, other):
        return TensorDifference(first.name, "byte-swapped", swapped=True)
    for unit in (2, 4, 8, 16):
        if first.stored_bytes % unit == 0 and not first.quant and _same_bytes(first, second, unit):
            own = dtypes.swap_unit(first.dtype)
            return TensorDifference(first.name, f"byte-swapped in units of {unit} bytes, not {own}")
    return TensorDifference(first.name, _describe_values(first, second))


def _same_bytes(first: Tensor, second: Tensor, reversed_unit: int = 1) -> bool:
    return all(
        np.array_equal(
            first.stored(*span, "little").reshape(-1, reversed_unit),
            second.stored(*span, "little").reshape(-1, reversed_unit)[:, ::-1],
        )
        for span in first.ranges()
    )


def _describe_values(first: Tensor, second: Tensor) -> str:
    count, largest, example = 0, 0.0, ""
    for start, stop in first.ranges():
        a, b = first.values(start, stop), second.values(start, stop)
        (wrong,) = np.nonzero(a.view(f"V{a.itemsize}") != b.view(f"V{b.itemsize}"))
        if not wrong.size:
            continue
        count += wrong.size
        largest = max(largest, _largest_gap(a[wrong], b[wrong]))
        index = [int(each) for each in np.unravel_index(start + wrong[0], first.shape)]
        example = example or f"first at {index}: {a[wrong[0]]!s} against {b[wrong[0]]!s}"
    if not count:
        return "the same values in different blocks"
    return f"{count:,} of {first.size:,} values differ, by up to {largest:.6g}; {example}"


def _largest_gap(a: Array, b: Array) -> float:
    """NaNs are left out."""
    if a.dtype.kind in "iu":  # as floats, large neighbours would be equal
        gaps = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
        return float(gaps.max())
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        return float(np.fmax.reduce(np.abs(a.astype(wide) - b.astype(wide)), initial=0))
