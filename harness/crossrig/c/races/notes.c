/* Tells suites/projects/evidence.py what a program of a project's test did with threads. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "races.h"

/* The sanitizer may hold locks by now, so no call here is one that it intercepts for files. */
void crossrig_note(char letter) {
  const char *record = getenv("CROSSRIG_STARTED"), line[] = {letter, ' ', '\n'};
  if (!record) return;
  long file = syscall(SYS_openat, AT_FDCWD, record, O_WRONLY | O_APPEND | O_CREAT, 0600);
  if (file < 0) return;
  syscall(SYS_write, file, line, sizeof line);
  syscall(SYS_close, file);
}

/* With any of these, the sanitizer may never come to a report. */
__attribute__((constructor(101))) static void note_options_that_hide_races(void) {
  static const char *const names[] = {
      "report_bugs",     "report_atomic_races", "force_seq_cst", "io_sync",
      "flush_memory_ms", "memory_limit_mb",     "ignore_",       "include",
      "suppressions"};
  const char *options = getenv("TSAN_OPTIONS");
  for (size_t at = 0; options && at < sizeof names / sizeof *names; at++) {
    if (strstr(options, names[at])) crossrig_note(HID_RACES);
  }
}
