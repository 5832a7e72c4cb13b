"""Filters and known crashes, through the real worker and a real subject."""

from dataclasses import replace
from pathlib import Path

import pytest

from crossrig.cases import crash_budget
from crossrig.cases.suite import Job
from crossrig.check.case_filter import CaseFilter
from crossrig.check.known_file import read_known
from crossrig.check.progress import Progress
from crossrig.check.run import conclude
from crossrig.reports import cases, html, json_report, junit, markdown, terminal
from tests.checking import execute, plan_for

SUBJECT = str(Path(__file__).parents[1] / "verdict/evasive.c")


def check(lab, how="", seed=0, **request):
    job = Job(subjects=(SUBJECT,), cflags=(f"-DHOW={how}",), seed=seed)
    plan = plan_for(lab, "x86_64", job, ["broadcast"])
    parts = [part for part in plan.parts if part[1].startswith("float32")]
    plan = replace(plan, parts=parts, request=replace(plan.request, **request))
    return conclude(plan, execute(lab, plan))


def test_a_known_crash_hides_no_case(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(crash_budget, "_LIMITS", (0.02, 0.04, 0.06, 0.08))
    how, path = "if (total == 17) abort()", tmp_path / "known.toml"
    assert check(lab, how, seed=1).total("not_run") > 0
    assert check(lab, how, seed=2, known=read_known(path, update=True)).verdict == "pass"
    results = check(lab, how, seed=3, known=read_known(path))
    assert (results.verdict, results.total("not_run")) == ("pass", 0)
    results = check(lab, f"{how}; if (total == 33) error = 7", seed=3, known=read_known(path))
    assert results.verdict == "fail"
    assert all("33" in each.outcome.message for each in results.failures)


def test_a_filtered_run_says_so_and_leaves_other_entries_alone(lab, tmp_path):
    path = tmp_path / "known.toml"
    check(lab, "if (total == 17) error = 7", known=read_known(path, update=True))
    before, one = path.read_text(), CaseFilter(("subtract/float32/length/[17][17]",))
    results = check(lab, case_filter=one, known=read_known(path, update=True))
    assert (results.verdict, results.total("passed"), path.read_text()) == ("pass", 1, before)
    for report in (terminal, html, junit, markdown, json_report, cases):
        assert "only the cases that match" in "".join(report.render(results))
    results = check(lab, "if (total == 17) error = 7", case_filter=one, known=read_known(path))
    assert (results.verdict, results.total("known")) == ("pass", 1)


@pytest.mark.parametrize(
    "chosen",
    [
        CaseFilter(("subtract/*/length/*", "add/*")),
        CaseFilter(report="r.json"),
        CaseFilter(report="r.json", failed={"broadcast": frozenset(["add/int8/length/[1][1]"])}),
    ],
)
def test_a_filter_that_matches_nothing_is_incomplete(lab, chosen):
    results = check(lab, case_filter=chosen)
    assert (results.verdict, len(results.gaps)) == ("incomplete", 1)


def test_progress_names_what_it_waits_for():
    progress = Progress()
    progress.start("powerpc", "params/gguf")
    progress.start("armv7", "broadcast/int8")
    progress.finish("armv7", "broadcast/int8")
    assert progress.line().startswith("waiting for params/gguf on powerpc (")
    assert "armv7" not in progress.line()
