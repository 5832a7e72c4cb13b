"""Variants on real builds and devices, from the command line to the replay."""

import json
import shutil
from pathlib import Path

import pytest

import crossrig
from crossrig.cases.suite import Job
from crossrig.subjects.variants import choose_variants
from tests.checking import plan_for
from tests.subjects.support import check, compile_with_gcc

pytestmark = pytest.mark.slow

FAULTS = Path(__file__).with_name("faults.c")
TWO = ("x86_64", "powerpc")
FUNCTIONS = "--suite=functions", "--subject=faults.c"
SUM = """\
#include <stdio.h>
int main(void) {
#if defined(FAST) || defined(__clang__)
  return puts("wrong"), 1;
#endif
  return 0;
}
"""


@pytest.fixture
def folder(tmp_path):
    shutil.copy(FAULTS, tmp_path)
    return tmp_path


def test_a_fault_of_one_build_is_named_can_be_known_and_replays(cli, folder):
    """With no reference, each variant is judged by the baseline."""
    calls = "--function=needs_gcc(x)", "--function=needs_optimising(x)"
    arguments = *FUNCTIONS, *calls, "--variant=O0", "--variant=clang"
    done, report = check(cli, folder, *arguments, devices=TWO)
    assert done.returncode == 1
    assert [device["name"] for device in report["devices"]] == list(TWO)
    assert {(f["variant"], *f["functions"]) for f in report["findings"]} == {
        ("O0", "needs_optimising"),
        ("clang", "needs_gcc"),
    }
    for finding in report["findings"]:
        name = finding["variant"]
        assert list(finding["cells"]) == [f"x86_64+{name}", f"powerpc+{name}"]
        assert (
            finding["shared"] == f"it follows the variant {name}, not the CPU: the baseline passes"
        )
        replay = "replay", finding["replay"]
        assert cli(*replay, cwd=folder).returncode == 1
        # The run's flags are replaced, and the variant's stay.
        assert cli(*replay, "--cflags=-DFIXED", cwd=folder).returncode == (name == "O0")

    shutil.copy(folder / "report.json", folder / "first.json")
    done, again = check(cli, folder, *FUNCTIONS, *calls, "--rerun=first.json", devices=TWO)
    assert again["failures"] == report["failures"]

    done, report = check(cli, folder, *arguments, "--known=k.toml", "--update-known", devices=TWO)
    assert (done.returncode, report["failures"]) == (0, [])
    assert {tuple(entry["variant"]) for entry in report["known"]} == {("O0",), ("clang",)}


def test_a_race_fails_where_the_sanitizer_can_run(cli, folder):
    arguments = *FUNCTIONS, "--function=races(x)", "--variant=threads"
    done, report = check(cli, folder, *arguments, devices=TWO, env={"TSAN_OPTIONS": "exitcode=0"})
    (finding,) = report["findings"]
    assert (finding["variant"], finding["cause"]) == ("threads", "undefined-data-race-visit")
    assert "faults.c:28" in finding["message"]
    assert "the variant threads left out powerpc" in done.stdout
    assert cli("replay", finding["replay"], cwd=folder).returncode == 1
    assert check(cli, folder, *arguments, "--cflags=-DFIXED")[0].returncode == 0


def test_a_variant_that_runs_nowhere_or_does_not_compile_is_a_gap(cli, folder):
    (folder / "pyproject.toml").write_text(
        '[tool.crossrig.variants.broken]\ncflags = "-Dx=1"\n'
        '[tool.crossrig.variants.absent]\ntoolchain = "no-such-compiler"\n'
    )
    names = "broken", "absent", "threads", "cpu"
    arguments = *FUNCTIONS, "--function=needs_gcc(x)", "--allow-missing", "--variant", *names
    done, report = check(cli, folder, *arguments, "O3", devices=["powerpc"])
    assert (done.returncode, report["verdict"]) == (3, "incomplete")
    gaps = " ".join(gap["message"] for gap in report["incomplete"])
    assert all(f"the variant {name} was tested on no device" in gaps for name in names)
    assert "the variant O3" not in gaps
    assert "powerpc+O3 run the same machine code" in gaps
    assert "for powerpc+broken: " in gaps
    assert [gap["device"] for gap in report["skipped"]] == ["powerpc+absent"]


def test_a_variant_of_a_prebuilt_subject_is_refused(lab, tmp_path):
    built = compile_with_gcc("x86_64", FAULTS, tmp_path / "faults.o", "-c")
    job = Job(subjects=(str(built),), variants=choose_variants(["O3"]))
    with pytest.raises(crossrig.InputError, match=r"--variant O3 needs sources, but faults\.o"):
        plan_for(lab, "x86_64", job, ["broadcast"])


def test_a_function_is_checked_with_variants_on_a_device_that_the_test_holds(lab):
    function = crossrig.Function("needs_optimising(x)", FAULTS, variants=["O0"])
    with lab.lease("x86_64") as device, pytest.raises(AssertionError, match=r"x86_64\+O0: it foll"):
        function.check(device)


def test_a_projects_test_that_fails_in_one_build_is_named(cli, tmp_path):
    (tmp_path / "sum.c").write_text(SUM)
    (tmp_path / "pyproject.toml").write_text('[tool.crossrig.variants.fast]\ncflags = "-O3 -DFAST"')
    devices = [f"--device={name}" for name in TWO]
    arguments = "test", "-n1", "--program=sum.c", *devices, "--variant", "fast", "clang"
    assert cli(*arguments, "--json=r.json", cwd=tmp_path).returncode == 1
    report = json.loads((tmp_path / "r.json").read_text())
    assert {each["variant"] for each in report["findings"]} == {"fast", "clang"}
    assert all("not the CPU" in each["shared"] for each in report["findings"])
    results = report["matrix"][0]["results"]
    assert (results["powerpc"], results["powerpc+fast"]) == ("passed", "failed")
    assert cli(*arguments, "--known=k.toml", "--update-known", cwd=tmp_path).returncode == 0


def test_a_tests_replay_holds_its_variant_also_in_another_checkout(cli, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    (first / "fast").mkdir(parents=True)
    (first / "sum.c").write_text(SUM)
    (first / "fast/on.h").write_text("#define FAST\n")
    settings = '[tool.crossrig.variants.fast]\ncflags = "-Ifast -include on.h"'
    (first / "pyproject.toml").write_text(settings)
    arguments = "--program=sum.c", "--device=x86_64", "--variant=fast", "--explain=0"
    assert cli("test", "-n1", *arguments, "--findings=found", cwd=first).returncode == 1
    first.rename(second)
    (second / "pyproject.toml").write_text("")
    done = cli("replay", "found", cwd=second)
    assert (done.returncode, "wrong" in done.stdout) == (1, True), done.stdout + done.stderr
    (second / "fast/on.h").write_text("")
    assert cli("replay", "found", cwd=second).returncode == 0
