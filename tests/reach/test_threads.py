"""A subject that starts threads is searched for races, or else the run is incomplete."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import crossrig
from crossrig.reach import threads
from crossrig.toolchain import races
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import get_target
from tests.subjects.support import archive, check, compile_with_gcc
from tests.support import sampled

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
VISITS = """\
#include <pthread.h>
static int visits;
static volatile int shared;
static void *visit(void *_) { VISIT; return _; }
_Bool twice(_Bool x) {
  pthread_t other;
  pthread_create(&other, 0, visit, 0);
  visit(0);
  pthread_join(other, 0);
  return x;
}
"""
ASSEMBLY_LOCK = """\
static int lock; int held = 1;
while (held) __asm__ volatile("xchgl %0, %1" : "+r"(held), "+m"(lock) :: "memory");
visits++;
__asm__ volatile("xchgl %0, %1" : "+r"(held), "+m"(lock) :: "memory")"""
IN_A_HEADER = """\
#pragma GCC system_header
#include <future>
template <class F> void in_two_threads(F f) {
  auto other = std::async(std::launch::async, f);
  f();
  other.get();
}
"""
COPIES_OUT = """\
int last(const int *x, int n) {
  int value = 0, shared = 0;
#pragma omp parallel for firstprivate(value) lastprivate(value)
  for (int i = 0; i < n; i++) {
    value = x[i];
#ifdef FAULT
    shared = i;
#endif
  }
  return value + (shared < 0);
}
"""
WAITS = """\
#include <pthread.h>
#include <semaphore.h>
#include <mutex>
#include <shared_mutex>
#include <thread>
static const std::chrono::minutes patience(1);
bool twice(bool x) {
  std::timed_mutex plain;
  std::shared_timed_mutex shared;
  static int counts[4];
  static sem_t posted;
  auto count = [&] {
    if (plain.try_lock_for(patience)) counts[0]++, plain.unlock();
    if (shared.try_lock_for(patience)) counts[1]++, shared.unlock();
    if (shared.try_lock_shared_for(patience)) x &= counts[1] > 0, shared.unlock_shared();
  };
  std::thread other([&] { std::lock_guard one(plain); std::lock_guard two(shared); counts[1]++; });
  count();
  other.join();
  pthread_t poster;
  timespec until;
  clock_gettime(CLOCK_MONOTONIC, &until);
  until.tv_sec += 60;
  sem_init(&posted, 0, 0);
  auto post = [](void *_) { return counts[2]++, sem_post(&posted), counts[3]++, _; };
  pthread_create(&poster, 0, post, 0);
  x &= !sem_clockwait(&posted, CLOCK_MONOTONIC, &until) && counts[2];
  return !pthread_clockjoin_np(poster, 0, CLOCK_MONOTONIC, &until) && counts[3] && x;
}
"""
WITH_GCC = [("threads.c", "--cflags=-Werror"), ("openmp.c", "--cflags=-fopenmp")]
ACCEPTS = "--allow-unchecked-races"


def run(cli, folder, source, *flags, names=("twice",), devices=("x86_64",), **options):
    calls = [f'--function={{call="{name}(x)", expect="return == x"}}' for name in names]
    arguments = "--suite=functions", "--no-steer", "--explain=0", *calls, *flags
    return check(cli, folder, f"--subject={source}", *arguments, devices=devices, **options)


def passes_under_the_sanitizer(report):
    cells = (cell for device in report["devices"] for cell in device["cells"])
    return any(cell["name"] == "x86_64+threads" for cell in cells) and report["verdict"] == "pass"


@pytest.mark.parametrize(
    ("file", "flag"), sampled([*WITH_GCC, ("threads.c", "--toolchain=clang")], 0, WITH_GCC)
)
def test_fences_c11_threads_and_openmp_are_followed(cli, tmp_path, file, flag):
    names = re.findall(r"^bool (\w+)", (HERE / file).read_text(), re.MULTILINE)
    options = {"names": names, "env": {"OMP_NUM_THREADS": "1"}}
    done, report = run(cli, tmp_path, HERE / file, flag, **options)
    assert passes_under_the_sanitizer(report), done.stdout
    done, report = run(cli, tmp_path, HERE / file, flag, "--cflags=-DFAULT", **options)
    raced = [each for each in report["failures"] if "data race" in each["message"]]
    assert {each["case"].partition("/")[0] for each in raced} == set(names), done.stdout
    assert all(f"({file}:" in each["message"].partition("\n")[0] for each in raced)


@pytest.mark.parametrize(
    ("visit", "status", "said"),
    [
        ("__sync_synchronize(); visits++; __sync_synchronize()", 1, "data race"),
        ("shared++", 1, "data race"),
        ("__sync_synchronize(); shared++", 3, "cannot follow every use of fences with volatile"),
        (ASSEMBLY_LOCK, 3, "reports one at f.c:6, but cannot follow the assembly at f.c:5"),
        ('__asm__ volatile("lock; addl %1, %0" : "+m"(visits) : "r"(shared))', 0, "x86_64+threads"),
    ],
    ids=["useless fences", "volatile", "volatile and a fence", "lock", "atomic assembly"],
)
def test_a_report_fails_the_run_unless_it_may_be_false(cli, tmp_path, visit, status, said):
    (tmp_path / "f.c").write_text(VISITS.replace("VISIT", visit))
    done, _ = run(cli, tmp_path, "f.c")
    assert (done.returncode, said in done.stdout) == (status, True), done.stdout
    if visit == ASSEMBLY_LOCK:
        assert ACCEPTS in done.stdout
        done, report = run(cli, tmp_path, "f.c", ACCEPTS)
        assert (done.returncode, len(report["skipped"])) == (0, 1)


@pytest.mark.exhaustive
def test_threads_that_only_a_systems_header_starts_are_searched(cli, tmp_path):
    (tmp_path / "pool.h").write_text(IN_A_HEADER)
    (tmp_path / "f.cc").write_text(
        "#include <pool.h>\nint visits;\n"
        "bool twice(bool x) { in_two_threads([] { visits++; }); return x; }\n"
    )
    done, report = run(cli, tmp_path, "f.cc", "--cflags=-isystem .")
    assert {each["variant"] for each in report["failures"]} == {"threads"}, done.stdout


def test_threads_in_a_prebuilt_file_are_a_gap(cli, tmp_path):
    (tmp_path / "f.c").write_text(VISITS.replace("VISIT", "visits++"))
    (tmp_path / "f.h").write_text("_Bool twice(_Bool x);\n")
    compile_with_gcc("x86_64", tmp_path / "f.c", tmp_path / "f.o", "-c")
    done, _ = run(cli, tmp_path, "f.o", "--subject=f.h")
    assert (done.returncode, "cannot see into the prebuilt f.o" in done.stdout) == (3, True)


@pytest.mark.exhaustive
def test_threads_that_only_another_cpu_starts_are_a_gap(cli, tmp_path):
    racing = VISITS.replace("VISIT", "visits++")
    other = "_Bool twice(_Bool x) { return x; }"
    (tmp_path / "f.c").write_text(f"#ifdef __aarch64__\n{racing}#else\n{other}\n#endif\n")
    done, _ = run(cli, tmp_path, "f.c", devices=["aarch64"])
    assert (done.returncode, "starts none on this machine" in done.stdout) == (3, True)
    assert run(cli, tmp_path, "f.c")[0].returncode == 0


def test_an_order_that_another_cpu_lacks_is_a_gap(cli, tmp_path):
    order = "#ifdef __aarch64__\n#define ORDER __ATOMIC_RELAXED\n#else\n#define ORDER 5\n#endif\n"
    source = VISITS.replace("VISIT", "__atomic_fetch_add(&visits, 1, ORDER)")
    (tmp_path / "f.c").write_text(order + source)
    done, _ = run(cli, tmp_path, "f.c", devices=["x86_64", "aarch64"])
    assert (done.returncode, "aarch64 does not order them as f.c:9" in done.stdout) == (3, True)
    assert run(cli, tmp_path, "f.c", devices=["x86_64", "powerpc"])[0].returncode == 0


def test_a_function_whose_cases_never_start_its_threads_is_a_gap(cli, tmp_path):
    others = "int asked;\n_Bool seldom(_Bool x) { return asked ? twice(x) : x; }\n"
    others += "_Bool never(_Bool x) { return x; }\n"
    (tmp_path / "f.c").write_text(VISITS.replace("VISIT", "(void)shared") + others)
    done, _ = run(cli, tmp_path, "f.c", names=["twice", "seldom", "never"])
    assert (done.returncode, "no case of seldom ran a second thread" in done.stdout) == (3, True)


@pytest.mark.parametrize("is_held", [True, False])
def test_a_function_in_a_users_test_is_searched_too(lab, tmp_path, is_held):
    (tmp_path / "f.c").write_text(VISITS.replace("VISIT", "visits++"))
    twice = crossrig.Function("twice(x)", tmp_path / "f.c", expect="return == x", steer=False)
    with contextlib.ExitStack() as stack, pytest.raises(AssertionError, match="data race"):
        twice.check(stack.enter_context(lab.lease("powerpc")) if is_held else "powerpc", lab=lab)


def test_a_race_in_a_branch_for_this_machines_features_fails(cli, tmp_path):
    visit = "\n#ifdef __SSE4_2__\nvisits++;\n#else\n(void)shared;\n#endif\n"
    (tmp_path / "f.c").write_text(VISITS.replace("VISIT", visit))
    _, report = run(cli, tmp_path, "f.c")
    assert {each["variant"] for each in report["failures"]} == {"cpu-nehalem-threads"}


@pytest.mark.exhaustive
def test_threads_in_a_library_that_a_flag_links_are_a_gap(cli, tmp_path):
    (tmp_path / "r.txt").write_text(VISITS.replace("VISIT", "visits++"))
    subprocess.run(["gcc", "-xc", "-c", "r.txt"], cwd=tmp_path, check=True)
    archive("x86_64", tmp_path / "libr.a", tmp_path / "r.o")
    (tmp_path / "f.c").write_text("_Bool twice(_Bool);\n_Bool use(_Bool x) { return twice(x); }\n")
    done, _ = run(cli, tmp_path, "f.c", "--cflags=-L. -lr", names=["use"])
    assert (done.returncode, "cannot see into the prebuilt libr.a" in done.stdout) == (3, True)
    (tmp_path / "t.c").write_text("_Bool twice(_Bool);\nint main(void) { return twice(0); }\n")
    (tmp_path / "CMakeLists.txt").write_text(
        "project(t C)\nenable_testing()\nadd_executable(t t.c)\nadd_test(t t)\n"
        "target_link_libraries(t ${CMAKE_SOURCE_DIR}/libr.a)\n"
    )
    done = cli("test", "-n1", "--device=x86_64", cwd=tmp_path)
    assert (done.returncode, "cannot see into the prebuilt libr.a" in done.stdout) == (3, True)


@pytest.mark.exhaustive
def test_a_race_fails_a_test_that_ignores_the_programs_status(cli, tmp_path):
    main = "int main(void) { return twice(0); }"
    (tmp_path / "t.c").write_text(VISITS.replace("VISIT", "visits++") + main)
    command = "--command=cc t.c && { ./a.out 2> log; true; }"
    done = cli("test", "-n1", "--device=x86_64", "--explain=0", command, cwd=tmp_path)
    assert (done.returncode, "fails on  x86_64+threads" in done.stdout) == (1, True), done.stdout


def test_waits_that_name_their_clock_are_followed(cli, tmp_path):
    (tmp_path / "f.cc").write_text(WAITS)
    done, report = run(cli, tmp_path, "f.cc")
    assert passes_under_the_sanitizer(report), done.stdout


def test_lastprivate_after_a_loop_of_no_turns_is_no_race_and_hides_none(cli, tmp_path):
    (tmp_path / "f.c").write_text(COPIES_OUT)
    call = '--function={call="last(x[n], n)", expect="return == sum(x[-1:])", sizes={n=[0, 9]}}'
    done, report = run(cli, tmp_path, "f.c", "--cflags=-fopenmp", call, names=())
    assert passes_under_the_sanitizer(report), done.stdout
    done, _ = run(cli, tmp_path, "f.c", "--cflags=-fopenmp -DFAULT", call, names=())
    assert (done.returncode, "(f.c:7): data race" in done.stdout) == (1, True), done.stdout


@pytest.mark.parametrize("toolchain", sampled(["gcc", "clang"], 0, ["gcc"]))
def test_two_accesses_at_one_instant_are_a_race(tmp_path, toolchain):
    tools, program = find_toolchain(get_target("x86_64"), toolchain), tmp_path / "at_once"
    flags = "-g", "-fsanitize=thread", *races.compile_flags(tools), *races.link_flags(tools)
    subprocess.run([*tools.cc, HERE / "at_once.c", *flags, "-o", program], check=True)
    for kind, name in enumerate(["plain", "marked", "unaligned", "assigned", "moved", "cleared"]):
        done = subprocess.run([program, str(kind)], capture_output=True, text=True, check=False)
        assert done.returncode == 66, name
        assert re.search(rf"SUMMARY: .* data race \S*at_once.c:[\d:]+ in {name}", done.stderr)


def test_inherited_options_hide_no_race(cli, tmp_path):
    (tmp_path / "f.c").write_text(VISITS.replace("VISIT", "visits++"))
    done, _ = run(cli, tmp_path, "f.c", env={"TSAN_OPTIONS": "report_bugs=0"})
    assert (done.returncode, "data race" in done.stdout) == (1, True), done.stdout


@pytest.mark.parametrize(
    ("line", "status", "said"),
    sampled(
        [
            ("./a.out", 3, "no test ran a second thread"),
            ("TSAN_OPTIONS=report_bugs=0 ./a.out both", 3, "TSAN_OPTIONS or suppressions of"),
            ("TSAN_OPTIONS=suppressions=known ./a.out both", 3, "TSAN_OPTIONS or suppressions of"),
            ("TSAN_OPTIONS=exitcode=0 ./a.out both", 1, "fails on  x86_64+threads"),
            ("cc plain.c && ./a.out", 0, "x86_64+threads"),
        ],
        2,
    ),
)
def test_a_test_that_cannot_show_its_programs_races_is_a_gap(cli, tmp_path, line, status, said):
    main = "int main(int count, char **_) { return count > 1 && twice(0); }"
    (tmp_path / "t.c").write_text(VISITS.replace("VISIT", "visits++") + main)
    (tmp_path / "plain.c").write_text("int main(void) { return 0; }")
    (tmp_path / "known").write_text("race:visit\n")
    done = cli("test", "-n1", "--device=x86_64", f"--command=cc t.c && {line}", cwd=tmp_path)
    assert (done.returncode, said in done.stdout) == (status, True), done.stdout


@pytest.mark.exhaustive
def test_a_test_that_fails_only_under_the_sanitizer_is_one_gap(cli, tmp_path):
    locked = VISITS.replace("VISIT", "(void)shared")
    (tmp_path / "a.c").write_text(locked + "int main(void) { return twice(0); }")
    (tmp_path / "b.c").write_text(
        "int main(void) {\n#ifdef __SANITIZE_THREAD__\nreturn 1;\n#endif\n}"
    )
    arguments = "test", "-n1", "--device=x86_64", "--program=a.c", "--program=b.c"
    done = cli(*arguments, cwd=tmp_path)
    assert (done.returncode, "b.c fails otherwise under" in done.stdout) == (3, True), done.stdout
    assert cli(*arguments, ACCEPTS, cwd=tmp_path).returncode == 0


def test_a_compiler_with_no_sanitizer_runtime_is_a_gap(cli, tmp_path):
    (tmp_path / "f.c").write_text(VISITS.replace("VISIT", ""))
    wrapper = tmp_path / "bare-gcc"
    wrapper.write_text(
        '#!/bin/sh\ncase "$*" in *libtsan*) echo "error: cannot find -ltsan"; exit 1;; esac\n'
        'exec gcc "$@"\n'
    )
    wrapper.chmod(0o755)
    done, _ = run(cli, tmp_path, "f.c", f"--toolchain={os.fspath(wrapper)}")
    assert (done.returncode, "x86_64+threads was not tested" in done.stdout) == (3, True)


def test_a_projects_fences_and_openmp_are_followed(cli, tmp_path):
    shutil.copy(HERE / "threads.c", tmp_path)
    shutil.copy(HERE / "openmp.c", tmp_path)
    (tmp_path / "t.c").write_text(
        "_Bool fence_too_early(_Bool), waits(_Bool);\n"
        "int main(int count, char **_) { return !(count > 1 ? waits(1) : fence_too_early(1)); }\n"
    )
    (tmp_path / "Makefile").write_text(
        "check: t\n\t./t; a=$$?; ./t loops && test $$a = 0\n"
        "t: t.c libboth.so\n\t$(CC) -O2 -o t t.c -L. -lboth -Wl,-rpath,.\n"
        "libboth.so:\n\t$(CC) -O2 -fPIC -shared -fopenmp -Wl,--as-needed -o $@ threads.c openmp.c\n"
    )
    arguments = "test", "-n1", "--device=x86_64", "--explain=0"
    done = cli(*arguments, cwd=tmp_path)
    assert (done.returncode, "x86_64+threads" in done.stdout) == (0, True), done.stdout
    done = cli(*arguments, "--cflags=-DFAULT", cwd=tmp_path)
    assert (done.returncode, "fails on  x86_64+threads" in done.stdout) == (1, True), done.stdout


@pytest.mark.parametrize(
    ("code", "kinds"),
    [
        ("std::jthread worker(f);", ["start"]),
        ("using namespace std;\nvector<thread> pool;", ["start"]),
        ("using namespace std;\nauto sum = async(launch::async, f);", ["start"]),
        ("int cores = std::thread::hardware_concurrency(); struct thread t(1);", []),
        ("#pragma omp simd", []),
        ("std::atomic<std::shared_ptr<int>> latest;", ["atomic smart pointer"]),
        ("#pragma omp parallel master taskloop", ["start", "OpenMP construct"]),
        ("std::sort(std::execution::par, a, b);", ["start", "library call"]),
        ('asm volatile("1:\\n\\tldaxr %w0, [%1]" : "=r"(x));', ["assembly"]),
        ('__asm__ __volatile__("nop; lwsync" ::: "memory");', ["assembly"]),
        ('asm("xchgq %%rbx, %q1; cpuid; xchgq %%rbx, %q1" : "=a"(a));', []),
        ('asm volatile("" ::: "memory"); lock(); asm("nop" : "+m"(lock));', []),
    ],
)
def test_what_the_text_shows_of_threads(code, kinds):
    assert [each.kind for each in threads.mentions(code, lambda _: ("f.c", 1))] == kinds


@pytest.mark.exhaustive
def test_threads_in_a_test_program_that_is_built_already_are_a_gap(cli, tmp_path):
    source = tmp_path / "t.txt"
    source.write_text(VISITS.replace("VISIT", "visits++") + "int main(void) { return twice(0); }")
    subprocess.run(["gcc", "-xc", source, "-o", tmp_path / "t"], check=True)
    done = cli("test", "-n1", "--device=x86_64", "--program=t", cwd=tmp_path)
    assert (done.returncode, "cannot see into the prebuilt t" in done.stdout) == (3, True)
