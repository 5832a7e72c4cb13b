/* Writes where a project's program crashed to the file that $CROSSRIG_CRASH names.
 *
 * The file has the process's map of memory, and then a line of the signal and the addresses of the
 * calls under way, in hex. diagnosis/crash_reports.py reads it. The program then dies as it would
 * have. A signal that it handles itself is left alone. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A build may give the linker this file twice. */
#pragma weak crossrig_registers_of
#pragma weak crossrig_scan_stack
#pragma weak crossrig_unwind
#pragma weak __executable_start /* A shared library has none. */
#include "../runner/trace.c"

static char path[4096];

static void put(int fd, uintptr_t number) {
  char text[24];
  int size = snprintf(text, sizeof text, "%lx ", (unsigned long)number);
  if (write(fd, text, (size_t)size) < 0) return;
}

static void on_crash(int number, siginfo_t *info, void *context) {
  static crossrig_trace unwound;
  static char text[4096];
  static volatile sig_atomic_t first;
  (void)info;
  /* The unwinder itself may abort, as on 32-bit PowerPC. The first crash's report must stay. */
  if (first) raise(first);
  first = number;
  int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600), maps = open("/proc/self/maps", O_RDONLY);
  for (ssize_t size; (size = read(maps, text, sizeof text)) > 0;) {
    if (write(fd, text, (size_t)size) < 0) break;
  }
  crossrig_registers registers = crossrig_registers_of(context);
  put(fd, (uintptr_t)number);
  put(fd, registers.counter);
  alarm(2); /* The unwinder may wait for a lock that the crash has left held. */
  crossrig_unwind(&unwound);
  for (int i = 0; i < unwound.count; i++) put(fd, unwound.addresses[i]);
  raise(number);
}

__attribute__((constructor)) static void catch_crashes(void) {
  static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
  static char stack[1 << 17];
  const char *name = getenv("CROSSRIG_CRASH");
  if (!name) return;
  snprintf(path, sizeof path, "%s", name);
  stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack};
  struct sigaction old, action = {.sa_sigaction = on_crash};
  action.sa_flags = (int)(SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESETHAND);
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
    if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL) {
      sigaltstack(&alternate, NULL);
      sigaction(signals[i], &action, NULL);
    }
  }
}
