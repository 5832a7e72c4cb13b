"""`--rerun` passes only if the cases pass where, and as, they failed."""

import os

import pytest

from crossrig.cases.suite import Job
from crossrig.check.case_filter import CaseFilter
from crossrig.check.plan import Request
from crossrig.cli import gating, make_parser
from crossrig.reports import json_report
from tests.known.runs import LAB, bug, run


@pytest.fixture
def rerun(tmp_path, monkeypatch):
    """Gives the request and the arguments for running a made-up failure on powerpc again."""
    monkeypatch.setenv("QEMU_CPU", "left-over")

    def make(*words, settings=None, **first_run):
        (path := tmp_path / "r.json").write_text(json_report.render(run(bug(), **first_run)))
        args = make_parser().parse_args(["check", "--rerun", str(path), *words])
        vars(args).update(settings or {}, from_settings=set(settings or ()))
        return gating.gated(Request(Job()), args), args

    return make


def test_the_devices_that_failed_replace_the_projects_but_not_a_flags(rerun):
    assert rerun("--device=x86_64")[1].device == ["x86_64"]
    assert rerun(settings={"device": ["x86_64"]})[1].device == ["name=powerpc"]
    assert "QEMU_CPU" not in os.environ


def test_the_cpu_and_the_kind_of_build_are_kept(rerun):
    first = {"job": {"sanitize": True}, "cpu": {"qemu_cpu": "g4", "built_for": "g4"}}
    request = rerun(**first)[0]
    assert (request.job.sanitize, request.job.build_for_cpu) == (True, True)
    assert os.environ["QEMU_CPU"] == "g4"
    assert run(case_filter=request.case_filter, cpu={"qemu_cpu": "g4"}).verdict == "pass"
    assert "with QEMU_CPU=g4" in run(case_filter=request.case_filter).gaps[0].message
    assert not rerun("--no-sanitize", **first)[0].job.sanitize


def test_a_pass_elsewhere_does_not_stand_for_the_device_that_failed(rerun):
    chosen = rerun()[0].case_filter
    assert run(case_filter=chosen).verdict == "pass"
    declined = run(bug("unsupported"), case_filter=chosen)
    assert declined.verdict == "incomplete"
    assert any("1 case that failed on powerpc" in gap.message for gap in declined.gaps)
    assert "failed only on powerpc" in run(case_filter=chosen, devices=["x86_64"]).warnings[-1]


def test_a_filter_is_not_blamed_for_absent_devices():
    results = run(case_filter=CaseFilter(("add/*",)), absent=LAB)
    assert results.verdict == "incomplete"
    assert not any("--case" in gap.message for gap in results.gaps)
