"""The suites' diagnosis, for users' own tests."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crossrig.cases.case import Case, Expectation, FailedCall, Operation, compare_names
from crossrig.cases.compare import (
    Mismatch,
    Tolerance,
    compare_layout,
    differing,
    float_limits,
    identical,
    show,
    wrong_values,
)
from crossrig.cases.operator import all_operators, broadcasts
from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.core.errors import InputError
from crossrig.core.text import printable
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.example import element_rows, table_lines
from crossrig.diagnosis.explain import explain

Reference = Callable[..., Any]
_MOST_AXES = 32


@dataclass
class _Known(Expectation, kind="known"):
    """Carries what a user's test knows of an output to the diagnosis."""

    how: Operation

    def operation(self) -> Operation:
        return self.how


@dataclass(frozen=True)
class ArrayDifference:
    cause: Cause
    lines: list[str]


def _array(value: Any) -> Array:
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"cannot compare {value!r:.80}: {error}") from None
    if array.dtype.kind in "OUSMm" or array.dtype.names:
        raise InputError(f"cannot compare {value!r:.80}: it is not an array of numbers")
    if array.dtype.char in "gG" and array.real.itemsize > 8:
        raise InputError(
            f"cannot compare {array.dtype}, which differs between CPUs. Cast it first."
        )
    return np.asarray(array, dtypes.native(array.dtype), order="C")


def as_inputs(inputs: Any) -> tuple[Any, ...]:
    """What a user passed as `inputs=`."""
    if inputs is None:
        return ()
    if isinstance(inputs, Mapping):
        raise InputError("inputs is a tuple of operands, so write inputs=tuple(x.values())")
    if isinstance(inputs, np.ndarray | str | bytes) or not isinstance(inputs, Iterable):
        raise InputError("inputs is a tuple of operands, so write inputs=(x,)")
    return tuple(inputs)


def _numeric(inputs: Sequence[Any]) -> Iterable[Array]:
    """The others, such as a name, an option or None, must not hide the mismatch."""
    for each in inputs:
        with contextlib.suppress(InputError):
            if not isinstance(each, bytes):
                yield _array(each)


def _typed(value: Any, dtype: DType) -> Array:
    """Python numbers have no dtype of their own, so they take this one if they are of its kind."""
    array = _array(value)
    if isinstance(value, np.ndarray | np.generic | bytes | bytearray) or (
        array.dtype.kind == "c" and dtype.kind != "c"
    ):
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    if dtype.kind not in "biu":
        return cast
    # As Python's own numbers, since NumPy rounds large integers in a list that has a float.
    exact = np.asarray(value, object)
    if np.array_equal(cast.astype(object), exact):
        return cast
    with contextlib.suppress(OverflowError, ValueError):
        if np.array_equal((cast := exact.astype(dtype)).astype(object), exact):
            return cast
    return array


def _lost(exact: Array, cast: Array) -> Array:
    """Where a cast to floats did more than round: it overflowed, or gave zero for a number."""
    if cast.dtype.kind == "c":
        return np.asarray(_lost(exact.real, cast.real) | _lost(exact.imag, cast.imag))
    limits = float_limits(cast.dtype)
    wanted, got = exact.astype(np.float64), cast.astype(np.float64)
    near = np.abs(got - wanted) <= limits.eps * np.maximum(np.abs(wanted), limits.tiny)
    rounded = near & np.isfinite(wanted) & (got != 0)
    return np.asarray(~(rounded | (got == wanted) | (np.isnan(got) & np.isnan(wanted))))


def _compare_values(
    actual: Array, expected: Array, exact: Array, tolerance: Tolerance, name: str | None
) -> Mismatch | ArrayDifference | None:
    """`expected` is `exact` in the output's dtype. What that cannot hold is compared uncast."""
    wrong = differing(actual, expected, tolerance)
    if exact.dtype != expected.dtype and expected.dtype.kind not in "biu":
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            lost = _lost(exact, expected)
            got, wanted = actual.astype(wide), exact.astype(wide)
        far = lost & differing(got, wanted, Tolerance(0, tolerance.rtol, tolerance.atol))
        if tolerance.ulps:  # Zero is within a step of a number that underflows.
            far &= wrong | (expected != 0)
        if far.any():
            index = tuple(map(int, np.unravel_index(int(far.argmax()), far.shape)))
            where = ("the output" if name is None else f"tensor {name[:60]!r}") + (
                f" at {list(index)}" if index else ""
            )
            text = (
                f"{where} is {show(actual, index)}, expected {exact[index]}, which {actual.dtype} "
                f"cannot hold. If you mean {show(expected, index)}, write that, or give a bound."
            )
            return ArrayDifference(causes.UNKNOWN, [printable(text)])
        wrong = np.asarray(wrong & ~lost)
    return wrong_values(actual, expected, wrong, name)


def _within_rank_limit(
    mismatch: Mismatch, inputs: tuple[Array, ...]
) -> tuple[Mismatch, tuple[Array, ...]]:
    """NumPy broadcasts and iterates over only 32 axes. Beyond that, those of length 1 go."""
    expected, actual, wrong = mismatch.expected, mismatch.actual, mismatch.wrong
    assert expected is not None
    assert actual is not None
    if all(each.ndim <= _MOST_AXES for each in (expected, *inputs)):
        return mismatch, inputs
    if wrong is None:
        return mismatch, ()
    try:
        inputs = tuple(np.broadcast_to(each, wrong.shape).squeeze().copy() for each in inputs)
    except ValueError:
        inputs = ()
    return replace(
        mismatch,
        message=f"{mismatch.message}\nBelow, axes of length 1 are left out.",
        expected=expected.squeeze(),
        actual=actual.squeeze(),
        wrong=wrong.squeeze(),
    ), inputs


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


def _describe(mismatch: Mismatch, operation: Operation, had_inputs: bool) -> ArrayDifference:
    failed = FailedCall(Case("", "", operation.operands, _Known(operation)), mismatch)
    explanation = next(explain([failed]))
    cause = explanation.cause
    lines = [mismatch.message, *table_lines(element_rows(failed, sys.byteorder))]
    lines += [f"Diagnosis: {cause.title}.", *explanation.notes]
    if cause != causes.UNKNOWN:
        lines.append(cause.advice)
    elif not had_inputs:
        lines.append("With `inputs=`, more hypotheses can be tested.")
    elif not operation.operands:
        lines.append("The inputs were not used, as they do not broadcast to the expected shape.")
    return ArrayDifference(cause, [printable(line) for line in lines if line])


def difference(
    actual: Any,
    expected: Any,
    tolerance: Tolerance,
    inputs: Sequence[Any] = (),
    reference: Reference | None = None,
    name: str | None = None,
) -> ArrayDifference | None:
    """The first difference between two results: arrays, or tuples or dicts of them."""
    several = isinstance(actual, tuple) and any(isinstance(each, np.ndarray) for each in actual)
    if several or isinstance(actual, Mapping) or isinstance(expected, Mapping):
        got, wanted = (
            _named(each, "" if name is None else f"{name}.") for each in (actual, expected)
        )
        if mismatch := compare_names(list(got), wanted):
            return ArrayDifference(causes.WRONG_OUTPUTS, [printable(mismatch.message)])
        found = (difference(got[key], wanted[key], tolerance, inputs, None, key) for key in wanted)
        return next(filter(None, found), None)
    actual = _array(actual)
    exact, expected = _array(expected), _typed(expected, actual.dtype)
    outcome = compare_layout(actual, expected, name) or _compare_values(
        actual, expected, exact, tolerance, name
    )
    if not isinstance(outcome, Mismatch):
        return outcome
    mismatch, numeric = _within_rank_limit(outcome, tuple(_numeric(inputs)))
    assert mismatch.expected is not None
    if mismatch.expected.shape != expected.shape or len(numeric) != len(inputs):
        reference = None  # It may need axes or arguments that are gone.
    return _describe(mismatch, _operation(mismatch.expected, numeric, reference), len(inputs) > 0)


def _named(result: Any, prefix: str) -> dict[str, Any]:
    if isinstance(result, Mapping):
        named = {f"{prefix}{key}": value for key, value in result.items()}
        if len(named) < len(result):
            raise InputError(f"two of the keys {list(result)!r:.80} are the same as text")
        return named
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
    inputs = as_inputs(inputs)
    reference = expected if callable(expected) else None
    if reference:
        with np.errstate(all="ignore"):
            expected = reference(*inputs)
    if found := difference(actual, expected, Tolerance(ulps, rtol, atol), inputs, reference):
        raise AssertionError("\n".join(found.lines))
