"""Subjects that offer little, or that keep dying."""

import subprocess
from collections import Counter
from pathlib import Path

import pytest

from crossrig.cases.suite import Job
from crossrig.toolchain.compiler import C_DIR
from tests.broadcast.subjects import narrow
from tests.checking import check_parts, outcomes_of, run_parts


def run(lab, job, parts=("float32",)):
    return run_parts(lab, "x86_64", job, "broadcast", parts)


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_one_op_dtype_and_rank_is_still_tested_in_depth(lab, rank):
    outcomes = run(lab, narrow(rank), ["float32", "int8", "pairs-32"])
    passed = Counter(each.case.split("/")[2] for each in outcomes if each.status == "passed")
    assert not [each for each in outcomes if each.status == "failed"]
    assert passed["small pairs"] >= 16
    assert passed["special scalar"] >= 50
    assert passed["length"] >= 40
    assert {"zero", "incompatible", "special values", "large", "seeded"} <= set(passed)
    assert {each.status for each in outcomes if each.dtype == "int8"} == {"unsupported"}


def test_a_fault_beyond_a_million_elements_is_found_in_a_small_subject(lab):
    outcomes = run(lab, narrow(2, "if (total > 1000000) out[total - 1] = 0"), ["pairs-32"])
    assert [each.case for each in outcomes if each.status == "failed"] == [
        "subtract/float32/huge output/[1031,1][1,1021]"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("abort()", "crash-sigabrt"),
        ("exit(0)", "crash"),
        ("for (volatile int i = 1; i;)", "timeout"),
    ],
)
def test_a_few_deaths_cost_only_their_own_cases(lab, fault, cause):
    job = narrow(1, f"if (total == 48) {fault}", timeout=2)
    results = check_parts(lab, "x86_64", job, "broadcast", ["float32"])
    outcomes = outcomes_of(results)
    failed = [each.case for each in outcomes if each.status == "failed"]
    assert "subtract/float32/length/[48][48]" in failed
    assert "not_run" not in {each.status for each in outcomes}
    (finding,) = results.findings
    assert finding.cause.startswith(cause)
    assert "[48]" in finding.example["call"]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "most"), [("abort()", 200), ("pause()", 40)])
def test_a_subject_that_always_dies_is_given_up_on(lab, fault, most):
    job = narrow(3, f"int pause(void); {fault}", timeout=1)
    parts = ["float32", "pairs-32"]
    outcomes = run(lab, job, parts)
    counts = Counter(each.status for each in outcomes)
    assert 0 < counts["failed"] <= most
    assert counts["not_run"] > 1000
    assert len({each.case for each in outcomes}) == len(outcomes) > 85**2


def test_an_emulated_cpu_with_code_of_its_own_gets_the_dear_layouts_too(lab, tmp_path):
    source = (Path(__file__).parents[1] / "verdict/evasive.c").read_text()
    fault = "if (rank == 4 && total == 120 && a->shape[0] + b->shape[0] == 3) error = 1;"
    (tmp_path / "mine.c").write_text(
        source.replace("  HOW;", f"#ifdef __aarch64__\n{fault}\n#endif")
    )
    job = Job(subjects=(str(tmp_path / "mine.c"),))
    results = check_parts(lab, ["aarch64", "armv7"], job, "broadcast", ["float32"])
    assert {name for name, _, record in results.records() if "/rank 4/" in record.case} == {
        "aarch64"
    }
    assert "rank 4" in results.findings[0].classes


def test_so_does_one_with_a_prebuilt_file(lab, tmp_path):
    source = Path(__file__).parents[1] / "verdict/evasive.c"
    command = "aarch64-linux-gnu-gcc", "-DHOW=", f"-I{C_DIR}/include", "-c", source, "-o", "mine.o"
    subprocess.run(command, cwd=tmp_path, check=True)
    job = Job(subjects=(str(tmp_path / "mine.o"),))
    outcomes = run_parts(lab, "aarch64", job, "broadcast", ["float32"])
    assert any("/rank 4/" in each.case and each.status == "passed" for each in outcomes)
