/* Ends the runner at ThreadSanitizer's first report, so that the call under way is blamed.
 *
 * Left alone, the sanitizer prints the race and goes on, and the call would pass. This hook, unlike
 * halt_on_error, cannot be turned off by a device's TSAN_OPTIONS. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

void __tsan_on_report(const void *report);
const char *__tsan_default_options(void);

/* A refused allocation, a thread that is left running and a fork are no races. */
const char *__tsan_default_options(void) {
  return "allocator_may_return_null=1:report_thread_leaks=0:report_signal_unsafe=0:"
         "die_after_fork=0";
}

void __tsan_on_report(const void *report) {
  (void)report;
  /* The sanitizer intercepts _exit, and would wait there for a lock that this thread holds. */
  syscall(SYS_exit_group, 66);
}
