"""What a run leaves in its files is its own."""

from xml.etree import ElementTree

import pytest

from tests.subjects.support import check

pytestmark = pytest.mark.slow

SOURCE = "int f(int x) { return BODY; } int g(int x) { return x; }"
FUNCTION = "--suite=functions", "--subject=f.c", '--function={call="f(x)", reference="g"}'


def test_a_passing_run_removes_earlier_findings_and_nothing_else(cli, tmp_path):
    (tmp_path / "f.c").write_text(SOURCE)
    assert check(cli, tmp_path, *FUNCTION, "--cflags=-DBODY=x^1")[0].returncode == 1
    (notes := tmp_path / "crossrig-findings/notes.txt").write_text("mine")
    assert len(list(notes.parent.iterdir())) > 1
    assert check(cli, tmp_path, *FUNCTION, "--cflags=-DBODY=x")[0].returncode == 0
    assert list(notes.parent.iterdir()) == [notes]


def test_a_subject_that_does_not_compile_leaves_its_error_in_every_report(cli, tmp_path):
    (tmp_path / "f.c").write_text(SOURCE)
    reports = [f"--{name}={name}" for name in ("html", "markdown", "junit")]
    done, report = check(cli, tmp_path, *FUNCTION, *reports)
    assert (done.returncode, report["verdict"]) == (2, "incomplete")
    assert "BODY" in report["error"]
    assert all("BODY" in (tmp_path / name).read_text() for name in ("html", "markdown", "junit"))
    assert ElementTree.parse(tmp_path / "junit").getroot().get("errors") == "1"


def test_a_known_function_whose_answers_get_worse_fails(cli, tmp_path):
    """It is wrong for the same inputs, and under another seed, so only the error's size tells."""
    (tmp_path / "f.c").write_text(SOURCE)
    known = *FUNCTION, "--known=k.toml"
    assert check(cli, tmp_path, *known, "--cflags=-DBODY=x^1", "--update-known")[0].returncode == 0
    assert check(cli, tmp_path, *known, "--cflags=-DBODY=x^1", "--seed=1")[0].returncode == 0
    done, _ = check(cli, tmp_path, *known, "--cflags=-DBODY=x^4096", "--seed=1")
    assert (done.returncode, "the absolute error is 4.1e+03" in done.stdout) == (1, True)
