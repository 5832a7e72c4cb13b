"""Models of several files, the noise of quantised ones, and the measures that users may state."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import crossrig
from crossrig.calls.wire import Reply
from crossrig.cases.compare import Tolerance
from crossrig.core.errors import InputError
from crossrig.suites.models import layout, sources
from crossrig.suites.models.noise import drowned, noise_floors
from crossrig.suites.models.trial import ModelOutputs, ModelTrial
from tests.runtimes.support import check_models, saved
from tests.runtimes.test_judges import prepared
from tests.subjects.support import check

STACK = Path(__file__).with_name("stack.c")
LAYERS, WIDTH = 100, 128
USUAL = Tolerance(rtol=1e-4, atol=1e-6, typical=True)
ON_ARM = {"devices": "aarch64", "against": "x86_64"}


def stack(folder, **settings):
    weights = np.random.default_rng(0).integers(-127, 128, (LAYERS, WIDTH, WIDTH), "i1")
    weights[-10, 3, 5:7] = 100, -100  # The two that -DSWAPS swaps.
    (folder / "net.bin").write_bytes(weights.tobytes())
    (folder / "net.stack").write_text(str(LAYERS))
    inputs = {"x": {"dtype": "float32", "shape": [WIDTH]}}
    (folder / "net.data.json").write_text(json.dumps({"inputs": inputs, **settings}))
    return folder / "net.stack"


@pytest.mark.slow
def test_rounding_passes_and_faults_fail(lab, tmp_path):
    model = stack(tmp_path)
    results = check_models(lab, [STACK], model, tmp_path / "net.bin", **ON_ARM)
    assert results.verdict == "pass"
    assert any("sent with net.bin" in note for note in results.devices["aarch64"].notes)
    assert check_models(lab, [STACK], model, cflags=("-DCOARSE",), **ON_ARM).verdict == "fail"
    # Fused multiplication does change these outputs, so the pass above is owed to the floor.
    assert check_models(lab, [STACK], stack(tmp_path, rtol=1e-4), **ON_ARM).verdict == "fail"
    assert check_models(lab, [STACK], stack(tmp_path, cosine=0.999), **ON_ARM).verdict == "pass"


@pytest.mark.slow
def test_two_swapped_weights_fail_and_the_replay_holds_every_file(cli, tmp_path):
    flags = "--subject", STACK, "--model", stack(tmp_path), "--against=x86_64", "--suite=models"
    _, report = check(cli, tmp_path, *flags, "--cflags=-DSWAPS", devices=["aarch64"])
    (tmp_path / "net.bin").unlink()
    replay = tmp_path / report["findings"][0]["replay"]
    assert "in the mean of 64 runs" in cli("replay", replay).stdout
    assert cli("replay", replay, "--cflags=-O2").returncode == 0


@pytest.mark.slow
def test_stored_outputs_within_a_runtimes_own_noise_are_undecided(lab, tmp_path):
    model, x = stack(tmp_path), np.random.default_rng(1).standard_normal(WIDTH, "f4")
    weights = crossrig.OnDisk((tmp_path / "net.bin").read_bytes(), "net.bin")
    with lab.lease("x86_64") as device:
        lib = device.load(crossrig.build(STACK, target="x86_64"))
        y = lib.call("run_model_stack_path", crossrig.OnDisk(b"100", "net.stack", (weights,)), x=x)
    np.savez(tmp_path / "net.inputs.npz", x=x)
    np.savez(tmp_path / "net.outputs.npz", **y)
    results = check_models(lab, [STACK], model, devices="aarch64")
    assert results.verdict == "incomplete"
    assert any("so it may be right" in gap.message for gap in results.gaps)
    np.savez(tmp_path / "net.outputs.npz", y=y["y"][::-1])
    assert check_models(lab, [STACK], model, devices="aarch64").verdict == "fail"


def test_which_files_belong_to_a_model(tmp_path):
    def companions():
        (source,) = sources.find((str(model),))
        return [path.name for path in source.companions()]

    model = stack(tmp_path)
    for name in ("net.c", "net.env", "net.onnx", "net.inputs.npz", "net2.bin", "vocab.txt"):
        (tmp_path / name).touch()
    assert companions() == ["net.bin"]
    stack(tmp_path, files=["vocab.txt", "net.stack"])
    assert companions() == ["vocab.txt"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"files": ["gone.bin"]}, "no file beside"),
        ({"files": ["../net.bin"]}, "no file beside"),
        ({"files": "net.bin"}, "files should be a list"),
        ({"cosine": 0}, "above 0 and under 1"),
        ({"cosine": 99}, "above 0 and under 1"),
        ({"top_k": 0.5}, "whole number"),
    ],
)
def test_bad_settings_are_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        layout.settings(stack(tmp_path, **settings))


def measured(function, size=512):
    inputs = {"x": np.random.default_rng(0).standard_normal(size, "f4")}

    def run(given):
        return {"y": function(given["x"].astype("f8")).astype("f4")}

    trial = ModelTrial("", inputs, run(inputs), USUAL, "")
    return replace(trial, floors=noise_floors(trial, run, 0))


def passes(expect, y):
    return expect.check(Reply(None, [np.asarray(y, expect.outputs["y"].dtype)], ["y"])) is None


@pytest.mark.parametrize(
    "function", [lambda x: 1e4 * x, lambda x: np.exp(4 * x), lambda x: np.maximum(x - 1, 0)]
)
def test_a_smooth_model_has_no_floor_however_steep(function):
    assert measured(function).floors == {}


def test_a_floor_allows_a_few_steps_and_not_a_step_everywhere():
    trial = measured(lambda x: np.round(x * 40))
    expect, y = ModelOutputs(trial.expected, USUAL, floors=trial.floors), trial.expected["y"]
    first = np.arange(y.size) == 0
    assert [passes(expect, y + error) for error in (first, 3 * first, 1)] == [True, False, False]
    assert not passes(expect, np.where(first, np.nan, y))
    assert drowned(trial, trial.floors) == []


def test_a_model_that_is_all_noise_proves_little():
    trial = measured(lambda x: np.sin(1e7 * x))
    assert drowned(trial, trial.floors) == ["y"]


def test_a_quantised_onnx_model_with_token_ids_gets_a_floor(tmp_path):
    text = """g (int64[64] ids) => (float[64, 64] y) {
        x = Gather(table, ids)
        q, scale, zero = DynamicQuantizeLinear(x)
        d = DequantizeLinear(q, s, zero)
        m = MatMul(d, w)
        r = QuantizeLinear(m, s, z)
        y = DequantizeLinear(r, s, z)
    }"""
    rng = np.random.default_rng(0)
    table, w = rng.standard_normal((99, 64), "f4"), rng.standard_normal((64, 64), "f4") / 8
    scale = {"s": np.array(0.03, "f4"), "z": np.array(0, "i1")}
    ready = prepared(saved(tmp_path / "m.onnx", text, table=table, w=w, **scale))
    assert all(0.03 <= trial.floors["y"].most < 0.2 for trial in ready.trials)
    assert not ready.gaps


def test_cosine_and_top_k_are_taken_for_each_row():
    y = np.float32([[1, 2, 3, 9], [400, 300, 200, 200]])
    cosine, top = (ModelOutputs({"y": y}, USUAL, **x) for x in ({"cosine": 0.99}, {"top_k": 3}))
    assert passes(cosine, y + 0.1)
    assert not passes(cosine, [y[0, ::-1], y[1]])
    assert not passes(cosine, 0 * y)
    assert passes(top, [[0, 7, 6, 8], [4, 3, 1, 2]])  # The third place is a tie.
    assert not passes(top, [[2, 1, 3, 9], y[1]])
    assert not passes(top, [[np.nan, 2, 3, 9], y[1]])
    assert not passes(top, y[0])


def test_a_measure_that_any_answer_would_meet_is_not_used():
    assert not passes(ModelOutputs({"y": np.float32([[2]])}, USUAL, cosine=0.9), [[3]])
    assert not passes(ModelOutputs({"y": np.float32([1, 2])}, USUAL, top_k=2), [5, 6])
    assert not passes(ModelOutputs({"y": np.int64([100, 200])}, USUAL, cosine=0.9), [101, 200])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("measure", [{}, {"cosine": 0.9}])
def test_a_signalling_nan_is_compared_without_a_warning(measure):
    y = np.uint32([0x7FA00000, 0x3F800000]).view("f4")
    assert passes(ModelOutputs({"y": y}, USUAL, **measure), y)
