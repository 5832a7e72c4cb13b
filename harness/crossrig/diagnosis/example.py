"""One failure as plain data for reports, and as text."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, TypedDict

import numpy as np

from crossrig.calls.device import Device
from crossrig.calls.views import View
from crossrig.calls.wire import Keyword
from crossrig.cases.case import Case, FailedCall
from crossrig.cases.compare import show
from crossrig.core.dtypes import Array, to_bytes
from crossrig.core.text import dtype_and_shape, table
from crossrig_devices.targets import ByteOrder

_ROWS = 8
_CELLS = 64
_VALUES = 6

_FEATURES: dict[str, Callable[[Mapping[str, Array]], bool]] = {
    "no tensors": lambda source: not source,
    "an empty name": lambda source: "" in source,
    "an empty tensor": lambda source: any(each.size == 0 for each in source.values()),
    "a tensor of rank 0": lambda source: any(each.ndim == 0 for each in source.values()),
    "a name that is not ASCII": lambda source: not "".join(source).isascii(),
    "a long name": lambda source: any(len(name.encode(errors="replace")) > 30 for name in source),
    "a tensor of one element": lambda source: any(each.size == 1 for each in source.values()),
}


class Row(TypedDict):
    index: str
    expected: str
    actual: str
    expected_bytes: str
    actual_bytes: str
    wrong: bool


class ErrorMap(TypedDict):
    """Where the wrong elements lie. The last axis runs across, unless it is the only one."""

    case: str
    shape: list[int]
    rows: int
    columns: int
    cells: list[str]
    """A string a row: "0" where all is right, up to "9" where all is wrong; " " past the end."""


class Example(TypedDict):
    device: str
    case: str
    call: str
    message: str
    shrunk: bool
    byteorder: ByteOrder
    """That of the bytes in `rows`."""
    rows: list[Row]
    map: ErrorMap | None


def describe_array(array: Array) -> str:
    flat = array.reshape(-1)
    values = [show(flat, (index,)) for index in range(min(flat.size, _VALUES))]
    listed = ", ".join([*values, "..."] if flat.size > _VALUES else values)
    if array.ndim == 0:
        return f"{array.dtype} {listed}"
    return f"{dtype_and_shape(array)} [{listed}]"


def _describe_named(arrays: Mapping[str, Any]) -> str:
    shown = [
        f"{name[:24]!r}{f'... ({len(name)} characters)' * (len(name) > 24)}: {_describe(value)}"
        for name, value in list(arrays.items())[:3]
    ]
    return ", ".join(shown + [f"and {len(arrays) - 3} more"] * (len(arrays) > 3))


def _describe(value: Any) -> str:
    if isinstance(value, View):
        start = value.offset * value.base.itemsize
        return (
            f"{describe_array(value.values)} (strides {list(value.strides)}, byte_offset {start})"
        )
    if isinstance(value, np.ndarray):
        return describe_array(value)
    return f"{len(value)} bytes" if isinstance(value, bytes) else f"{value!r:.80}"


def describe_call(case: Case) -> str:
    if own_words := case.describe():
        return own_words
    if isinstance(case.args, Mapping):
        return f"{case.function}({_describe_named(case.args)})"
    holding = ""
    if case.source is not None and not case.operands:
        holding = f" holding {_describe_named(case.source) or 'no tensors'}"
    unnamed = [each for each in case.args if not (holding and isinstance(each, Keyword))]
    return f"{case.function}({', '.join(map(_describe, unnamed))}{holding})"


def element_rows(failed: FailedCall, order: ByteOrder) -> list[Row]:
    """The first wrong elements, after a right one or two if there are any."""
    expected, actual, wrong = (
        failed.mismatch.expected,
        failed.mismatch.actual,
        failed.mismatch.wrong,
    )
    if expected is None or actual is None or wrong is None:
        return []
    places = np.flatnonzero(wrong)[:_ROWS].tolist()
    places = range(wrong.size) if wrong.size <= _ROWS else [*range(places[0])[-2:], *places][:_ROWS]
    rows: list[Row] = []
    for place in places:
        index = tuple(map(int, np.unravel_index(place, wrong.shape)))
        left, right = (to_bytes(each.flat[place : place + 1], order) for each in (expected, actual))
        rows.append(
            Row(
                index=str(list(index)) if index else "scalar",
                expected=show(expected, index),
                actual=show(actual, index),
                expected_bytes=left.tobytes().hex(" "),
                actual_bytes=right.tobytes().hex(" "),
                wrong=bool(wrong[index]),
            )
        )
    return rows


def error_map(failed: FailedCall) -> ErrorMap | None:
    wrong = failed.mismatch.wrong
    if wrong is None:
        return None
    width = wrong.shape[-1] if wrong.ndim > 1 else min(wrong.size, _CELLS)
    padding = -wrong.size % width
    counts = np.pad([wrong.ravel(), np.ones(wrong.size, bool)], [(0, 0), (0, padding)])
    counts = counts.reshape(2, -1, width)
    for axis in (1, 2):
        extent = counts.shape[axis]
        starts = np.arange(0, extent, -(-extent // _CELLS))
        counts = np.add.reduceat(counts, starts, axis, dtype=np.int64)
    cells = [
        "".join(
            str(-(-9 * bad // total)) if total else " " for bad, total in zip(*row, strict=True)
        )
        for row in zip(*counts.tolist(), strict=True)
    ]
    return ErrorMap(
        case=failed.case.id,
        shape=list(wrong.shape),
        rows=len(cells),
        columns=len(cells[0]),
        cells=cells,
    )


def _picture_worth(failed: FailedCall) -> tuple[bool, bool, bool, int]:
    """The best has a cell for each element, right ones among them, and rows as well as columns."""
    wrong = failed.mismatch.wrong
    if wrong is None:
        return False, False, False, 0
    mixed = wrong.size >= 16 and np.count_nonzero(wrong) < 0.95 * wrong.size
    return wrong.size <= 1100, bool(mixed), wrong.ndim == 2, -abs(wrong.size - 300)


def make_example(
    device: Device, original: FailedCall, shown: FailedCall, failures: Sequence[FailedCall]
) -> Example:
    """`shown` is what `original` was shrunk to. The map is of the best of the `failures`."""
    return Example(
        device=device.name,
        case=original.case.id,
        call=describe_call(shown.case),
        message=shown.mismatch.message,
        shrunk=shown.case.expect is not original.case.expect
        or shown.case.args is not original.case.args,
        byteorder=device.byteorder,
        rows=element_rows(shown, device.byteorder),
        map=error_map(max(failures, key=_picture_worth)),
    )


def table_lines(rows: list[Row]) -> list[str]:
    """Expected and actual values side by side, each with its bytes."""
    keys: Final = "index", "expected", "expected_bytes", "actual", "actual_bytes"
    body = [["x" if row["wrong"] else "", *(row[key] for key in keys)] for row in rows]
    return table([("", "index", "expected", "", "actual", ""), *body]).split("\n") if rows else []


def features(case: Case) -> list[str]:
    """What it has that most cases lack, most telling first. A finding names what all share."""
    if case.source is None:
        return []
    rank = max((each.ndim for each in case.source.values()), default=0)
    found = [feature for feature, holds in _FEATURES.items() if holds(case.source)]
    counts = [2**power for power in range(10, 2, -1) if len(case.source) > 2**power]
    found = [f"over {count} tensors" for count in counts] + found
    return found + [f"rank {least} or more" for least in range(min(rank, 8), 3, -1)]
