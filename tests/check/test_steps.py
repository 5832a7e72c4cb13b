"""What the plan pins, what execution shares and records, and that the verdict is pure."""

import copy
import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

import crossrig
from crossrig.cases.suite import Job
from crossrig.check import cell_builds
from crossrig.check.execute import Execution, Worker
from crossrig.check.plan import SUBJECT
from crossrig.check.run import changed_files
from crossrig.check.verdict import judge
from crossrig.diagnosis import findings, pipeline
from crossrig.lab.groups import GroupLeaser
from crossrig.reports import cases, json_report
from crossrig.suites.broadcast.cases import KernelCases
from tests.broadcast.subjects import NARROW, narrow
from tests.checking import check_parts, execute, plan_for

TWO = ["x86_64", "powerpc64"]
WRONG = "if (total == 48) __builtin_abort()"


def float32_only(plan):
    return replace(plan, parts=[("broadcast", "float32")])


@pytest.fixture
def own_copy(tmp_path):
    """A subject that a test may edit, and the edit that breaks it."""
    path = shutil.copy(NARROW, tmp_path / "narrow.c")

    def spoil():
        path.write_text(f"#undef FAULT\n#define FAULT {WRONG}\n{NARROW.read_text()}")

    return replace(narrow(), subjects=(str(path),)), spoil


def test_an_edit_after_planning_changes_nothing_that_is_tested(lab, own_copy):
    job, spoil = own_copy
    plan = float32_only(plan_for(lab, TWO, job, ["broadcast"]))
    spoil()
    results = judge(plan, execute(lab, plan))
    assert results.verdict == "pass"
    for name, device in results.devices.items():
        assert device.artifact == plan.builds[name][SUBJECT].digest
    assert check_parts(lab, "x86_64", job, "broadcast", ["float32"]).verdict == "fail"


def test_an_edit_between_two_targets_builds_reaches_both(lab, own_copy, monkeypatch):
    job, spoil = own_copy
    edits = [spoil]

    def one_after_another(work, items, **_):
        done = []
        for item in items:
            done.append(work(item))
            if isinstance(item, tuple) and item[0].name == "x86_64" and edits:
                edits.pop()()
        return done

    monkeypatch.setattr(cell_builds, "in_parallel", one_after_another)
    (finding,) = check_parts(lab, TWO, job, "broadcast", ["float32"]).findings
    assert (edits, list(finding.devices)) == ([], TWO)


def test_a_params_file_that_changes_during_the_run_makes_it_incomplete(lab, tmp_path):
    path = tmp_path / "w.params"
    path.write_bytes(crossrig.save_param_dict({"w": np.ones(3)}))
    plan = plan_for(lab, "x86_64", Job(params=(str(path),)), ["params"])
    plan = replace(plan, parts=plan.parts[:1])
    parts = execute(lab, plan).parts
    assert judge(plan, Execution(parts, changed_files(plan))).verdict == "pass"
    path.write_bytes(crossrig.save_param_dict({"w": np.zeros(3)}))
    assert judge(plan, Execution(parts, changed_files(plan))).verdict == "incomplete"


def test_a_batch_and_its_answers_are_made_once_for_all_devices(lab, monkeypatch):
    made = []
    original = KernelCases.small_cases
    monkeypatch.setattr(KernelCases, "small_cases", lambda *args: made.append(1) or original(*args))
    computed = []
    compute = crossrig.Operator.compute
    monkeypatch.setattr(crossrig.Operator, "compute", lambda *a: computed.append(1) or compute(*a))
    plan = plan_for(lab, ["powerpc64", "powerpc"], narrow(), ["broadcast"])
    worker = Worker(plan.job, plan.cells, plan.builds, GroupLeaser(lab._inventory, 600, 0, "run"))
    first = worker.run_part(plan.suites[0], "float32", plan.cells[0])
    after_one = len(made), len(computed)
    second = worker.run_part(plan.suites[0], "float32", plan.cells[1])
    assert min(after_one) > 0
    assert (len(made), len(computed)) == after_one
    assert first.tallies[0].records == second.tallies[0].records


def test_the_verdict_depends_on_the_plan_and_the_parts_alone(lab):
    plan = plan_for(lab, TWO, narrow(fault=WRONG), ["broadcast"])
    plan = replace(plan, parts=[("broadcast", "float32"), ("broadcast", "pairs-32")])
    execution = execute(lab, plan)
    before = copy.deepcopy(execution)
    report = json_report.render(judge(plan, execution))
    assert execution == before
    shuffled = random.Random(0).sample(execution.parts, len(execution.parts))
    assert json_report.render(judge(plan, Execution(shuffled))) == report
    passing = [part for part in execution.parts if not part.tallies[0].failures]
    assert judge(plan, Execution(passing)).verdict == "incomplete"


def test_every_case_has_a_record(lab):
    results = check_parts(lab, "x86_64", narrow(fault=WRONG), "broadcast", ["float32"])
    header, *lines = map(json.loads, cases.render(results))
    assert (header["format"], header["version"]) == ("crossrig-cases", 1)
    assert header["dialect"]["preset"] == results.job.dialect.preset
    for status in ("passed", "failed", "unsupported"):
        assert sum(line["status"] == status for line in lines) == results.total(status) > 0
    failed = {line["case"] for line in lines if line["status"] == "failed"}
    assert failed == {each.outcome.case for each in results.failures}


@pytest.mark.parametrize(
    ("module", "name", "keeps_cause"),
    [(pipeline, "explain", False), (pipeline, "shrink", True), (findings, "_plainness", False)],
)
def test_an_exception_in_diagnosis_loses_no_failure(lab, monkeypatch, module, name, keeps_cause):
    job = narrow(fault=WRONG)
    whole = check_parts(lab, "x86_64", job, "broadcast", ["float32"])
    monkeypatch.setattr(module, name, lambda *_: 1 / 0)
    results = check_parts(lab, "x86_64", job, "broadcast", ["float32"])
    (finding,) = results.findings
    assert (results.verdict, finding.count) == ("fail", len(whole.failures))
    assert finding.cause == (whole.findings[0].cause if keeps_cause else "undiagnosed")
    assert "ZeroDivisionError" in " ".join(finding.notes)
