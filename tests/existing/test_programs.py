"""Plain programs and TAP. Being quick to build, they also show how CI gates on tests."""

import shutil

import pytest

from crossrig import cli as command
from crossrig.cli.project_file import read_settings
from tests.existing.support import run_tests, written
from tests.support import write_lab

pytestmark = pytest.mark.slow
BOTH = ["x86_64", "powerpc"]
BIG = "(__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)"


def main(body):
    return f"#include <stdio.h>\nint main(void) {{ {body} }}\n"


def printing(*lines):
    return "#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines)


def test_statuses_and_tap(cli, tmp_path):
    scripts = {
        "t/skips": "#!/bin/sh\nexit 77\n",
        "t/flaky": "#!/bin/sh\n[ -e seen ] || { touch seen; exit 1; }\n",
        "t/hangs": "#!/bin/sh\nsleep 600\n",
        "t/tap": printing("1..4", "ok 1", "not ok 2 - <sum>", "ok 3 # SKIP", "not ok 4 # TODO"),
        "t/short": printing("1..2", "ok 1"),
        "t/bails": printing("1..1", "ok 1", "Bail out! no disk"),
        "t/bails_at_once": printing("Bail out! no disk"),
        "t/twice": printing("1..2", "ok 1", "ok 1"),
        "t/no_skip": printing("1..1", "not ok 1 # SKIP"),
        "t/idle": printing("1..1", "ok 1 # skip"),
    }
    ran = run_tests(
        cli, written(tmp_path, scripts), "--program=t/*", "--timeout=3", "-j4", "--html=h"
    )
    assert ran.matrix == {
        "skips": "skipped", "flaky": "flaky", "hangs": "timed out",
        "tap": "failed", "tap::1": "passed", "tap::2": "failed", "tap::3": "skipped",
        "tap::4": "skipped", "short": "crashed", "short::1": "passed",
        "bails": "crashed", "bails::1": "passed", "idle": "skipped", "idle::1": "skipped",
        "bails_at_once": "crashed", "twice": "crashed", "twice::1": "passed", "twice::2": "passed",
        "no_skip": "failed", "no_skip::1": "failed",
    }  # fmt: skip
    assert ran.failures["short", "x86_64"].startswith("gave 1 of the 2 results in its plan")
    assert "<sum>" not in (tmp_path / "h").read_text()
    assert not (tmp_path / "project/seen").exists()


def test_a_flaky_test_fails_the_run_and_its_entry_never_goes_stale(cli, tmp_path):
    folder = written(tmp_path, {"flaky": "#!/bin/sh\n[ -e seen ] || { touch seen; exit 1; }\n"})
    run_tests(cli, folder, "--program=flaky", "--known=k.toml", "--update-known", status=0)
    assert 'cause = "test-flaky"' in (tmp_path / "k.toml").read_text()
    (folder / "seen").touch()
    assert "STALE" not in run_tests(cli, folder, "--program=flaky", "--known=k.toml", status=0).out


def test_what_is_cut_from_a_long_output_still_tells_failures_apart(cli, tmp_path):
    def program(middle):
        filler = 'for (int i = 0; i < 60; i++) puts("fine");'
        return main(f'puts("a FAILED"); {filler} {middle} {filler} return 1;')

    sources = {"same.c": program(""), "differs.c": program(f'printf("%d\\n", {BIG});')}
    folder, both = written(tmp_path, sources), ("x86_64", "powerpc")
    ran = run_tests(cli, folder, "--program=*.c", "--only-differences", on=both)
    assert {each["case"] for each in ran.report["set_aside"]} == {"same.c"}

    known = "--program=same.c", "--known=k.toml"
    run_tests(cli, folder, *known, "--update-known", status=0)
    (folder / "same.c").write_text(program('puts("b FAILED");'))
    assert "now also says: b FAILED" in run_tests(cli, folder, *known).out


def test_a_known_crash_excuses_none_in_another_function(cli, tmp_path):
    source = (
        "#include <signal.h>\n"
        "int *volatile nowhere;\n"
        "static void unreported(void) { signal(SIGSEGV, SIG_DFL); *nowhere = 3; }\n"
        "__attribute__((noinline)) void early(int crash) { if (crash) *nowhere = 1; }\n"
        "__attribute__((noinline)) void late(void) { *nowhere = 2; }\n"
        "int main(void) { if (EARLY == 2) unreported(); early(EARLY); late(); return 0; }\n"
    )
    folder = written(tmp_path, {"crash.c": source})
    flags = "--program=crash.c", "--known=k.toml"
    run_tests(cli, folder, *flags, "--cflags=-DEARLY=0", "--update-known", on=["powerpc"], status=0)
    assert "crashes in late" in (tmp_path / "k.toml").read_text()
    run_tests(cli, folder, *flags, "--cflags=-DEARLY=0", on=["powerpc"], status=0)
    run_tests(cli, folder, *flags, "--cflags=-DEARLY=1", on=["powerpc"], status=1)
    run_tests(cli, folder, *flags, "--cflags=-DEARLY=2", on=["powerpc"], status=1)
    run_tests(cli, folder, *flags, "--cflags=-DEARLY=2", "--update-known", on=["powerpc"], status=3)


def test_known_failures_rerun_differences_and_diff(cli, tmp_path):
    tap = 'puts("1..1\\nnot ok 1"); return 0;'
    sources = {
        "order.c": main(f"return {BIG};"),
        "always.c": main("return 1;"),
        "fine.c": main("return 0;"),
        "big_only.c": main(f"if (!{BIG}) return 77; {tap}"),
        "pyproject.toml": '[tool.crossrig.test]\nprogram = "*.c"\ndevice = ["x86_64", "powerpc"]\n',
    }
    folder, report = written(tmp_path, sources), tmp_path / "project.json"
    ran = run_tests(cli, folder, "--only-differences", on=())
    assert {each["case"] for each in ran.report["set_aside"]} == {"always.c"}
    assert {case for case, _ in ran.failures} == {"order.c", "big_only.c", "big_only.c::1"}
    assert ran.matrix["big_only.c::1"] == "absent failed"
    shared = [each["shared"] for each in ran.report["findings"]]
    assert [text.partition(",")[0] for text in shared] == ["all big-endian", "no device passes it"]

    (folder / "big_only.c").unlink()
    ran = run_tests(cli, folder, "--known=k.toml", "--update-known", on=(), status=0)
    assert ran.matrix["order.c"] == "passed known"
    shutil.copy(report, tmp_path / "old.json")

    (folder / "fine.c").write_text(main(f"return {BIG};"))
    ran = run_tests(cli, folder, "--known=k.toml", on=())
    assert list(ran.failures) == [("fine.c", "powerpc")]
    shutil.copy(report, tmp_path / "new.json")
    done = cli("diff", "old.json", "new.json", cwd=tmp_path)
    assert done.returncode == 1
    assert "fine.c" in done.stdout

    for name in ("fine.c", "order.c"):
        (folder / name).write_text(main("return 0;"))
    assert run_tests(cli, folder, "--rerun=new.json", on=(), status=0).matrix == {
        "fine.c": "passed"
    }
    assert "STALE" in run_tests(cli, folder, "--known=k.toml", on=()).out


def test_a_build_command_and_a_second_run_that_uploads_nothing(cli, tmp_path, start_agent):
    files = {
        "Makefile": "check_order: order.c\n\t$(CC) order.c -o $@\n",
        "order.c": main(f'return !{BIG} || !fopen("data", "r") || fopen("secret", "r");'),
        "data": "",
        "secret": "",
    }
    folder, agent = written(tmp_path, files), start_agent("--via=qemu", "--target=powerpc")
    lab = write_lab(tmp_path / "lab.toml", board=agent.entry())
    flags = "--build=make", "--program=check_*", "--exclude=secret", f"--lab={lab}"
    stored = []
    for _ in range(2):
        assert run_tests(cli, folder, *flags, on=(), status=0).matrix == {"check_order": "passed"}
        stored.append(len(agent.events("file_stored")))
    assert stored[0] == stored[1] > 0


@pytest.mark.parametrize(
    ("files", "words", "said"),
    [
        ({"a": ""}, [], "has no CMakeLists.txt"),
        ({"a": ""}, ["--kind=cmak"], "Did you mean 'cmake'?"),
        ({"a": ""}, ["--kind=programs"], "--program GLOB"),
        ({"go.mod": ""}, ["--cflags=-O3"], "--cflags is for cmake, meson"),
        ({"go.mod": ""}, [".", "extra"], "put -- before it"),
        ({"go.mod": ""}, ["go.mod"], "is not a folder"),
        ({"a": ""}, ["--build-dir=."], "is no CMake build folder"),
        ({"pyproject.toml": "[tool.crossrig.test]\nretry = 1"}, [], "Did you mean 'retries'?"),
    ],
)
def test_bad_input_is_named(tmp_path, monkeypatch, capsys, files, words, said):
    monkeypatch.chdir(written(tmp_path, files))
    assert command.main(["test", *words]) == 2
    assert said in capsys.readouterr().err


def test_check_passes_over_the_keys_of_test(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.crossrig]\nseed = 3\ntest.retries = 2\n")
    assert read_settings(tmp_path / "pyproject.toml") == {"seed": 3}
