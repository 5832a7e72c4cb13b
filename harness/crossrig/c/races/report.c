/* Ends the program at ThreadSanitizer's first report, so that the call under way is blamed.
 *
 * Left alone, the sanitizer prints the race and goes on, and the call would pass. This hook, unlike
 * halt_on_error, cannot be turned off by a test's TSAN_OPTIONS. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "races.h"

void __tsan_on_report(const void *report);
const char *__tsan_default_options(void);
const char *__tsan_default_suppressions(void);
extern void __kmpc_fork_call(void) __attribute__((weak));

/* A refused allocation, a thread that is left running and a fork are no races. A report that
 * lastprivate.c drops must not hide a later one. */
const char *__tsan_default_options(void) {
  return "allocator_may_return_null=1:report_thread_leaks=0:report_signal_unsafe=0:"
         "die_after_fork=0:suppress_equal_stacks=0:suppress_equal_addresses=0";
}

/* libgomp allocates and frees under locks that the sanitizer cannot see. */
const char *__tsan_default_suppressions(void) { return "called_from_lib:libgomp.so\n"; }

/* calls/crashes.py knows these lines. */
static void say(const char *line) { syscall(SYS_write, 2, line, strlen(line)); }

void __tsan_on_report(const void *report) {
  crossrig_note(RACED); /* A project's test may ignore this program's status. */
  (void)report;
  if (crossrig_in_volatile_access) say("The race is on a volatile object.\n");
  if (__kmpc_fork_call) say("The program has LLVM's OpenMP library.\n");
  /* The sanitizer intercepts _exit, and would wait there for a lock that this thread holds. */
  syscall(SYS_exit_group, 66);
}
