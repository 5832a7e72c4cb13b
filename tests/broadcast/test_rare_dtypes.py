"""Complex numbers and float8, which only subjects offer."""

from pathlib import Path

import numpy as np
import pytest

from crossrig.calls.wire import Reply
from crossrig.cases.suite import Job
from crossrig.suites.broadcast.cases import Depth, KernelCases
from crossrig.suites.broadcast.expect import Computes
from crossrig.suites.broadcast.ops import BUILT_IN, COMPLEX, FLOAT8
from tests.checking import check_parts, run_parts

RARE = str(Path(__file__).with_name("rare.c"))
NAMES = [dtype.name for dtype in (*COMPLEX, *FLOAT8)]


def run(lab, device, parts, *cflags):
    return run_parts(lab, device, Job(subjects=(RARE,), cflags=cflags), "broadcast", parts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "cflags"), [("x86_64", ()), ("i686", ("-DTEXTBOOK", "-DSATURATE"))]
)
def test_each_legitimate_formula_passes(lab, device, cflags):
    outcomes = run(lab, device, NAMES, *cflags)
    assert [each for each in outcomes if each.status == "failed"][:3] == []
    assert {each.dtype for each in outcomes if each.status == "passed"} == set(NAMES)


@pytest.mark.parametrize(
    ("dtype", "fault", "cause"),
    [
        ("complex64", "if (op == '-' && in->shape[0] == 1) z = b - a", "operands-exchanged"),
        ("complex128", "if (op == '*' && i >= n / 4 * 4) z = conj(z)", "vector-tail"),
        ("float8_e5m2", "if (op == '-' && in[1].shape[0] == 1) z = b - a", "operands-exchanged"),
    ],
)
def test_a_fault_is_caught_and_named(lab, dtype, fault, cause):
    job = Job(subjects=(RARE,), cflags=(f"-DFAULT={fault}",))
    results = check_parts(lab, "x86_64", job, "broadcast", [dtype])
    assert [each.cause for each in results.findings] == [cause]


@pytest.mark.parametrize("dtype", [COMPLEX[1], FLOAT8[0]], ids=str)
def test_every_op_takes_numpys_answer_and_no_other(dtype):
    for op in (op for op in BUILT_IN.values() if op.takes(dtype)):
        cases = KernelCases(op, dtype).cases(Depth(every=100), 0)
        (case,) = (each for each in cases if each.id.endswith("/0.0.0"))
        right = op.compute(case.args)
        wrong = (~right.view(np.uint8)).view(right.dtype)
        assert case.expect.check(Reply(None, [right], [None])) is None, op.name
        assert case.expect.check(Reply(None, [wrong], [None])).symptom == "values", op.name


@pytest.mark.parametrize(
    ("op", "dtype", "a", "b", "answer", "right"),
    [
        ("multiply", "complex64", 1 + 1j, 1 + 1j, 2**-20 + 2j, True),
        ("multiply", "complex64", 1 + 1j, 1 + 1j, 2**-18 + 2j, False),
        ("multiply", "complex64", 0, 1 + 1j, np.nan, False),
        ("divide", "complex64", 1, 2.0**100, 0, True),
        ("divide", "complex128", 1, 2.0**100, 0, False),
        ("add", "complex64", 1 + 1j, 1 + 1j, 2 + 2**-22 + 2j, False),
        ("add", "float8_e4m3fn", 448, 448, np.nan, True),
        ("add", "float8_e4m3fn", 448, 448, 448, True),
        ("add", "float8_e4m3fn", 448, 448, -448, False),
        ("add", "float8_e4m3fn", 208, 208, 448, False),
    ],
)
def test_the_room_that_they_are_left(op, dtype, a, b, answer, right):
    expect = Computes(op, (np.array([a], dtype), np.array([b], dtype)))
    assert (expect.check(Reply(None, [np.array([answer], dtype)], [None])) is None) == right
