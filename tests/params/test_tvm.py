"""TVM's format on the host, against the real package."""

import struct

import ml_dtypes
import numpy as np
import pytest

from crossrig import FormatError, InputError, load_param_dict, save_param_dict
from tests.params.arrays import DTYPES, assert_same, random_bits

DTYPE_AT = 69
"""In a file of one tensor with a one-byte name."""


@pytest.fixture(scope="module")
def tvm():
    import tvm

    return tvm


def to_tvm(tvm, array):
    return tvm.runtime.empty(array.shape, array.dtype.name).copyfrom(array)


@pytest.mark.parametrize("dtype", [d for d in DTYPES if d.kind != "c"], ids=str)
def test_blobs_match_apache_tvm_in_both_directions(tvm, dtype):
    shapes = {"w": (2, 3), "": (), "é重🙂": (17,), "deep" * 100: (2, 1, 2, 1, 2, 1, 2, 3)}
    params = {name: random_bits(dtype, shape, len(name)) for name, shape in shapes.items()}
    ours = save_param_dict(params)
    theirs = bytes(tvm.runtime.save_param_dict({k: to_tvm(tvm, v) for k, v in params.items()}))
    assert ours == theirs
    assert_same(load_param_dict(theirs), params)
    loaded = tvm.runtime.load_param_dict(ours)
    assert_same({str(name): value.numpy() for name, value in loaded.items()}, params)
    assert save_param_dict(dict(loaded)) == ours


def test_empty_dicts_and_tensors_match_apache_tvm(tvm):
    assert save_param_dict({}) == bytes(tvm.runtime.save_param_dict({}))
    blob = bytes(tvm.runtime.save_param_dict({"e": tvm.runtime.empty((3, 0), "int32")}))
    assert blob == save_param_dict({"e": np.zeros((3, 0), np.int32)})
    assert load_param_dict(blob)["e"].shape == (3, 0)


def test_lanes_that_tvm_saved_are_reported_as_lost(tvm):
    blob = tvm.runtime.save_param_dict({"v": tvm.runtime.empty((3,), "float32x4")})
    with pytest.raises(FormatError, match=r"'v' has lost data.*4 lanes.*12 of its 48 bytes"):
        load_param_dict(blob)


def test_whole_lanes_become_a_last_dimension():
    values = np.arange(12, dtype=np.float32)
    blob = bytearray(save_param_dict({"v": values}))
    struct.pack_into("<Hq", blob, DTYPE_AT + 2, 4, 3)
    assert_same(load_param_dict(blob), {"v": values.reshape(3, 4)})


@pytest.mark.parametrize(
    ("version", "dtype", "code"),
    [
        (None, bool, (6, 8)),
        ("0.23", bool, (6, 8)),
        ("0.22", bool, (1, 1)),
        ("0.9.0", bool, (1, 1)),
        ("0.21", ml_dtypes.float8_e4m3fn, (10, 8)),
        ("0.20", ml_dtypes.float8_e4m3fn, (6, 8)),
        ("0.16.dev0", ml_dtypes.float8_e5m2, (7, 8)),
    ],
)
def test_codes_follow_the_tvm_version(version, dtype, code):
    params = {"w": random_bits(dtype, (9,))}
    blob = save_param_dict(params, tvm_version=version)
    assert tuple(blob[DTYPE_AT : DTYPE_AT + 2]) == code
    assert_same(load_param_dict(blob, tvm_version=version), params)


def test_an_old_bool_needs_no_option_and_an_old_float8_names_it():
    flags = {"w": np.array([True, False])}
    assert_same(load_param_dict(save_param_dict(flags, tvm_version="0.16")), flags)
    blob = save_param_dict({"w": np.ones(2, ml_dtypes.float8_e4m3fn)}, tvm_version="0.16")
    with pytest.raises(FormatError, match=r"tvm_version='0\.20'"):
        load_param_dict(blob)


def test_a_dtype_or_version_that_does_not_fit_is_refused():
    with pytest.raises(FormatError, match=r"TVM 0\.16 has no such dtype"):
        save_param_dict({"w": np.ones(2, ml_dtypes.float8_e3m4)}, tvm_version="0.16")
    with pytest.raises(InputError, match="tvm_version is text"):
        save_param_dict({}, tvm_version=0.20)
