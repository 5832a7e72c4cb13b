"""A program's tests share a process, as they do under their own runner."""

import pytest

from tests.existing.support import run_tests, written
from tests.support import write_lab

pytestmark = pytest.mark.slow
SETS = "var n int\nfunc TestSets(t *testing.T) { n = 1 }\n"
NEEDS = "func TestNeeds(t *testing.T) { if n == 0 { t.Fail() } }\n"
SPOILT = "func TestSpoilt(t *testing.T) { if n == 1 { t.Fail() } }\n"
HANGS = "func TestHangs(t *testing.T) { for n == 1 {} }\n"
DIES = "func TestDies(t *testing.T) { if n == 1 { go panic(n); select {} } }\n"


def test_go(cli, tmp_path):
    packages = {"fine": NEEDS, "spoilt": NEEDS + SPOILT, "dies": DIES}
    head = f'package p\nimport "testing"\n{SETS}'
    files = {f"{name}/a_test.go": head + text for name, text in packages.items()}
    folder = written(tmp_path, files | {"go.mod": "module m\n"})
    ran = run_tests(cli, folder)
    assert {name: how for name, how in ran.matrix.items() if how != "passed"} == {
        "m/spoilt::TestSpoilt": "flaky",
        "m/dies/start": "failed",
    }
    assert len(ran.matrix) == 8
    # A failed start stands for tests that never ran, so no entry excuses it.
    ran = run_tests(cli, folder, "--known=known.toml", "--update-known")
    assert list(ran.failures) == [("m/dies/start", "x86_64")]


def test_a_spoilt_test_fails_again_and_on_a_pool_and_so_does_a_hang(cli, tmp_path):
    head = f'package p\nimport "testing"\n{SETS}'
    files = {"go.mod": "module m\n", "spoilt/a_test.go": head + SPOILT}
    folder = written(tmp_path, files)
    desk = {"via": "local", "pool": "desks"}
    lab = f"--lab={write_lab(tmp_path / 'lab.toml', one=desk, two=desk)}"
    assert run_tests(cli, folder, lab, on=()).matrix["m/spoilt::TestSpoilt"] == "flaky"
    first = folder.with_suffix(".json").rename(tmp_path / "first.json")
    again = run_tests(cli, folder, lab, f"--rerun={first}", on=())
    assert again.matrix == {"m/spoilt::TestSpoilt": "flaky"}
    (folder / "spoilt/a_test.go").write_text(head + HANGS)
    assert list(run_tests(cli, folder, "--timeout=5").failures) == [("m/spoilt/start", "x86_64")]


@pytest.mark.exhaustive
def test_a_go_package_with_no_tests_must_compile(cli, tmp_path):
    files = {
        "go.mod": "module m\n",
        "a/a_test.go": f'package a\nimport "testing"\n{SETS}',
        "b/b.go": "package b\nvar _ int = nothing\n",
    }
    assert "undefined: nothing" in run_tests(cli, written(tmp_path, files), status=3).out


@pytest.mark.exhaustive
def test_googletest(cli, tmp_path):
    files = {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.22)\nproject(p CXX)\nenable_testing()\n"
        "find_package(GTest REQUIRED)\nadd_executable(p p.cc)\n"
        "target_link_libraries(p GTest::gtest_main)\nadd_test(NAME p COMMAND p)\n",
        "p.cc": "#include <gtest/gtest.h>\nint n;\nTEST(A, Sets) { n = 1; }\n"
        "TEST(A, Needs) { EXPECT_TRUE(n); }\nTEST(A, Spoilt) { EXPECT_FALSE(n); }\n",
    }
    ran = run_tests(cli, written(tmp_path, files))
    assert ran.matrix == {"p::A.Sets": "passed", "p::A.Needs": "passed", "p::A.Spoilt": "flaky"}


@pytest.mark.exhaustive
def test_cargo_with_a_flag_that_takes_a_value(cli, tmp_path):
    files = {
        "Cargo.toml": '[package]\nname = "p"\nversion = "0.1.0"\n',
        "src/lib.rs": "static mut N: bool = false;\n#[test] fn a_sets() { unsafe { N = true } }\n"
        "#[test] fn b_needs() { assert!(unsafe { N }) }\n"
        "#[test] fn c_spoilt() { assert!(unsafe { !N }) }\n",
    }
    ran = run_tests(cli, written(tmp_path, files), "--", "--test-threads", "1")
    hows = {"a_sets": "passed", "b_needs": "passed", "c_spoilt": "flaky"}
    assert ran.matrix == {f"src/lib.rs::{name}": how for name, how in hows.items()}


@pytest.mark.exhaustive
def test_a_go_project_from_before_modules(cli, tmp_path):
    files = {
        "a.go": "package old\nconst One = 1\n",
        "a_test.go": 'package old_test\nimport (\n\t"testing"\n\t"example.com/me/go-old"\n)\n'
        "func TestOne(t *testing.T) { if old.One != 1 { t.Fail() } }\n",
    }
    ran = run_tests(cli, written(tmp_path, files), status=0)
    assert ran.matrix == {"example.com/me/go-old::TestOne": "passed"}


def test_every_crate_with_tests_runs_or_is_a_gap(cli, tmp_path):
    package, fails = '[package]\nname = "{}"\nversion = "0.1.0"\n', "#[test] fn t() { panic!() }\n"
    files = {
        "Cargo.toml": package.format("p") + '[[test]]\nname = "own"\nharness = false\n'
        '[[test]]\nname = "wire"\nrequired-features = ["more"]\n[features]\nmore = []\n'
        '[[test]]\nname = "empty"\n'
        '[workspace]\nmembers = ["member"]\nexclude = ["apart"]\n',
        "src/lib.rs": "",
        "tests/wire.rs": fails,
        "tests/empty.rs": '#![cfg(feature = "more")]\n' + fails,
        "tests/own.rs": "fn main() { panic!() }\n",
    }
    for name in ("member", "apart"):
        files |= {f"{name}/Cargo.toml": package.format(name), f"{name}/src/lib.rs": fails}
    folder = written(tmp_path, files)
    assert run_tests(cli, folder).matrix == {
        "tests/own.rs": "failed",
        "tests/wire.rs": "skipped",
        "tests/empty.rs": "skipped",
        "member/src/lib.rs::t": "failed",
        "the crate in apart": "not run",
    }
    (folder / "member/src/lib.rs").write_text("no Rust")
    assert run_tests(cli, folder).matrix == {
        "tests/own.rs": "failed",
        "tests/wire.rs": "skipped",
        "tests/empty.rs": "skipped",
        "the other members of its workspace": "not run",
    }


@pytest.mark.parametrize(
    "top",
    [
        {"go.mod": "module top\n"},
        pytest.param({"go.work": "go 1.18\nuse ./a\n"}, marks=pytest.mark.exhaustive),
    ],
    ids=["a module", "a workspace"],
)
def test_every_inner_go_module_runs_or_is_a_gap(cli, tmp_path, top):
    fails = 'package p\nimport "testing"\nfunc TestIt(t *testing.T) { t.Fail() }\n'
    files = dict(top)
    for name in ("a", "b", "broken", "excluded", "testdata/c"):
        source = fails + "no Go" * (name == "broken")
        files |= {f"{name}/go.mod": f"module {name}\n", f"{name}/p_test.go": source}
    files |= {"bench/go.mod": "no module", "bench/b_test.go": "func BenchmarkIt("}
    for name, tag in (("slow", "integration"), ("other", "windows && !race")):
        files[f"a/{name}_test.go"] = f"//go:build {tag}\n\npackage p\n"
    ran = run_tests(cli, written(tmp_path, files), "--exclude=excluded/go.mod", "--retries=0")
    assert ran.matrix == {
        "a::TestIt": "failed",
        "a/slow_test.go": "skipped",
        "b::TestIt": "failed",
        "the module in broken": "not run",
    }


@pytest.mark.exhaustive
def test_a_go_subtest_that_one_device_skips_is_a_gap_until_it_is_accepted(cli, tmp_path):
    source = (
        'package p\nimport ("runtime"; "testing")\n'
        'func TestAll(t *testing.T) { t.Run("a", func(t *testing.T) { t.Skip() }) }\n'
        'func TestOne(t *testing.T) { t.Run("a", func(t *testing.T) {\n'
        '  if runtime.GOARCH == "s390x" { t.Skip() } }) }\n'
        "func TestTable(t *testing.T) {\n"
        '  if runtime.GOARCH != "s390x" { t.Run("a", func(t *testing.T) {}) } }\n'
    )
    folder, on = (
        written(tmp_path, {"go.mod": "module m\n", "a_test.go": source}),
        ["x86_64", "s390x"],
    )
    gaps = run_tests(cli, folder, on=on, status=3).report["incomplete"]
    assert sorted(gap["message"].partition(". If")[0] for gap in gaps) == [
        "s390x lacks a subtest in 1 test that another device passes: m::TestTable",
        "s390x skips a subtest in 1 test that another device passes: m::TestOne",
    ]
    run_tests(cli, folder, "--known=known.toml", "--update-known", on=on, status=0)
    run_tests(cli, folder, "--known=known.toml", on=on, status=0)


@pytest.mark.exhaustive
def test_the_doc_tests_of_a_workspace_have_one_name_under_every_cargo(cli, tmp_path):
    files = {"Cargo.toml": '[workspace]\nmembers = ["a-one", "b"]\n'}
    for name in ("a-one", "b"):
        files[f"{name}/Cargo.toml"] = f'[package]\nname = "{name}"\nversion = "0.1.0"\n'
        files[f"{name}/src/lib.rs"] = "/// ```\n/// assert!(true);\n/// ```\npub fn f() {}\n"
    ran = run_tests(cli, written(tmp_path, files), on=["x86_64", "s390x"], status=0)
    assert list(ran.matrix) == [f"doc::{name}/src/lib.rs - f (line 1)" for name in ("a-one", "b")]
