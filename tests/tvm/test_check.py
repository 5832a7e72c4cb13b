"""`crossrig check --tvm`, and TVM's objects as a subject."""

from pathlib import Path

import numpy as np
import pytest

import crossrig
from crossrig.cases.suite import Job
from crossrig.check.verdict import judge
from crossrig.tvm import signatures
from tests.checking import execute, plan_for
from tests.subjects.support import check
from tests.support import BUILT_IN

MODULES = Path(__file__).with_name("modules.py")


def run(lab, devices, *subjects):
    plan = plan_for(lab, devices, Job(subjects=tuple(map(str, subjects))), ["broadcast", "tvm"])
    return judge(plan, execute(lab, plan))


def gaps(results):
    return " ".join(gap.message for gap in results.gaps)


@pytest.mark.slow
def test_the_float16_fault_is_found_on_s390x(cli, tmp_path):
    done, report = check(cli, tmp_path, "--tvm", f"{MODULES}:halves", devices=["x86_64", "s390x"])
    assert done.returncode == 1, done.stdout + done.stderr
    found = {(each["device"], each["suite"]) for each in report["failures"]}
    assert found == {("s390x", "broadcast"), ("s390x", "tvm")}
    replay = tmp_path / report["findings"][0]["replay"]
    assert cli("replay", replay).returncode == 1


@pytest.mark.slow
def test_float32_kernels_pass_on_five_cpus(lab):
    results = run(lab, BUILT_IN, f"{MODULES}:singles")
    assert results.verdict == "pass", gaps(results)
    assert set(results.tested()) == {"add", "blend", "classify", "lookup", "scale", "total"}


@pytest.mark.slow
def test_a_dimension_of_one_at_run_time_and_an_idle_kernel_are_no_pass(lab):
    results = run(lab, "x86_64", f"{MODULES}:faulty")
    assert results.findings
    assert all("[1]" in each.outcome.case for each in results.failures)
    assert "the kernel idle is not checked: it changes no tensor" in gaps(results)


@pytest.mark.slow
def test_objects_and_finished_artifacts_are_subjects(lab, tmp_path):
    import tvm

    from tests.tvm import modules

    objects = []
    for name, op in (("add", tvm.topi.add), ("other", tvm.topi.multiply)):
        module = modules.module(**{name: modules.broadcast(op)})
        objects.append(tmp_path / f"{name}.o")
        tvm.compile(module, target="llvm").mod.write_to_file(str(objects[-1]))
    results = run(lab, "x86_64", *objects)
    assert (set(results.tested()), results.total("failed")) == ({"add", "other"}, 0)
    assert "the kernel other has no reference and no other device" in gaps(results)
    results = run(lab, "x86_64", crossrig.build(tvm=objects[0], target="x86_64").path)
    assert list(results.tested()) == ["add"]
    assert "has no reference" not in gaps(results)


@pytest.mark.slow
def test_a_parallel_loop_whose_iterations_depend_on_each_other_goes_wrong(lab):
    from tests.tvm import modules

    with lab.lease("x86_64") as device:
        lib = device.load(crossrig.build(tvm=modules.module(f=modules.racing), target="x86_64"))
        sums = lib.call("f", np.ones(9, "i4"), crossrig.Out(9, "int32"))
    assert sums[:3].tolist() == [1, 2, 3]
    assert sums[-1] != 9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "message"), [("single", "Did you mean 'singles'"), ("te", "gives a module")]
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(crossrig.InputError, match=message):
        crossrig.build(f"{MODULES}:{name}", target="x86_64")


def test_the_flag_needs_a_name(cli):
    done = cli("check", "--tvm", MODULES)
    assert (done.returncode, "FILE.py:NAME" in done.stderr) == (2, True)


def test_shapes_follow_from_a_signature():
    text = (
        "`f(a.b: Tensor([k, 1], bfloat16), s: int64, c: Tensor([T.max(k, m) // T.int64(2)], bool))`"
    )
    first, number, last = parameters = signatures.parse(text)
    assert (first.name, first.dtype.name, number.dims) == ("a.b", "bfloat16", None)
    assert last.shape({"k": 1, "m": 9}) == (4,)
    drawn = signatures.draw_sizes(parameters, 0)
    assert {"k": 1, "m": 17} in drawn
    assert {"k": 1, "m": 1} not in drawn  # The last tensor would be empty.
    with pytest.raises(signatures.UnknownSignature, match="cannot pass p, a handle"):
        signatures.parse("`f(p: handle)`")


@pytest.mark.slow
def test_a_race_that_every_device_shares_fails_with_no_reference(lab):
    results = run(lab, "x86_64", f"{MODULES}:parallel")
    said = {each.outcome.function: each.outcome.message for each in results.failures}
    assert said.keys() == {"racing", "shared_sum"}
    assert "the order of its tasks changes the answer" in said["racing"]
    assert "two tasks write one element" in said["shared_sum"]
    assert "row_sums" in results.tested()
    assert {finding.cause for finding in results.findings} == {"undefined-data-race"}


@pytest.mark.slow
def test_a_barrier_hides_races_and_so_is_a_gap(lab):
    results = run(lab, "x86_64,powerpc64", f"{MODULES}:with_barrier")
    assert not results.failures
    assert results.verdict == "incomplete"
    assert "waits at a barrier" in gaps(results)
    assert "--allow-unchecked-races" in gaps(results)
