"""The weights of PyTorch's checkpoints, and of ONNX and TFLite models."""

import collections
import contextlib
import io
import json
import os
import pickle
import random
import sys
import types
import zipfile

import flatbuffers
import ml_dtypes
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from crossrig import FormatError, load_param_dict, save_param_dict
from crossrig.params.checkpoints import checkpoint_files, left_out
from tests.params.arrays import assert_same, random_bits

W = random_bits("float32", (3, 4))
KINDS = {"float32": "FloatStorage", "int64": "LongStorage", "bfloat16": "BFloat16Storage"}


class Calls:
    """Pickles as a call."""

    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.fixture
def torch(monkeypatch):
    """Names for pickle to refer to. Calling one fails."""
    top, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    rebuilds = ["_rebuild_tensor_v2", "_rebuild_parameter", "_rebuild_qtensor"]
    for module, names in {top: KINDS.values(), utils: rebuilds}.items():
        monkeypatch.setitem(sys.modules, module.__name__, module)
        for name in names:
            members = {"__module__": module.__name__, "__init__": None}
            setattr(module, name, type(name, (), members))
    top._utils = utils
    return top


def view(torch, storage, offset=0, shape=None, strides=None, *more):
    shape = storage.shape if shape is None else shape
    strides = strides or tuple(each // storage.itemsize for each in storage.strides)
    hooks = collections.OrderedDict()
    return Calls(
        torch._utils._rebuild_tensor_v2, storage, offset, shape, strides, False, hooks, *more
    )


def saved(torch, root, layout="zip"):
    """As torch.save lays it out. Each NumPy array is a storage."""
    storages, out = {}, io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, np.ndarray):
                return None
            storages[key := str(id(value))] = value
            return "storage", getattr(torch, KINDS[value.dtype.name]), key, "cpu", value.size

    Pickler(pickled := io.BytesIO(), 2).dump(root)
    if layout == "old":
        start = [pickle.dumps(each, 2) for each in (0x1950A86A20F9469CFC6C, 1001, {})]
        data = [each.size.to_bytes(8, "little") + each.tobytes() for each in storages.values()]
        return b"".join([*start, pickled.getvalue(), pickle.dumps(list(storages), 2), *data])
    method = zipfile.ZIP_DEFLATED if layout == "deflated" else zipfile.ZIP_STORED
    with zipfile.ZipFile(out, "w", method) as archive:
        archive.writestr("model/data.pkl", pickled.getvalue())
        archive.writestr("model/byteorder", "big" if layout == "big" else "little")
        for key, each in storages.items():
            bits = each.view(f"u{each.itemsize}")
            bits = bits.byteswap() if layout == "big" else bits
            archive.writestr(f"model/data/{key}", bits.tobytes())
    return out.getvalue()


@pytest.mark.parametrize("layout", ["zip", "deflated", "big", "old"])
def test_a_checkpoint_gives_each_view_under_the_keys_that_lead_to_it(torch, layout):
    half, steps = random_bits(ml_dtypes.bfloat16, (5,)), np.arange(3)
    root = {
        "epoch": 3,
        "model": collections.OrderedDict(
            w=Calls(torch._utils._rebuild_parameter, view(torch, W), True, {}),
            turned=view(torch, W, 0, (4, 3), (1, 4)),
            part=view(torch, W, 5, (2, 2), (4, 2)),
            wide=view(torch, half, 0, (2, 5), (0, 1)),
        ),
        "steps": [view(torch, steps)],
    }
    expected = {
        "model.w": W,
        "model.turned": W.T,
        "model.part": W[1:, 1::2],
        "model.wide": np.stack([half, half]),
        "steps.0": steps,
    }
    assert_same(load_param_dict(saved(torch, root, layout)), expected)


def test_what_a_pickle_calls_is_not_called(torch, tmp_path):
    root = {"w": view(torch, W), "trap": Calls(os.mkdir, str(tmp_path / "ran"))}
    assert_same(load_param_dict(saved(torch, root)), {"w": W})
    assert not (tmp_path / "ran").exists()


def test_a_tensor_that_cannot_be_read_is_named(torch):
    for tensor, why in [
        (view(torch, W, 1), "reaches past the end"),
        (view(torch, W, 0, (2**40,), (0,)), "repeats 1 values"),
        (view(torch, W, 0, None, None, {"neg": True}), "is a lazy conjugate or negation"),
        (Calls(torch._utils._rebuild_qtensor, W), "is sparse, nested or quantised"),
    ]:
        with pytest.raises(FormatError, match=f"tensor 'w' {why}"):
            load_param_dict(saved(torch, {"w": tensor}))


def onnx_model():
    constant = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.arange(3)))
    branch = helper.make_graph([], "branch", [], [], [numpy_helper.from_array(-W, "w")])
    nodes = [constant, helper.make_node("If", ["x"], ["y"], then_branch=branch)]
    listed = helper.make_tensor("listed", onnx.TensorProto.FLOAT16, [2], [1.5, -2])
    graph = helper.make_graph(nodes, "g", [], [], [numpy_helper.from_array(W, "w"), listed])
    return helper.make_model(graph)


@pytest.mark.parametrize("external", [False, True])
def test_an_onnx_model_gives_initialisers_and_constants_at_any_depth(tmp_path, external):
    path = tmp_path / "m.onnx"
    onnx.save(
        onnx_model(), path, save_as_external_data=external, location="m.bin", size_threshold=0
    )
    expected = {"w": W, "listed": np.array([1.5, -2], "f2"), "c": np.arange(3), "w#2": -W}
    assert_same(load_param_dict(path), expected)
    assert left_out([str(tmp_path)], checkpoint_files([str(tmp_path)])) == {}
    if external:
        (tmp_path / "m.bin").unlink()
        with pytest.raises(FormatError, match="external data is missing"):
            load_param_dict(path)


def tflite_model():
    """Written by LiteRT's own classes."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.subgraphs, model.buffers, graph.tensors = [graph], [schema.BufferT()], []
    kinds = schema.TensorType
    for name, kind, shape, array in [
        ("input", kinds.FLOAT32, [1, 4], None),
        ("w", kinds.FLOAT32, W.shape, W),
        ("q", kinds.INT8, [3], np.arange(3, dtype="i1")),
        ("nibbles", kinds.INT4, [4], np.arange(2, dtype="u1")),
    ]:
        tensor, buffer = schema.TensorT(), schema.BufferT()
        tensor.name, tensor.type, tensor.shape = name, kind, list(shape)
        tensor.buffer = len(model.buffers)
        buffer.data = None if array is None else array.reshape(-1).view("u1")
        graph.tensors.append(tensor)
        model.buffers.append(buffer)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def test_a_tflite_model_gives_the_tensors_that_have_data():
    expected = {"w": W, "q": np.arange(3, dtype="i1"), "nibbles": np.arange(2, dtype="u1")}
    assert_same(load_param_dict(tflite_model()), expected)


def test_damage_gives_a_format_error_and_no_other(torch):
    root = {"a": [view(torch, W, 0, (4, 3), (1, 4))], "b": view(torch, np.arange(2))}
    files = [saved(torch, root), saved(torch, root, "old"), tflite_model()]
    rng = random.Random(0)
    for whole in (*files, onnx_model().SerializeToString()):
        with pytest.raises(FormatError):
            load_param_dict(whole[: len(whole) // 2])
        for _ in range(500):
            file = bytearray(whole)
            file[rng.randrange(len(file))] = rng.choice([0, 0x80, 0xFF, rng.randrange(256)])
            with contextlib.suppress(FormatError):
                load_param_dict(file)


@pytest.mark.slow
def test_each_file_in_a_folder_is_checked_or_named_in_the_verdict(torch, cli, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for name, content in {
        "model.params": save_param_dict({"w": W}),
        "pytorch_model.bin": saved(torch, {"layer": {"w": view(torch, W)}}),
        "training_args.bin": saved(torch, {"rate": 0.1}),
        "adapter.pt": b"version https://git-lfs.github.com/spec/v1\n",
    }.items():
        (folder / name).write_bytes(content)
    case = f"--case={folder}/*"
    args = ["check", "--suite=params", "--device=x86_64", "--params", folder, case]
    done = cli(*args, "--json", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["verdict"] == "incomplete"
    for text in (" ".join(done.stdout.split()), json.dumps(report)):
        assert "adapter.pt may hold weights, and was not checked: it is a Git LFS pointer" in text
        assert "training_args.bin holds no tensors" in text
        assert "pytorch_model.bin was transcoded" in text


def test_a_tflite_download_that_is_still_zeros_is_refused():
    whole = tflite_model()
    with pytest.raises(FormatError, match="has no graph"):
        load_param_dict(bytes(whole[:8]).ljust(len(whole), b"\0"))
