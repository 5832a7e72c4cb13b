/* Drops the one report that correct OpenMP code gets: `lastprivate` after a loop of no turns.
 *
 * Every thread then takes itself for the last, and copies out a value that OpenMP leaves
 * unspecified. GCC gives that copy the line of the pragma. Unless the pragma has `nowait`, no two
 * threads of one team can both do the copy after any other loop. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "races.h"

int __tsan_get_report_data(void *report, const char **description, int *count, int *stacks,
                           int *accesses, int *locations, int *mutexes, int *threads, int *ids,
                           void **sleep_trace, size_t trace_size);
int __tsan_get_report_mop(void *report, size_t index, int *thread, void **address, int *size,
                          int *is_write, int *is_atomic, void **trace, size_t trace_size);
void __sanitizer_symbolize_pc(void *pc, const char *format, char *text, size_t size);

/* The sanitizer's hook is a C++ function, __tsan::OnReport. It returns whether to drop the report.
 */
bool drops_report(void *report,
                  bool is_suppressed) __asm__("_ZN6__tsan8OnReportEPKNS_10ReportDescEb");

enum { LONGEST = 4096 };

static int count_accesses(void *report) {
  const char *description;
  int accesses, other;
  void *trace;
  __tsan_get_report_data(report, &description, &other, &other, &accesses, &other, &other, &other,
                         &other, &trace, 1);
  return accesses;
}

/* NULL if that access is a read. */
static void *writing_code(void *report, size_t index) {
  void *address, *pc = NULL;
  int is_write, other;
  __tsan_get_report_mop(report, index, &other, &address, &other, &is_write, &other, &pc, 1);
  return is_write ? pc : NULL;
}

/* With the lines that a backslash joins to it. The sanitizer holds locks by now, so no call here
 * may be one that it intercepts for files or memory. */
static void read_line(const char *path, long wanted, char *line) {
  long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY), number = 1, length = 0, count;
  char block[LONGEST], before = 0;
  while (number <= wanted && (count = syscall(SYS_read, file, block, sizeof block)) > 0) {
    for (long at = 0; at < count; at++) {
      if (number == wanted && length < LONGEST - 1) line[length++] = block[at];
      if (block[at] == '\n' && !(number == wanted && before == '\\')) number++;
      if (block[at] != '\r') before = block[at];
    }
  }
  line[length] = 0;
  syscall(SYS_close, file);
}

static bool copies_out(void *pc) {
  char place[LONGEST], line[LONGEST], *path;
  __sanitizer_symbolize_pc((char *)pc + 1, "%l %s", place, sizeof place); /* It takes 1 off. */
  long number = strtol(place, &path, 10);
  read_line(path + 1, number, line);
  bool has_clause = strstr(line, "lastprivate") || strstr(line, "linear");
  return line[strspn(line, " \t")] == '#' && has_clause && !strstr(line, "nowait");
}

bool drops_report(void *report, bool is_suppressed) {
  if (is_suppressed) {
    crossrig_note(HID_RACES);
    return true;
  }
  if (!crossrig_is_in_the_only_team() || count_accesses(report) != 2) return false;
  void *pc = writing_code(report, 0);
  return pc && pc == writing_code(report, 1) && copies_out(pc);
}
