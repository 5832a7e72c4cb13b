"""A project builds and runs as if on the target, and only the target's code counts as evidence."""

import os
import re
import subprocess
import sys

import pytest

from crossrig_devices.targets import get_target
from crossrig_devices.transports.qemu import find_emulator
from tests.existing.support import contents, run_tests, with_read_only, written
from tests.reports.browser import chromium

pytestmark = pytest.mark.slow
BOTH = ["x86_64", "powerpc"]
ORDER = "int main(void) { int one = 1; return *(char *)&one != 1; }\n"
"""It fails on big-endian."""
FINE = "int main(void) { return 0; }\n"
BUG, PASSES = "passed failed", "passed passed"
KINDS = {
    "make": (
        {
            "Makefile": "CC = gcc\nall: table.h\ntable.h: gen\n\t./gen > $@\n"
            "check: gen\n\t./gen\ntest: order\n\t./order\ntests: check\n",
            "gen.c": "#include <stdio.h>\nint main(void) { int one = 1; "
            'return printf("#define LOW %d\\n", *(char *)&one) < 0; }\n',
            "order.c": '#include "table.h"\nint main(void) { return !LOW; }\n',
        },
        {"make check": PASSES, "make test": BUG},
    ),
    "autotools": (
        {
            "configure.ac": "AC_INIT([p], [1])\nAM_INIT_AUTOMAKE([foreign no-dependencies])\n"
            "AC_PROG_CC\nAC_CONFIG_FILES([Makefile t/Makefile])\nAC_OUTPUT\n",
            "Makefile.am": "SUBDIRS = t\n",
            "t/Makefile.am": "check_PROGRAMS = order fine skips\nTESTS = $(check_PROGRAMS)\n"
            "check-local: fine\n\t./fine\n",
            "t/order.c": ORDER,
            "t/fine.c": FINE,
            "t/skips.c": "int main(void) { return 77; }\n",
        },
        {"t/order": BUG, "t/fine": PASSES, "t/skips": "skipped skipped", "make check": PASSES},
    ),
    "meson": (
        {
            "meson.build": "project('p', 'c')\norder = executable('order', 'order.c')\n"
            "if get_option('tests') and not meson.is_cross_build()\n  test('order', order)\n"
            "  test('known', order, should_fail: host_machine.endian() == 'big')\n"
            "test('manual', find_program('false'), suite: 'manual')\n"
            "test('set up', find_program('sh'), args: ['-c', '$0; [ $A = 1 ]', order])\n"
            "endif\n"
            "add_test_setup('all', is_default: true, exclude_suites: 'manual', env: ['A=1'])\n",
            "meson_options.txt": "option('tests', type: 'boolean', value: false)\n",
            "order.c": ORDER,
        },
        {"order": BUG, "known": PASSES, "set up": PASSES},
    ),
    "cmake": (
        {
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.22)\nproject(p C)\n"
            "enable_testing()\nset(EXECUTABLE_OUTPUT_PATH ${PROJECT_SOURCE_DIR}/bin)\n"
            'file(WRITE ${PROJECT_SOURCE_DIR}/made.h "")\n'
            "add_executable(order EXCLUDE_FROM_ALL order.c)\n"
            "if(NOT CMAKE_CROSSCOMPILING)\n  add_test(NAME order COMMAND order)\nendif()\n"
            'add_test(NAME compiles COMMAND sh -c "cc $0 -o new && env -i ./new" '
            "${PROJECT_SOURCE_DIR}/order.c)\n",
            "order.c": ORDER,
        },
        {"order": BUG, "compiles": BUG},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_byte_order_bug_fails_just_on_big_endian_in_a_read_only_project(tmp_path, kind):
    files, expected = KINDS[kind]
    folder = written(tmp_path, files)
    before = contents(folder)
    ran = run_tests(with_read_only(folder), folder, "--retries=0", on=BOTH, cwd=folder)
    assert ran.report["project"]["kind"] == kind
    assert ran.matrix == expected
    assert not ran.report["incomplete"]
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("makefile", "expected"),
    [
        ("all: smoke order_test demo\n\t./smoke\n", {"make": "passed", "order_test": "failed"}),
        pytest.param(
            "all:\ncheck:\n\tgrep -q main demo.c\ntest: order_test demo\n",
            {
                "make check": "host only",
                "make test": "host only",
                "make test::order_test": "failed",
            },
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            "all:\ncheck:\n\tgrep -q main demo.c\ntest: order_test\n\t./order_test\n",
            {"make check": "host only", "make test": "failed"},
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            "all:\ncheck: smoke\n\t./smoke\ntests: smoke order_test\n",
            {"make check": "passed", "make tests": "host only", "make tests::order_test": "failed"},
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            "all: demo\n\t./demo\ncheck: smoke\n\t./smoke\n",
            {"make check": "passed", "make": "failed"},
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=["no target", "only builds", "only lints", "a second only builds", "the build fails"],
)
def test_a_makefile_whose_first_test_target_runs_no_test(cli, tmp_path, makefile, expected):
    files = {"Makefile": makefile, "smoke.c": FINE, "order_test.c": ORDER, "demo.c": ORDER}
    ran = run_tests(cli, written(tmp_path, files), "--retries=0", on=["powerpc"])
    assert ran.matrix == expected
    assert not ran.report["incomplete"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "files",
    [
        {"tests/Makefile": "all: test_order\n"},
        {"tests/Makefile": "all: test_order\n", "Makefile": "all:\n"},
        {
            "tests/CMakeLists.txt": "cmake_minimum_required(VERSION 3.22)\nproject(p C)\n"
            "if(BUILD_TESTING)\nadd_executable(test_order test_order.c)\nendif()\n"
        },
    ],
    ids=["a Makefile", "below another Makefile", "CMake with no add_test"],
)
def test_only_the_folder_of_tests_builds_them(cli, tmp_path, files):
    files = files | {"order.h": ORDER, "tests/test_order.c": '#include "../order.h"\n'}
    ran = run_tests(cli, written(tmp_path, files), "--retries=0", on=BOTH)
    assert ran.matrix == {"test_order": BUG}


@pytest.mark.exhaustive
def test_a_program_at_the_top_does_not_hide_the_folder_of_tests(cli, tmp_path):
    files = {"Makefile": "all: smoke\n", "smoke.c": FINE, "tests/order.c": ORDER}
    files["tests/Makefile"] = "check: order\n\t./order\n"
    ran = run_tests(cli, written(tmp_path, files), "--retries=0", on=["powerpc"])
    assert ran.matrix == {"smoke": "passed", "make -C tests check": "failed"}


def test_a_tests_verbose_line_can_be_pasted_after_the_run(cli, tmp_path):
    files = {"Makefile": "all: order\ncheck:\n\techo key=$$KEY\n\t./order\n", "order.c": ORDER}
    flags = "--verbose", "--retries=0", "--env=KEY=hunter2"
    ran = run_tests(cli, written(tmp_path, files), *flags, on=["powerpc"])
    (line,) = re.findall(r"(?m)^.* make check  # on powerpc.*", ran.err)
    assert "hunter2" not in line
    env = {**os.environ, "KEY": "pasted"}
    done = subprocess.run(["bash", "-c", line], env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert "key=pasted\n./order" in done.stdout


@pytest.mark.exhaustive
def test_a_missing_source_is_no_failure_of_the_device(cli, tmp_path):
    files = {"Makefile": "all:\ncheck: submodule/t.c\n\t./t\n"}
    ran = run_tests(cli, written(tmp_path, files), on=["powerpc"], status=3)
    assert "No rule to make target 'submodule/t.c'" in ran.out


@pytest.mark.exhaustive
def test_a_line_that_a_serial_automake_test_prints_is_no_test(cli, tmp_path):
    files = {
        "configure.ac": "AC_INIT([p], [1])\nAM_INIT_AUTOMAKE([foreign serial-tests])\n"
        "AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
        "Makefile.am": "TESTS = fine.sh loud.sh\n",
        "fine.sh": "#!/bin/sh\necho FAIL: none\n",
        "loud.sh": "#!/bin/sh\necho FAIL: got 16777216; exit 1\n",
    }
    ran = run_tests(cli, written(tmp_path, files))
    assert ran.matrix == {"fine.sh": "passed", "loud.sh": "failed"}


@pytest.mark.parametrize(
    "device",
    ["s390x", pytest.param("powerpc", marks=pytest.mark.exhaustive)],
    ids=["Debian's", "an image"],
)
def test_a_tests_python_code_never_passes_on_the_hosts_python(cli, tmp_path, device):
    check = "import sys\nsys.exit(7 * (sys.byteorder != 'little'))\n"
    on_the_target = {
        "by_its_name": "python3 order.py",
        "by_its_line": "./script",
        "by_a_path": f"{sys.executable} -W ignore order.py",
        "as_a_module": f"{sys.executable} -m order",
        "as_an_argument": f'{sys.executable} -Bc "$(cat order.py)"',
        "from_its_input": f"{sys.executable} <order.py",
        "written_later": "cp script $TMPDIR/new && $TMPDIR/new",
    }
    gaps = {"by_a_tool": f"{tmp_path}/bin/tool", "lacks_a_module": "python3 -c 'import absent'"}
    lines = on_the_target | gaps
    files = {f"t/{name}": f"#!/bin/sh\n./fine && {line}\n" for name, line in lines.items()}
    files |= {"script": f"#!{sys.executable}\n{check}", "order.py": check, "fine.c": FINE}
    files["../bin/tool"] = f"#!{sys.executable}\nexec(open('order.py').read())\n"
    flags = "--build=make fine", "--program=t/*", "--retries=0"
    ran = run_tests(cli, written(tmp_path, files), *flags, on=[device])
    assert ran.matrix == dict.fromkeys(on_the_target, "failed") | dict.fromkeys(gaps, "not run")
    assert all("status 7" in message for message in ran.failures.values())


@pytest.mark.exhaustive
def test_python_runs_on_an_older_cpu_of_the_hosts_target(cli, tmp_path):
    files = {
        "Makefile": "all:\n\t$(CC) -shared -fPIC avx.c -o avx.so\ncheck:\n"
        "\t/usr/bin/python3 -c 'import ctypes; assert ctypes.CDLL(\"./avx.so\").has_avx()'\n",
        "avx.c": 'int has_avx(void) { return __builtin_cpu_supports("avx"); }\n',
    }
    on = ["x86_64@haswell", "x86_64@nehalem"]
    assert run_tests(cli, written(tmp_path, files), on=on).matrix == {"make check": BUG}


@pytest.mark.exhaustive
def test_pytest_in_a_makefile_is_the_targets(cli, tmp_path):
    files = {
        "Makefile": "check: fine\n\t./fine\n\tpytest -q\n",
        "fine.c": FINE,
        "test_a.py": "import sys\ndef test_it(): assert sys.byteorder == 'little'\n",
    }
    ran = run_tests(cli, written(tmp_path, files), "--kind=make", "--retries=0", on=["s390x"])
    assert "assert 'big' == 'little'" in ran.failures["make check", "s390x"]


def test_git_keeps_its_index_and_a_new_tag_starts_a_new_build(cli, tmp_path):
    folder = written(
        tmp_path, {"fine.c": FINE, "Makefile": "all:\n\tgit tag >tags\ncheck:\n\t! grep . tags\n"}
    )
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], check=True)
    os.utime(folder / "fine.c", (1e9, 1e9))
    before = contents(folder)
    run_tests(cli, folder, status=0, cwd=folder)
    assert contents(folder) == before
    subprocess.run([*git, "tag", "v1"], check=True)
    from_outside = run_tests(cli, folder, status=1)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert from_outside.report["run"]["commit"] == head


@pytest.mark.exhaustive
def test_tests_that_fail_in_the_build_command_are_a_failure(cli, tmp_path):
    folder = written(tmp_path, {"Makefile": "check: order\n\t./order\n", "order.c": ORDER})
    ran = run_tests(cli, folder, "--build=make check", "--program=order", on=["powerpc"])
    assert "check] Error 1" in ran.failures["make check/start", "powerpc"]


@pytest.mark.exhaustive
def test_a_build_for_an_older_cpu_of_the_hosts_target_is_not_for_the_hosts_own(cli, tmp_path):
    files = {
        "Makefile": "CFLAGS = -march=native\ncheck: t\n\t./t\n",
        "t.c": "int main(void) {\n#ifdef __AVX__\nreturn 1;\n#endif\n}\n",
    }
    run_tests(cli, written(tmp_path, files), on=["x86_64@nehalem"], status=0)


@pytest.mark.exhaustive
def test_a_generator_is_not_taken_for_a_test(cli, tmp_path):
    files = {"Makefile": "all: gen\n\t./gen\n", "gen.c": FINE}
    ran = run_tests(cli, written(tmp_path, files), on=["powerpc"], status=3)
    assert "builds no program that is named as a test" in ran.out


def test_only_the_devices_own_code_is_evidence(cli, tmp_path):
    starts = '#include <stdlib.h>\nint main(void) { return system("./order") != 0; }\n'
    scripts = {
        "t/own": "./fine",
        "t/child": "./starts",
        "t/host_built": "./for_host && ./fine",
        "t/built_outside": f"./fine && /usr/bin/gcc fine.c -o {tmp_path}/new && {tmp_path}/new",
        "t/left_outside": f"./fine && {tmp_path}/left",
        "t/nothing": "uname -m | grep -x ppc",
        "t/needs_valgrind": "valgrind -q ./fine",
        "t/may_use_valgrind": "$(command -v valgrind) ./fine",
        "t/no_x_bit": "./fine",
    }
    files = {name: f"#!/bin/sh\n{line}\n" for name, line in scripts.items()}
    folder = written(tmp_path, files | {"fine.c": FINE, "order.c": ORDER, "starts.c": starts})
    (folder / "t/no_x_bit").chmod(0o644)
    build = "--build=make fine order starts && /usr/bin/gcc fine.c -o for_host"
    build += f" && /usr/bin/gcc fine.c -o {tmp_path}/left"
    ran = run_tests(cli, folder, build, "--program=t/*", "--retries=0", on=["powerpc"])
    assert ran.matrix == {
        "own": "passed", "child": "failed", "host_built": "not run", "nothing": "host only",
        "needs_valgrind": "not run", "may_use_valgrind": "passed", "no_x_bit": "not run",
        "built_outside": "not run", "left_outside": "not run",
    }  # fmt: skip
    gaps = "\n".join(gap["message"] for gap in ran.report["incomplete"])
    assert "it ran for_host, which is not built for powerpc" in gaps
    assert "valgrind, a host tool that cannot work on powerpc code" in gaps
    assert "no_x_bit did not run: it is not executable" in gaps


def test_a_build_is_never_stale_and_an_unchanged_one_compiles_nothing(cli, tmp_path):
    files = {
        # The Makefile drops $CFLAGS, knows of no header, and names its sibling in no plain way.
        "Makefile": "CFLAGS = $(MINE)\nUP = ..\nall:\ncheck: t\n\t./t\n"
        "t: t.c\n\t$(CC) $(CFLAGS) -I$(UP)/sibling t.c -o t\nall: t\n",
        "t.c": '#include "near.h"\n#include "far.h"\n#include "own.h"\n'
        "int main(void) { return NEAR + FAR + OWN + FLAG; }\n",
        "own.h": "#define OWN 0\n",
        "../sibling/near.h": "#define NEAR 0\n",
        "../outside/far.h": "#define FAR 0\n",
    }
    folder = written(tmp_path, files)
    flags = [f"--cflags=-I{tmp_path}/outside", "--retries=0"]

    def run(status, mine="-DFLAG=0"):
        return run_tests(cli, folder, *flags, status=status, env={"MINE": mine})

    run(0)
    assert "building with" not in run(0).err
    run(1, "-DFLAG=1")
    for name, macro in (
        ("own.h", "OWN"),
        ("../sibling/near.h", "NEAR"),
        ("../outside/far.h", "FAR"),
    ):
        for value in (0, 1):
            (folder / name).write_text(f"#define {macro} {value}\n")
            os.utime(folder / name, (1e9, 1e9))
            run(value)
        (folder / name).write_text(f"#define {macro} 0\n")


def test_a_build_sees_files_come_and_go_outside_that_it_never_opens(cli, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "good").touch()
    makefile = (
        f"all:\n\tif [ -e {outside}/good ] && [ -z '$(wildcard {outside}/sub/*.bad)' ]; "
        "then echo 0; else echo 1; fi >status\ncheck:\n\texit $$(cat status)\n"
    )
    (outside / "sub").mkdir()
    folder = written(tmp_path, {"Makefile": makefile})
    run_tests(cli, folder, status=0)
    (outside / "sub/new.bad").touch()
    run_tests(cli, folder, status=1)
    (outside / "sub/new.bad").unlink()
    run_tests(cli, folder, status=0)
    (outside / "good").unlink()
    run_tests(cli, folder, status=1)


def test_what_a_test_compiles_is_not_compiled_again(cli, tmp_path):
    folder = written(tmp_path, {"fine.c": FINE})
    # Each link gets a random id, so a second one would show.
    line = "--command=cc -Wl,--build-id=uuid fine.c -o t && ./t && cksum t >sum"
    sums = []
    for _ in range(2):
        run_tests(cli, folder, line, "--keep=sum", status=0)
        sums.append((tmp_path / "crossrig-findings/kept/x86_64/sum").read_text())
    assert sums[0] == sums[1]


@pytest.mark.parametrize(
    "may_mount",
    [True, pytest.param(False, marks=pytest.mark.exhaustive)],
    ids=["at once", "in turns where mounts are forbidden"],
)
def test_devices_that_share_a_build_each_have_a_copy_of_their_own(tmp_path, may_mount):
    """Each test notes that it has begun, and then waits for the other's note, if it may."""
    (notes := tmp_path / "notes").mkdir()
    line = f"mkdir mine && echo $$ >mine/id && touch {notes}/$$ && ./fine"
    if may_mount:
        line += f" && until [ $(ls {notes} | wc -l) = 2 ]; do sleep 0.1; done"
    line += " && [ $(cat mine/id) = $$ ]"
    folder = written(tmp_path, {"fine.c": FINE})
    # An ordinary user, or root without the right to mount.
    user = ["unshare", "--map-user=1000", "--map-group=1000"]
    if not may_mount:
        user = ["unshare", "-r", "setpriv", "--bounding-set=-sys_admin"]

    def cli(*args, cwd, env):
        argv = [*user, sys.executable, "-m", "crossrig", *args]
        return subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, check=False)

    flags = ["--build=make fine", f"--command={line}", "--keep=id", "--timeout=60", "-n2"]
    on = ["x86_64", "x86_64@nehalem"]
    assert run_tests(cli, folder, *flags, on=on, status=0).matrix == {"command": PASSES}
    kept = {path.read_text().strip() for path in tmp_path.glob("crossrig-findings/kept/*/mine/id")}
    assert kept == {note.name for note in notes.iterdir()}
    assert len(kept) == 2


def test_compare_and_then(cli, tmp_path):
    source = r"""
#include <stdio.h>
int main(int argc, char **argv) {
  int value = 258, loaded = 0, big = *(char *)&value == 0;
  if (argc > 1) return !fread(&loaded, 4, 1, fopen("native.d", "rb")) || loaded != value;
  fwrite(&value, 4, 1, fopen("native.d", "wb"));
  fprintf(fopen("far.txt", "w"), "count 3, mean %f\n", 2.5 + big);
  return printf("count 3, mean %.9f\n", 2.5 + big * 1e-8) < 0;
}
"""
    flags = ["--command=cc t.c -o t && ./t", "--then=./t load", "--retries=0"]
    flags += ["--compare=-", "--compare=*.txt", "--compare=native.*"]
    ran = run_tests(cli, written(tmp_path, {"t.c": source}), *flags, on=BOTH)
    assert ran.matrix == {
        "command": PASSES, "compare::stdout": PASSES, "compare::far.txt": BUG,
        "compare::native.d": BUG, "then::from x86_64": BUG, "then::from powerpc": "failed passed",
    }  # fmt: skip
    assert "line 1 here: count 3, mean 3.5" in ran.failures["compare::far.txt", "powerpc"]


def test_the_replay_of_a_comparison_keeps_the_judge(cli, tmp_path):
    source = (
        "#include <stdio.h>\nint main(void) { int n = 1; return putchar(*(char *)&n + 48) < 0; }"
    )
    flags = "--command=cc t.c -o t && ./t", "--compare=-", "--retries=0", "--explain=0"
    found = tmp_path / "found"
    run_tests(cli, written(tmp_path, {"t.c": source}), *flags, f"--findings={found}", on=BOTH)
    done = cli("replay", str(found))
    assert done.returncode == 1
    assert re.search(r"fails on +powerpc", done.stdout), done.stdout


def test_each_failing_test_can_be_read_in_every_report_and_on_a_phone(cli, tmp_path):
    source = r"""
#include <stdio.h>
int main(void) {
  int one = 1, big = !*(char *)&one;
  puts(big ? "WORD check failed" : "WORD is fine");
  for (int at = 0; big && at < 60; at++) printf("step %d %099d\n", at, 0);
  return big;
}
"""
    names = {"ALPHA": "a.c", "OMEGA": f"{'a_very_long_name' * 9}.c"}
    folder = written(tmp_path, {name: source.replace("WORD", word) for word, name in names.items()})
    reports = [f"--{name}=report.{name}" for name in ("html", "junit", "markdown")]
    ran = run_tests(cli, folder, "--program=*.c", "--retries=0", *reports, on=BOTH)
    for text in (ran.out, str(ran.report), *(p.read_text() for p in tmp_path.glob("report.*"))):
        for word in names:
            assert f"{word} check failed" in text
            assert f"{word} is fine" in text
        assert "/logs/powerpc/" in text
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.goto((tmp_path / "report.html").as_uri())
        boxes = [cell.bounding_box() for cell in page.locator("#tests td[data-device]").all()]
    assert len(boxes) == 4
    assert max(box["x"] + box["width"] for box in boxes) <= 360


def test_the_shell(cli, tmp_path):
    folder = written(tmp_path, {"order.c": ORDER})
    line = "uname -m; cc order.c -o order; ./order; exit $((40 + $?))"
    done = cli("shell", "--device=powerpc", folder, "--", "sh", "-c", line)
    assert (done.returncode, done.stdout) == (41, "ppc\n"), done.stderr
    assert [path.name for path in folder.iterdir()] == ["order.c"]


def test_the_shell_spells_a_cpu_as_a_later_qemu_wants_it(cli, tmp_path):
    """The script refuses what qemu 10 refuses, and hands the rest to the installed qemu."""
    qemu = (
        '#!/bin/sh\ncase "$*" in *vfp-d32=off*) ;; *neon=off*) exit 1 ;; esac\n'
        'unset QEMU_CPU; for word; do shift; set -- "$@" "${word%,vfp-d32=off}"; done\n'
        f'exec {find_emulator(get_target("armv7"))} "$@"\n'
    )
    folder = written(tmp_path, {"fine.c": FINE, "../bin/qemu-arm-static": qemu})
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    line = "cc fine.c && ./a.out"
    done = cli("shell", "--device=armv7@tegra2", folder, "--", "sh", "-c", line, env=env)
    assert done.returncode == 0, done.stderr


def test_sanitize_names_the_line_where_the_compiler_has_no_library_for_it(cli, tmp_path):
    source = "int main(int argc, char **argv) {\n  return 2147483647 + argc == 5;\n}\n"
    folder = written(tmp_path, {"t.c": source})
    ran = run_tests(cli, folder, "--program=t.c", "--sanitize", "--retries=0", on=["powerpc"])
    assert "t.c:2: runtime error: signed overflow in +" in ran.failures["t.c", "powerpc"]


def test_a_sanitizer_that_a_target_cannot_have_is_left_out_and_is_a_gap(cli, tmp_path):
    rule = "{0}:\n\t$(CC) -fsanitize=address {1}.c -o {1} && ./{1}\n"
    makefile = "all:\n" + rule.format("check", "fine") + rule.format("test", "order")
    folder = written(tmp_path, {"Makefile": makefile, "fine.c": FINE, "order.c": ORDER})
    ran = run_tests(cli, folder, "--retries=0", on=["x86_64", "s390x"])
    assert ran.matrix == {"make check": PASSES, "make test": BUG}
    (gap,) = ran.report["incomplete"]
    assert "s390x goes without -fsanitize=address in 1 test" in gap["message"]


def test_a_sanitizer_that_would_fill_the_memory_under_qemu_stops_at_once(cli, tmp_path):
    makefile = "all:\ncheck:\n\t$(CC) -fsanitize=address fine.c -o fine && timeout 10 ./fine\n"
    folder = written(tmp_path, {"Makefile": makefile, "fine.c": FINE})
    ran = run_tests(cli, folder, on=["x86_64@nehalem"], status=3)
    assert ran.matrix == {"make check": "not run"}
    assert (
        "its sanitizer cannot start on an emulated x86_64" in ran.report["incomplete"][0]["message"]
    )


def test_tests_in_another_language_are_a_gap_unless_the_kind_was_chosen(cli, tmp_path):
    files = {
        "go.mod": "module m\n",
        "a_test.go": 'package m\nimport "testing"\nfunc TestIt(t *testing.T) {}\n',
        "test_a.py": "def test_it(): assert False\n",
    }
    folder = written(tmp_path, files)
    ran = run_tests(cli, folder, status=3)
    assert ran.matrix == {"m::TestIt": "passed", "its pytest tests": "not run"}
    run_tests(cli, folder, "--kind=go", status=0)


def test_a_large_block_that_shrinks_stays_where_it_is_as_on_linux(cli, tmp_path):
    source = (
        "#include <stdlib.h>\nint main(void) { char *volatile block = calloc(8 << 20, 1);\n"
        "block[9] = 1; if (realloc(block, 1 << 20) != block) return 1;\n"
        "block = realloc(block, 16 << 20); block[15 << 20] = 1; return !block[9]; }\n"
    )
    flags, on = ["--program=t.c", "--variant=threads"], ["s390x", "x86_64"]
    ran = run_tests(cli, written(tmp_path, {"t.c": source}), *flags, on=on, status=0)
    assert ran.matrix == {"t.c": "passed passed passed"}


def test_a_target_that_needs_a_missing_tool_is_a_gap_and_further_ones_are_named(cli, tmp_path):
    makefile = (
        "all:\ncheck:\n\tno-linter .\ntest: fine\n\t./fine\n.PHONY: test-arm\ntest-arm:\n\tfalse\n"
    )
    ran = run_tests(cli, written(tmp_path, {"Makefile": makefile, "fine.c": FINE}), status=3)
    assert ran.matrix == {"make check": "not run", "make test": "passed"}
    assert "it needs no-linter, which this machine lacks" in ran.out
    assert "--command 'make test-arm'" in ran.out


@pytest.mark.parametrize("kind", ["cmake", pytest.param("meson", marks=pytest.mark.exhaustive)])
def test_an_option_that_holds_more_tests_is_turned_on_or_is_a_gap(cli, tmp_path, kind):
    files = {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.22)\nproject(p C)\nenable_testing()\n"
        'option(build_tests "" OFF)\noption(p_slow_tests "" OFF)\nif(p_slow_tests)\nendif()\n'
        "add_test(smoke true)\n"
        "if(build_tests)\nadd_executable(more more.c)\nadd_test(more more)\nendif()\n",
        "meson.build": "project('p', 'c')\ntest('smoke', find_program('true'))\n"
        "if get_option('build_tests')\ntest('more', executable('more', 'more.c'))\nendif\n",
        "meson_options.txt": "option('build_tests', type: 'boolean', value: false)\n"
        "option('p_slow_tests', type: 'boolean', value: false)\n",
        "more.c": "int main(void) { return 1; }\n",
    }
    folder, others = written(tmp_path, files), {"smoke": "passed"}
    others["the tests behind p_slow_tests"] = "skipped"
    assert run_tests(cli, folder, f"--kind={kind}").matrix == others | {"more": "failed"}
    (folder / "more.c").write_text("no C")
    flag = "-Dbuild_tests=ON" if kind == "cmake" else "-Dbuild_tests=true"
    ran = run_tests(cli, folder, f"--kind={kind}", status=3)
    assert ran.matrix == others | {f"the tests behind {flag}": "not run"}


def test_tests_that_are_left_off_are_a_gap_until_that_is_accepted(cli, tmp_path):
    makefile = "all:\ntest: fine\n\t./fine\ntest-wire: wire\n\t./wire\n"
    folder = written(tmp_path, {"Makefile": makefile, "fine.c": FINE, "wire.c": ORDER})
    ran = run_tests(cli, folder, status=3)
    assert ran.matrix == {"make test": "passed", "make test-wire": "skipped"}
    (gap,) = ran.report["incomplete"]
    assert "on x86_64. To run that, give --command 'make test-wire'." in gap["message"]
    run_tests(cli, folder, "--known=known.toml", "--update-known", status=0)
    run_tests(cli, folder, "--known=known.toml", status=0)


@pytest.mark.exhaustive
def test_a_lone_device_that_goes_without_an_optional_library_is_incomplete(cli, tmp_path):
    makefile = "T := $(shell pkg-config --exists zlib && echo order)\ncheck: fine $(T)\n\t./fine\n"
    folder = written(tmp_path, {"Makefile": makefile, "fine.c": FINE, "order.c": ORDER})
    ran = run_tests(cli, folder, on=["powerpc"], status=3)
    assert ran.matrix == {"make check": "passed", "what needs zlib1g-dev": "skipped"}


@pytest.mark.exhaustive
def test_the_python_that_a_static_program_names_by_its_path_is_the_targets(cli, tmp_path):
    source = (
        'package p\nimport ("os/exec"; "testing")\nfunc TestIt(t *testing.T) {\n'
        '  code := "import sys; print(sys.byteorder)"\n'
        '  said, _ := exec.Command("/usr/bin/python3", "-c", code).CombinedOutput()\n'
        '  if string(said) != "little\\n" { t.Fatalf("got %s", said) }\n}\n'
    )
    folder = written(tmp_path, {"go.mod": "module m\n", "a_test.go": source})
    ran = run_tests(cli, folder, "--retries=0", on=["x86_64", "s390x"])
    assert ran.matrix == {"m::TestIt": BUG}
    assert "got big" in ran.failures["m::TestIt", "s390x"]


def test_the_tests_that_a_makefile_has_or_leaves_to_another_language_are_a_gap(cli, tmp_path):
    files = {
        "Makefile": "all:\ntest: fine\n\t./fine\npytest:\n\tpytest py\n",
        "fine.c": FINE,
        "py/test_a.py": "def test_it(): pass\n",
        "bindings/go/go.mod": "module m\n",
        "bindings/go/a_test.go": "func TestIt(",
        "vendor/other/Cargo.toml": "",
        "vendor/other/lib.rs": "#[test]",
    }
    ran = run_tests(cli, written(tmp_path, files), status=3)
    gaps = dict.fromkeys(["its go tests", "its pytest tests"], "not run")
    assert ran.matrix == {"make test": "passed"} | gaps


@pytest.mark.exhaustive
def test_a_makefiles_tests_are_a_gap_beside_those_of_pytest(cli, tmp_path):
    files = {
        "Makefile": "test: fine\n\t./fine\n",
        "fine.c": FINE,
        "test_a.py": "def test_it(): pass",
    }
    ran = run_tests(cli, written(tmp_path, files), status=3)
    assert ran.matrix == {"test_a.py::test_it": "passed", "its make tests": "not run"}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "probe",
    ["pkg-config --exists zlib", "$(CC) fine.c -lz -o fine", "$(CC) -include zlib.h -c fine.c"],
)
def test_an_optional_library_is_fetched_however_the_build_looks_for_it(cli, tmp_path, probe):
    makefile = (
        f"T := $(shell {probe} 2>/dev/null && echo order || echo fine)\ncheck: $(T)\n\t./$(T)\n"
    )
    folder = written(tmp_path, {"Makefile": makefile, "fine.c": FINE, "order.c": ORDER})
    assert run_tests(cli, folder, "--retries=0", on=["s390x"]).matrix == {"make check": "failed"}


def test_a_build_that_lacks_a_submodule_says_so(cli, tmp_path):
    files = {"Makefile": "all: tap/tap.o\n", ".gitmodules": '[submodule "tap"]\n\tpath = tap\n'}
    ran = run_tests(cli, written(tmp_path, files), status=3)
    assert "submodule tap: run `git submodule update --init`" in ran.out


def test_no_secret_reaches_a_device_or_a_report(cli, tmp_path):
    files = {
        ".gitignore": ".env\n*.bin\n",
        ".env": "",
        "wanted.bin": "",
        "key.txt": "",
        "../elsewhere/id": "",
        "pyproject.toml": '[tool.crossrig.test]\nexclude = ["key.txt"]\n',
        "t": '#!/bin/sh\necho "has: $(ls -A | xargs)"; echo "FAILED with $TOKEN"; seq 99; exit 1\n',
    }
    folder = written(tmp_path, files)
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    flags = ["--program=t", "--env=TOKEN=hunter2", "--include=wanted.bin", "--exclude=*.none", "-v"]
    reports = [f"--{name}=report.{name}" for name in ("html", "junit", "markdown")]
    subprocess.run(["git", "init", "-q", folder], check=True)
    ran = run_tests(cli, folder, *flags, *reports)
    assert "has: .git .gitignore pyproject.toml t wanted.bin\n" in ran.failures["t", "x86_64"]
    assert "FAILED with $TOKEN" in ran.out
    assert "--exclude '*.none' matches no file" in ran.out
    assert "tests did not get .env, linked" in ran.out
    (output,) = ran.report["matrix"][0]["outputs"]
    saved = [*tmp_path.glob("report.*"), tmp_path / "project.json", tmp_path / output["log"]]
    saved += tmp_path.glob("crossrig-findings/*.json")
    assert len(saved) == 6
    for text in (ran.out, ran.err, *(path.read_text() for path in saved)):
        assert "hunter2" not in text
    assert "\n50\n" in saved[4].read_text()


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["i686", "x86_64@nehalem", "armv7", "s390x", "mips"])
def test_other_ways_in_which_a_cpu_differs_from_the_host(cli, tmp_path, device):
    source = '#include <stdlib.h>\nint main(void) { return system("./fine") != 0; }\n'
    files = {"Makefile": "check: t fine\n\t./t\n", "t.c": source, "fine.c": FINE}
    ran = run_tests(cli, written(tmp_path, files), on=[device], status=0)
    assert ran.matrix == {"make check": "passed"}


def test_a_missing_cxx_compiler_is_named_with_its_package(cli, tmp_path):
    (lone := tmp_path / "s390x-linux-gnu-gcc").write_text(
        '#!/bin/sh\nexec s390x-linux-gnu-gcc "$@"\n'
    )
    lone.chmod(0o755)
    (project := tmp_path / "project").mkdir()
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(p CXX)\nenable_testing()\n"
    )
    done = cli("test", "--device=s390x", f"--toolchain={lone}", cwd=project)
    assert "apt-get install g++-s390x-linux-gnu" in done.stdout, done.stdout + done.stderr
    assert "Traceback" not in done.stdout
