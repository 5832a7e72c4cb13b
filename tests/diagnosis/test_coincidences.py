"""Each fault in each op, made with NumPy: a cause that fits by chance must never be named."""

import contextlib

import numpy as np
import pytest

from crossrig.calls.wire import Reply
from crossrig.cases.case import FailedCall, judge
from crossrig.core.dtypes import native
from crossrig.diagnosis.explain import explain
from crossrig.suites.broadcast.cases import Depth, KernelCases
from crossrig.suites.broadcast.expect import Computes
from crossrig.suites.broadcast.ops import BUILT_IN


def zero_tail(f, a, b):
    result = f(a, b).copy()
    result.reshape(-1)[result.size // 8 * 8 :] = 0
    return result


# The true cause, the shapes to which the fault is confined, and the wrong answer.
FAULTS = [
    ("operands-exchanged", lambda a, b: a.size == 1 < b.size, lambda f, a, b: f(b, a)),
    ("operands-exchanged", lambda a, b: a.ndim == 5, lambda f, a, b: f(b, a)),
    ("vector-tail", lambda a, b: a.shape == b.shape, zero_tail),
    ("unknown", lambda a, b: b.ndim == 3, lambda f, a, b: f(a, np.full_like(b, b.flat[0]))),
    ("unknown", lambda a, b: a.ndim == b.ndim == 0, lambda f, a, b: f(a, a)),
    ("unknown", lambda a, b: a.ndim == b.ndim == 0, lambda f, a, b: np.zeros_like(f(a, b))),
    ("unknown", lambda a, b: a.size == 17, lambda f, a, b: f(np.roll(a, 1), b)),
]


def failures(op, cases, confined, answer):
    for case in cases:
        if all(each.size for each in case.args) and confined(*case.args):
            with contextlib.suppress(ValueError):  # A negative power of an integer.
                wrong = answer(lambda *operands: op.compute(operands), *case.args)
                if mismatch := judge(case.expect, Reply(None, [wrong], [None])):
                    yield FailedCall(case, mismatch)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_the_cause_is_the_true_one_in_every_op(dtype):
    judged = 0
    for op in {op.ufunc: op for op in BUILT_IN.values()}.values():
        if op.arity != 2 or not op.takes(native(dtype)):
            continue
        made = KernelCases(op, native(dtype)).cases(Depth(large=0), 0)
        cases = [case for case in made if isinstance(case.expect, Computes)]
        for number, (cause, confined, answer) in enumerate(FAULTS):
            if failed := list(failures(op, cases, confined, answer)):
                assert [each.cause.key for each in explain(failed)] == [cause], (op.name, number)
                judged += 1
    assert judged > 90


def test_one_byte_that_equals_the_fill_is_not_called_unwritten():
    def failed(right, wrong):
        case = KernelCases(BUILT_IN["positive"], native("int32")).rebuild(
            {"x": np.array([right], "i4")}
        )
        return FailedCall(case, judge(case.expect, Reply(None, [np.array([wrong], "i4")], [None])))

    one_less = [failed(right, right - 1) for right in (0x1234A6, 77, 1000)]
    assert [each.cause.key for each in explain(one_less)] == ["unknown"]


def nan_made_positive(f, a, b):
    return f(a, np.where(np.isnan(b), np.abs(b), b))


def zeros_by_zero(f, a, b):
    return np.zeros_like(f(a, b))


@pytest.mark.parametrize(
    ("name", "confined", "answer", "cause"),
    [
        ("fmax", lambda a, b: b.size == 1, lambda f, a, b: np.maximum(a, b), "nan-kept"),
        ("copysign", lambda a, b: True, nan_made_positive, "sign-of-nan"),
        ("multiply", lambda a, b: b.size == 1 and not b.any(), zeros_by_zero, "unknown"),
    ],
)
def test_special_values_are_not_taken_for_a_fault_in_a_loop(name, confined, answer, cause):
    made = KernelCases(BUILT_IN[name], native("float32")).cases(Depth(large=0), 0)
    cases = [case for case in made if isinstance(case.expect, Computes)]
    failed = list(failures(BUILT_IN[name], cases, confined, answer))
    assert [each.cause.key for each in explain(failed)] == [cause]


def test_a_second_bug_with_nan_does_not_hide_the_first():
    def rounded_and_no_nan(f, a, b):
        with np.errstate(all="ignore"):
            quotient = np.floor(a / b)
        return np.where(np.isnan(quotient), np.float32(-1), quotient)

    op = BUILT_IN["floor_divide"]
    made = KernelCases(op, native("float32")).cases(Depth(large=0), 0)
    cases = [case for case in made if isinstance(case.expect, Computes)]
    failed = list(failures(op, cases, lambda a, b: True, rounded_and_no_nan))
    first, rest = explain(failed)
    assert (first.cause.key, rest.cause.key) == ("rounded-quotient", "unknown")
    assert "NaN or infinite are wrong in another way" in first.notes[-1]
