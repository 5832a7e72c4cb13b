"""`crossrig check --model`."""

import json
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from crossrig.cases.suite import Job
from crossrig.core.errors import InputError
from crossrig.models.ops import OPS
from crossrig.suites.models import SUITE
from crossrig.suites.models.discovery import plan
from tests.models.support import onnx_model, write_layout

X = np.float32([1, 2, 3])
NEGATE = "g (float[3] x) => (float[3] y) { y = Neg(x) }"
ENCODER = """
g (int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length, 4] y) {
    [embed] e = Gather(table, ids)
    [dense] h = MatMul(e, w)
    [squash] t = Tanh(h)
    m = Cast <to = 1> (mask)
    u = Unsqueeze(m, last)
    [gate] y = Mul(t, u)
}"""


def encoder(path):
    rng = np.random.default_rng(0)
    table, w = rng.standard_normal((7, 5), np.float32), rng.standard_normal((5, 4), np.float32)
    onnx.save(onnx_model(ENCODER, table=table, w=w, last=np.int64([-1])), path)
    return path


@pytest.fixture
def check(cli, tmp_path):
    def run(*args, devices=("x86_64",)):
        report = tmp_path / "report.json"
        chosen = [word for device in devices for word in ("--device", device)]
        done = cli("check", "--suite", "models", *chosen, "--json", report, *args)
        assert "Traceback" not in done.stdout + done.stderr
        return done, None if done.returncode == 2 else json.loads(report.read_text())

    return run


def counts(report):
    return [
        tuple(device["suites"]["models"][key] for key in ("passed", "failed", "unsupported"))
        for device in report["devices"]
    ]


def trials(path, seed=0):
    (entries,) = plan(Job(seed=seed, models=(str(path),))).values()
    return entries[0].trials


@pytest.mark.slow
def test_onnx_node_tests(check, tmp_path):
    names = "BOOL FLOAT16 BFLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
    types, total = {getattr(onnx.TensorProto, name) for name in names.split()}, 0
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        graph = case.model.graph
        if all(not n.domain and n.op_type in (*OPS, "Constant") for n in graph.node) and all(
            value.type.tensor_type.elem_type in types for value in (*graph.input, *graph.output)
        ):
            write_layout(tmp_path / "node" / case.name, case.model, case.data_sets)
            total += 1
    assert total >= 478
    done, report = check("--model", tmp_path / "node", devices=("x86_64", "powerpc64", "armv7"))
    assert done.returncode == 0, done.stdout
    assert counts(report) == [(total, 0, 0)] * 3


@pytest.mark.slow
def test_a_file_is_judged_by_onnx_runtime(check, tmp_path):
    done, report = check("--model", encoder(tmp_path / "encoder.onnx"), devices=["powerpc"])
    assert (done.returncode, counts(report)) == (0, [(6, 0, 0)])
    assert "against ONNX Runtime, within" in done.stdout


@pytest.mark.slow
def test_the_first_node_that_diverges_is_named(check, cli, tmp_path):
    flags = "--cflags=-Dtanhf=sinhf", "--findings", tmp_path / "findings"
    done, report = check("--model", encoder(tmp_path / "e.onnx"), *flags)
    assert (done.returncode, counts(report)) == (1, [(0, 6, 0)])
    for failure in report["failures"]:
        assert "node 'squash' (Tanh) is wrong" in failure["message"]
    assert "read by crossrig's reference runtime" in done.stdout
    (finding,) = report["findings"]
    assert cli("replay", finding["replay"]).returncode == 1
    assert cli("replay", finding["replay"], "--cflags=-O2").returncode == 0


@pytest.mark.slow
def test_a_collection_counts_wrong_and_unsupported_models_apart(check, tmp_path):
    data = [([X], [-X]), ([X], [X]), ([X], [-X.astype("f8")]), ([X[:2]], [-X[:2]])]
    write_layout(tmp_path / "all/negate", onnx_model(NEGATE), data)
    write_layout(tmp_path / "all/sine", onnx_model(NEGATE.replace("Neg", "Sin")), data)
    done, report = check("--model", tmp_path / "all")
    assert (done.returncode, counts(report)) == (1, [(1, 3, 1)])
    assert "lacks: Sin" in done.stdout
    wrong, dtype, shape = (
        f["message"] for f in sorted(report["failures"], key=lambda f: f["case"])
    )
    assert "it agrees with ONNX Runtime, and both differ from the stored outputs" in wrong
    assert "expected float64" in dtype
    assert "input 'x' has shape (2,)" in shape


@pytest.mark.slow
def test_a_model_with_other_ops_is_bad_input(check, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx_model("g (float[3] x) => (float[3] y) { t = Sin(x) y = Cos(t) }"), path)
    done, _ = check("--model", path)
    assert done.returncode == 2
    assert "Cos, Sin" in done.stderr


def test_seeded_inputs_vary_each_dimension_and_index_the_whole_table(tmp_path):
    path = encoder(tmp_path / "encoder.onnx")
    ids = [trial.inputs["ids"] for trial in trials(path)]
    assert {each.shape for each in ids} == {(1, 1), (2, 2), (5, 5), (3, 4), (1, 4), (4, 1)}
    assert {int(i) for each in ids for i in each.flat} == set(range(7))
    assert not np.array_equal(ids[2], trials(path, seed=1)[2].inputs["ids"])
    np.testing.assert_array_equal(ids[2], trials(path)[2].inputs["ids"])


def test_seeded_inputs_keep_to_what_a_model_accepts(tmp_path):
    path = tmp_path / "m.onnx"
    text = "g (float[7, 9] a, float[?, 9] b) => (float[7, 9] y) { t = Log(b) y = Add(a, t) }"
    onnx.save(onnx_model(text), path)
    assert [trial.inputs["b"].shape for trial in trials(path)] == [(1, 9), (7, 9)]
    assert all(np.isfinite(trial.expected["y"]).all() for trial in trials(path))


def test_seeded_integer_powers_do_not_overflow(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx_model("g (int32[99] x, int32[99] e) => (int32[99] y) { y = Pow(x, e) }"), path)
    (trial,) = trials(path)
    exact = trial.inputs["x"].astype(object) ** trial.inputs["e"].astype(object)
    assert trial.expected["y"].tolist() == exact.tolist()


@pytest.mark.parametrize(
    ("element", "judge"),
    [("float", "ONNX Runtime"), ("bfloat16", "onnx's reference evaluator")],
)
def test_the_newest_opset_has_a_judge(tmp_path, element, judge):
    model = onnx_model(NEGATE.replace("float", element), onnx.defs.onnx_opset_version())
    model.ir_version = onnx.IR_VERSION
    onnx.save(model, tmp_path / "m.onnx")
    (trial,) = trials(tmp_path / "m.onnx")
    assert trial.judge.startswith(judge)
    assert trial.expected["y"].tolist() == (-trial.inputs["x"]).tolist()


def test_bad_paths_and_layouts_are_refused_before_any_device_is_used(tmp_path):
    def layout(name):
        return write_layout(tmp_path / name, onnx_model(NEGATE), [([X], [-X])])

    (tmp_path / "empty").mkdir()
    (tmp_path / "text.onnx").write_text("not a model")
    (layout("no output") / "test_data_set_0/output_0.pb").unlink()
    (layout("no model") / "model.onnx").unlink()
    (layout("damaged") / "test_data_set_0/input_0.pb").write_bytes(b"\xff\xff")
    (layout("loose") / "data.json").write_text('{"atol": Infinity}')
    write_layout(tmp_path / "others/sine", onnx_model(NEGATE.replace("Neg", "Sin")), [])
    nan = "g (float[3] x) => (float[3] y) { z = Sub(x, x) y = Div(z, z) }"
    onnx.save(onnx_model(nan), tmp_path / "nan.onnx")
    never = "g (float[3] x) => (float[] y) { y = Gather(x, i) }"
    onnx.save(onnx_model(never, i=np.int64([3])), tmp_path / "never.onnx")
    for name, message in {
        "absent": "cannot read",
        "empty": "has no model.onnx",
        "text.onnx": "as an ONNX model",
        "no output": "has 0 output_N.pb files",
        "no model": "model.onnx",
        "damaged": "input_0.pb",
        "loose": "would prove nothing",
        "others": "no model in .* can be checked:\n.*lacks: Sin",
        "nan.onnx": "every output is NaN",
        "never.onnx": "refuses every seeded input",
    }.items():
        with pytest.raises(InputError, match=message):
            SUITE.parts(Job(models=(str(tmp_path / name),)))
