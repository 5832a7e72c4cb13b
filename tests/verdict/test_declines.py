"""A subject cannot pass by declining what is hard, and reports say just what was tested."""

import hashlib
import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import crossrig
from tests.subjects.support import EXAMPLES, check
from tests.support import sampled
from tests.verdict.subjects import SAME_SHAPES, evasive

pytestmark = pytest.mark.slow

WITH_NAN = "if (total && *(float *)b->data != *(float *)b->data) DECLINE"
BOTH = "x86_64", "powerpc"
LOADER = (EXAMPLES / "loader/fixed.c").read_text()
LANES = "dtype.lanes != 1) return"


def gaps(report):
    return " ".join(gap["message"] for gap in report["incomplete"])


@pytest.mark.parametrize(
    "condition",
    sampled(["total == 48", "rank > 0", "rank == 5", "total > 60000"], 0, ["total == 48"]),
)
def test_declining_on_one_device_what_another_answers(cli, tmp_path, condition):
    flags = *evasive(f"if (big_endian && {condition}) DECLINE"), "--require=subtract"
    done, report = check(cli, tmp_path, *flags, "--suite=broadcast", devices=BOTH)
    assert done.returncode == 3, done.stdout
    assert {gap["device"] for gap in report["incomplete"]} == {"powerpc"}
    for words in ("subtract (float32) declined", "which x86_64 answered", "--dialect"):
        assert words in gaps(report)


@pytest.mark.parametrize(
    ("how", "topic", "remedy"),
    [
        (SAME_SHAPES, "an operand that is broadcast", "broadcast=none"),
        ("if (rank > 0) DECLINE", "more than one element", "max_elements=1"),
        ("if (total > 16) DECLINE", "over 64 elements", "max_elements=N"),
        ("if (total > 65) DECLINE", "over 1,000 elements", "max_elements=N"),
        (WITH_NAN, "a NaN operand", "nan=unspecified"),
    ],
    ids=["never broadcasts", "only scalars", "only short", "one long size", "no NaN"],
)
def test_never_meeting_the_suites_point(cli, tmp_path, how, topic, remedy):
    done, report = check(cli, tmp_path, *evasive(how), "--suite=broadcast")
    assert done.returncode == 3, done.stdout
    assert (
        f"{topic}. Implement that, or say that it is not offered with --dialect {remedy}"
        in gaps(report)
    )


def test_a_limit_that_leaves_the_point_tested_passes(cli, tmp_path):
    done, report = check(cli, tmp_path, *evasive("if (rank > 2) DECLINE"), "--suite=broadcast")
    assert done.returncode == 0, done.stdout
    assert report["devices"][0]["suites"]["broadcast"]["unsupported"] > 1000
    (warning,) = report["warnings"]
    assert "subtract (float32) declined every case of" in warning
    assert "high rank" in warning


def test_a_required_export_that_no_suite_calls(cli, tmp_path):
    done, report = check(cli, tmp_path, *evasive(), "--suite=broadcast", "--require=checksum")
    assert done.returncode == 3
    assert "'checksum' is required, but no suite of this run called it" in gaps(report)


def test_a_file_of_which_the_loader_declines_tensors(cli, tmp_path):
    only_float32 = "dtype.lanes != 1 || dtype.bits != 32 || dtype.code != 2) return"
    assert LANES in LOADER
    (tmp_path / "l.c").write_text(LOADER.replace(LANES, only_float32))
    weights = {"eps": np.float32(1e-5), **{f"w{i}": np.ones((8, 8), "f2") for i in range(200)}}
    (tmp_path / "m.params").write_bytes(data := crossrig.save_param_dict(weights))
    flags = "--subject=l.c", "--suite=params", "--params=m.params"
    done, report = check(cli, tmp_path, *flags)
    assert done.returncode == 3
    assert "200 of 201 tensors" in gaps(report)
    assert "--allow-unsupported" in gaps(report)

    reports = "--html=r.html", "--markdown=r.md", "--junit=r.xml"
    done, report = check(cli, tmp_path, *flags, "--allow-unsupported", *reports)
    assert done.returncode == 0
    assert "200 of 201 tensors" in report["skipped"][0]["message"]
    digest = hashlib.sha256(data).hexdigest()
    assert report["files"] == [
        {
            "path": str(tmp_path / "m.params"),
            "sha256": digest,
            "suite": "params",
            "read_by": "subject",
        }
    ]
    assert report["tested"] == {"load_params_tvm": ["float32"]}
    for text in (
        done.stdout,
        *((tmp_path / each.partition("=")[2]).read_text() for each in reports),
    ):
        for words in (
            digest,
            "read by the subject",
            report["run"]["date"][:10],
            "--params=m.params",
        ):
            assert words in text


def test_a_loader_that_takes_no_valid_file_passes_no_refusal(cli, tmp_path):
    """It is right on x86_64, and on powerpc refuses every file."""
    source = LOADER.replace(LANES, "dtype.lanes != 1 || dtype.code != 2) return")
    wrapper = """
        static crossrig_status mute(crossrig_call *c, const crossrig_tensor *in, int32_t n) {
          return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? crossrig_error(c, "no") : NAME(c, in, n);
        }
        CROSSRIG_EXPORT("load_params_tvm", mute)
    """
    body, _, export = source.rpartition('CROSSRIG_EXPORT("load_params_tvm", ')
    (tmp_path / "l.c").write_text(body + wrapper.replace("NAME", export.strip(" )\n")))
    done, report = check(cli, tmp_path, "--subject=l.c", "--suite=params", devices=BOTH)
    assert done.returncode == 1
    assert report["devices"][1]["suites"]["params"]["passed"] == 0
    assert report["tested"] == {"load_params_tvm": ["float16", "float32", "float64"]}


def test_a_report_names_the_projects_commit(cli, tmp_path):
    def git(*args):
        who = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        return subprocess.check_output(["git", *who, *args], cwd=tmp_path, text=True).strip()

    (tmp_path / "file").write_text("one")
    git("init", "--quiet"), git("add", "file"), git("commit", "--quiet", "--message=first")
    (tmp_path / "file").write_text("two")
    _, report = check(cli, tmp_path, "--suite=platform")
    assert report["run"]["commit"] == f"{git('rev-parse', 'HEAD')}-dirty"
    assert report["run"]["version"] == crossrig.__version__
    assert report["run"]["command"].endswith("--json=report.json --suite=platform")


def test_an_interrupted_run_counts_no_more_cases_than_it_has(tmp_path):
    hangs = evasive("int pause(void); if (total == 48) pause()")
    argv = [sys.executable, "-m", "crossrig", "check", "--device=x86_64", "--json=r.json", "-n1"]
    argv += [*hangs, "--timeout=600"]
    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
        assert any(line.startswith("Running") for line in run.stderr)
        run.send_signal(signal.SIGINT)
        run.stderr.read()
    report = json.loads((tmp_path / "r.json").read_text())
    assert (run.returncode, report["verdict"]) == (130, "incomplete")
    assert 0 < sum(each["not_run"] for each in report["devices"][0]["suites"].values()) < 100
