"""A quantised ONNX model whose only inputs are token ids, on a runtime that rounds otherwise."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from crossrig.calls.wire import Reply
from crossrig.cases.suite import Job, Outcome
from crossrig.core.errors import Unsupported
from crossrig.suites.models import sources
from crossrig.suites.models.exports import Runtime
from crossrig.suites.models.reference import Reference
from crossrig.suites.models.subject import ModelRun, prepare
from crossrig.suites.models.trial import reply_with
from tests.runtimes.support import saved
from tests.support import sampled

LAYERS, WIDTH = 30, 64


def network(path):
    rng, lines = np.random.default_rng(0), ["x0 = Gather(table, ids)"]
    weights = {"table": rng.standard_normal((99, WIDTH), "f4")}
    for at in range(LAYERS):
        weights[f"w{at}"] = np.linalg.qr(rng.standard_normal((WIDTH, WIDTH)))[0].astype("f4")
        lines += [
            f"q{at}, s{at}, z{at} = DynamicQuantizeLinear(x{at})",
            f"d{at} = DequantizeLinear(q{at}, s{at}, z{at})",
            f"x{at + 1} = MatMul(d{at}, w{at})",
        ]
    lines.append(f"y = Neg(x{LAYERS})")
    text = f"g (int64[16] ids) => (float[16, {WIDTH}] y) {{ {' '.join(lines)} }}"
    return saved(path, text, **weights)


class OtherRuntime:
    """ONNX Runtime on weights that are off in their last bits, and perhaps in one that matters."""

    def __init__(self, fault=0.0, takes_mul=True):
        self._fault, self._takes_mul, self._sessions = fault, takes_mul, {}
        self.device = SimpleNamespace(
            put=self._put, memory_bytes=0, pointer_bits=64, byteorder="little", name="x86_64"
        )

    def _put(self, content):
        model = onnx.load_from_string(content if type(content) is bytes else content.read_bytes())
        rng = np.random.default_rng(1)
        for tensor in model.graph.initializer:
            values = numpy_helper.to_array(tensor) * (1 + rng.normal(0, 1e-6, tensor.dims))
            if tensor.name == f"w{LAYERS - 1}":
                values[3, 5] += self._fault
            tensor.CopyFrom(numpy_helper.from_array(values.astype("f4"), tensor.name))
        digest = f"{len(self._sessions):064}"
        is_declined = not self._takes_mul and any(x.op_type == "Mul" for x in model.graph.node)
        self._sessions[digest] = None if is_declined else Reference(model, ["y"])
        return digest

    def options(self, **_):
        return self

    def replies(self, calls):
        for _, arguments in calls:
            inputs = dict(arguments)
            session = self._sessions[inputs.pop("").digest]
            yield reply_with(session.run(inputs)) if session else Reply(Unsupported("no"), [], [])


def outcomes(path, runtime, seed, monkeypatch):
    """A failed case gives its message, since the search for its node needs a real device."""

    def failed(run, trial, call, reply):
        yield Outcome("", "failed", call.mismatch.message)

    monkeypatch.setattr(ModelRun, "_failed", failed)
    job, gaps = Job(seed=seed), []
    context = SimpleNamespace(job=job, lib=runtime, note=lambda _: None, untested=gaps.append)
    (source,) = sources.find((str(path),))
    run = ModelRun(context, prepare(source, job), Runtime("onnx", "run_model_onnx"), "m")
    return [each.message or each.status for each in run.outcomes()], gaps


@pytest.mark.parametrize("seed", sampled(range(20), 0, [0]))
def test_rounding_passes_and_one_wrong_weight_under_it_fails(tmp_path, monkeypatch, seed):
    path = network(tmp_path / "m.onnx")
    assert outcomes(path, OtherRuntime(), seed, monkeypatch) == (["passed"] * 2, [])
    found, _ = outcomes(path, OtherRuntime(fault=0.06), seed, monkeypatch)
    assert any("in the mean of 64 runs" in each for each in found), found


def test_an_answer_under_the_floor_is_no_pass_without_the_bias_test(tmp_path, monkeypatch):
    found, gaps = outcomes(
        network(tmp_path / "m.onnx"), OtherRuntime(fault=0.06, takes_mul=False), 0, monkeypatch
    )
    assert "unsupported" in found
    assert "right only within its noise" in gaps[0]
