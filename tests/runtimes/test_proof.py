"""A pass of a user's model must prove something, and a right runtime must be able to get one."""

from statistics import NormalDist

import numpy as np
import pytest

from crossrig.cases.dialect import Dialect
from crossrig.cases.suite import Job
from tests.checking import check_parts
from tests.runtimes.support import SOURCES, check_models, ops_of, planted, saved
from tests.runtimes.test_faults import WEIGHTS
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
    failed = [record.case for _, _, record in results.records() if record.status == "failed"]
    assert [name.endswith("other values") for name in failed] == [True, True]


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


def with_rounding_ops(folder, floor, nearest):
    """Its Mul is an ulp low, which is fair. It has a Floor, and a QuantizeLinear to int8."""
    ops = f"""static tensor *rounded(const call *c) {{
      const tensor *x = c->in[0];
      tensor *y = new_tensor(c->memory, is(c, "Floor") ? F32 : I8, x->rank, x->dims);
      for (size_t i = 0; i < y->count; i++)
        if (is(c, "Floor")) ((float *)y->data)[i] = {floor}(floats(c, 0, -1)[i]);
        else ((int8_t *)y->data)[i] = (int8_t){nearest}(floats(c, 0, -1)[i] / *floats(c, 1, -1));
      return y;
    }}
    static tensor *dequantised(const call *c) {{
      tensor *y = new_tensor(c->memory, F32, c->in[0]->rank, c->in[0]->dims);
      for (size_t i = 0; i < y->count; i++)
        ((float *)y->data)[i] = ((int8_t *)c->in[0]->data)[i] * *floats(c, 1, -1);
      return y;
    }}
    """
    relu, row = "static tensor *relu(", '{"Relu", relu},'
    rows = '{"Floor", rounded}, {"QuantizeLinear", rounded}, {"DequantizeLinear", dequantised},'
    low = "return a * b;", "return nextafterf(a * b, -INFINITY);"
    return planted(folder, (relu, ops + relu), (row, row + rows), low)


@pytest.mark.slow
def test_fair_rounding_passes_end_to_end_and_unfair_rounding_is_named(lab, tmp_path):
    text = "g (float[3] x) => (float[3] y) { a = Mul(x, x) b = Sub(a, w) y = Floor(b) }"
    floor = saved(tmp_path / "floor.onnx", text, w=np.float32([2, 2, 20.5]))
    np.savez(tmp_path / "floor.inputs.npz", x=X)
    text = """g (float[4, 64] x) => (int8[4, 64] y) {
        q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        m = Gemm(d, w)
        y = QuantizeLinear(m, s, z)
    }"""
    w = np.random.default_rng(0).uniform(-0.2, 0.2, (64, 64)).astype("f4")
    scale = {"s": np.array(0.05, "f4"), "z": np.array(0, "i1")}
    quantised = saved(tmp_path / "q.onnx", text, w=w + np.float32(0.05), **scale)

    results = check_models(lab, with_rounding_ops(tmp_path, "floorf", "rintf"), floor, quantised)
    assert results.verdict == "pass"
    assert any("side of a boundary" in note for note in results.devices["x86_64"].notes)
    unfair = with_rounding_ops(tmp_path, "truncf", "floorf")
    found = check_models(lab, unfair, floor, quantised)
    assert ops_of(found.findings) == {"Floor", "QuantizeLinear"}
    assert not any("--params" in each for each in found.warnings)
    (replay,) = (each.files for each in found.findings if ops_of([each]) == {"QuantizeLinear"})
    for name, content in replay.items():
        (tmp_path / "saved" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "saved" / name).write_bytes(content)
    assert check_models(lab, unfair, tmp_path / "saved").verdict == "fail"


@pytest.mark.slow
def test_a_runtime_may_say_that_it_reads_only_raw_data(lab, tmp_path):
    def verdict(*settings):
        dialect = Dialect(settings=(("dtypes", ("int8",)), *settings))
        return check_parts(
            lab, "x86_64", Job(subjects=sources, dialect=dialect), "params", [WEIGHTS]
        )

    at = "    while (f.bytes.at < f.bytes.end)\n      store("
    sources = planted(tmp_path, (at, f"offered(raw);\n{at}"))
    assert "with --dialect typed_fields=false" in gaps(verdict())
    results = verdict(("typed_fields", False), ("listed_weights", False))
    assert results.verdict == "pass"
    assert not any("listed" in record.case for _, _, record in results.records())


@pytest.mark.slow
def test_the_reference_runtime_is_not_blamed_for_a_boundary(lab, tmp_path):
    """The cast depends on an error function's last bit, in which libraries differ."""
    text = "g (float[512] x) => (int32[512] y) { a = Erf(x) b = Mul(a, w) y = Cast <to=6> (b) }"
    model = saved(tmp_path / "m.onnx", text, w=np.array(4096, "f4"))
    targets = (np.arange(1, 513) / 4096).tolist()
    x = np.float32([NormalDist().inv_cdf((1 + each) / 2) / 2**0.5 for each in targets])
    np.savez(tmp_path / "m.inputs.npz", x=x)
    results = check_models(lab, [], model)
    assert results.verdict == "pass"
    assert any("side of a boundary" in note for note in results.devices["x86_64"].notes)
