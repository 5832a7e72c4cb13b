"""The suites against the example ONNX runtime: right, and with one fault."""

import tomllib
from pathlib import Path

import pytest

from crossrig.cases.dialect import Dialect
from crossrig.cases.suite import Job
from crossrig.check.verdict import judge
from tests.checking import check_parts, execute, plan_for
from tests.runtimes.support import SOURCES, cnn, ops_of, planted
from tests.support import BUILT_IN, sampled

FAULTS = tomllib.loads(Path(__file__).with_name("faults.toml").read_text())
WEIGHTS = "onnx-weights"
STRICT = "-std=c99", "-Wall", "-Wextra", "-Werror"
ONE_OF_EACH_SUITE = ["float16-zero", "max-starts-from-flt-min", "gemm-ignores-beta"]


@pytest.mark.slow
@pytest.mark.parametrize("name", sampled(FAULTS, 0, always=ONE_OF_EACH_SUITE))
def test_a_fault_is_caught_and_its_op_is_named(lab, tmp_path, name):
    fault = FAULTS[name]
    suite = fault["suite"]
    job = Job(
        subjects=planted(tmp_path, (fault["at"], fault["instead"])),
        models=(str(cnn(tmp_path / "cnn.onnx")),) * (suite == "models"),
    )
    part = WEIGHTS if suite == "params" else fault.get("part")
    results = check_parts(lab, fault.get("device", "x86_64"), job, suite, part and [part])
    found = results.findings
    assert results.verdict == "fail"
    assert ops_of(found) == set(fault["ops"])
    assert all(each.example and each.replay and each.files["model.onnx"] for each in found)
    assert {each.node for each in found} == {fault.get("node")}
    assert any(each.cause.startswith(fault.get("cause", "")) for each in found)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_weights_that_are_not_swapped_spoil_no_other_broadcast_case(lab, tmp_path):
    fault = FAULTS["raw-data-not-swapped"]
    edits = (fault["at"], fault["instead"]), ("return a * b;", "return a * b + 1;")
    job = Job(subjects=planted(tmp_path, *edits))
    found = check_parts(lab, "powerpc", job, "broadcast", ["float32"]).findings
    assert [each.count <= 12 for each in found if each.cause == "not-swapped"] == [True]
    assert ops_of(each for each in found if each.cause != "not-swapped") == {"Mul"}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_dialect_leaves_out_what_a_runtime_does_not_offer(lab, tmp_path):
    sources = planted(tmp_path, ("offered(rank <= MAX_RANK);", 'require(rank <= 3, "too deep");'))
    for suite, parts in (("broadcast", ["int64"]), ("conformance", None), ("params", [WEIGHTS])):
        job = Job(subjects=sources, dialect=Dialect(settings=(("max_rank", 3),)))
        assert check_parts(lab, "x86_64", job, suite, parts).verdict == "pass"
    assert check_parts(lab, "x86_64", Job(subjects=sources), "conformance").verdict == "fail"


def test_every_fault_can_be_planted(tmp_path):
    assert len(FAULTS) >= 20
    for fault in FAULTS.values():
        assert planted(tmp_path, (fault["at"], fault["instead"])) != SOURCES


@pytest.mark.slow
@pytest.mark.parametrize("device", sampled(BUILT_IN, 0, always=["x86_64"]))
def test_the_correct_runtime_passes(lab, tmp_path, device):
    job = Job(subjects=SOURCES, cflags=STRICT, models=(str(cnn(tmp_path / "cnn.onnx")),))
    least = {"broadcast": 2000, "conformance": 70, "params": 1000, "models": 5}
    plan = plan_for(lab, device, job, list(least))
    results = judge(plan, execute(lab, plan))
    assert (results.findings, results.gaps, results.verdict) == ([], [], "pass")
    assert [suite for suite, n in least.items() if results.total("passed", suite) < n] == []
    assert list(results.tested()) == ["keep_model_onnx", "run_model_onnx"]
    ops = {key: row[device] for key, row in results.ops().items()}
    assert ops["conformance", "Conv"]["passed"]
    assert set(ops["conformance", "Identity"]) == {"unsupported"}
    ids = [record.case for _, suite, record in results.records() if record.status == "passed"]
    forms = "static shapes", "dynamic shapes", "first operand as a weight", "typed fields/offset 3"
    assert [form for form in forms if not any(form in each for each in ids)] == []
