/* Writes the coverage counts of a project's program when a signal is about to end it.
 *
 * It is linked into every program and library. The first to start takes each signal that has no
 * handler, and a handler that the program sets later replaces it. */
#define _GNU_SOURCE
#include <signal.h>
#include <unistd.h>

void __gcov_dump(void);

enum { DUMP_SECONDS = 20 };

#if defined(__x86_64__) || defined(__i386__)
__attribute__((force_align_arg_pointer)) /* qemu 7.2 starts a handler on a misaligned stack. */
#endif
static void dump_and_die(int number) {
  signal(SIGALRM, SIG_DFL); /* The crash may have left the allocator locked. */
  alarm(DUMP_SECONDS);
  __gcov_dump();
  raise(number);
}

__attribute__((constructor)) static void catch_signals(void) {
  static const int FATAL[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGTERM};
  static char stack[1 << 17];
  stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack}, present;
  if (!sigaltstack(NULL, &present) && present.ss_flags & SS_DISABLE) sigaltstack(&alternate, NULL);
  struct sigaction ours = {.sa_handler = dump_and_die}, theirs;
  ours.sa_flags = SA_RESETHAND | SA_NODEFER | SA_ONSTACK;
  for (unsigned i = 0; i < sizeof FATAL / sizeof *FATAL; i++) {
    if (!sigaction(FATAL[i], NULL, &theirs) && theirs.sa_handler == SIG_DFL) {
      sigaction(FATAL[i], &ours, NULL);
    }
  }
}
