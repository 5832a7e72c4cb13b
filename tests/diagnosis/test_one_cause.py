"""One fault gives one finding that describes it, and two faults give two."""

import itertools
from pathlib import Path

import pytest

from crossrig.cases.suite import Job
from crossrig.diagnosis import shrink
from crossrig.reports import html
from tests.checking import check_parts

pytestmark = pytest.mark.slow

SEVERAL = str(Path(__file__).with_name("several.c"))
DTYPES = ["float32", "float64", "int32"]


def check(lab, fault, parts=("float32",), devices="x86_64"):
    job = Job(subjects=(SEVERAL,), cflags=(f"-DFAULT={fault}",))
    return check_parts(lab, devices, job, "broadcast", parts)


def test_a_fault_in_an_op_and_one_in_a_dtype_are_two_findings(lab):
    fault = "if (op == SIGN) y = y * 3 + 5; else if (bits == 64) y = y * 7 + 11"
    found = check(lab, fault, DTYPES).findings
    assert sorted((len(each.functions), sorted(each.dtypes)) for each in found) == [
        (1, DTYPES),
        (5, ["float64"]),
    ]


def test_faults_in_two_unrelated_ops_are_two_findings(lab):
    found = check(lab, "if (op == SIGN) y = y * 3 + 5; if (op == CEIL) y = y * 7 + 11").findings
    assert sorted(each.functions for each in found) == [["ceil"], ["sign"]]


def test_a_fault_in_a_loop_that_all_ops_share_is_one_finding(lab):
    (finding,) = check(lab, "if (i == 5) y = y * 3 + 1000", DTYPES).findings
    assert (len(finding.functions), len(finding.dtypes)) == (6, 3)


@pytest.mark.parametrize(
    ("fault", "cause", "said"),
    [
        (
            "if (i < n / 8 * 8 && i % 8) y = 0",
            "lanes-left-zero",
            "lanes 1 to 7 of each whole vector of 8",
        ),
        (
            "if (i < n / 4 * 4 && i % 4 == 2) y = 0",
            "lanes-left-zero",
            "lane 2 of each whole vector of 4",
        ),
        ("y = (double)(_Float16)y", "lost-precision", "float16"),
    ],
)
def test_a_fault_in_floats_is_named(lab, fault, cause, said):
    (finding,) = check(lab, f"if (op == NEGATIVE) {{ {fault}; }}").findings
    assert finding.cause == cause
    assert said in " ".join(finding.notes)


def test_a_narrow_intermediate_is_named(lab):
    (finding,) = check(lab, "if (op == NEGATIVE) y = (int16_t)(int64_t)y", ["int32"]).findings
    assert finding.cause == "narrow-intermediate"
    assert "int16" in finding.notes[0]


def test_a_stack_overflow_is_one_finding_wherever_it_strikes(lab):
    fault = "if (n == 48 && op < 2) y = op ? ping(0) : pong(0)"
    (finding,) = check(lab, fault, devices=["x86_64", "powerpc"]).findings
    assert (finding.cause, list(finding.devices)) == ("stack-overflow", ["x86_64", "powerpc"])


def test_a_trap_is_one_finding_whichever_signal_it_becomes(lab):
    fault = "if (n == 48 && op == SIGN) __builtin_trap()"
    (finding,) = check(lab, fault, devices=["x86_64", "powerpc"]).findings
    assert list(finding.devices) == ["x86_64", "powerpc"]
    assert "SIGILL" in finding.title + finding.notes[0]
    assert "SIGTRAP" in finding.title + finding.notes[0]


def test_like_crashes_in_two_functions_are_one_finding_and_unlike_ones_two(lab):
    (finding,) = check(lab, "if (n == 48 && op < 2) y = op ? first_copy() : second_copy()").findings
    assert "first_copy" in finding.title + finding.notes[0]
    assert "second_copy" in finding.title + finding.notes[0]
    fault = "if (n == 48 && op == 0) y = first_copy(); if (!in->ndim && op == 1) y = second_copy()"
    assert len(check(lab, fault).findings) == 2


def test_a_lost_rank_and_another_wrong_shape_each_show_an_example_of_their_own(lab):
    job = Job(subjects=(SEVERAL,), cflags=("-DFAULT=", "-DTWO_WRONG_SHAPES"))
    found = check_parts(lab, "x86_64", job, "broadcast", ["float32"]).findings
    messages = {each.cause: each.example["message"] for each in found}
    assert messages.keys() == {"rank-lost", "wrong-shape"}
    assert messages["wrong-shape"].endswith(", 3)")


def test_a_huge_output_is_a_wrong_shape_and_no_hang(lab):
    fault = (
        "if (n == 48 && op == SIGN && !crossrig_output(call, NULL, in->dtype, "
        "(int64_t[]){1 << 30}, 1)) return CROSSRIG_UNSUPPORTED"
    )
    (finding,) = check(lab, fault).findings
    assert "impossible or huge shape" in finding.message


def test_shrinking_stops_when_its_time_is_spent(lab, monkeypatch):
    fault = "if (op == SIGN && n == 1000) y = x + 77"
    assert check(lab, fault).findings[0].example["shrunk"]
    clock = itertools.count(step=shrink.MOST_SECONDS + 1)
    monkeypatch.setattr(shrink, "_now", lambda: next(clock))
    (finding,) = check(lab, fault).findings
    assert not finding.example["shrunk"]
    assert finding.replay


def test_the_page_says_whose_map_it_shows_and_renders_code(lab):
    results = check(lab, "if (op == SIGN && i == 0) y = -y - 9")
    (finding,) = results.findings
    results.findings[0] = type(finding)(**vars(finding) | {"advice": "Use `a<b` here."})
    page = html.render(results)
    assert "<code>a&lt;b</code>" in page
    assert f"This is the case {finding.example['map']['case']}, not the example" in page
