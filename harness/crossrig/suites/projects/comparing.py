"""Compares what a command left on two devices. Each function gives why they differ, and details.

Floating-point numbers, in text or in a params file, may differ within a `Tolerance`. All else must
be the same.
"""

import itertools
import re
from pathlib import Path

import numpy as np

from crossrig.cases.compare import Tolerance, compare, differing, is_float
from crossrig.core.errors import InputError
from crossrig.params.base import Options, ParamFile
from crossrig.params.diff import differences
from crossrig.params.formats import open_params

FOR_TEXT = Tolerance(rtol=1e-5)
FOR_TENSORS = Tolerance(ulps=1, rtol=1e-5, typical=True)
_NUMBER = re.compile(
    r"((?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]\d+)?(?![\w]|\.\d)"
    r"|(?<![\w.])[-+]?\d+\.\d*[eE]\d+\b|(?<!\w)[-+]?(?i:nan)\b)"
)
_SAME = "", ""
_SHOWN_LINES = 5


def of_files(own: Path, other: Path, device: str, tolerance: Tolerance | None) -> tuple[str, str]:
    """`device` is the one that wrote `other`."""
    own_bytes, other_bytes = own.read_bytes(), other.read_bytes()
    if own_bytes == other_bytes:
        return _SAME
    try:
        with open_params(other, Options()) as expected:
            try:
                with open_params(own, Options()) as actual:
                    return _of_tensors(actual, expected, device, tolerance or FOR_TENSORS)
            except InputError as error:
                reason = str(error).replace(str(own), "it")
                return f"cannot be read, as that of {device} can", reason
    except InputError:
        return of_bytes(own_bytes, other_bytes, device, tolerance)


def _of_tensors(
    actual: ParamFile, expected: ParamFile, device: str, tolerance: Tolerance
) -> tuple[str, str]:
    ours, theirs = ({tensor.name: tensor for tensor in file.tensors} for file in (actual, expected))
    if actual.format == "npy":  # Its tensor is named after the file.
        theirs = dict(zip(ours, theirs.values(), strict=False))
    found = []
    for name, text, swapped in differences(actual, expected):
        if name in ours and name in theirs and not swapped and is_float(ours[name].dtype):
            if mismatch := compare(ours[name].array(), theirs[name].array(), tolerance, name):
                found.append(f"{mismatch.message} (within {tolerance})")
        else:
            found.append(f"{name}: {text}")
    if repr(actual.metadata) != repr(expected.metadata):
        found.append("their metadata differ")
    return (f"differs from that of {device}", "\n".join(found)) if found else _SAME


def of_bytes(own: bytes, other: bytes, device: str, tolerance: Tolerance | None) -> tuple[str, str]:
    if own == other:
        return _SAME
    try:
        if b"\0" not in own + other:
            return _of_text(own.decode(), other.decode(), device, tolerance or FOR_TEXT)
    except UnicodeDecodeError:
        pass
    size = min(len(own), len(other))
    unequal = np.frombuffer(own, np.uint8, size) != np.frombuffer(other, np.uint8, size)
    at = int(unequal.argmax()) if unequal.any() else size
    shown = [
        f"{who}: {data[at : at + 16].hex(' ')} ({len(data):,} bytes in all)"
        for who, data in (("here", own), (f"on {device}", other))
    ]
    return f"differs from that of {device} at byte {at:,}", "\n".join(shown)


def _of_text(own: str, other: str, device: str, tolerance: Tolerance) -> tuple[str, str]:
    pairs = itertools.zip_longest(own.split("\n"), other.split("\n"))
    unequal = (
        (number, actual, expected)
        for number, (actual, expected) in enumerate(pairs, 1)
        if actual is None or expected is None or not _agree(actual, expected, tolerance)
    )
    shown = list(itertools.islice(unequal, _SHOWN_LINES))
    if not shown:
        return _SAME
    details = [
        f"line {number} {who}: {'(missing)' if line is None else line}"
        for number, actual, expected in shown
        for who, line in (("here", actual), (f"on {device}", expected))
    ]
    return f"differs from that of {device} at line {shown[0][0]}", "\n".join(details)


def _agree(actual: str, expected: str, tolerance: Tolerance) -> bool:
    if actual == expected:
        return True
    ours, theirs = _NUMBER.split(actual), _NUMBER.split(expected)
    if ours[::2] != theirs[::2]:
        return False
    pairs = [(a, b) for a, b in zip(ours[1::2], theirs[1::2], strict=True) if a != b]
    if any(a.lstrip("+-").isdigit() and b.lstrip("+-").isdigit() for a, b in pairs):
        return False  # Whole numbers are exact.
    values = np.array([[float(a), float(b)] for a, b in pairs])
    return not differing(values[:, 0].copy(), values[:, 1].copy(), tolerance).any()
