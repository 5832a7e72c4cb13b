"""Models whose files are spread out, damaged or too large."""

import os

import numpy as np
import onnx
import pytest

import crossrig
from crossrig.cases.suite import Job
from crossrig.core.errors import InputError
from crossrig.models import onnx_import
from crossrig.suites.models import SUITE, onnx_model, subject
from tests.runtimes.support import SOURCES, check_models, cnn, saved
from tests.runtimes.test_judges import DENSE, RELU, dense

EXTERNAL = {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 0}
W = np.float32([1, 2, 3])


def with_external_data(folder):
    folder.mkdir(parents=True)
    path = saved(folder / "model.onnx", "g (float[3] x) => (float[3] y) { y = Add(x, w) }", w=W)
    onnx.save(onnx.load(path), path, **EXTERNAL)
    return path


def in_a_hugging_face_cache(root):
    """Each file of a snapshot is a relative link to a blob that is named by its digest."""
    path = with_external_data(root / "snapshots/0123abcd/onnx")
    (root / "blobs").mkdir()
    for number, file in enumerate(list(path.parent.iterdir())):
        blob = file.rename(root / "blobs" / f"{number:064x}")
        file.symlink_to(os.path.relpath(blob, file.parent))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("runtime", [SOURCES, ()], ids=["subject", "reference"])
def test_external_data_in_a_hugging_face_cache_is_folded_in(lab, tmp_path, runtime):
    path = in_a_hugging_face_cache(tmp_path)
    for given in (path, path.parents[1]):
        results = check_models(lab, runtime, given)
        assert (results.verdict, results.bad_input) == ("pass", "")
        assert [file.path.name for file in results.files] == ["model.onnx", "model.onnx_data"]
        assert {file.read_by_subject for file in results.files} == {bool(runtime)}


@pytest.mark.slow
def test_a_model_in_a_hugging_face_cache_can_be_built_in(lab, tmp_path):
    artifact = crossrig.build(models={"m": in_a_hugging_face_cache(tmp_path)}, target="x86_64")
    with lab.lease("x86_64") as device, device.load(artifact).session("m") as session:
        session.set_backends("cpu")
        session.prepare()
        assert session.run(x=W)["y"].tolist() == [2, 4, 6]


def test_external_data_is_read_from_nowhere_else(tmp_path):
    (tmp_path / "other").write_bytes(W.tobytes())
    for path in (with_external_data(tmp_path / "plain"), in_a_hugging_face_cache(tmp_path / "hub")):
        path.with_suffix(".onnx_data").unlink()
        with pytest.raises(InputError, match="is missing"):
            onnx_import.load(path)
        path.with_suffix(".onnx_data").symlink_to(tmp_path / "other")
        with pytest.raises(InputError, match="links to outside"):
            onnx_import.load(path)
    for location in ("../other", str(tmp_path / "other")):
        model = onnx.load(tmp_path / "plain/model.onnx", load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        (tmp_path / "plain/moved.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(InputError, match="is outside the model's folder"):
            onnx_import.load(tmp_path / "plain/moved.onnx")


def test_a_damaged_model_is_refused_before_any_device_is_used(tmp_path):
    whole = cnn(tmp_path / "whole.onnx").read_bytes()
    (tmp_path / "half.onnx").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.poly").touch()
    saved(tmp_path / "dangling.onnx", RELU.replace("Relu(x)", "Relu(z)"))
    model = onnx.load(tmp_path / "whole.onnx")
    model.graph.initializer[0].raw_data = b"short"
    onnx.save(model, tmp_path / "short.onnx")
    with_external_data(tmp_path / "cut").with_suffix(".onnx_data").write_bytes(b"cut")
    settings = {
        '{"rtoll": 0.1}': "Did you mean 'rtol'",
        '{"steps": 1000}': "would prove nothing",
        '{"inputs": {"x": {"range": [2, 1]}}}': "a range is",
        '{"inputs": {"x": {"shape": 3}}}': "shape should be a list",
    }
    cases = {
        "half.onnx": "as an ONNX model",
        "empty.poly": "missing, empty",
        "dangling.onnx": "needs tensor 'z'",
        "short.onnx": "tensor 'w1' cannot be read",
        "cut": "lies outside",
    }
    for number, (text, message) in enumerate(settings.items()):
        (tmp_path / f"{number}.data.json").write_text(text)
        cases[saved(tmp_path / f"{number}.onnx", RELU).name] = message
    for name, message in cases.items():
        with pytest.raises(InputError, match=message):
            SUITE.parts(Job(subjects=SOURCES, models=(str(tmp_path / name),)))


@pytest.mark.slow
def test_a_damaged_tflite_model_is_bad_input(lab, tmp_path):
    path = dense(tmp_path / "m.tflite", "int8")
    path.write_bytes(path.read_bytes()[:200])
    results = check_models(lab, [DENSE], path)
    assert (results.verdict, "as a LiteRT model" in results.bad_input) == ("incomplete", True)


@pytest.mark.slow
def test_a_model_that_is_too_large_is_counted_and_never_passes(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(subject, "_MOST_BYTES_IN_32_BITS", 1000)
    results = check_models(lab, SOURCES, cnn(tmp_path / "cnn.onnx"), devices=["x86_64", "powerpc"])
    assert (results.verdict, results.devices["powerpc"].suites["models"]) == (
        "incomplete",
        {"unsupported": 5},
    )
    assert any("its 5 cases not run: it has" in gap.message for gap in results.gaps)

    monkeypatch.setattr(onnx_model, "MOST_BYTES", 10)
    results = check_models(lab, SOURCES, with_external_data(tmp_path / "huge"))
    assert (results.verdict, results.total("passed")) == ("incomplete", 0)
    assert any("over 2 GiB" in gap.message for gap in results.gaps)
    assert not any("CROSSRIG_UNSUPPORTED" in gap.message for gap in results.gaps)
