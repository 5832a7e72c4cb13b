"""A traced build does what the plain one does, and a flag can be confined to one function."""

import os
import subprocess

import pytest

from crossrig.diagnosis.traces.trace import VARIABLE, Trace
from crossrig.toolchain.compiler import C_DIR
from crossrig.toolchain.rewriting.pragmas import with_flags_in
from crossrig.toolchain.rewriting.request import RewriteRequest, compiler_for
from crossrig.toolchain.rewriting.sites import SiteKind
from crossrig_devices.probe import own_target

AWKWARD = """\
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <pthread.h>
struct Pair { double a; long b; };
struct Guard { ~Guard() { std::puts("unwound"); } };
template <class T> static T twice(T x) { return x + x; }
static Pair pass(Pair p) { return {p.a + 1, twice(p.b)}; }
static long double sum(int n, ...) {
  va_list rest; va_start(rest, n); long double total = 0;
  while (n--) total += va_arg(rest, double);
  va_end(rest); return total;
}
static int thrower(int x) { Guard guard; switch (x) { case 1: throw 7; default: return x; } }
static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
static void *in_thread(void *) { return nullptr; }
int main(int argc, char **) {
  int numbers[] = {3, 1, 2}; std::qsort(numbers, 3, sizeof(int), order);
  typedef int four __attribute__((vector_size(16))); four v = {1, 2, 3, 4}; v = v + v;
  pthread_t thread; pthread_create(&thread, nullptr, in_thread, nullptr);
  pthread_join(thread, nullptr);
  try { thrower(argc); } catch (int caught) { std::printf("%d ", caught); }
  std::printf("%d %d %ld %Lg\\n", numbers[0], v[3], pass({1, 4}).b, sum(2, 1.5, 2.0));
}
"""


@pytest.mark.slow
def test_awkward_code_runs_the_same_when_it_is_traced(tmp_path):
    (tmp_path / 'a "b".cc').write_text(AWKWARD)
    flags = [RewriteRequest(traces=True).as_flag(), "-O2", "-pthread"]
    strict = "-Wall", "-Wextra", "-Werror"
    for argv in (
        ["gcc", *strict, "-c", C_DIR / "tracing/record.c", C_DIR / "tracing/crash_report.c"],
        [*compiler_for(["clang++"], flags), *flags, 'a "b".cc', "record.o"],
    ):
        subprocess.run(argv, cwd=tmp_path, check=True)
    env = {**os.environ, VARIABLE: "trace"}
    assert subprocess.check_output("./a.out", cwd=tmp_path, env=env) == b"unwound\n7 1 8 8 3.5\n"
    trace = Trace((tmp_path / "trace").read_bytes(), own_target(), "here")
    assert [trace.function(stream[0]) for stream in trace.streams] == ["main", "in_thread"]
    assert {site.file for site in trace.sites} == {str(tmp_path / 'a "b".cc')}
    returns = (event for event in range(len(trace)) if trace.kind(event) == SiteKind.RETURN)
    assert [trace.values[e] for e in returns if trace.function(e).startswith("twice")] == [8]


def test_a_pragma_encloses_just_the_named_definitions():
    text = (
        'int f(int); char *s = "} f() {";\nnamespace n { int f(int x) { if (x) { g(); } } }\n'
        "int g() { return f(1); }\nstruct S { int f() { return 1; } };\n"
    )
    marked = with_flags_in(text, ["f"], ["-O0"], gnu=False)
    inside = [part.partition("#pragma")[0].strip() for part in marked.split("optimize off")[1:]]
    assert inside == ["int f(int x) { if (x) { g(); } }", "struct S { int f() { return 1; } };"]
