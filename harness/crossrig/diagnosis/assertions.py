"""The suites' diagnosis, for users' own tests."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossrig.cases.case import Case, Expectation, Failed, Operation, compare_names
from crossrig.cases.compare import (
    Mismatch,
    Tolerance,
    compare_layout,
    differing,
    identical,
    wrong_values,
)
from crossrig.cases.operator import all_operators, broadcasts
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.core.errors import InputError
from crossrig.core.text import printable
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.example import element_rows, table_lines
from crossrig.diagnosis.explain import explain

Reference = Callable[..., Any]


@dataclass
class _Known(Expectation, kind="known"):
    """Carries what a user's test knows of an output to the diagnosis."""

    how: Operation

    def operation(self) -> Operation:
        return self.how


@dataclass(frozen=True)
class Difference:
    cause: Cause
    lines: list[str]


def _array(value: Any, like: Array | None = None) -> Array:
    """Python numbers have no dtype of their own, so they take `like`'s if they fit it."""
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"cannot compare {value!r:.80}: {error}") from None
    if array.dtype.kind in "OUSMm" or array.dtype.names:
        raise InputError(f"cannot compare {value!r:.80}: it is not an array of numbers")
    if like is not None and not isinstance(value, np.ndarray | np.generic):
        with np.errstate(all="ignore"):
            cast = (
                array.astype(like.dtype)
                if array.dtype.kind != "c" or like.dtype.kind == "c"
                else array
            )
        if like.dtype.kind not in "biu" or np.array_equal(cast, array):
            array = cast
    return np.asarray(array, dtypes.native(array.dtype), order="C")


def _operation(
    expected: Array, inputs: tuple[Array, ...], reference: Reference | None
) -> Operation:
    """Without a reference, it is whichever known op gives `expected` from the inputs."""
    shapes = [each.shape for each in inputs]
    if not inputs or not broadcasts(shapes) or np.broadcast_shapes(*shapes) != expected.shape:
        return Operation("", (), None)
    for op in all_operators().values():
        if op.arity == len(inputs) and reference in (None, op.reference):
            try:
                with np.errstate(all="ignore"):
                    if identical(np.asarray(op.reference(*inputs)), expected):
                        return Operation(op.ufunc, inputs, op.compute)
            except Exception:  # A plugin's reference may raise anything for operands not its own.
                continue
    return Operation("", inputs, (lambda operands: reference(*operands)) if reference else None)


def _describe(mismatch: Mismatch, operation: Operation) -> Difference:
    failed = Failed(Case("", "", operation.operands, _Known(operation)), mismatch)
    explanation = next(explain([failed]))
    cause = explanation.cause
    lines = [mismatch.message, *table_lines(element_rows(failed, sys.byteorder))]
    lines += [f"Diagnosis: {cause.title}.", *explanation.notes]
    if cause != causes.UNKNOWN:
        lines.append(cause.advice)
    elif not operation.operands:
        lines.append("With `inputs=`, more hypotheses can be tested.")
    return Difference(cause, [printable(line) for line in lines if line])


def difference(
    actual: Any,
    expected: Any,
    tolerance: Tolerance,
    inputs: Sequence[Any] = (),
    reference: Reference | None = None,
    name: str | None = None,
) -> Difference | None:
    """The first difference between two results: arrays, or tuples or dicts of them."""
    several = isinstance(actual, tuple) and any(isinstance(each, np.ndarray) for each in actual)
    if several or isinstance(actual, Mapping) or isinstance(expected, Mapping):
        got, wanted = (
            _named(each, "" if name is None else f"{name}.") for each in (actual, expected)
        )
        if mismatch := compare_names(list(got), wanted):
            return Difference(causes.WRONG_OUTPUTS, [printable(mismatch.message)])
        found = (difference(got[key], wanted[key], tolerance, inputs, None, key) for key in wanted)
        return next(filter(None, found), None)
    actual = _array(actual)
    expected = _array(expected, actual)
    mismatch = compare_layout(actual, expected, name) or wrong_values(
        actual, expected, differing(actual, expected, tolerance), name
    )
    if mismatch is None:
        return None
    numeric = tuple(_array(each) for each in inputs if not isinstance(each, str | bytes))
    return _describe(mismatch, _operation(expected, numeric, reference))


def _named(result: Any, prefix: str) -> dict[str, Any]:
    if isinstance(result, Mapping):
        return {f"{prefix}{key}": value for key, value in result.items()}
    several = result if isinstance(result, tuple | list) else [result]
    return {f"{prefix}{index}": value for index, value in enumerate(several)}


def assert_matches(
    actual: Any,
    expected: Any,
    *,
    inputs: Sequence[Any] = (),
    ulps: int = 0,
    rtol: float = 0.0,
    atol: float = 0.0,
) -> None:
    """Raises AssertionError, with a diagnosis, unless shapes, dtypes and values all match.

    Each side is an array, or a tuple or dict of arrays. `expected` may also be a function, which
    is called with `inputs`. Given the inputs, the diagnosis can test more hypotheses, such as
    exchanged operands and fused multiply-add.

    Values must be equal to the bit, except that any NaN matches any other, unless they lie
    within `ulps` steps of each other, or within `atol + rtol * abs(expected)`.
    """
    __tracebackhide__ = True
    if isinstance(inputs, np.ndarray):
        raise InputError("inputs is a tuple of operands, so write inputs=(x,)")
    reference = expected if callable(expected) else None
    if reference:
        with np.errstate(all="ignore"):
            expected = reference(*inputs)
    if found := difference(actual, expected, Tolerance(ulps, rtol, atol), inputs, reference):
        raise AssertionError("\n".join(found.lines))
