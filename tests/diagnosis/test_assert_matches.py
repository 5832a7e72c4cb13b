import ml_dtypes
import numpy as np
import pytest

import crossrig
from crossrig import assert_matches

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 40)).astype(np.float32)
BYTES = np.int8([-10, 3, -128, 77])


def failure(*args, **options):
    with pytest.raises(AssertionError) as caught:
        assert_matches(*args, **options)
    return str(caught.value)


def unwritten(array, start):
    array = array.copy()
    array[start:].view(np.uint8)[:] = 0xA5
    return array


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        (X, X.copy(), {}),
        (X.astype(">f4"), X, {}),
        (X.reshape(5, 8).T, X.reshape(5, 8).T.copy(), {}),
        (np.float32([np.nan]), -np.float32([np.nan]), {}),
        (np.float32([0.1, 2]), [0.1, 2], {}),
        (np.int8(3), 3, {}),
        (np.nextafter(X, np.inf), X, {"ulps": 1}),
        (X * 1.001, X, {"rtol": 0.01}),
        (np.complex64([1 + 1e-7j]), np.complex64([1]), {"atol": 1e-6}),
        ({"a": X, "b": Y}, {"b": Y, "a": X}, {}),
        ((X, BYTES), (X, BYTES), {}),
        (X - Y, np.subtract, {"inputs": (X, Y)}),
        (X.astype(ml_dtypes.float8_e5m2), X.astype(ml_dtypes.float8_e5m2), {}),
    ],
)
def test_matches(actual, expected, options):
    assert assert_matches(actual, expected, **options) is None


@pytest.mark.parametrize(
    ("actual", "expected", "inputs", "cause"),
    [
        (np.float32([1]).byteswap(), np.float32([1]), (), "not swapped"),
        (X.astype(ml_dtypes.bfloat16).view("u2").byteswap().view(ml_dtypes.bfloat16),
         X.astype(ml_dtypes.bfloat16), (), "not swapped"),
        (np.complex64([2 + 1j]), np.complex64([1 + 2j]), (), "swapped in the wrong unit"),
        (np.int64([5, 7]), np.int64([2**32 + 5, 7]), (), "truncated to 32 bits"),
        (np.int32([246, 3]), np.int32([-10, 3]), (), "unsigned char"),
        ((BYTES.view("u1") // 3).view("i1"), BYTES // 3, (BYTES, np.int8(3)), "unsigned char"),
        (np.float32([0, 1]), np.float32([2**-127, 1]), (), "subnormal numbers are flushed to zero"),
        (unwritten(X, 32), X, (), "unwritten"),
        (Y - X, X - Y, (X, Y), "operands exchanged"),
        (Y - X, X - Y, (), "each wrong value has the opposite sign"),
        (2 * Y + X, lambda a, b: 2 * a + b, (X, Y), "operands exchanged"),
        (np.float32([2**-24]), lambda a, c: a * a - c,
         (np.float32([1 + 2**-12]), np.float32([1 + 2**-11])), "fused multiply-add"),
        (np.float32([1]), lambda a, b: (a + b) - a,
         (np.float32([2**24]), np.float32([1])), "excess precision"),
        (np.roll(X, -1), X, (), "the data comes from the wrong offset"),
        (X[None], X, (), "the output has the wrong rank"),
        (X.astype(np.float64), X, (), "the output has the wrong dtype"),
        (Y, X, (), "wrong values, and no hypothesis fits"),
        (X * Y + 1, X - Y, (X, Y), "wrong values, and no hypothesis fits"),
        (~(X < Y) ^ (X > 0), X < Y, (X, Y), "wrong values, and no hypothesis fits"),
        (np.int8([44]), [300], (), "the output has the wrong dtype"),
    ],
)  # fmt: skip
def test_diagnosis(actual, expected, inputs, cause):
    assert f"Diagnosis: {cause}" in failure(actual, expected, inputs=inputs)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float16", "complex64"])
def test_noise_is_never_given_a_cause(dtype):
    rng = np.random.default_rng(1)
    for _ in range(20):
        expected = rng.integers(0, 2 if dtype == "bool" else 100, 50).astype(dtype)
        assert "no hypothesis fits" in failure(rng.permutation(expected), expected)


def test_shows_where_and_which_bytes():
    text = failure(np.int16([[1, 2], [3, 258]]), np.int16([[1, 2], [3, 4]]))
    assert "wrong in 1 of 4 int16 values: at [1, 1] it has 258, expected 4" in text
    assert [line.split() for line in text.splitlines() if line.startswith("x")] == [
        ["x", "[1,", "1]", "4", "04", "00", "258", "02", "01"]
    ]


def test_zeros_have_signs_and_bounds_have_edges():
    assert "-0.0" in failure(np.float32(-0.0), np.float32(0.0))
    assert failure(np.nextafter(np.nextafter(X, np.inf), np.inf), X, ulps=1)
    assert failure(np.float32(np.nan), np.float32(1), atol=1e9)


def test_names_are_compared_and_stay_text():
    assert "missing 'b'; unexpected 'c'" in failure({"a": X, "c": X}, {"a": X, "b": X})
    assert "missing '1'" in failure((X,), (X, Y))
    assert "\x1b" not in failure({"\x1b[2J": X}, {"\x1b[2J": Y})


@pytest.mark.parametrize(
    ("actual", "options"),
    [
        (None, {}),
        ("text", {}),
        (X, {"ulps": -1}),
        (X, {"inputs": X}),
        (X, {"inputs": X[0]}),
        (X, {"inputs": {"a": X}}),
        (X.astype(np.longdouble), {}),
        ({0: Y, "0": X}, {}),
    ],
)
def test_misuse_is_not_a_mismatch(actual, options):
    with pytest.raises(crossrig.InputError):
        assert_matches(actual, X, **options)


def test_inputs_may_be_any_iterable_and_hold_anything():
    assert "operands exchanged" in failure(Y - X, np.subtract, inputs=iter([X, Y]))
    assert "operands exchanged" in failure(Y - X, X - Y, inputs=(X, Y, None, {"axis": 1}))
    assert "no hypothesis" in failure(Y, lambda x, axis: x.cumsum(axis), inputs=(X, None))
    assert "With `inputs=`" in failure(Y, X, inputs=None)


def test_the_devices_are_not_asked_with_misused_inputs():
    with pytest.raises(crossrig.InputError, match="tuple of operands"):
        crossrig.compare_devices(print, inputs=X)
