"""Catch2's and doctest's programs, test frameworks that a target lacks, and Rust's doc tests."""

import json

import pytest

from tests.existing.support import matrix, run_tests, written
from tests.remote.fixtures import rig as rig
from tests.remote.rigs import Board

pytestmark = pytest.mark.slow
LISTS = "cmake_minimum_required(VERSION 3.22)\nproject(p C CXX)\nenable_testing()\n"
CASES = r"""
#include <cstdio>
#include <cstdlib>
static int calls, one = 1;
TEST_CASE("fine, [really] *") { calls++; std::puts("prints <b>"); }
TEST_CASE("needs the first") { CHECK(calls == 1); }
TEST_CASE("-low \"byte\" <first>") { int low = *(char *)&one; CHECK(low == 1); }
TEST_CASE("crashes") { if (!*(char *)&one) std::abort(); }
TEST_CASE("after") { CHECK(one); }
"""
DOCTEST = "#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN\n#include <doctest/doctest.h>\n"
CATCH = "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n"


@pytest.mark.parametrize(
    ("package", "source"),
    [
        ("doctest", DOCTEST + CASES + 'TEST_CASE("off" * doctest::skip()) { FAIL(""); }'),
        pytest.param(
            "Catch2",
            CATCH + CASES + 'TEST_CASE("off", "[.]") { FAIL(); }',
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=["doctest", "catch2"],
)
def test_each_case_gets_a_result_and_a_crash_costs_one(cli, tmp_path, package, source):
    lists = (
        f"{LISTS}find_package({package} REQUIRED)\nadd_executable(p p.cc)\n"
        f"target_link_libraries(p {package}::{package})\nadd_test(NAME p COMMAND p)\n"
        "add_test(NAME chosen COMMAND p -tc=after)\n"
    )
    if package == "Catch2":
        lists = lists.replace("-tc=", "")
    folder = written(tmp_path, {"CMakeLists.txt": lists, "p.cc": source})
    ran = run_tests(cli, folder, "--retries=0", on=["powerpc"])
    wrong = 'p::-low "byte" <first>'
    assert ran.matrix == {
        "p::fine, [really] *": "passed", "p::needs the first": "passed", wrong: "failed",
        "p::crashes": "crashed", "p::after": "passed", "chosen": "passed",
    }  # fmt: skip
    assert "p.cc:9: CHECK( low == 1 ) failed: 0 == 1" in ran.failures[wrong, "powerpc"]
    assert "so it got Debian's" in ran.out


@pytest.mark.exhaustive
def test_a_main_that_takes_no_arguments_is_one_test(cli, tmp_path):
    source = (
        "#define DOCTEST_CONFIG_IMPLEMENT\n#include <doctest/doctest.h>\n"
        'TEST_CASE("a") {}\nTEST_CASE("b") { FAIL("wrong"); }\n'
        "int main() { return doctest::Context().run(); }\n"
    )
    ran = run_tests(cli, written(tmp_path, {"t.cc": source}), "--program=t.cc")
    assert ran.matrix == {"t.cc": "failed"}


@pytest.mark.exhaustive
def test_a_test_framework_and_an_optional_library_that_the_host_has_are_fetched(cli, tmp_path):
    files = {
        "meson.build": "project('p', 'c')\ndependency('zlib', required: false)\n"
        "test('t', executable('t', 't.c', dependencies: dependency('cmocka')))\n",
        "t.c": "#include <stdarg.h>\n#include <stddef.h>\n#include <setjmp.h>\n"
        "#include <cmocka.h>\nint main(void) { assert_true(1); }\n",
    }
    ran = run_tests(cli, written(tmp_path, files), on=["x86_64", "s390x", "powerpc"], status=3)
    lacking = {"what needs zlib1g-dev": "absent absent skipped"}
    assert ran.matrix == {"t": "passed passed passed"} | lacking
    assert "s390x: it looks for libcmocka-dev, zlib1g-dev, so it got Debian's" in ran.out
    (gap,) = ran.report["incomplete"]
    assert "on powerpc. To run that, give --with zlib1g-dev." in gap["message"]


DOCS = {
    "order": ("", "assert_eq!(1u16.to_ne_bytes()[0], 1);"),
    "wrong": ("", "assert_eq!(1, 2);"),
    "panics": ("should_panic", "panic!();"),
    "calm": ("should_panic", "let _ = 1;"),
    "not_run": ("no_run", "panic!();"),
    "refused": ("compile_fail", "nothing();"),
    "broken": ("", "nothing();"),
    "ignored": ("ignore", "nothing();"),
}


def doc_tests(tmp_path, edition, names):
    source = "".join(
        f"/// ```{DOCS[name][0]}\n/// {DOCS[name][1]}\n/// ```\npub fn {name}() {{}}\n"
        for name in names
    )
    package = f'[package]\nname = "p"\nversion = "0.1.0"\nedition = "{edition}"\n'
    return written(tmp_path, {"Cargo.toml": package, "src/lib.rs": source})


def by_function(ran):
    return {name.split()[2]: how for name, how in ran.matrix.items()}


@pytest.mark.parametrize("device", ["x86_64", pytest.param("s390x", marks=pytest.mark.exhaustive)])
def test_doc_tests_are_judged_as_by_rustdoc_and_compiled_once(cli, tmp_path, device):
    folder = doc_tests(tmp_path, 2021, DOCS)
    expected = {
        "order": "passed" if device == "x86_64" else "failed", "wrong": "failed",
        "panics": "passed", "calm": "failed", "not_run": "host only", "refused": "host only",
        "broken": "failed", "ignored": "skipped",
    }  # fmt: skip
    assert by_function(run_tests(cli, folder, on=[device])) == expected
    again = run_tests(cli, folder, "--verbose", on=[device])
    assert by_function(again) == expected
    assert "cargo test" not in again.err
    assert "doc-tests/0" in again.err


@pytest.mark.exhaustive
def test_doc_tests_that_rustdoc_merges(cli, tmp_path):
    """It needs Rust 1.85 or later."""
    folder = doc_tests(tmp_path, 2024, [name for name in DOCS if name != "broken"])
    assert by_function(run_tests(cli, folder)) == {
        "order": "passed", "wrong": "failed", "panics": "passed", "calm": "failed",
        "not_run": "host only", "refused": "host only", "ignored": "skipped",
    }  # fmt: skip


@pytest.mark.exhaustive
@pytest.mark.parametrize("rig", [Board], indirect=True)
def test_doc_tests_run_on_a_device_that_has_no_rust(rig):
    folder = doc_tests(rig.folder, 2021, ["wrong", "panics"])
    rig.run("test", folder, rig.lab(agent="host"), "--json=report.json", status=1)
    results = matrix(json.loads((rig.folder / "report.json").read_text()))
    assert {name.split()[2]: how for name, how in results.items()} == {
        "wrong": "failed",
        "panics": "passed",
    }
