"""A reader gives every weight of a file, or says which it could not."""

import json
import pickle
import struct
import zipfile

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import helper

from crossrig import FormatError, load_param_dict, save_param_dict
from crossrig.cli import main
from tests.params.arrays import assert_same
from tests.params.running import check_params

ONES = np.ones(4, "f4")


@pytest.fixture
def params(capsys):
    def run(*args):
        return main(["params", *map(str, args)]), capsys.readouterr().out

    return run


def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


def tflite(path, tensor=None, operators=(), **fields):
    tensor = {"name": "w", "shape": [4], "buffer": 1, **(tensor or {})}
    graph = table("SubGraph", tensors=[table("Tensor", **tensor)], operators=list(operators))
    buffers = [table("Buffer"), table("Buffer", data=ONES.view("u1"))]
    builder = flatbuffers.Builder()
    model = table("Model", subgraphs=[graph], buffers=buffers, **fields)
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


def external_buffer(path, value):
    path.with_suffix(".data").write_bytes(bytes(8) + (ONES * value).tobytes())
    tflite(
        path,
        {"buffer": 0, "externalBuffer": 7},
        externalBufferGroups=[table("ExternalBufferGroup", name=f"{path.stem}.data")],
        externalBuffers=[table("ExternalBuffer", id=7, offset=8, length=16)],
    )


def scales(path, value):
    tflite(path, {"quantization": table("QuantizationParameters", scale=[value], zeroPoint=[0])})


def sparse_indices(path, value):
    axis = table(
        "DimensionMetadata",
        arrayIndicesType=schema.SparseIndexVector.Uint16Vector,
        arrayIndices=table("Uint16Vector", values=[0, value]),
    )
    tflite(path, {"sparsity": table("SparsityParameters", dimMetadata=[axis])})


def custom_op(path, value):
    tflite(path, operators=[table("Operator", customOptions=[9, value])])


def one_node(op, domain="", **attribute):
    ((key, make),) = attribute.items()

    def write(path, value):
        node = helper.make_node(op, [], ["y"], domain=domain, **{key: make(value)})
        onnx.save(helper.make_model(helper.make_graph([node], "g", [], [])), path)

    return write


def safetensors(path, **kinds):
    """Each tensor has three bytes."""
    header = {
        name: {"dtype": kind, "shape": [count], "data_offsets": [3 * at, 3 * at + 3]}
        for at, (name, (kind, count)) in enumerate(kinds.items())
    }
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + b"abc" * len(kinds))
    return path


def packed_type(path, value):
    safetensors(path, w=[("F4", 6), ("F6_E2M3", 4)][value - 1])


def numpy_in_a_checkpoint(path, value):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("m/data.pkl", pickle.dumps({"mean": ONES * value}, 2))


def frozen_torchscript(path, value):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("m/data.pkl", pickle.dumps({}, 2))
        archive.writestr("m/constants.pkl", pickle.dumps((ONES * value,), 5))


PLACES = {
    "w: 4 of 4": external_buffer,
    "w.scale: ": scales,
    "w.indices.0: ": sparse_indices,
    "operator.0.0.custom_options: ": custom_op,
    "y: 1 of 2": one_node("Constant", value_floats=lambda value: [0.5, float(value)]),
    "y: 1 of 3": one_node("Constant", value_ints=lambda value: [5, 5, value]),
    "y: 1 of 1": one_node("Constant", value_float=float),
    "y: 1 of 5": one_node("Constant", value_strings=lambda value: [str(value)]),
    "y.coefficients: ": one_node("LinearRegressor", "ai.onnx.ml", coefficients=lambda v: [v / 2]),
    "y.ep_cache_context: ": one_node(
        "EPContext", "com.microsoft", ep_cache_context=lambda value: bytes([value]) * 400
    ),
    "w: dtype F4 against F6_E2M3": packed_type,
    "mean: 4 of 4": numpy_in_a_checkpoint,
    "constants.0: 4 of 4": frozen_torchscript,
}


@pytest.mark.parametrize("said", PLACES)
def test_files_that_differ_in_one_weight_differ(params, tmp_path, said):
    first, second = tmp_path / "a.model", tmp_path / "b.model"
    PLACES[said](first, 1)
    PLACES[said](second, 2)
    assert params("diff", first, first)[0] == 0
    status, text = params("diff", first, second)
    assert (status, text[: len(said)]) == (1, said)


def test_files_with_the_same_weights_are_said_to_differ_elsewhere(params, tmp_path):
    for value in (1, 2):
        one_node("LeakyRelu", alpha=float)(tmp_path / f"{value}.onnx", value)
        header = json.dumps({"__metadata__": {"alpha": str(value), "same": ""}}).encode()
        (tmp_path / f"{value}.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    for suffix, said in ("onnx", "They differ elsewhere"), ("safetensors", "differs: alpha."):
        one, two = (tmp_path / f"{value}.{suffix}" for value in (1, 2))
        assert said in params("diff", one, two)[1]
        assert "differ" not in params("diff", one, one)[1]


def gguf(path, *tensors):
    """Each is a name, a type's code, a count of values and its bytes."""
    head, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 0), b""
    for name, code, count, blocks in tensors:
        head += struct.pack("<Q1sIQIQ", 1, name, 1, count, code, len(data))
        data += blocks + bytes(-len(blocks) % 32)
    path.write_bytes(head + bytes(-len(head) % 32) + data)
    return path


def test_the_newest_ggml_types_are_dequantised_and_change_byte_order(params, tmp_path):
    block = np.float16(0.5).tobytes() + bytes([0b11100100]) * 16
    path = gguf(tmp_path / "m.gguf", (b"a", 41, 128, block), (b"b", 42, 64, block))
    expected = {
        "a": np.tile(np.array([-1, -1, 1, -1, -1, 1, 1, 1], "f4") / 2, 16),
        "b": np.tile(np.array([-1, 0, 1, 2], "f4") / 2, 16),
    }
    assert_same(load_param_dict(path), expected)
    assert params("convert", path, tmp_path / "big.gguf", "--byteorder=big")[0] == 0
    assert_same(load_param_dict(tmp_path / "big.gguf"), expected)


def test_a_type_narrower_than_a_byte_keeps_its_name_and_shape(params, tmp_path):
    path = safetensors(tmp_path / "a.safetensors", w=("F4", 6), v=("F6_E3M2", 4))
    copy = tmp_path / "b.safetensors"
    assert params("convert", path, copy)[0] == 0
    listed = json.loads(params("inspect", copy, "--json")[1])["tensors"]
    assert [(t["dtype"], t["shape"], t["bytes"]) for t in listed] == [
        ("F6_E3M2", [4], 3),
        ("F4", [6], 3),
    ]
    with pytest.raises(FormatError, match="disagree with its shape"):
        load_param_dict(safetensors(path, w=("F4", 5)))


def with_unknown_types(folder):
    """In each, `w` cannot be read, and `v` can."""
    np.savez(folder / "m.npz", w=np.array(["text"]), v=ONES)
    tvm = bytearray(save_param_dict({"w": ONES, "v": ONES}))
    tvm[tvm.index(bytes([2, 32, 1, 0]))] = 99
    (folder / "m.params").write_bytes(tvm)
    return [
        folder / "m.npz",
        folder / "m.params",
        safetensors(folder / "m.safetensors", w=("F3", 8), v=("U8", 3)),
        gguf(folder / "m.gguf", (b"v", 0, 4, ONES.tobytes()), (b"w", 999, 64, bytes(70))),
    ]


def test_an_unknown_type_costs_one_tensor_and_is_never_the_same(params, tmp_path):
    external_buffer(lost := tmp_path / "m.tflite", 1)
    (tmp_path / "m.data").unlink()
    for path in (*with_unknown_types(tmp_path), lost):
        status, text = params("inspect", path, "--json")
        assert (status, [each["name"] for each in json.loads(text)["unread"]]) == (0, ["w"])
        status, text = params("diff", path, path)
        assert (status, "tensor 'w'" in text, "bit for bit" in text) == (3, True, False)
        assert params("convert", path, tmp_path / "out.npz")[0] == 2
        with pytest.raises(FormatError, match="tensor 'w'"):
            load_param_dict(path)


def test_a_check_counts_what_was_not_read_as_a_gap(lab, tmp_path):
    paths = with_unknown_types(tmp_path)
    paths.append(safetensors(tmp_path / "f4.safetensors", w=("F4", 6), v=("U8", 3)))
    parts = [f"file-{number}-0" for number in range(len(paths))]
    results = check_params(lab, "x86_64", *parts, params=tuple(map(str, paths)))
    assert (results.verdict, results.total("passed")) == ("incomplete", len(paths))
    for path in paths:
        assert any(str(path) in gap.message and "'w'" in gap.message for gap in results.gaps)
