"""Importing ONNX models."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import crossrig
from crossrig import Any, BuildError
from crossrig.models.building import as_graphs
from crossrig.models.codegen import generate
from crossrig.models.onnx_import import Importer
from crossrig.suites.models.reference import Reference
from tests.models.support import loaded, onnx_model, prepared

X = np.random.default_rng(0).standard_normal((2, 3, 4)).astype("f4")


def unary(body, opset, **initializers):
    return onnx_model(f"g (float[n, 3, 4] x) => (float[] y) {{ {body} }}", opset, **initializers)


# Where an op's attributes, defaults or meaning have changed since.
OLD = [
    (11, "y = Softmax(x)"),
    (11, "y = Softmax <axis = 0> (x)"),
    (13, "y = Softmax <axis = 0> (x)"),
    (11, "t = Unsqueeze <axes = [-1, 0]> (x) y = Squeeze <axes = [0]> (t)"),
    (11, "y = ReduceSum <axes = [0, 2], keepdims = 0> (x)"),
    (13, "y = ReduceMean <axes = [-2]> (x)"),
    (11, "y = ReduceMean(x)"),
    (9, "y = Slice <starts = [1], ends = [1000], axes = [2]> (x)"),
    (10, "y = Clip <min = -0.5> (x)"),
    (12, 'top = Constant <value_float = 0.25> () y = Clip(x, "", top)'),
    (7, "t = Flatten <axis = 2> (x) y = Transpose(t)"),
]


def test_old_opsets_agree_with_onnx_runtime(lab):
    models = {f"{opset}: {body}": unary(body, opset) for opset, body in OLD}
    with loaded(lab, "powerpc64", models) as lib:
        for name, model in models.items():
            reference = Reference(model, ["y"])
            assert reference.name == "ONNX Runtime", name
            actual, expected = prepared(lib, name).run(x=X)["y"], reference.run({"x": X})["y"]
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, err_msg=name, strict=True)


def test_opsets_older_than_onnx_runtime_takes(lab):
    b = np.float32([1, 2, 3, 4])
    cases = {
        "suffix": (unary("y = Add <broadcast = 1, axis = 2> (x, b)", 6, b=b), X + b),
        "relu": (unary("y = Relu <consumed_inputs = [0]> (x)", 1), np.maximum(X, 0)),
        "reshape": (unary("y = Reshape <shape = [-1, 4]> (x)", 4), X.reshape(-1, 4)),
        "concat": (unary("y = Concat(x, x)", 3), np.concatenate([X, X], 1)),
        "cast": (unary('y = Cast <to = "DOUBLE"> (x)', 5), X.astype("f8")),
    }
    with loaded(lab, "x86_64", {name: model for name, (model, _) in cases.items()}) as lib:
        for name, (_, expected) in cases.items():
            np.testing.assert_array_equal(prepared(lib, name).run(x=X)["y"], expected, strict=True)


def test_external_data_and_initializers_as_params(lab, tmp_path):
    w, to = np.arange(20, dtype="f4").reshape(4, 5), np.int64([0, -1])
    model = unary("t = MatMul(x, w) y = Reshape(t, to)", 18, w=w, to=to)
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, w.shape))
    model.opset_import.append(helper.make_opsetid("com.example.unused", 7))
    path = tmp_path / "net.onnx"
    onnx.save(model, path, save_as_external_data=True, location="net.data", size_threshold=0)
    with loaded(lab, "powerpc64", {"net": path}) as lib:
        session = prepared(lib, "net")
        np.testing.assert_allclose(session.run(x=X)["y"], (X @ w).reshape(2, 15), atol=1e-5)
        session.load_params({"w": -w, "to": to})
        np.testing.assert_allclose(session.run(x=X)["y"], (X @ -w).reshape(2, 15), atol=1e-5)
    (tmp_path / "net.data").write_bytes(b"short")
    with pytest.raises(BuildError, match="model 'net'"):
        crossrig.build(models={"net": path}, target="x86_64")
    (tmp_path / "net.data").unlink()
    with pytest.raises(BuildError, match=r"net\.data"):
        crossrig.build(models={"net": path}, target="x86_64")


def test_dimensions_and_sparse_constants():
    model = onnx_model("g (float[n, ?, 3] x) => (float[] y) { y = Add(x, s) }")
    values, at = (
        numpy_helper.from_array(np.float32([7]), "s"),
        numpy_helper.from_array(np.int64([2])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, at, [3]))
    graph = Importer(model).graph
    assert graph.outputs["y"].shape == ("n", Any, 3)
    assert graph.params["s"].data.tolist() == [0, 0, 7]


def test_nodes_with_one_name_are_kept_apart(lab):
    model = unary("[same] t = Neg(x) [same] y = Exp(t)", 18)
    with loaded(lab, "x86_64", {"m": model}) as lib:
        session = prepared(lib, "m")
        assert session.placement == {"same": "cpu", "same#1": "cpu"}
        (expected,) = ReferenceEvaluator(model).run(None, {"x": X})
        np.testing.assert_allclose(session.run(x=X)["y"], expected, rtol=1e-6)


BRANCH = "b () => (float[] z) { z = Sin(x) }"


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (
            18,
            f"a = Conv(x, x) b = Relu(a) c = my.Add(b) y = If <then_branch = {BRANCH}> (c)",
            "ops that crossrig lacks: Conv, If, Sin, my.Add",
        ),
        (6, "y = Add <broadcast = 1, axis = 1> (x, v)", "broadcasts from axis 1"),
        (6, "y = PRelu(x, v)", "slope is by channel"),
        (18, "y = Add(x, v)", "(Add): shapes (n, 3, 4) and (3,) do not broadcast"),
        (18, "y = Cast <to = 8> (x)", "type STRING"),
        (18, "y = Cast <to = 999> (x)", "no valid element type"),
        (18, "y = Neg(later) later = Neg(x)", "tensor 'later', which nothing before it defines"),
        (18, "y = Neg(x) y = Abs(x)", "'y' is defined twice"),
        (18, "y = Relu <alpha = 0.1> (x)", "no attribute 'alpha'"),
        (18, 'y = Constant <value_string = "a"> ()', "value_string"),
        (999, "y = Neg(x)", "opset 999"),
    ],
)
def test_refusals_name_the_cause(opset, body, message):
    with pytest.raises(BuildError, match=re.escape(message)):
        crossrig.build(models={"m": unary(body, opset, v=np.ones(3, "f4"))}, target="x86_64")


def test_a_damaged_file_is_a_build_error_or_a_model(tmp_path):
    body = """
        c = Constant <value = float[1] {2}> () a = Gemm <transB = 1, alpha = 2.0> (x, w, c)
        b = Cast <to = 11> (a) d = Reshape(b, to) e = Clip(d) y = ReduceSum <axes = [0]> (e)"""
    whole = unary(body, 11, w=np.ones((1, 4), "f4"), to=np.int64([0, -1])).SerializeToString()
    rng, path, refused = np.random.default_rng(0), tmp_path / "m.onnx", 0
    for _ in range(1500):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.choice([rng.integers(256), rng.integers(20)])
        path.write_bytes(damaged)
        try:
            generate(as_graphs({"m": path}), "big")
        except BuildError:
            refused += 1
    assert 750 < refused < 1500
