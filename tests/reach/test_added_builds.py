"""The builds that are tested with no flag, and the list of what never ran."""

import shutil
from pathlib import Path

import pytest

from crossrig.subjects.cpu_flags import joined
from crossrig_devices.targets import TARGETS
from tests.locating.test_other_subjects import EXTENSION, SETUP
from tests.subjects.support import check

pytestmark = pytest.mark.slow

BRANCHES = """\
#include <stdint.h>
int32_t same(int32_t x) {
#if defined(__AVX2__)
  return AVX2;
#elif defined(__ARM_FEATURE_SVE)
  return x + 0;
#elif defined(__loongarch__)
  return x - 0;
#elif defined(__e2k__) /* LCOV_EXCL_LINE */
  return x | 0;
#elif defined(_WIN32) && defined(__SSE2__)
  return x ^ 0;
#else
  return x;
#endif
}
int never_called(void) {
#ifdef __VSX__
  return 1;
#endif
  return 0;
}
"""
ALIASED = """\
#include <stdint.h>
static __attribute__((noinline)) uint32_t overwrite(uint32_t *whole, uint16_t *half, uint32_t x) {
  *whole = x;
  half[0] = half[1] = 7;
  return *whole;
}
uint32_t sevens(uint32_t x) {
  uint32_t cell;
  void *volatile place = &cell;
  return overwrite(place, place, x) + x;
}
"""
DEEP_RACE = """\
#include <pthread.h>
static int payload, ready, seen;
#ifdef FAULT
#define ORDER(strong) __ATOMIC_RELAXED
#else
#define ORDER(strong) strong
#endif
static __attribute__((noinline)) void descend(int depth, int is_reader) {
  if (depth) {
    descend(depth - 1, is_reader);
    __asm__ volatile("");
  } else if (is_reader) {
    while (!__atomic_load_n(&ready, ORDER(__ATOMIC_ACQUIRE))) sched_yield();
    seen = payload;
  } else {
    payload = is_reader + depth + 1;
    __atomic_store_n(&ready, 1, ORDER(__ATOMIC_RELEASE));
  }
}
static void *consume(void *_) { descend(30, 1); return _; }
int publish(int x) {
  pthread_t other;
  payload = ready = 0;
  pthread_create(&other, 0, consume, 0);
  descend(30, 0);
  pthread_join(other, 0);
  return (char)x + seen;
}
"""
ASSUMES_FMA = """\
#include <immintrin.h>
int same(int x) {
#if defined(__AVX2__) && !defined(__FMA__)
  x += (int)_mm_fmadd_ps(_mm_setzero_ps(), _mm_setzero_ps(), _mm_set1_ps(x))[0];
#endif
#ifdef __AVX2__
  x = 0;
#endif
  return x;
}
"""
READS_TOO_FAR = """\
#include <crossrig.h>
static crossrig_status load(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  for (int i = 0; i < 64 && in[0].shape[0] == 1; i++) count += ((const char *)in[0].data)[i];
  return crossrig_error(call, "no");
}
CROSSRIG_EXPORT("load_params_tvm", load)
"""
PASSED_OVER = """\
#ifdef __x86_64__
static int plainly(int x) { return x; }
#endif
int same(int x) {
#ifdef __AVX2__
  if (x == 0x5eed5eed)
    return 0;
  if (x == 0x0badf00d)
    return 1; /* LCOV_EXCL_LINE */
#endif
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2"))
    return x;
  return plainly(x);
#endif
  return x;
}
"""
NEEDS_THE_OPTIMISER = """\
inline unsigned step(unsigned sum) { return sum * 3 + 1; }
static unsigned fold(unsigned n, unsigned sum) { return n ? fold(n - 1, step(sum)) : sum; }
unsigned same(unsigned x) { return fold(x == 0xffffffff ? 1 << 22 : 9, x); }
"""
IN_TWO_BUILDS = """\
int same(int x) {
#if defined(__POPCNT__) && !defined(__AVX__)
  x |= 0;
#endif
#ifdef __POPCNT__
  x |= 1;
#endif
#ifdef __AVX2__
  x |= 0;
#endif
  return x;
}
"""
NO_X86 = "aarch64", "powerpc"
SAME = "--suite=functions", "--subject=f.c", "--function=same(x)"
PAIR = "x86_64@nehalem", "x86_64@haswell"
UNOPTIMISED_PAIR = ["x86_64@nehalem", "x86_64@nehalem+O0", "x86_64@haswell"]


def cells(report):
    return [cell["name"] for device in report["devices"] for cell in device["cells"]]


def test_a_wrong_branch_for_a_feature_fails_and_can_be_known_rerun_and_replayed(cli, tmp_path):
    (tmp_path / "f.c").write_text(BRANCHES)
    arguments = *SAME, "--cflags=-DAVX2=0"
    done, report = check(cli, tmp_path, *arguments, devices=PAIR)
    assert done.returncode == 1
    assert cells(report) == [*UNOPTIMISED_PAIR, "x86_64@haswell+cpu"]
    assert {failure["variant"] for failure in report["failures"]} == {"cpu"}
    assert cli("replay", report["findings"][0]["replay"], cwd=tmp_path).returncode == 1
    shutil.copy(tmp_path / "report.json", tmp_path / "first.json")
    _, again = check(cli, tmp_path, *arguments, "--rerun=first.json", devices=PAIR)
    assert again["failures"] == report["failures"]
    done, _ = check(cli, tmp_path, *arguments, "--known=k.toml", "--update-known", devices=PAIR)
    assert done.returncode == 0

    done, report = check(cli, tmp_path, *arguments, "--no-added-builds", devices=PAIR)
    assert (done.returncode, cells(report)) == (0, list(PAIR))
    assert "f.c:3: #if defined(__AVX2__) (it needs a build for its CPU" in done.stdout


def test_what_never_ran_is_listed_and_gates(cli, tmp_path):
    (tmp_path / "f.c").write_text(BRANCHES)
    done, report = check(cli, tmp_path, *SAME, "--cflags=-DAVX2=x", devices=PAIR)
    assert done.returncode == 0
    assert [(x["file"], x["line"], x["condition"], x["device"]) for x in report["unreached"]] == [
        (str(tmp_path / "f.c"), 5, "#elif defined(__ARM_FEATURE_SVE)", "aarch64@a64fx"),
        (str(tmp_path / "f.c"), 7, "#elif defined(__loongarch__)", None),
    ]
    assert "to reach 1 of those 2, add --device aarch64@a64fx" in done.stdout

    arguments = *SAME, "--cflags=-DAVX2=x", "--require-coverage"
    devices = "x86_64@haswell", "aarch64@a64fx"
    done, report = check(cli, tmp_path, *arguments, devices=devices)
    assert (done.returncode, [each["line"] for each in report["unreached"]]) == (3, [7])
    (tmp_path / "f.c").write_text(BRANCHES.replace("h__)", "h__) /* LCOV_EXCL_LINE */"))
    assert check(cli, tmp_path, *arguments, devices=devices)[0].returncode == 0


def test_a_branch_that_does_not_compile_makes_the_run_incomplete(cli, tmp_path):
    (tmp_path / "f.c").write_text(BRANCHES)
    done, report = check(cli, tmp_path, *SAME, devices=PAIR)
    assert (done.returncode, cells(report)) == (3, UNOPTIMISED_PAIR)
    (gap,) = (each["message"] for each in report["incomplete"])
    assert "haswell+cpu was not tested" in gap
    assert gap.count("undeclared") == 1
    first = report["unreached"][0]
    assert (first["line"], first["device"]) == (3, None)
    assert first["why"] == "it does not compile for x86_64@haswell+cpu"


def test_lines_that_a_guard_or_dispatch_passes_over_are_listed_unasked(cli, tmp_path):
    (tmp_path / "f.c").write_text(PASSED_OVER)
    devices = "x86_64@haswell", "powerpc"
    done, report = check(cli, tmp_path, *SAME, "--no-steer", devices=devices)
    left = [(each["line"], each["device"]) for each in report["unreached"]]
    assert (done.returncode, left) == (
        0,
        [(1, "x86_64@nehalem"), (7, None), (14, "x86_64@nehalem")],
    )


def test_what_needs_the_optimiser_to_link_or_to_fit_the_stack_is_no_alarm(cli, tmp_path):
    (tmp_path / "f.c").write_text(NEEDS_THE_OPTIMISER)
    done, report = check(cli, tmp_path, *SAME, devices=["x86_64", "i686"])
    assert done.returncode == 0, done.stdout
    assert "x86_64+O0" in cells(report)
    assert "this build of them overflows the stack" in done.stdout


def test_a_richer_build_stands_in_for_one_that_does_not_compile(cli, tmp_path):
    (tmp_path / "f.c").write_text(ASSUMES_FMA)
    done, report = check(cli, tmp_path, *SAME, devices=["x86_64", "x86_64@nehalem"])
    assert (done.returncode, report["incomplete"]) == (1, [])
    assert {each["variant"] for each in report["failures"]} == {"cpu-haswell"}


def test_one_fault_in_the_builds_for_two_cpus_is_one_finding(cli, tmp_path):
    (tmp_path / "f.c").write_text(IN_TWO_BUILDS)
    _, report = check(cli, tmp_path, *SAME, "--no-steer", devices=["powerpc", "x86_64@haswell"])
    assert {each["variant"] for each in report["failures"]} == {"cpu", "cpu-nehalem"}
    assert len(report["findings"]) == 1


def test_code_that_is_wrong_alike_on_every_optimised_build_fails(cli, tmp_path):
    (tmp_path / "f.c").write_text(ALIASED)
    arguments, devices = (*SAME[:2], "--function=sevens(x)"), ("x86_64", "powerpc")
    done, report = check(cli, tmp_path, *arguments, devices=devices)
    assert (done.returncode, cells(report)) == (1, ["x86_64", "x86_64+O0", "powerpc"])
    assert {failure["variant"] for failure in report["failures"]} == {"O0"}
    done, report = check(cli, tmp_path, *arguments, devices=["powerpc", "aarch64"])
    assert (done.returncode, cells(report)) == (1, ["powerpc", "aarch64", "aarch64+O0"])
    arguments = *arguments, "--cflags=-fno-strict-aliasing"
    assert check(cli, tmp_path, *arguments, devices=devices)[0].returncode == 0
    # An added build is no second device.
    assert check(cli, tmp_path, *arguments)[0].returncode == 3


def test_a_fault_that_the_optimiser_removes_fails_an_export_too(cli, tmp_path):
    (tmp_path / "f.c").write_text(READS_TOO_FAR)
    done, report = check(cli, tmp_path, "--subject=f.c", "--suite=params", "--case=*/cut/at-1")
    assert (done.returncode, {each["variant"] for each in report["failures"]}) == (1, {"O0"})


def test_a_failure_of_the_baseline_and_an_added_build_can_be_known(cli, tmp_path):
    (tmp_path / "f.c").write_text("int three(int x) { return x == 1 ? 4 : 3 * (x % 99); }")
    call = '--function={call="three(x)", expect="return % 3 == 0"}'
    done, _ = check(cli, tmp_path, *SAME[:2], call, "--known=known.toml", "--update-known")
    assert done.returncode == 0, done.stdout
    assert 'variant = ["O0", "baseline"]' in (tmp_path / "known.toml").read_text()


def test_a_race_is_found_with_both_stacks_though_this_machine_was_not_chosen(cli, tmp_path):
    (tmp_path / "f.c").write_text(DEEP_RACE)
    arguments = *SAME[:2], "--function=publish(x)", "--html=r.html"
    done, report = check(cli, tmp_path, *arguments, "--cflags=-DFAULT", devices=NO_X86)
    assert (done.returncode, {each["device"] for each in report["failures"]}) == (1, {"x86_64"})
    assert cells(report)[-1] == "x86_64+threads"
    stacks = [line for line in done.stdout.splitlines() if "of size 4 by" in line]
    assert len(stacks) == 2
    assert all("called from descend (f.c:" in line for line in stacks)
    # Its answers differ here, since char is signed. But nobody asked about this machine.
    done, report = check(cli, tmp_path, *arguments, devices=NO_X86)
    assert (done.returncode, cells(report)[-1]) == (0, "x86_64+threads")


def test_a_race_fails_a_projects_test(cli, tmp_path):
    (tmp_path / "t.c").write_text(f"{DEEP_RACE}int main(void) {{ return publish(1) != 2; }}\n")
    arguments = "test", "-n1", "--program=t.c", "--device=aarch64"
    done = cli(*arguments, "--cflags=-DFAULT", cwd=tmp_path)
    assert done.returncode == 1
    assert "fails on  x86_64+threads" in done.stdout
    done = cli(*arguments, cwd=tmp_path)
    assert (done.returncode, "x86_64+threads" in done.stdout) == (0, True)


def test_a_plainer_march_of_the_users_does_not_hide_a_features_branch(cli, tmp_path):
    (tmp_path / "f.c").write_text(BRANCHES.replace("__AVX2__", "__ARM_FEATURE_DOTPROD"))
    arguments = *SAME, "--no-steer", "--explain=0", "--cflags=-DAVX2=0 -march=armv8-a"
    _, report = check(
        cli, tmp_path, *arguments, devices=["aarch64@cortex-a53", "aarch64@cortex-a76"]
    )
    assert {(x["device"], x["variant"]) for x in report["failures"]} == {
        ("aarch64@cortex-a76", "cpu")
    }


@pytest.mark.parametrize(
    ("model", "flag", "is_kept"),
    [
        ("aarch64@cortex-a76", "-march=armv8-a+crc", False),
        ("aarch64@cortex-a76", "-mcpu=cortex-a53", False),
        ("aarch64@cortex-a76", "-march=armv8.2-a+sve", True),
        ("aarch64@cortex-a76", "-march=armv8-a+crypto", True),
        ("aarch64@cortex-a76", "-march=armv8-a+nosimd", True),
        ("x86_64@haswell", "-march=x86-64", False),
        ("x86_64@haswell", "-march=native", True),
        ("x86_64@nehalem", "-march=haswell", True),
        ("armv7@cortex-a9", "-mfpu=vfpv3-d16", False),
        ("powerpc64le@power9", "-mcpu=power8", False),
        ("riscv64@rvv128", "-march=rv64gc", False),
        ("aarch64@cortex-a76", "-mcpu=power4", True),
    ],
)
def test_a_models_build_loses_nothing_that_the_users_flags_give(model, flag, is_kept):
    target, _, name = model.partition("@")
    own = TARGETS[target].get_cpu(name).flags
    assert joined(own, ["-O3", flag]) == (*own, "-O3", *[flag] * is_kept)


@pytest.mark.exhaustive
def test_code_that_needs_constants_folded_gets_the_next_least_optimised_build(cli, tmp_path):
    folded = 'static inline void pause(int n) { __asm__("" :: "i"(n)); }\n'
    (tmp_path / "f.c").write_text(
        folded + ALIASED.replace("  return over", "  pause(1);\n  return over")
    )
    arguments = *SAME[:2], "--function=sevens(x)", "--no-steer", "--explain=0"
    _, report = check(cli, tmp_path, *arguments, devices=["x86_64", "i686"])
    assert {failure["variant"] for failure in report["failures"]} == {"O1"}


def test_the_version_that_the_compilers_dispatch_passes_over_is_listed(cli, tmp_path):
    (tmp_path / "f.c").write_text(
        '__attribute__((target_clones("avx2", "default"))) int same(int x) { return x; }\n'
    )
    call = '--function={call="same(x)", expect="return == x"}'
    arguments = *SAME[:2], call, "--no-steer", "--require-coverage"
    done, report = check(cli, tmp_path, *arguments, devices=["x86_64@haswell"])
    left = [(each["condition"], each["device"]) for each in report["unreached"]]
    assert (done.returncode, left) == (3, [('the "default" version of same', "x86_64@nehalem")])
    assert check(cli, tmp_path, *arguments, devices=PAIR)[0].returncode == 0


def test_what_a_command_compiles_gets_added_builds_and_a_list(cli, tmp_path):
    main = "int main(void) { return same(1) != 1; }\n"
    (tmp_path / "t.c").write_text(f'#include "made.h"\n{BRANCHES}{main}')

    def run(value):
        line = f"echo '#define AVX2 {value}' > made.h && cc -O2 t.c && ./a.out"
        arguments = "test", "-n1", "--device=x86_64@haswell", "--explain=0", "--command", line
        return cli(*arguments, cwd=tmp_path)

    done = run("0")
    assert (done.returncode, "fails on  x86_64@haswell+cpu" in done.stdout) == (1, True), (
        done.stdout
    )
    done = run("x")
    assert (done.returncode, "t.c:6: #elif defined(__ARM_FEATURE_SVE)" in done.stdout) == (0, True)
    done = run("undeclared")
    assert (done.returncode, "command does not compile" in done.stdout) == (3, True), done.stdout


def test_outputs_that_every_optimised_build_has_wrong_alike_fail(cli, tmp_path):
    main = 'int main(void) { return printf("%u\\n", sevens(1)) < 0; }\n'
    (tmp_path / "t.c").write_text(f"#include <stdio.h>\n{ALIASED}{main}")
    arguments = "test", "-n1", "--explain=0", "--command=cc -O2 t.c && ./a.out", "--compare=-"
    done = cli(*arguments, "--device=x86_64,i686", cwd=tmp_path)
    assert (done.returncode, "fails on  x86_64+O0" in done.stdout) == (1, True), done.stdout
    # An added build is no second device.
    assert cli(*arguments, "--device=x86_64", cwd=tmp_path).returncode == 3


@pytest.mark.exhaustive
def test_a_generated_source_with_line_directives_gets_its_builds(cli, tmp_path):
    (tmp_path / "made.h").write_text('#line 7 "made.in"\n#ifdef __VSX__\nint vsx;\n#endif\n')
    (tmp_path / "f.c").write_text(f'#include "made.h"\n#line 90 "f.y"\n{BRANCHES}')
    _, report = check(cli, tmp_path, *SAME, "--no-steer", "--cflags=-DAVX2=0", devices=PAIR)
    assert {failure["variant"] for failure in report["failures"]} == {"cpu"}
    left = [(Path(each["file"]).name, each["line"]) for each in report["unreached"]]
    assert left == [("f.c", 7), ("f.c", 9), ("made.h", 2)]


@pytest.mark.exhaustive
def test_lines_that_cannot_be_counted_are_not_taken_to_have_run(cli, tmp_path):
    (tmp_path / "f.c").write_text(
        '#line 90 "f.y"\nint same(int x) {\n#ifdef __x86_64__\n  if (x != x)\n    return 0;\n'
        "#endif\n  return x;\n}\n"
    )
    done, _ = check(cli, tmp_path, *SAME, "--no-steer", "--require-coverage", devices=PAIR)
    assert (done.returncode, "f.c:3 ran is unknown" in done.stdout) == (3, True), done.stdout


def test_a_fall_back_outside_any_branch_is_listed(cli, tmp_path):
    (tmp_path / "f.c").write_text(
        '__attribute__((target("avx2"))) static int wide(int x) { return x; }\n'
        "static int plain(int x) { return -x; }\n"
        "static int complain(int x, int why) { return why; }\n"
        'int same(int x) { return (__builtin_cpu_supports("avx2") ? wide : plain)(x)\n'
        "  + (x != x ? complain(x, 1) : 0); }\n"
    )
    call = '--function={call="same(x)", expect="return == x"}'
    done, report = check(cli, tmp_path, *SAME[:2], call, "--no-steer", devices=["x86_64@haswell"])
    left = [(each["line"], each["device"]) for each in report["unreached"]]
    assert (done.returncode, left) == (0, [(2, "x86_64@nehalem")])


@pytest.mark.exhaustive
def test_a_python_subjects_extension_gets_added_builds_and_a_list(cli, tmp_path):
    (tmp_path / "setup.py").write_text(SETUP)
    same = BRANCHES.replace("return AVX2", "return x + 1")
    (tmp_path / "reader.c").write_text(
        EXTENSION.replace("static PyObject *count", f"{same}static PyObject *count").replace(
            "Long(number)", "Long(same(number))"
        )
    )
    (tmp_path / "glue.py").write_text(
        "import reader\ndef negative(x):\n"
        "    if x.dtype != 'int32':\n        raise NotImplementedError\n"
        "    return -x + x.dtype.type(reader.count(bytes(4)))\n"
    )
    arguments = "--subject=glue.py", "--suite=broadcast", "--case=*/length/*", "--explain=0"
    _, report = check(cli, tmp_path, *arguments, devices=["x86_64@haswell"])
    assert {failure["variant"] for failure in report["failures"]} == {"cpu"}
    assert report["unreached"][0]["device"] == "aarch64@a64fx"


def test_a_test_in_c_for_the_word_size_or_the_byte_order_is_listed(cli, tmp_path):
    (tmp_path / "f.c").write_text(
        '_Static_assert(sizeof(void *) >= 4, "");\nint same(int x) {\n'
        "  if (sizeof(void *) == 4) return 0;\n"
        "  return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 0 : x;\n}\n"
    )
    call = '--function={call="same(x)", expect="return == x"}'
    _, report = check(cli, tmp_path, *SAME[:2], call, "--no-steer")
    assert [(each["line"], each["condition"], each["device"]) for each in report["unreached"]] == [
        (3, "the 32-bit side of a test for the word size", "powerpc"),
        (4, "the big-endian side of a test for the byte order", "powerpc"),
    ]


def test_a_build_for_this_machine_is_refused_for_a_plainer_cpu(cli, tmp_path):
    (tmp_path / "f.c").write_text(BRANCHES)
    done, _ = check(cli, tmp_path, *SAME, "--cflags=-march=native", devices=["x86_64@nehalem"])
    assert (done.returncode, "-march=native builds for this machine" in done.stderr) == (2, True)


def test_a_test_that_dies_of_an_instruction_gets_advice(cli, tmp_path):
    (tmp_path / "t.c").write_text("int main(int n, char **_) { return n * 2.5f < 0; }")
    arguments = "--program=t.c", "--cflags=-march=haswell", "--device=x86_64@nehalem"
    done = cli("test", "-n1", *arguments, cwd=tmp_path)
    assert (done.returncode, "-march=native and its like" in done.stdout) == (1, True), done.stdout


def test_the_unoptimised_build_runs_again_in_an_equal_run(cli, tmp_path):
    (tmp_path / "f.c").write_text(
        "#include <stdlib.h>\nint same(int x) {\n#ifndef __OPTIMIZE__\n"
        '  if (getenv("BREAK")) return 0;\n#endif\n  return x;\n}\n'
    )
    call = '--function={call="same(x)", expect="return == x"}'

    def failing(**env):
        _, report = check(cli, tmp_path, *SAME[:2], call, "--no-steer", env=env)
        return {failure["variant"] for failure in report["failures"]}

    assert [failing(), failing(BREAK="1")] == [set(), {"O0"}]


def test_a_new_sample_is_counted(cli, tmp_path):
    (tmp_path / "f.c").write_text(
        "int same(const char *p, int n) {\n#ifdef __x86_64__\n"
        '  if (n == 9 && !__builtin_memcmp(p, "crossrig!", 9))\n'
        "    return n - 1 + (p[8] == '!');\n#endif\n  return n;\n}\n"
    )
    (tmp_path / "corpus").mkdir()
    call = '--function={call="same(p[n], n)", expect="return == n", samples={p="corpus"}}'
    left = []
    for text in ("some", "crossrig!"):
        (tmp_path / "corpus/one").write_text(text)
        _, report = check(cli, tmp_path, *SAME[:2], call, "--no-steer")
        left.append([each["line"] for each in report["unreached"]])
    assert left == [[4], []]


def test_code_that_needs_a_feature_in_every_build_is_told_how_to_get_it(cli, tmp_path):
    (tmp_path / "f.c").write_text(
        "#include <immintrin.h>\n"
        "int same(int x) {\n  if (x == 0x51c3a7e9) return MAGIC;\n"
        "  return _mm256_extract_epi32(_mm256_set1_epi32(x), 3);\n}\n"
    )
    call = '--function={call="same(x)", expect="return == x"}'
    arguments = "check", "-n1", *SAME[:2], call, "--device=x86_64@haswell"
    done = cli(*arguments, "--cflags=-DMAGIC=x", cwd=tmp_path)
    assert (done.returncode, "add --build-for-cpu" in done.stderr) == (2, True), done.stderr
    for magic, status in ("x", 0), ("0", 1):
        done = cli(*arguments, f"--cflags=-DMAGIC={magic}", "--build-for-cpu", cwd=tmp_path)
        assert done.returncode == status, done.stdout
