"""`--speeds`. The saved times are set far from the real ones, so that no clock decides a test."""

import json
from pathlib import Path

import pytest

from crossrig.calls import speed_gate
from crossrig.cases.suite import Job
from crossrig.cli import main
from crossrig.subjects.functions.spec import function_spec
from tests.checking import check_parts

pytestmark = pytest.mark.slow

SOURCE = """
#include <stdlib.h>
#include <string.h>
void wrong(const int *x, int *y, int n) { while (n--) y[n] = x[n] ^ 3; }
void flip(int *x, int n) { while (n--) x[n] ^= 2; }
/* The same, but it aborts if 64 calls in a row were each given what the last one wrote. */
void fresh(int *x, int n) {
  static int last[64], stale;
  stale = n == 64 && !memcmp(last, x, sizeof last) ? stale + 1 : 0;
  if (stale == 64) abort();
  flip(x, n);
  if (n == 64) memcpy(last, x, sizeof last);
}
int equal(const int *a, const int *b, int n) { return !n || !memcmp(a, b, 4 * n); }
/* The same, but it aborts on its 5,000th look at a last element, which only timing reaches. */
int counted(const int *a, const int *b, int n) {
  static int looks;
  if (n == 64 && !memcmp(a, b, 4 * 63) && ++looks == 5000) abort();
  return equal(a, b, n);
}
/* The same, but it aborts on its 3,000th call for 64 elements, which only timing reaches. */
void early(const int *x, int *y, int n) {
  static int calls;
  if (n == 64 && ++calls == 3000) abort();
  while (n--) y[n] = x[n];
}
void twice(const int *x, int *y, int n) { while (n--) y[n] = x[n] ^ 2; }
void plain(const int *x, int *y, int n) { for (int i = 0; i < n; i++) y[i] = x[i] ^ 2; }
"""
CALL = "twice(x[n], y[n], n)"


@pytest.fixture
def check(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(speed_gate, "_MOST_NOISE", 1e6)
    monkeypatch.setattr(speed_gate, "_PATIENCE_SECONDS", 0)
    (tmp_path / "twice.c").write_text(SOURCE)

    def check(devices, call=CALL, reference="plain", most=64, **settings):
        spec = function_spec(
            {
                "call": call,
                "reference": reference,
                "sizes": {"n": {"max": most} if most else {"min": 0}},
            },
            Path(),
        )
        subjects, speeds = (str(tmp_path / "twice.c"),), str(tmp_path / "speeds.json")
        job = Job(subjects=subjects, functions=(spec,), speeds=speeds, **settings)
        return check_parts(lab, devices, job, "functions")

    return check


def test_a_time_is_saved_on_real_devices_and_a_slower_one_fails(check, tmp_path):
    def with_saved(seconds, **settings):
        entry.update(seconds=seconds, noise=0)
        (tmp_path / "speeds.json").write_text(json.dumps(saved))
        return check("x86_64", **settings)

    assert check("x86_64").verdict == "incomplete"
    assert check(["x86_64", "powerpc"], update_speeds=True).verdict == "pass"
    saved = json.loads((tmp_path / "speeds.json").read_text())
    assert list(saved["speeds"]) == ["x86_64"]
    entry = saved["speeds"]["x86_64"][f"{CALL} with n=64"]
    assert with_saved(1000.0, seed=5).verdict == "pass"
    results = with_saved(1e-20)
    assert (results.verdict, [each.cause for each in results.findings]) == ("fail", ["slower"])


def test_a_function_that_works_in_place_is_never_timed_on_its_own_output(check):
    assert check("x86_64", "fresh(inout(x[n]), n)", "flip", update_speeds=True).verdict == "pass"


def test_a_comparison_is_timed_to_its_last_element(check):
    results = check("x86_64", "counted(a[n], b[n], n)", "equal", update_speeds=True)
    assert (results.verdict, results.findings) == ("incomplete", [])
    assert "could not be called over and over" in results.gaps[0].message


def test_a_slowdown_beyond_the_usual_sizes_fails(check, tmp_path):
    assert check("x86_64", most=None, update_speeds=True).verdict == "pass"
    saved = json.loads((tmp_path / "speeds.json").read_text())
    times = saved["speeds"]["x86_64"]
    times[f"{CALL} with n=4097"].update(seconds=1000.0, noise=0)
    times[f"{CALL} with n={2**20}"].update(seconds=1e-20, noise=0)
    (tmp_path / "speeds.json").write_text(json.dumps(saved))
    failures = check("x86_64", most=None).failures
    assert [each.outcome.case for each in failures] == ["twice/speed/large"]


def test_every_call_of_a_chain_is_timed(check):
    results = check("x86_64", "early(x[n], t[n], n); twice(t, y[n], n)", update_speeds=True)
    assert "all calls could not be called over and over" in results.gaps[0].message


def test_a_wrong_answers_time_is_not_saved(check, tmp_path):
    assert check("x86_64", "wrong(x[n], y[n], n)", update_speeds=True).verdict == "fail"
    assert not (tmp_path / "speeds.json").exists()


def test_another_call_or_a_sanitized_build_has_no_time_to_compare_with(check):
    assert check("x86_64", update_speeds=True).verdict == "pass"
    for results in check("x86_64", sanitize=True), check("x86_64", "twice(x[2*n], y[2*n], 2*n)"):
        assert "has no time for" in results.gaps[0].message


def test_a_filter_that_leaves_out_the_speed_saves_nothing(cli, tmp_path):
    (tmp_path / "twice.c").write_text(SOURCE)
    function = f'--function={{call="{CALL}", reference="plain"}}'
    flags = "--device=x86_64", "--case=twice/signed/*", "--speeds=s.json", "--update-speeds"
    done = cli("check", "--subject=twice.c", function, *flags, cwd=tmp_path)
    assert (done.returncode, (tmp_path / "s.json").exists()) == (0, False)


def test_a_run_on_emulators_alone_is_incomplete(check, tmp_path):
    results = check("powerpc", update_speeds=True)
    assert (results.verdict, (tmp_path / "speeds.json").exists()) == ("incomplete", False)
    assert "needs a real device" in results.gaps[0].message


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--update-speeds"], "needs --speeds"),
        (["--speeds=s.json"], "needs --function"),
        (["--speeds=s.json", "--function", CALL], "holds no times"),
    ],
)
def test_flags_that_would_time_nothing_are_refused(tmp_path, monkeypatch, capsys, flags, words):
    monkeypatch.chdir(tmp_path)
    assert main(["check", *flags]) == 2
    assert words in capsys.readouterr().err
