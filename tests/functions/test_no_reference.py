"""What a run says that it proved, where the devices only judge each other."""

import json
from dataclasses import replace

import pytest

from crossrig.check.verdict import judge
from crossrig.reports import html, json_report, junit, markdown, terminal
from crossrig.subjects.functions.forwarding import callee_of
from crossrig.subjects.variants import Variant
from tests.checking import execute, plan_for
from tests.functions.support import job_of
from tests.subjects.support import check
from tests.support import write_lab

SOURCE = "int twice(int x) { return (int)(3u * (unsigned)x); }\n"


@pytest.fixture
def job(tmp_path):
    (tmp_path / "twice.c").write_text(SOURCE)
    return job_of(tmp_path / "twice.c", [{"call": "twice(x)"}])


def test_a_pass_says_that_it_proves_only_agreement(lab, job):
    plan = plan_for(lab, ["x86_64", "powerpc"], job, ["functions"], allow_missing=True)
    execution = execute(lab, plan)
    results = judge(plan, execution)
    assert results.verdict == "pass"
    for report in (terminal, html, markdown, junit):
        assert "of twice, only that x86_64, powerpc agree" in report.render(results)
    assert "passed (no reference)" in terminal.render(results).splitlines()[-1]
    assert json.loads(json_report.render(results))["no_reference"] == {
        "twice": ["x86_64", "powerpc"]
    }

    first, second = execution.parts
    absent = replace(second, tallies=[], problem="it is down", problem_kind="missing")
    results = judge(plan, replace(execution, parts=[first, absent]))
    assert results.verdict == "incomplete"
    assert "no other device" in results.gaps[-1].message


@pytest.mark.slow
def test_two_devices_that_cannot_disagree_prove_nothing(cli, tmp_path, job):
    write_lab(tmp_path / "lab.toml", a={"via": "local"}, b={"via": "local"})
    flags = "--subject=twice.c", "--function=twice(x)", "--lab=lab.toml"
    done, _ = check(cli, tmp_path, *flags, devices=["a", "b"])
    assert done.returncode == 3, done.stdout
    assert "the same machine code on the same kind of CPU" in done.stdout


@pytest.mark.parametrize(("flag", "verdict"), [("-O2", "incomplete"), ("-O0", "pass")])
def test_a_variant_counts_only_if_it_changes_the_machine_code(lab, job, flag, verdict):
    job = replace(job, variants=(Variant("other", cflags=(flag, "-grecord-gcc-switches", "-g1")),))
    plan = plan_for(lab, "x86_64", job, ["functions"])
    assert judge(plan, execute(lab, plan)).verdict == verdict


@pytest.mark.parametrize(
    ("text", "callee"),
    [
        ('int f(const int a[4], int n)\n# 3 "f.c"\n{ return (int)g(a, n); }', "g"),
        ("void f(int *x); void h(int *y) { f(y); } void f(int *x) { g(x); return; }", "g"),
        ("int f(int a, int n) { return g(n, a); }", None),
        ("int f(int a) { return g(a, 1); }", None),
        ("int f(int a) { return g(a) + 1; }", None),
        ("int h(int a) { if (f(a)) { g(a); } }", None),
    ],
)
def test_what_counts_as_only_calling_another_function(text, callee):
    assert callee_of("f", text) == callee


FALLS_BACK = """
int plain(int x) { return (int)(3u * (unsigned)x); }
int fast(int x) {
#ifdef __powerpc__
  return (int)(((unsigned)x << 1) + (unsigned)x);
#else
  return plain(x);
#endif
}
"""


@pytest.mark.parametrize(
    ("devices", "verdict"), [(["x86_64"], "incomplete"), (["x86_64", "powerpc"], "pass")]
)
def test_a_reference_that_is_the_function_itself_judges_nothing(lab, tmp_path, devices, verdict):
    (tmp_path / "fast.c").write_text(FALLS_BACK)
    job = job_of(tmp_path / "fast.c", [{"call": "fast(x)", "reference": "plain"}])
    plan = plan_for(lab, devices, job, ["functions"])
    results = judge(plan, execute(lab, plan))
    assert (results.verdict, results.only_compared) == (verdict, {})
    assert "are one function" in results.devices["x86_64"].notes[0]
