"""A pass of a user's model must prove something, and a right runtime must be able to get one."""

import numpy as np
import pytest

from crossrig.cases.dialect import Dialect
from tests.runtimes.support import SOURCES, check_models, saved
from tests.runtimes.test_judges import POLY, RELU, X, polynomial, prepared

DEAD = "g (float[n, 3] x) => (float[n, 3] y, float[n, 3] z) {{ a = Add(x, w) y = Relu(a) z = {} }}"
LOW = np.float32([-60] * 3)


def gaps(results):
    return " ".join(gap.message for gap in results.gaps)


@pytest.mark.slow
def test_outputs_that_no_input_changes_are_no_pass(lab, tmp_path):
    results = check_models(lab, SOURCES, saved(tmp_path / "m.onnx", DEAD.format("Relu(a)"), w=LOW))
    assert results.verdict == "incomplete"
    assert "a pass of m.onnx would prove little" in gaps(results)
    results = check_models(lab, SOURCES, saved(tmp_path / "n.onnx", DEAD.format("Relu(x)"), w=LOW))
    assert results.verdict == "pass"
    assert any("no seeded input changes 'y'," in each for each in results.devices["x86_64"].notes)


@pytest.mark.parametrize(
    ("text", "weak"),
    [
        ("(float[3] y) { y = Mul(x, tiny) }", True),
        ("(int64[1] y) { y = Shape(x) }", False),
        ("(int64[1] y) { y = ArgMax(x) }", False),
    ],
)
def test_which_seeded_models_prove_little(tmp_path, text, weak):
    path = saved(tmp_path / "m.onnx", f"g (float[3] x) => {text}", tiny=np.array(1e-8, "f4"))
    assert bool(prepared(path).gaps) == weak


@pytest.mark.parametrize(("x", "why"), [(-abs(X), "is 0.0"), (X * np.nan, "is NaN")])
def test_own_inputs_may_prove_little(tmp_path, x, why):
    np.savez(tmp_path / "m.inputs.npz", x=x)
    (gap,) = prepared(saved(tmp_path / "m.onnx", RELU)).gaps
    assert why in gap


def test_a_random_model_has_no_right_answer(tmp_path):
    ready = prepared(saved(tmp_path / "m.onnx", RELU.replace("Relu", "RandomUniformLike")))
    assert not ready.trials
    assert "as random ops do" in ready.lacking


def poly_with(folder, at, instead):
    assert at in POLY.read_text()
    (folder / "poly.c").write_text(POLY.read_text().replace(at, instead, 1))
    return [folder / "poly.c"]


@pytest.mark.slow
def test_a_runtime_that_holds_on_to_inputs_of_the_same_shape_fails(lab, tmp_path):
    at = "  float *y = crossrig_output"
    stale = """static float held[64];
      static crossrig_tensor last = {.data = held};
      static int64_t length;
      if (sizeof(long) == 4) {
        for (int i = 0; length != x->shape[0] && i < x->shape[0]; i++)
          held[i] = ((float *)x->data)[i];
        length = x->shape[0], last.shape = &length, last.dtype = x->dtype, x = &last;
      }"""
    sources, model = poly_with(tmp_path, at, stale + at), polynomial(tmp_path)
    results = check_models(lab, sources, model, devices="powerpc", against="x86_64")
    assert results.verdict == "fail"
    assert all("other values" in each.case for each in results.failures)


@pytest.mark.slow
def test_a_judge_that_crashes_is_not_passed_over(lab, tmp_path):
    at = "  float *y = crossrig_output"
    sources = poly_with(tmp_path, at, f"if (x->shape[0] == 5) __builtin_trap();{at}")
    model = polynomial(tmp_path)
    results = check_models(lab, sources, model, devices="powerpc", against="x86_64")
    assert results.verdict == "incomplete"
    assert "x86_64, the judge, is at fault" in gaps(results)
    np.savez(tmp_path / "curve.inputs.npz", x=np.ones(5, "f4"))
    results = check_models(lab, sources, model, devices="powerpc", against="x86_64")
    assert "x86_64, the judge, is at fault" in results.bad_input


@pytest.mark.slow
def test_a_dialect_limits_the_cases_of_a_model(lab, tmp_path):
    def within(**settings):
        return check_models(lab, SOURCES, model, dialect=Dialect(settings=tuple(settings.items())))

    model = saved(tmp_path / "m.onnx", RELU.replace("[3]", "[n, 3]"))
    small = within(max_elements=3)
    assert (small.verdict, small.total("passed")) == ("pass", 3)
    assert "beyond the dialect's limits" in gaps(within(max_rank=1))
    assert "beyond the dialect's limits" in gaps(within(max_file_bytes=9))
