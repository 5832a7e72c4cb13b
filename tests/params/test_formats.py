"""What every format must do, and each one against its own library."""

import io
import json

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from crossrig import FormatError, InputError, load_param_dict, save_param_dict
from crossrig.params.formats import all_formats
from tests.params.arrays import DTYPES, QUANTS, assert_same, random_bits, random_blocks, write_gguf

NUMPY = [dtype for dtype in DTYPES if dtype.type.__module__ == "numpy"]
HOLDS = {
    "tvm": DTYPES,
    "safetensors": [
        dtype
        for dtype in DTYPES
        if dtype.name not in ("complex128", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz")
    ],
    "gguf": [np.dtype(each) for each in ("i1", "i2", "i4", "i8", "f2", "f4", "f8", "bfloat16")],
    "npz": NUMPY,
    "npy": NUMPY,
}
VARIANTS = [(name, order) for name, each in all_formats().items() for order in each.byteorders]


@pytest.mark.parametrize(("format", "byteorder"), VARIANTS)
def test_every_bit_is_kept_or_the_dtype_is_refused(format, byteorder):
    for dtype in DTYPES:
        for shape in [(), (0,), (3, 0), (2, 3, 5)]:
            params = {"arr_0": random_bits(dtype, shape)}
            if dtype in HOLDS[format]:
                blob = save_param_dict(params, format, byteorder=byteorder)
                assert_same(load_param_dict(blob), params)
            else:
                with pytest.raises(FormatError, match=f"'arr_0' .{dtype}. as {format}.*: tvm"):
                    save_param_dict(params, format, byteorder=byteorder)


@pytest.mark.parametrize("format", all_formats())
@pytest.mark.parametrize("dtype", ["float32", "complex64", "bfloat16", "bool"])
def test_byte_order_and_layout_do_not_change_the_file(format, dtype):
    if np.dtype(dtype) not in HOLDS[format]:
        dtype = "int16"
    base = random_bits(dtype, (4, 6))
    unaligned = np.frombuffer(b"x" + base.tobytes(), dtype, offset=1).reshape(4, 6)
    views = [base.T, base[::-1, ::2], base[:, 1], np.broadcast_to(base[0], (3, 6)), unaligned]
    for view in [*views, np.asfortranarray(base)]:
        expected = save_param_dict({"w": view.copy()}, format)
        swapped = view.byteswap().view(view.dtype.newbyteorder())
        before = swapped.tobytes()
        assert save_param_dict({"w": view}, format) == expected
        assert save_param_dict({"w": swapped}, format) == expected
        assert swapped.tobytes() == before


@pytest.mark.parametrize("format", [name for name in all_formats() if name != "npy"])
def test_names_survive_and_the_content_tells_the_format(format, tmp_path):
    names = ["", "a/b", "../up", "é重🙂", 'q"\\\n', "x" * 300, "file", "w.npy", "m.pkl"]
    params = {name: np.full(2, at, np.int32) for at, name in enumerate(names)}
    path = tmp_path / "weights.bin"
    path.write_bytes(save_param_dict(params, format))
    for source in (path, str(path), bytearray(path.read_bytes()), memoryview(path.read_bytes())):
        loaded = load_param_dict(source)
        assert_same(loaded, params)
        assert all(array.flags.writeable and array.flags.aligned for array in loaded.values())
    assert load_param_dict(save_param_dict({}, format)) == {}


@pytest.mark.parametrize(("format", "byteorder"), VARIANTS)
def test_a_tensor_of_several_chunks(format, byteorder):
    params = {"arr_0": random_bits("float16", (3, 700_001))}
    assert_same(load_param_dict(save_param_dict(params, format, byteorder=byteorder)), params)


def test_a_bool_made_of_other_bytes_is_saved_as_true():
    flags = np.array([0, 2, 255], np.uint8).view(bool)
    assert load_param_dict(save_param_dict({"w": flags}))["w"].tobytes() == b"\0\1\1"


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({1: np.ones(1)}, {}, "name is text"),
        ({"\ud800": np.ones(1)}, {}, "cannot save tensor"),
        ({"w": np.array(["a"])}, {}, "'w'.*not supported"),
        ({"w": [[1], [2, 3]]}, {}, "cannot save tensor 'w'"),
        ({"w": None}, {"format": "npz"}, "object is not supported"),
        ([np.ones(1)], {}, "a mapping"),
        ({}, {"format": "pt"}, "unknown format 'pt'"),
        ({}, {"byteorder": "big"}, "always little-endian"),
        ({}, {"byteorder": ">"}, "'little' or 'big'"),
        ({"a": 1, "b": 2}, {"format": "npy"}, "one tensor, not 2"),
        ({"a\0b": 1}, {"format": "npz"}, "no NUL"),
        ({"__metadata__": 1}, {"format": "safetensors"}, "reserves that name"),
    ],
)
def test_what_cannot_be_saved_is_refused(params, options, message):
    with pytest.raises(InputError, match=message):
        save_param_dict(params, **options)


def test_safetensors_agree_with_the_library():
    params = {dtype.name: random_bits(dtype, (2, 3)) for dtype in HOLDS["safetensors"]}
    params |= {"scalar": np.array(1.5), "empty": np.zeros((0, 2), np.int8)}
    assert save_param_dict(params, "safetensors") == safetensors.numpy.save(params)
    assert_same(load_param_dict(safetensors.numpy.save(params, {"format": "pt"})), params)


@pytest.fixture
def sharded(tmp_path):
    params = {name: random_bits("float32", (3,), at) for at, name in enumerate("abc")}
    places = {"a": "one.safetensors", "b": "two.safetensors", "c": "one.safetensors"}
    for file in set(places.values()):
        own = {name: params[name] for name in places if places[name] == file}
        safetensors.numpy.save_file(own, tmp_path / file)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return index, places, params


def test_sharded_safetensors_load_by_index_or_folder(sharded):
    index, _, params = sharded
    assert_same(load_param_dict(index), params)
    assert_same(load_param_dict(index.parent), params)
    with pytest.raises(FormatError, match="Pass its path"):
        load_param_dict(index.read_bytes())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"d": "three.safetensors"}, r"a shard is missing.*three\.safetensors"),
        ({"d": "one.safetensors"}, r"lists 'd' in one\.safetensors, which lacks it"),
        ({"c": "two.safetensors"}, r"one\.safetensors has 'c'"),
        ({"d": "../one.safetensors"}, "not inside the index's folder"),
        ({"d": "pointer"}, "pointer: it is a Git LFS pointer"),
        ({"d": 1}, "no weight_map"),
    ],
)
def test_an_index_must_agree_with_its_shards(sharded, change, message):
    index, places, _ = sharded
    (index.parent / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    index.write_text(json.dumps({"weight_map": places | change}))
    with pytest.raises(FormatError, match=message):
        load_param_dict(index)


@pytest.mark.parametrize("endianness", ["LITTLE", "BIG"])
def test_gguf_from_the_library_loads(endianness, tmp_path):
    def prepare(writer):
        writer.add_custom_alignment(64)
        writer.add_token_list(["a", "é"])
        writer.add_array("nested", [[1, 2], [3]])

    arrays = {dtype.name: random_bits(dtype, (2, 3)) for dtype in HOLDS["gguf"][:-1]}
    kinds = QUANTS + ["Q5_K", "Q4_1"] * (endianness == "LITTLE")
    quantised = {kind: random_blocks(kind, 3, 2) for kind in kinds}
    expected = write_gguf(tmp_path / "f", arrays, quantised, endianness, prepare)
    assert_same(load_param_dict(tmp_path / "f"), expected)


@pytest.mark.parametrize("byteorder", ["little", "big"])
def test_the_library_reads_our_gguf(byteorder, tmp_path):
    params = {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.arange(5, dtype=np.int16)}
    ones = np.ones(2, ml_dtypes.bfloat16)
    (tmp_path / "f").write_bytes(
        save_param_dict({**params, "c": ones}, "gguf", byteorder=byteorder)
    )
    reader = gguf.GGUFReader(tmp_path / "f")
    assert reader.endianess.name == byteorder.upper()
    *plain, bfloat = reader.tensors
    assert {t.name: t.data.tolist() for t in plain} == {k: v.tolist() for k, v in params.items()}
    assert bfloat.data.tobytes() == 2 * (0x3F80).to_bytes(2, byteorder)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">c16", ">i2", "?"])
def test_numpy_files_load_in_any_order(dtype, order, tmp_path):
    values = (np.arange(24) % 5).reshape(2, 3, 4)
    stored, expected = values.astype(dtype, order), values.astype(dtype.lstrip("<>"))
    np.save(tmp_path / "weight.npy", stored)
    assert_same(load_param_dict(tmp_path / "weight.npy"), {"weight": expected})
    for save in (np.savez, np.savez_compressed):
        save(tmp_path / "all.npz", a=stored, b=stored[1])
        assert_same(load_param_dict(tmp_path / "all.npz"), {"a": expected, "b": expected[1]})


def test_numpy_reads_our_files():
    values = np.arange(6, dtype=np.complex64).reshape(2, 3) * (1 + 2j)
    one = np.load(io.BytesIO(save_param_dict({"w": values}, "npy", byteorder="big")))
    assert one.dtype == ">c8"
    assert one.tolist() == values.tolist()
    with np.load(io.BytesIO(save_param_dict({"w": values}, "npz"))) as archive:
        assert_same(dict(archive), {"w": values})
