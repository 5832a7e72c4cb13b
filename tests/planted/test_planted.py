"""The suites against a subject that is not the reference runtime: right, and with one fault."""

import itertools
from collections import Counter

import pytest

from crossrig.cases.suite import Job
from crossrig.suites.broadcast.cases import KernelCases
from crossrig.suites.broadcast.ops import BUILT_IN, FLOATS, INTEGERS
from tests.checking import check_parts, run_parts
from tests.planted.planting import EVERYTHING, FAULTS, KERNELS, LOADER
from tests.support import ALL_TARGETS, sampled


def spare_other_ops(monkeypatch, op):
    """The op keeps just the cases that it has among many. Exported alone, it would get more."""

    def confined(method):
        return lambda kernel, *args: method(kernel, *args) if kernel.op.name == op else ()

    for name in ("cases", "extras"):
        monkeypatch.setattr(KernelCases, name, confined(getattr(KernelCases, name)))


@pytest.mark.slow
@pytest.mark.parametrize("name", sampled(FAULTS, 14))
def test_fault_is_caught_and_its_cause_is_never_wrong(lab, tmp_path, monkeypatch, name):
    fault = FAULTS[name]
    if fault.op:
        spare_other_ops(monkeypatch, fault.op)
    results = check_parts(lab, fault.device, fault.plant(tmp_path), fault.suite, fault.parts)
    assert results.verdict == "fail"
    found = results.findings
    causes = [each.cause for each in found]
    assert 1 <= len(found) <= 2, causes
    assert fault.wrong_among(causes) == []
    assert fault.is_named_by(causes) == bool(fault.cause), causes
    assert all(each.example and each.replay for each in found)
    if fault.dtype:
        assert [each.dtypes for each in found] == [[fault.dtype]] * len(found)


def test_every_fault_can_be_planted(tmp_path):
    for fault in FAULTS.values():
        assert fault.plant(tmp_path).subjects


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "toolchain"), sampled(list(itertools.product(ALL_TARGETS, ["gcc", "clang"])), 2)
)
def test_correct_subject_passes(lab, target, toolchain):
    """A different slice on each: benchmarks/planted_faults.py runs all of it on all of them."""
    turn, floats = ALL_TARGETS.index(target), toolchain == "gcc"
    dtypes = FLOATS if floats else INTEGERS
    job = Job(subjects=(*KERNELS, *LOADER), toolchain=toolchain)
    outcomes = run_parts(lab, target, job, "broadcast", [dtypes[turn % len(dtypes)].name])
    outcomes += run_parts(lab, target, job, "params", ["tvm" if turn % 2 == floats else "tvm-save"])
    assert [each for each in outcomes if each.status not in ("passed", "unsupported")][:3] == []
    assert Counter(each.status for each in outcomes)["passed"] > 15_000


@pytest.mark.slow
def test_ops_that_the_reference_runtime_lacks_are_judged(lab):
    outcomes = run_parts(lab, "x86_64", Job(subjects=EVERYTHING), "broadcast", ["float32", "int8"])
    assert [each for each in outcomes if each.status != "passed"][:3] == []
    tested = {BUILT_IN[each.function].ufunc for each in outcomes}
    assert tested == {op.ufunc for op in BUILT_IN.values()}
