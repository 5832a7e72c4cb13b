"""`--coverage`, against gcov itself and an outside reader."""

import json
import re
import subprocess

import pytest

from tests.subjects.support import check
from tests.support import write_lab

pytestmark = pytest.mark.slow

SIGN = """\
int sign(int x) {
  if (x < 0)
    return -1;
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  x = x > 0;
#endif
  return x > 0;
}
int idle(int x) {
  const char *text = "<b>";
  return text[x];
}
int dies(int x) {
  x /= 2;
  __builtin_trap();
}
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.13)
project(p C)
enable_testing()
add_executable(t t.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  target_sources(t PRIVATE neon.c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "ppc64le")
  target_sources(t PRIVATE arch/powerpc/dot.c)
endif()
add_test(NAME adds COMMAND t)
add_test(NAME dies COMMAND t die)
"""
PROGRAM = """\
#include <stdlib.h>
int main(int count, char **words) {
  if (count > 1)
    abort();
  if (count > 2)
    return !words;
#ifdef __AVX2__
  return 1;
#else
  return 0;
#endif
#ifdef HAVE_AVX512
  return 2;
#endif
}
"""


def lines_of(tracefile):
    found = re.findall(r"^DA:(\d+),(\d+)$", tracefile.read_text(), re.MULTILINE)
    return {int(line): int(count) > 0 for line, count in found}


def shell(folder, *words):
    return subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stdout


def test_a_native_run_agrees_with_gcov_and_lcov_reads_it(cli, tmp_path):
    (tmp_path / "f.c").write_text(SIGN)
    (tmp_path / "main.c").write_text(
        "int sign(int);\nint main(void) { return sign(-1) + sign(1); }"
    )
    shell(tmp_path, "gcc", "--coverage", "f.c", "main.c")
    shell(tmp_path, "./a.out")
    (theirs,) = json.loads(shell(tmp_path, "gcov", "-jt", "a-f.gcda"))["files"]

    check(cli, tmp_path, "--subject=f.c", "--function=sign(x)", "--coverage=c.info")
    ours = lines_of(tmp_path / "c.info")
    assert ours == {line["line_number"]: line["count"] > 0 for line in theirs["lines"]}
    summary = f"({sum(ours.values())} of {len(ours)} lines)"
    assert summary in shell(tmp_path, "genhtml", "c.info", "-o", "site")


def test_counts_come_by_cell_from_an_agent_and_survive_a_crash(cli, tmp_path, start_agent):
    (tmp_path / "f.c").write_text(SIGN)
    board = start_agent("--via=qemu", "--target=powerpc")
    write_lab(tmp_path / "lab.toml", pc={"via": "local"}, board=board.entry())
    functions = "--suite=functions", "--function=sign(x)", "--function=dies(x)"
    flags = "--lab=lab.toml", "--coverage=c.info", "--html=r.html"
    done, report = check(cli, tmp_path, "--subject=f.c", *functions, *flags, devices=["pc,board"])
    assert done.returncode == 1
    lines = lines_of(tmp_path / "c.info")
    assert (lines[5], lines[10], lines[14]) == (True, False, True)
    ran = {name: cell["ran"] for name, cell in report["coverage"]["cells"].items()}
    assert ran["board"] == ran["pc"] + 1
    page = (tmp_path / "r.html").read_text()
    assert "<td>5</td><td>board</td>" in page
    assert "&lt;b&gt;" in page


def test_an_instrumented_build_decides_nothing(cli, tmp_path):
    wrong = "int f(int x) {\n#ifndef __OPTIMIZE__\n  __builtin_trap();\n#endif\n  return x;\n}\n"
    (tmp_path / "f.c").write_text(wrong)
    arguments = "--subject=f.c", "--suite=functions", "--function=f(x)", "--coverage=c.info"
    devices = ["x86_64@nehalem,x86_64@haswell"]
    done, _ = check(cli, tmp_path, *arguments, "--no-added-builds", devices=devices)
    assert done.returncode == 0
    assert lines_of(tmp_path / "c.info")[3]


def test_a_project_gets_its_cpus_build_its_list_and_its_counts(cli, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(CMAKE)
    (tmp_path / "t.c").write_text(PROGRAM)
    (tmp_path / "neon.c").write_text("#include <arm_neon.h>\nint neon(void) { return 0; }\n")
    (unused := tmp_path / "vendor/unused/arm/dot.c").parent.mkdir(parents=True)
    unused.write_text("int dot(void) { return 7; }\n")
    (dot := tmp_path / "arch/powerpc/dot.c").parent.mkdir(parents=True)
    dot.write_text(
        "#if __POWER9_VECTOR__ && __LITTLE_ENDIAN__\nint dot(void) { return 9; }\n#endif\n"
    )
    flags = "--device=x86_64@haswell", "--retries=0", "--coverage=c.info", "--json=r.json"
    done = cli("test", "-n1", *flags, cwd=tmp_path)
    report = json.loads((tmp_path / "r.json").read_text())
    assert done.returncode == 1
    assert [f["variant"] for f in report["failures"] if f["case"] == "adds"] == ["cpu"]
    assert {(left["file"], left["device"]) for left in report["unreached"]} == {
        (str(tmp_path / "neon.c"), "aarch64"),
        (str(tmp_path / "t.c"), None),
        (str(dot), "powerpc64le@power9"),
    }
    assert f"SF:{tmp_path}/t.c\n" in (tmp_path / "c.info").read_text()
    lines = lines_of(tmp_path / "c.info")
    assert [lines[number] for number in (4, 6, 8, 10)] == [True, False, True, True]


def test_a_branch_that_a_projects_configuration_decides_is_not_said_to_be_for_no_cpu(cli, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nenable_testing()\n"
        "include(TestBigEndian)\ntest_big_endian(WORDS_BIGENDIAN)\n"
        "configure_file(config.h.in config.h)\ninclude_directories(${CMAKE_BINARY_DIR})\n"
        "add_executable(t t.c)\nadd_test(t t)\n"
    )
    (tmp_path / "config.h.in").write_text("#cmakedefine WORDS_BIGENDIAN 1\n")
    (tmp_path / "t.c").write_text(
        '#include "config.h"\nint main(void) {\n'
        "#ifdef WORDS_BIGENDIAN\n  return 0;\n#else\n  return 1;\n#endif\n}\n"
    )
    done = cli("test", "-n1", "--device=s390x", cwd=tmp_path)
    assert (
        "WORDS_BIGENDIAN (no build takes it, as the project is configured for s390x)" in done.stdout
    )
