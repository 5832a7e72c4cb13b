"""The reference runtime's ops, called directly and through the suite."""

from collections import Counter

import ml_dtypes
import numpy as np
import pytest

import crossrig
from crossrig.cases.suite import Job
from crossrig.suites.broadcast.ops import REFERENCE_OPS
from tests.checking import run_parts
from tests.support import ALL_TARGETS


@pytest.fixture
def lib(lab):
    with lab.lease("powerpc64") as device:
        yield device.load(crossrig.build(target=device.target))


def test_exports_the_ops_that_the_suite_expects(lib):
    assert set(REFERENCE_OPS) <= set(lib.exports)


def test_integer_division_follows_numpy_and_not_c(lib):
    least = -(2**63)
    a, b = np.array([-7, 7, 7, least]), np.array([2, -2, 0, -1])
    assert lib.call("floor_divide", a, b).tolist() == [-4, -4, 0, least]
    assert lib.call("remainder", a, b).tolist() == [1, -1, 0, 0]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_widens_and_rounds(lib, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    factors = np.array([[1], [0.75], [1.5]], dtype)
    crossrig.assert_matches(
        lib.call("multiply", every, factors), np.multiply, inputs=(every, factors)
    )


def test_ranks_go_as_high_as_numpys(lib):
    a = np.arange(2.0).reshape(2, *[1] * 63)
    assert lib.call("add", a, np.ones(3)).shape == (2, *[1] * 62, 3)


@pytest.mark.parametrize(
    ("name", "args", "text"),
    [
        ("add", (np.ones((2, 3)), np.ones(4)), "shapes (2, 3) and (4,) do not broadcast"),
        ("where", (np.ones(2, bool), np.ones(()), np.ones(3)), "shapes (2,), () and (3,) do not"),
        ("add", (np.ones(2, np.float32), 1.0), "one dtype, not float32 and float64"),
        ("add", (1,), "takes 2 operands, not 1"),
        ("invert", (), "takes 1 operand, not 0"),
        ("where", (1, 2, 3), "needs a bool condition, not int64"),
        ("power", (2, -1), "negative power"),
    ],
)
def test_wrong_input_is_refused_with_the_reason(lib, name, args, text):
    with pytest.raises(crossrig.CallError) as caught:
        lib.call(name, *args)
    assert text in caught.value.reason


@pytest.mark.parametrize(("name", "value"), [("subtract", True), ("bitwise_or", 1.0), ("add", 1j)])
def test_other_dtypes_are_unsupported(lib, name, value):
    with pytest.raises(crossrig.Unsupported):
        lib.call(name, value, value)


@pytest.mark.slow
@pytest.mark.parametrize("target", ALL_TARGETS)
def test_suite_passes(lab, target):
    outcomes = run_parts(lab, target, Job(), "broadcast", ["float64", "float16", "int64", "int8"])
    assert [each for each in outcomes if each.status != "passed"][:3] == []
    assert {each.function for each in outcomes} == set(REFERENCE_OPS)


@pytest.mark.slow
def test_nothing_is_undefined_behaviour(lab):
    parts = ["int64", "int32", "uint64", "bool", "float16", "float32", "pairs-8"]
    outcomes = run_parts(lab, "x86_64", Job(sanitize=True), "broadcast", parts)
    assert list(Counter(each.status for each in outcomes)) == ["passed"]


@pytest.mark.slow
def test_clang_does_not_vectorise_subnormals_away(lab):
    outcomes = run_parts(lab, "powerpc64", Job(toolchain="clang"), "broadcast", ["float32"])
    assert {each.status for each in outcomes} == {"passed"}
