"""examples/models/minilm.py, with a tiny encoder in place of the one that it downloads."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from crossrig.cases.suite import Job
from tests.checking import check_parts

EXAMPLE = Path(__file__).parents[2] / "examples/models/minilm.py"
ENCODER = """
<ir_version: 8, opset_import: ["": 13]>
encoder (int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids)
    => (float[b, n, 4] last_hidden_state) <int64[1] last = {2}> {
  word = Gather(words, input_ids)
  kind = Gather(kinds, token_type_ids)
  token = Add(word, kind)
  mixed = MatMul(token, dense)
  flags = Cast<to = 1>(attention_mask)
  mask = Unsqueeze(flags, last)
  last_hidden_state = Mul(mixed, mask)
}
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the example as a script, and gives what it exits with."""
    model, rng = onnx.parser.parse_model(ENCODER), np.random.default_rng(0)
    for name, rows in {"words": 8000, "kinds": 2, "dense": 4}.items():
        weights = rng.standard_normal((rows, 4), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, tmp_path / "model.onnx")
    hub = SimpleNamespace(hf_hub_download=lambda *_: str(tmp_path / "model.onnx"))
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)

    def run(*devices):
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *devices])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(EXAMPLE), run_name="__main__")
        return ended.value.code

    return run


def test_it_passes_on_its_default_devices(run, capsys):
    assert run() == 0
    printed = capsys.readouterr().out
    assert "powerpc64 (emulated)" in printed
    assert printed.count("(1, 4, 4): differs") == printed.count("(2, 7, 4): differs") == 2
    assert printed.endswith("PASS\n")


def test_it_fails_when_the_answers_differ(run, monkeypatch, capsys):
    honest = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *a: [honest(*a)[0] + 1e-3])
    assert run("powerpc64") == 1
    assert "FAIL" in capsys.readouterr().out


def test_a_wrong_device_is_a_message(run):
    assert "Did you mean 'powerpc64'" in run("powerpc46")


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(20))
def test_its_encoder_passes_on_seeded_inputs(run, lab, tmp_path, seed):
    job = Job(models=(str(tmp_path / "model.onnx"),), seed=seed)
    results = check_parts(lab, ["powerpc64", "aarch64"][seed % 2], job, "models")
    assert results.verdict == "pass"
