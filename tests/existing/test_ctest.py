"""CTest's properties give the results that CTest itself gives."""

import os
import re
import subprocess

import pytest

from tests.existing.support import copied, run_tests, written
from tests.support import write_lab

pytestmark = pytest.mark.slow
TOOL = r"""
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv) {
  if (!strcmp(argv[1], "say")) return puts(argv[2]), atoi(argv[3]);
  if (!strcmp(argv[1], "env")) return strcmp(getenv(argv[2]) ? getenv(argv[2]) : "unset", argv[3]) != 0;
  if (!strcmp(argv[1], "make")) return !fopen(argv[2], "w");
  if (!strcmp(argv[1], "read")) return !fopen(argv[2], "r");
  if (!strcmp(argv[1], "crash")) raise(SIGABRT);
  if (!strcmp(argv[1], "print")) return fputs(argv[2], stdout) < 0;
  if (!strcmp(argv[1], "linger")) return puts("ready"), fflush(stdout), sleep(2 * atoi(argv[2]));
  if (!strcmp(argv[1], "flood")) {
    for (int at = 0; at < 60000; at++) printf("%099d %s\n", at, at == 30000 ? "MISMATCH" : "");
    return 0;
  }
  pause();
}
"""  # noqa: E501
LISTS = r"""
cmake_minimum_required(VERSION 3.22)
project(properties C)
enable_testing()
add_executable(tool tool.c)
function(check name words)
  add_test(NAME ${name} COMMAND tool ${words})
  if(ARGN)
    set_tests_properties(${name} PROPERTIES ${ARGN})
  endif()
endfunction()
check(folder "read;inner.txt" WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/sub LABELS quick)
check(wrong_folder "read;inner.txt")
check(source_path "read;${PROJECT_SOURCE_DIR}/sub/inner.txt" LABELS quick)
check(variable "env;A;b c" ENVIRONMENT "A=b c")
check(modified "env;A;x:b" ENVIRONMENT A=b ENVIRONMENT_MODIFICATION A=path_list_prepend:x)
check(clean "env;OF_THE_HOST;unset")
check(hangs hang TIMEOUT 0.5)
check(will_fail "say;x;1" WILL_FAIL ON)
check(will_not_fail "say;x;0" WILL_FAIL ON)
check(crash_is_no_failure crash WILL_FAIL ON)
check(pass_pattern "say;all {3} done;1" PASS_REGULAR_EXPRESSION "^all {[0-9]} done")
check(no_pass_pattern "say;x;0" PASS_REGULAR_EXPRESSION done)
check(fail_pattern "say;[ERROR];0" FAIL_REGULAR_EXPRESSION "ERR.R")
check(skip_pattern "say;no GPU;1" SKIP_REGULAR_EXPRESSION "no GPU")
check(skip_code "say;x;9" SKIP_RETURN_CODE 9)
check(disabled crash DISABLED ON)
check(uses_fixture "read;made" FIXTURES_REQUIRED file)
check(sets_up "make;made" FIXTURES_SETUP file)
add_test(NAME cleans_up COMMAND ${CMAKE_COMMAND} -E rm made)
set_tests_properties(cleans_up PROPERTIES FIXTURES_CLEANUP file)
check(needs_broken "say;x;0" FIXTURES_REQUIRED broken)
check(broken "say;x;1" FIXTURES_SETUP broken)
check(lacks_a_file "say;x;0" REQUIRED_FILES nothing)
check(has_its_file "say;x;0" REQUIRED_FILES made FIXTURES_REQUIRED file)
check(second "read;first" DEPENDS first)
check(first "make;first")
check(carriage_return "print;crc FAILED\r\n" FAIL_REGULAR_EXPRESSION "FAILED\n")
check(last_line "print;42" PASS_REGULAR_EXPRESSION "^42\n$")
check(long_output flood FAIL_REGULAR_EXPRESSION MISMATCH)
check(quick_after_match "linger;1")
set_property(TEST quick_after_match PROPERTY TIMEOUT_AFTER_MATCH 0.3 "rea+dy")
check(quick_with_no_match "linger;1")
set_property(TEST quick_with_no_match PROPERTY TIMEOUT_AFTER_MATCH 0.3 never)
add_test(NAME copies COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/tool.c new/copy.c)
add_test(NAME in_a_shell COMMAND sh -c "$<TARGET_FILE:tool> say x 0 | grep x")
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {"CMakeLists.txt": LISTS, "tool.c": TOOL, "sub/inner.txt": ""}
    return written(tmp_path_factory.mktemp("properties"), files)


@pytest.fixture(scope="module")
def native(project):
    """Test -> its result under ctest, in project/../build."""
    build = project.with_name("build")
    subprocess.run(["cmake", "-S", project, "-B", build], check=True, capture_output=True)
    subprocess.run(["cmake", "--build", build], check=True, capture_output=True)
    said = subprocess.run(["ctest"], cwd=build, capture_output=True, text=True).stdout
    words = {"Passed": "passed", "Skipped": "skipped", "Not Run (Disabled)": "skipped"}
    words |= {"Timeout": "timed out", "Subprocess aborted***Exception:": "crashed"}
    return {
        name: next((ours for theirs, ours in words.items() if how.startswith(theirs)), "failed")
        for name, how in re.findall(r"Test +#\d+: (\w+) \.+[ *]*(.*)", said)
    }


def test_a_pool_gives_the_results_of_ctest(cli, project, native, tmp_path):
    board = {"via": "qemu", "target": "powerpc", "pool": "boards"}
    lab = write_lab(tmp_path / "lab.toml", one=board, two=board)
    ran = run_tests(cli, project, f"--lab={lab}", "-j2", "-n2", on=(), env={"OF_THE_HOST": "1"})
    assert len(native) == 32
    # No code of the project's is due in these two, so they leave no gap.
    assert ran.matrix == native | {"cleans_up": "host only", "copies": "host only"}
    assert not ran.report["incomplete"]
    counts = [sum(device["suites"]["tests"].values()) for device in ran.report["devices"]]
    assert sum(counts) == len(native)


def test_a_build_of_ones_own_with_labels_and_filters(cli, project, native):
    own = f"--build-dir={project.with_name('build')}"
    ran = run_tests(cli, project, own, "-L", "quick", on=(), status=0)
    assert ran.matrix == {"folder": "passed", "source_path": "passed"}
    ran = run_tests(cli, project, own, "--case=uses_fixture", on=["x86_64", "s390x"], status=3)
    assert ran.matrix == {"uses_fixture": "passed"}
    assert "no --build-dir is for s390x" in ran.out
    ran = run_tests(cli, project, own, "-L", "nothing", status=3)
    assert "no test was found to run" in ran.out


def test_a_target_that_does_not_build_leaves_the_others_to_run(cli, tmp_path):
    folder = copied("cmake", tmp_path)
    with (folder / "codec.c").open("a") as source:
        source.write("#ifdef __powerpc__\n#error not ported\n#endif\n")
    flags = "--case=reads_*", "--allow-missing"
    ran = run_tests(cli, folder, *flags, on=["x86_64", "powerpc"], status=3)
    assert ran.matrix == {"reads_length": "passed", "reads_data_file": "passed"}
    (gap,) = ran.report["incomplete"]
    first = gap["message"].partition("\n")[0]
    assert re.fullmatch(
        r"building for powerpc failed: .*codec.c:\d+:2: error: #error not ported", first
    )


@pytest.mark.parametrize(
    "edit",
    ["new.sh", *(pytest.param(each, marks=pytest.mark.exhaustive)
                 for each in ("option", "generated", "copied"))],
)  # fmt: skip
def test_a_kept_build_equals_a_fresh_one(cli, tmp_path, edit):
    lists = """
cmake_minimum_required(VERSION 3.22)
project(kept NONE)
enable_testing()
option(STRICT "" OFF)
add_test(NAME option COMMAND test ${STRICT} = OFF)
file(COPY data DESTINATION .)
add_test(NAME copied COMMAND test -e data/word)
file(GLOB scripts RELATIVE ${PROJECT_SOURCE_DIR} *.sh)
foreach(script ${scripts})
  add_test(NAME ${script} COMMAND false)
endforeach()
add_custom_command(OUTPUT made DEPENDS input COMMAND cp ${PROJECT_SOURCE_DIR}/input made)
add_custom_target(generate ALL DEPENDS made)
add_test(NAME generated COMMAND grep old made)
"""
    folder = written(tmp_path, {"CMakeLists.txt": lists, "data/word": "", "input": "old"})
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))
    run_tests(cli, folder, status=0)

    if edit == "new.sh":
        (folder / "new.sh").touch()
    elif edit == "option":
        (folder / "CMakeLists.txt").write_text(lists.replace('"" OFF', '"" ON'))
    elif edit == "generated":
        (folder / "input").write_text("new")
        os.utime(folder / "input", (1.1e9, 1.1e9))
    else:
        (folder / "data/word").unlink()
    assert list(run_tests(cli, folder).failures) == [(edit, "x86_64")]


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["s390x", "powerpc"], ids=["its package", "its source"])
def test_a_library_from_debian(cli, tmp_path, device):
    lists = (
        "cmake_minimum_required(VERSION 3.22)\nproject(z C)\nenable_testing()\n"
        "find_package(ZLIB REQUIRED)\nadd_executable(crc crc.c)\n"
        "target_link_libraries(crc ZLIB::ZLIB)\nadd_test(NAME crc COMMAND crc)\n"
    )
    source = '#include <zlib.h>\nint main(void) { return crc32(0, "a", 1) != 0xe8b7be43; }\n'
    folder = written(tmp_path, {"CMakeLists.txt": lists, "crc.c": source})
    ran = run_tests(cli, folder, "--with=zlib1g-dev", on=[device], status=0)
    assert ran.matrix == {"crc": "passed"}


@pytest.mark.exhaustive
def test_a_cpu_model_runs_the_tests_and_their_children(cli, tmp_path):
    source = (
        "#include <unistd.h>\nint main(int argc, char **argv) {\n"
        '  if (argc == 1) return execl(argv[0], argv[0], "child", NULL);\n'
        '  __asm__(".inst 0x4e809400");\n}\n'  # sdot
    )
    folder = written(tmp_path, {"dot.c": source})
    ran = run_tests(cli, folder, "--program=dot.c", on=["aarch64@cortex-a53", "aarch64@cortex-a76"])
    assert ran.matrix == {"dot.c": "crashed passed"}
    assert "dotprod" in ran.report["matrix"][0]["summary"]
    ran = run_tests(cli, folder, "--program=dot.c", on=["aarch64"], env={"QEMU_CPU": "cortex-a53"})
    assert ran.matrix == {"dot.c": "crashed"}
