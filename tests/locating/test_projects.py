"""A project's failed tests get a line, by which they are grouped, a backtrace and a debugger."""

import json

import pytest

from crossrig.suites.projects.tracebacks import location_in
from tests.existing.support import written
from tests.locating.support import finding_under_make
from tests.support import sampled

LIBRARY = """\
#include <string.h>
unsigned read_count(const unsigned char *file) {
  unsigned count;
  memcpy(&count, file, 4);
  return count;
}
int low_byte(unsigned number) {
  return *(unsigned char *)&number;
}
int follow(const int *pointer) {
  return *pointer;
}
"""
MAIN = """\
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
unsigned read_count(const unsigned char *file);
int low_byte(unsigned number), follow(const int *pointer);
int main(int argc, char **argv) {
  static const unsigned char file[] = {3, 0, 0, 0};
  printf("%p %ld %d %d\\n", malloc(1), (long)clock(), getpid(), (int)sizeof(long));
  if (argv[1][0] == 'a') assert(read_count(file) == 3);
  if (argv[1][0] == 's') return read_count(file) != 3;
  if (argv[1][0] == 'l') return low_byte(1) != 1;
  if (argv[1][0] == 'n') return follow(argc > 5 ? &argc : NULL);
  if (argv[1][0] == 'o') assert(argc == 1);
  if (argv[1][0] == 't') assert(argc == 3);
  return 0;
}
"""
LISTS = """\
cmake_minimum_required(VERSION 3.20)
project(sample C)
enable_testing()
add_library(sample SHARED library.c)
add_executable(main main.c)
target_link_libraries(main sample)
foreach(name asserts status low null one three)
  add_test(NAME ${name} COMMAND main ${name})
endforeach()
"""


@pytest.fixture(scope="module")
def project(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in {"library.c": LIBRARY, "main.c": MAIN, "CMakeLists.txt": LISTS}.items():
        (folder / name).write_text(text)
    devices = "--device=x86_64", "--device=powerpc"
    done = cli("test", *devices, "--explain=300", "--json=r.json", "--junit=r.xml", cwd=folder)
    assert done.returncode == 1, done.stdout + done.stderr
    findings = json.loads((folder / "r.json").read_text())["findings"]
    return folder, {" ".join(sorted(each["cases"])): each for each in findings}


@pytest.mark.slow
def test_tests_that_fail_from_one_line_are_one_finding(project):
    folder, findings = project
    places = {
        names: each["location"] and (each["location"]["file"], each["location"]["line"])
        for names, each in findings.items()
    }
    assert places == {
        "asserts status": ("library.c", 4),
        "low": ("library.c", 8),
        "null": ("library.c", 11),
        "one": None,
        "three": None,
    }
    assert "library.c:8, in low_byte" in (folder / "r.xml").read_text()


@pytest.mark.slow
def test_a_crash_has_its_backtrace(project):
    assert project[1]["null"]["backtrace"] == ["follow (library.c:11)", "main (main.c:14)"]


UNALIGNED = """\
int main(int argc, char **argv) {
  static long long words[2];
  return (int)*(volatile double *)((char *)words + argc);
}
"""


@pytest.mark.slow
def test_a_crash_that_only_make_sees_gets_its_line_and_its_cause(cli, tmp_path):
    finding = finding_under_make(cli, tmp_path, UNALIGNED, "armv7", "-O1")
    assert (finding["location"]["line"], finding["backtrace"]) == (3, ["main (t.c:3)"])
    assert "unaligned" in finding["title"]


@pytest.mark.slow
def test_replay_stops_a_test_in_gdb(cli, project):
    folder, findings = project
    commands = "break low_byte\ncontinue\nprint number\nquit\n"
    done = cli("replay", findings["low"]["replay"], "--gdb", cwd=folder, stdin=commands)
    assert done.returncode == 1
    assert "$1 = 1" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("output", "wanted"),
    [
        (
            "test_a.py:5: in test\n  f()\npkg/a.py:2: in f\n/usr/lib/x.py:9: in g\nE  Error",
            "a.py:2",
        ),
        ("    def test():\n>       assert 0\n\npkg/a.py:3: AssertionError", "a.py:3"),
        ('Traceback (most recent call last):\n  File "pkg/a.py", line 1, in f\nKeyError', "a.py:1"),
        ("thread 'x' panicked at 'a, b', pkg/a.rs:3:5\nnote", "a.rs:3"),
        ("thread 'x' panicked at pkg/a.rs:2:5:\nassertion failed", "a.rs:2"),
        ("--- FAIL: TestA (0.00s)\n    a.go:3: got 1", "a.go:3"),
        ("    a.go:1: a log\n    a.go:3: got 1", None),
        ("testing.run()\n\t/usr/go/t.go:9 +0x1\nm/pkg.Read(...)\n\tpkg/a.go:2 +0x1d", "a.go:2"),
        ("a.c:3: runtime error: shift out of range", "a.c:3"),
        ("main: a.c:3: main: Assertion `x' failed.", None),
        ("../../etc/secret.py:1: in f", None),
    ],
)
def test_a_traceback_gives_the_innermost_line_of_the_project(tmp_path, output, wanted):
    (tmp_path / "pkg").mkdir()
    for name in ("pkg/a.py", "pkg/a.rs", "pkg/a.go", "pkg/a.c", "test_a.py"):
        (tmp_path / name).write_text("one\ntwo\nthree\n")
    found = location_in(output, tmp_path)
    assert (found and f"{found['file'].rpartition('/')[2]}:{found['line']}") == wanted


REAL_TRACEBACKS = {
    "go": {
        "go.mod": "module m\n",
        "p/a.go": "package p\nfunc At(x []int) int {\n\treturn x[1]\n}\n",
        "p/a_test.go": 'package p\nimport "testing"\nfunc TestAt(t *testing.T) { At(nil) }\n',
        "q/a_test.go": 'package q\nimport "testing"\nfunc TestB(t *testing.T) {\nt.Error(1)\n}\n',
    },
    "cargo": {
        "Cargo.toml": '[package]\nname = "p"\nversion = "0.1.0"\n',
        "src/lib.rs": "pub fn at(x: &[u8]) -> u8 {\n\n    x[1]\n}\n#[test] fn a() { at(&[]); }\n"
        "#[test] fn b() { assert_eq!(1, 2) }\n",
    },
    "pytest": {
        "a.py": "def at(x):\n\n    return x[1]\n",
        "test_a.py": "import a\ndef test_at():\n    a.at([])\ndef test_b():\n    assert 1 == 2\n",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "wanted"),
    sampled(
        [
            ("go", {"p/a.go:3", "q/a_test.go:4"}),
            ("cargo", {"src/lib.rs:3", "src/lib.rs:6"}),
            ("pytest", {"a.py:3", "test_a.py:5"}),
        ],
        1,
    ),
)
def test_each_tools_own_traceback_gives_the_line(cli, tmp_path, kind, wanted):
    folder = written(tmp_path / "project", REAL_TRACEBACKS[kind])
    cli("test", f"--kind={kind}", "--device=x86_64", f"--json={tmp_path}/r.json", cwd=folder)
    locations = [
        each["location"] for each in json.loads((tmp_path / "r.json").read_text())["findings"]
    ]
    assert {each and f"{each['file']}:{each['line']}" for each in locations} == wanted
