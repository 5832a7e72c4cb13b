"""Where a model's inputs and right answers come from, and who is said to have read it."""

import json
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from crossrig.calls.wire import Reply
from crossrig.cases.suite import Job
from crossrig.core.errors import InputError
from crossrig.reports import wording
from crossrig.suites.models import SUITE, sources
from crossrig.suites.models.subject import prepare
from tests.checking import plan_for
from tests.models.test_check import encoder
from tests.runtimes.support import SOURCES, check_models, cnn, planted, saved
from tests.subjects.support import check

POLY, DENSE = (Path(__file__).with_name(name) for name in ("poly.c", "dense.c"))
RELU = "g (float[3] x) => (float[3] y) { y = Relu(x) }"
X = np.float32([1, -2, 3])


def prepared(path):
    (source,) = sources.find((str(path),))
    return prepare(source, Job())


def polynomial(folder, described=True):
    (folder / "curve.poly").write_bytes(np.int8([3, -2, 5]).tobytes())
    if described:
        inputs = {"x": {"dtype": "float32", "shape": ["n"], "range": [1, 2]}}
        (folder / "curve.data.json").write_text(json.dumps({"inputs": inputs}))
    return folder / "curve.poly"


def dense(path, dtype):
    def made(kind, **fields):
        each = kind()
        vars(each).update(fields)
        return each

    def tensor(name, shape, scale, buffer=0):
        kind = getattr(schema.TensorType, dtype.upper())
        each = made(schema.TensorT, name=name, type=kind, buffer=buffer, shapeSignature=shape)
        each.shape = [abs(dim) for dim in shape]
        if dtype == "int8":
            each.quantization = made(schema.QuantizationParametersT, scale=[scale], zeroPoint=[0])
        return each

    weights = np.random.default_rng(0).integers(-100, 100, (5, 8)).astype(dtype)
    op = made(schema.OperatorT, inputs=[0, 1, -1], outputs=[2])
    op.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
    op.builtinOptions = schema.FullyConnectedOptionsT()
    tensors = [tensor("x", [-1, 8], 0.02), tensor("w", [5, 8], 0.01, 1), tensor("y", [-1, 5], 0.07)]
    code = schema.BuiltinOperator.FULLY_CONNECTED
    model = made(
        schema.ModelT,
        version=3,
        operatorCodes=[made(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)],
        subgraphs=[
            made(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[2], operators=[op])
        ],
        buffers=[schema.BufferT(), made(schema.BufferT, data=weights.reshape(-1).view("u1"))],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


@pytest.mark.slow
def test_an_unknown_format_is_checked_against_another_device(cli, lab, tmp_path):
    model = polynomial(tmp_path)
    results = check_models(lab, [POLY], model, devices="powerpc", against="x86_64")
    assert results.verdict == "pass"
    assert results.devices["powerpc"].suites["models"]["passed"] >= 8
    assert not results.devices["x86_64"].suites["models"]["passed"]
    assert list(results.tested()) == ["run_model_poly", "run_model_poly_path"]

    flags = "--subject", POLY, "--cflags=-DPLAIN_CHAR", "--model", model, "--against=x86_64"
    done, report = check(cli, tmp_path, "--suite=models", *flags, devices=["powerpc"])
    assert done.returncode == 1, done.stdout + done.stderr
    assert {each["device"] for each in report["failures"]} == {"powerpc"}
    assert "against x86_64" in report["failures"][0]["message"]
    assert cli("replay", tmp_path / report["findings"][0]["replay"]).returncode == 1


@pytest.mark.slow
def test_a_node_is_named_against_another_device(lab, tmp_path):
    faulty = planted(tmp_path, ("sum / (float)area;", "sum / (float)(area + (sizeof(long) < 8));"))
    model = cnn(tmp_path / "cnn.onnx")
    (finding,) = check_models(lab, faulty, model, devices="powerpc", against="x86_64").findings
    assert (finding.node, list(finding.devices)) == ("mean", ["powerpc"])


@pytest.mark.slow
def test_an_unknown_format_needs_a_judge_and_may_have_saved_outputs(lab, tmp_path):
    model = polynomial(tmp_path, described=False)
    results = check_models(lab, [POLY], model)
    assert results.verdict == "incomplete"
    assert "give --against DEVICE, or save the right outputs" in results.bad_input
    with pytest.raises(InputError, match="compare a device with itself"):
        plan_for(lab, "x86_64", Job(subjects=(str(POLY),), models=(str(model),), against="x86_64"))
    np.savez(tmp_path / "curve.inputs.npz", x=X)
    for y, verdict in ((3 * X * X - 2 * X + 5, "pass"), (X, "fail")):
        np.savez(tmp_path / "curve.outputs.npz", y=y)
        assert check_models(lab, [POLY], model).verdict == verdict


@pytest.mark.slow
def test_a_tflite_model_is_checked_against_litert(lab, tmp_path):
    models = [dense(tmp_path / f"{dtype}.tflite", dtype) for dtype in ("float32", "int8")]
    results = check_models(lab, [DENSE], *models, devices="powerpc")
    assert (results.verdict, results.total("passed")) == ("pass", 10)
    assert any("against LiteRT" in note for note in results.devices["powerpc"].notes)
    for steps, wrong in ((1, {"float32.tflite"}), (4, {"float32.tflite", "int8.tflite"})):
        found = check_models(lab, [DENSE], *models, cflags=(f"-DOFF_BY={steps}",)).findings
        assert {name for each in found for name in each.classes} == wrong


@pytest.mark.slow
def test_wrong_saved_outputs_are_not_blamed_on_a_node(lab, tmp_path):
    np.savez(tmp_path / "m.inputs.npz", x=X)
    np.savez(tmp_path / "m.outputs.npz", y=X)
    (finding,) = check_models(lab, SOURCES, saved(tmp_path / "m.onnx", RELU)).findings
    assert (finding.cause, finding.node) == ("stored-outputs", None)


def test_own_inputs_are_judged_by_onnx_runtime(tmp_path):
    np.savez(tmp_path / "m.inputs.npz", x=X)
    (trial,) = prepared(saved(tmp_path / "m.onnx", RELU)).trials
    assert (trial.judge, trial.expected["y"].tolist()) == ("ONNX Runtime", [1, 0, 3])


def test_token_ids_stay_within_the_table_or_a_stated_range(tmp_path):
    def ids():
        trials = prepared(tmp_path / "e.onnx").trials
        return {int(each) for trial in trials for each in trial.inputs["ids"].flat}

    encoder(tmp_path / "e.onnx")
    assert ids() == set(range(7))
    (tmp_path / "e.data.json").write_text('{"inputs": {"ids": {"range": [2, 3]}}}')
    assert ids() == {2, 3}


def test_a_quantised_output_may_be_off_by_steps_of_its_scale(tmp_path):
    def accepts(steps):
        ready = prepared(path)
        trial = ready.trials[0]
        answer = Reply(None, [trial.expected["y"] + np.float32(steps * 0.05)], ["y"])
        return ready.model.expectation(trial).check(answer) is None

    text = """g (float[9] x) => (float[9] y) {
        q = QuantizeLinear(x, s, z)
        y = DequantizeLinear(q, s, z)
    }"""
    path = saved(tmp_path / "q.onnx", text, s=np.array(0.05, "f4"), z=np.array(0, "i1"))
    assert [accepts(steps) for steps in (0, -2, 3)] == [True, True, False]
    (tmp_path / "q.data.json").write_text('{"steps": 0}')
    assert [accepts(steps) for steps in (0, 1)] == [True, False]


@pytest.mark.slow
def test_a_model_that_the_subject_has_no_export_for_is_read_by_the_reference(lab, tmp_path):
    model, curve = saved(tmp_path / "m.onnx", RELU), polynomial(tmp_path, described=False)
    results = check_models(lab, [POLY], model)
    assert results.verdict == "incomplete"
    assert any("the subject was never called" in gap.message for gap in results.gaps)
    np.savez(tmp_path / "curve.inputs.npz", x=X)
    np.savez(tmp_path / "curve.outputs.npz", y=3 * X * X - 2 * X + 5)
    results = check_models(lab, [POLY], model, curve)
    readers = {file.path.name: wording.reader(file) for file in results.files}
    assert (readers["m.onnx"], readers["curve.poly"]) == (wording.REFERENCE_RUNTIME, "the subject")
    assert any("reference runtime" in note for note in results.devices["x86_64"].notes)


def test_what_the_reference_runtime_lacks_points_to_the_export(tmp_path):
    for path, message in {
        cnn(tmp_path / "cnn.onnx"): "lacks: .*Conv.* export run_model_onnx",
        dense(tmp_path / "m.tflite", "int8"): "a LiteRT model.* export run_model_tflite",
        dense(tmp_path / "misnamed.onnx", "int8"): "a LiteRT model",
        polynomial(tmp_path): "export run_model_poly",
    }.items():
        with pytest.raises(InputError, match=message):
            SUITE.parts(Job(models=(str(path),)))
