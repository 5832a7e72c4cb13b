/* Ends the runner at ThreadSanitizer's first report, so that the call under way is blamed.
 *
 * Left alone, the sanitizer prints the race and goes on, and the call would pass. This hook, unlike
 * halt_on_error, cannot be turned off by a device's TSAN_OPTIONS. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

void __tsan_on_report(const void *report);

void __tsan_on_report(const void *report) {
  (void)report;
  /* The sanitizer intercepts _exit, and would wait there for a lock that this thread holds. */
  syscall(SYS_exit_group, 66);
}
