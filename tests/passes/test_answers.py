"""Wrong answers that could be taken for right ones."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import crossrig
from crossrig.cases.case import Refuses, Returns, judge
from crossrig.core.errors import OutOfMemory
from crossrig.suites.params.expectations import Damaged


@pytest.fixture(
    scope="module", params=["x86_64", pytest.param("powerpc", marks=pytest.mark.exhaustive)]
)
def lib(lab, request):
    with lab.lease(request.param) as device:
        source = Path(__file__).with_name("misleading.c")
        yield device.load(crossrig.build([source], target=device.target))


def reply(lib, function, *args):
    return next(iter(lib.replies([(function, args)])))


@pytest.mark.parametrize("shape", [[2**62, 4], [-1], [1] * 65, [2**60]])
@pytest.mark.parametrize("declines", [(), (1,)])
def test_passing_on_an_impossible_shape_is_no_refusal(lib, shape, declines):
    answer = reply(lib, "trusting", np.int64(shape), *declines)
    for expect in (Refuses("a bad shape"), Damaged("a bad shape")):
        assert not expect.declines(answer)
        mismatch = judge(expect, answer)
        assert mismatch.symptom == "accepted"
        assert "crossrig_output" in mismatch.message
        assert judge(expect, reply(lib, "careful")) is None


def test_an_impossible_shape_for_valid_input_is_still_the_subjects_fault(lib):
    with pytest.raises(crossrig.CallError, match="too large") as caught:
        lib.call("trusting", np.int64([2**60]))
    assert not isinstance(caught.value, crossrig.Unsupported)
    assert judge(Returns(np.uint8(0)), reply(lib, "trusting", np.int64([2**60])))


def test_a_lack_of_memory_is_not_blamed_on_the_subject(lib):
    operands = [np.zeros((2**20,) + (1,) * ones, "u1") for ones in (2, 1, 0)]
    with pytest.raises(crossrig.CallError, match="no memory") as caught:
        lib.call("outer", *operands)
    assert isinstance(caught.value, OutOfMemory)
    assert caught.value.reason == "no room"
    answer = reply(lib, "outer", *operands)
    assert Returns(np.uint8(0)).declines(answer)
    assert Damaged("damage").declines(answer)


@pytest.mark.parametrize("child", [(0,), (0, 0)], ids=["returns", "aborts"])
def test_a_forked_child_never_answers(lib, child):
    assert list(lib.map("echo", [(7, *child), (1,), (2,), (3,)])) == [7, 1, 2, 3]


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.float16([np.inf]), [70000.0]),
        (np.float16(-np.inf), -70000),
        (np.float32([1, 0]), [1, 1e-60]),
        (np.complex64([complex(1, np.inf)]), [1 + 1e300j]),
        (np.complex64([1]), [1 + 1e-60j]),
        (np.array([np.nan], ml_dtypes.float8_e4m3fn), [1000.0]),
        (np.array([np.nan], ml_dtypes.float8_e4m3fn), [float("inf")]),
        ({"y": np.float16([np.inf])}, {"y": [70000.0]}),
    ],
)
def test_an_expected_value_that_the_dtype_cannot_hold(actual, expected):
    with pytest.raises(AssertionError, match=r"cannot hold. If you mean"):
        crossrig.assert_matches(actual, expected)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.int64([2**53, 0]), [2**53 + 1, 0.0]),
        (np.uint8([44]), [300]),
        (np.uint64([2**64 - 1]), [-1]),
        (np.array([True]), [2]),
        (np.float32([1]), [1 + 1j]),
    ],
)
def test_other_casts_lose_nothing(actual, expected):
    with pytest.raises(AssertionError):
        crossrig.assert_matches(actual, expected)


def test_rounding_and_bounds_still_hold():
    crossrig.assert_matches(np.float16([0.1, np.inf, np.nan, -0.0]), [0.1, np.inf, np.nan, -0.0])
    crossrig.assert_matches(np.float16([0]), [1e-10], atol=1e-9)
    crossrig.assert_matches(np.float16([0]), [1e-10], ulps=1)
    crossrig.assert_matches(np.float16([65504]), [70000.0], rtol=0.1)
    crossrig.assert_matches(np.uint64([2**63 + 1, 1]), [2**63 + 1, 1])
    with pytest.raises(AssertionError):
        crossrig.assert_matches(np.float16([np.inf]), [70000.0], rtol=0.1, ulps=9)


@pytest.mark.parametrize("rank", [33, 64])
def test_high_ranks_are_diagnosed(rank):
    a = np.float32([1, 5, 9]).reshape((3,) + (1,) * (rank - 1))
    b = np.float32([2, 7])
    with pytest.raises(AssertionError, match=r"Diagnosis: .*operands"):
        crossrig.assert_matches(b - a, a - b, inputs=(a, b))
    one = np.ones((1,) * rank, "f4")
    for actual, expected in [(-one, one), (b, one), (one, b), (b, -b), (a.astype("f8"), a)]:
        with pytest.raises(AssertionError, match="Diagnosis"):
            crossrig.assert_matches(actual, expected, inputs=(one,))


@pytest.mark.parametrize("inputs", [(np.ones(7, "f4"),), (b"a file",)])
def test_inputs_are_not_asked_for_twice(inputs):
    with pytest.raises(AssertionError, match="inputs were not used") as caught:
        crossrig.assert_matches(np.float32([3.7, 91]), np.float32([1.1, 2]), inputs=inputs)
    assert "With `inputs=`" not in str(caught.value)
