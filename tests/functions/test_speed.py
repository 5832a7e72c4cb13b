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
void twice(const int *x, int *y, int n) { while (n--) y[n] = x[n] ^ 2; }
void plain(const int *x, int *y, int n) { for (int i = 0; i < n; i++) y[i] = x[i] ^ 2; }
"""
CALL = "twice(x[n], y[n], n)"


@pytest.fixture
def check(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(speed_gate, "_MOST_NOISE", 1e6)
    monkeypatch.setattr(speed_gate, "_PATIENCE_SECONDS", 0)
    (tmp_path / "twice.c").write_text(SOURCE)
    spec = function_spec({"call": CALL, "reference": "plain", "sizes": {"n": [0, 64]}}, Path())

    def check(devices, **settings):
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
    entry = saved["speeds"]["x86_64"]["twice(n=64)"]
    assert with_saved(1000.0, seed=5).verdict == "pass"
    results = with_saved(1e-20)
    assert (results.verdict, [each.cause for each in results.findings]) == ("fail", ["slower"])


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
