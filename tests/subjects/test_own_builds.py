"""Finished artifacts, made by real CMake and Make."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from crossrig.cases.dialect import Dialect
from crossrig.cases.suite import Job
from crossrig.toolchain.compiler import C_DIR
from tests.checking import check_parts
from tests.subjects.support import EXAMPLES, C, check, compile_with_gcc
from tests.support import sampled

pytestmark = pytest.mark.slow

WITH_CROSSRIG = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, env=WITH_CROSSRIG, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_example_builds_are_checked_on_their_own_targets(cli, tmp_path):
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples") / "own_build"
    run("make", cwd=folder)
    cross = "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_C_COMPILER=powerpc-linux-gnu-gcc"
    run("cmake", "-B", "out", "-DCMAKE_BUILD_TYPE=Release", *cross, cwd=folder)
    run("cmake", "--build", "out", cwd=folder)

    arguments = "--subject", "artifact", "out/artifact", "--suite=params", "--require=maximum"
    done, report = check(cli, folder, *arguments, devices=("x86_64", "powerpc", "armv7"))
    native, emulated, lacking = report["devices"]
    for device in (native, emulated):
        assert device["exports"] == ["load_params_tvm", "maximum", "subtract"]
        assert device["suites"]["params"]["passed"] > 300
        assert "GCC" in device["compiler"]
    assert (done.returncode, report["verdict"], report["failures"]) == (3, "incomplete", [])
    assert lacking["suites"]["params"]["passed"] == 0
    assert "nothing prebuilt is for armv7" in done.stdout


PROJECTS = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.16)
        project(mine CXX)
        include(copied/crossrig.cmake)
        add_library(words STATIC words.cc)
        target_link_libraries(words PRIVATE crossrig::header)
        crossrig_add_artifact(artifact SOURCES crashes.c LIBRARIES words SANITIZE DYNAMIC)
    """,
    "Makefile": """
CROSSRIG_SANITIZE = 1
CROSSRIG_LINK = dynamic
include copied/crossrig.mk
CFLAGS = $(CROSSRIG_CFLAGS) -fsanitize=undefined
CXXFLAGS = $(CROSSRIG_CFLAGS)
artifact: crashes.o words.o $(CROSSRIG_RUNNER)
\t$(CXX) $(call crossrig_link,$^) -o $@
""",
}


@pytest.mark.parametrize("project", PROJECTS)
def test_a_copied_runner_serves_cxx_and_the_sanitizer(cli, lab, tmp_path, project):
    assert cli("runner", "--copy", "copied", cwd=tmp_path).stdout == "copied\n"
    shutil.copytree(C, tmp_path, dirs_exist_ok=True)
    (tmp_path / project).write_text(PROJECTS[project])
    if project == "CMakeLists.txt":
        run("cmake", ".", cwd=tmp_path)
    run("make", cwd=tmp_path)
    with lab.lease("x86_64") as device:
        lib = device.load(tmp_path / "artifact").options(errors="return")
        assert lib.call("length", 1) == 5
        error = lib.call("read_unaligned", b"x" * 16)
        assert (error.kind, error.function) == ("unaligned access", "read_unaligned")


def test_another_program_is_not_taken_for_an_artifact(cli, tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    compile_with_gcc("x86_64", tmp_path / "main.c", tmp_path / "program")
    done, _ = check(cli, tmp_path, "--subject=program")
    assert done.returncode == 2
    assert "does not have crossrig's runner" in done.stderr


@pytest.mark.parametrize(
    ("target", "triple"),
    sampled([("armv7", "arm-linux-gnueabihf"), ("mips", "mips-linux-gnu")], 1),
)
def test_an_unaligned_load_in_a_prebuilt_loader_fails(lab, tmp_path, target, triple):
    right = "  to_native(memcpy(data, stored, size), size, dtype);"
    wrong = "  if (dtype.bits == 32 && size) (void)(volatile float){*(const float *)stored * 2};\n"
    source = (EXAMPLES / "loader/fixed.c").read_text()
    (tmp_path / "loader.c").write_text(source.replace(right, wrong + right))
    command = f"{triple}-gcc", "-O1", f"-I{C_DIR}/include", "-c", "loader.c"
    subprocess.run(command, cwd=tmp_path, check=True)
    dialect = Dialect(settings=(("dtypes", ("float32",)), ("max_elements", 4)))
    job = Job(subjects=(str(tmp_path / "loader.o"),), dialect=dialect)
    results = check_parts(lab, target, job, "params", ["tvm"])
    assert "SIGBUS" in results.findings[0].message
