/* Sees whether a second thread runs any of the user's code. If none does, as where threads start
 * only above some size, a clean run under the sanitizer proves nothing. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "races.h"

void __real___tsan_func_entry(void *caller);

volatile unsigned char crossrig_other_thread_has_run;
static __thread enum { UNKNOWN, FIRST, OTHER } this_thread;

int crossrig_is_instrumented_thread(void) { return this_thread != UNKNOWN; }

/* The linker's --wrap sends the start of each instrumented function here. */
void __wrap___tsan_func_entry(void *caller) {
  if (this_thread == UNKNOWN) {
    this_thread = syscall(SYS_gettid) == syscall(SYS_getpid) ? FIRST : OTHER;
  }
  if (this_thread == OTHER && !crossrig_other_thread_has_run) {
    int error = errno;
    crossrig_other_thread_has_run = 1;
    crossrig_note(RAN_THREADS);
    errno = error;
  }
  __real___tsan_func_entry(caller);
}
