/* Reports a crash of the subject to the host, from a signal handler.
 *
 * The handler runs on its own stack, collects addresses, sends them as one frame and exits. The
 * host turns them into names. The crash may have damaged anything, so each step that reads the
 * subject's memory runs under _setjmp: a second fault skips that step, and the report still goes
 * out. A timer does the same for an unwinder that hangs. */
#define _GNU_SOURCE
#include "crash.h"

#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "qemu.h"
#include "reply.h"
#include "trace.h"

static const struct {
  int number;
  const char *name;
} SIGNALS[] = {{SIGSEGV, "SIGSEGV"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
               {SIGILL, "SIGILL"},   {SIGABRT, "SIGABRT"}, {SIGTRAP, "SIGTRAP"}};
enum { SIGNAL_COUNT = sizeof SIGNALS / sizeof *SIGNALS, FRAME_SLACK = 256 };
enum { UNWIND_MICROSECONDS = 400000 };
enum { BELOW_STACK = 1 << 16 };

static crossrig_call *volatile blamed;
static volatile uintptr_t subject_stack; /* About where its outermost frame starts. */
static const char *volatile undefined;
static void *volatile undefined_caller;

/* Large enough for every line at its longest. */
static char report[4096];

static __thread enum { RUNNING, REPORTING } volatile state;
static volatile sig_atomic_t claimed;
/* With SA_NODEFER there is no mask to restore. sigsetjmp itself crashes in zig's MIPS libc. */
static jmp_buf after_fault;
static __thread bool on_main_stack;

void crossrig_blame(crossrig_call *call) {
  blamed = call;
  subject_stack = (uintptr_t)__builtin_frame_address(0);
}

static void add_text(const char *key, const char *text) {
  size_t used = strlen(report);
  snprintf(report + used, sizeof report - used, "\n%s %.400s", key, text);
}

static void add_addresses(const char *key, const uintptr_t *addresses, int count) {
  add_text(key, "");
  for (int i = 0; i < count; i++) {
    size_t used = strlen(report);
    snprintf(report + used, sizeof report - used, "%lx ", (unsigned long)addresses[i]);
  }
}

static uintptr_t code_of(int (*function)(void)) {
#if defined(__powerpc64__) && (!defined(_CALL_ELF) || _CALL_ELF == 1)
  return *(const uintptr_t *)(uintptr_t)function; /* Read it from the descriptor. */
#else
  return (uintptr_t)function;
#endif
}

static void send_report(int number) {
  static volatile sig_atomic_t sent;
  while (__sync_lock_test_and_set(&sent, 1)) pause();
  crossrig_reply_text(CROSSRIG_FRAME_CRASH, report);
  _exit(128 + number);
}

/* All from just under the stack pointer up to the export's own frame is stack, unless it ran out.
 */
static bool overflowed(uintptr_t fault, uintptr_t stack) {
  return fault && stack > BELOW_STACK && stack < subject_stack && fault >= stack - BELOW_STACK &&
         fault < subject_stack && on_main_stack;
}

void (*crossrig_locate_crash)(char *text, size_t room);

static void add_own_place(void) {
  static char place[400];
  struct itimerval time_limit = {.it_value.tv_usec = UNWIND_MICROSECONDS};
  signal(SIGALRM, send_report); /* It may call malloc, as the unwinder does. */
  setitimer(ITIMER_REAL, &time_limit, NULL);
  crossrig_locate_crash(place, sizeof place);
  signal(SIGALRM, SIG_IGN);
  add_text("place", place);
}

static void add_trace(const crossrig_call *call, const void *context, uintptr_t fault) {
  static crossrig_trace unwound, scanned;
  if (crossrig_locate_crash) {
    add_own_place();
    return;
  }
  crossrig_registers registers = crossrig_registers_of(context);
  crossrig_function exported = crossrig_find(call->function, call->function_length);
  uintptr_t places[] = {code_of(crossrig_end_of_subject),
                        code_of(crossrig_end_of_cold_subject), /* Keeps it linked in. */
                        code_of((int (*)(void))(uintptr_t)exported), registers.counter,
                        undefined ? (uintptr_t)undefined_caller : registers.link};
  if (overflowed(fault, registers.stack)) add_text("stack", "overflowed");
  add_addresses("places", places, sizeof places / sizeof *places);
  if (!_setjmp(after_fault)) {
    crossrig_scan_stack(&scanned, registers.stack, subject_stack + FRAME_SLACK, places[0]);
  }
  add_addresses("scanned", scanned.addresses, scanned.count);
  /* The unwinder calls malloc, whose lock the crash may have left held. */
  struct itimerval time_limit = {.it_value.tv_usec = UNWIND_MICROSECONDS};
  signal(SIGALRM, send_report);
  setitimer(ITIMER_REAL, &time_limit, NULL);
  if (!_setjmp(after_fault)) crossrig_unwind(&unwound);
  signal(SIGALRM, SIG_IGN);
  add_addresses("unwound", unwound.addresses, unwound.count);
}

/* qemu 7.2 starts an x86 handler on a misaligned stack, where the C library would crash. */
#if defined(__x86_64__) || defined(__i386__)
#define REALIGNED __attribute__((force_align_arg_pointer))
#else
#define REALIGNED
#endif

/* The frame's text is the signal's name, then lines of a key and a value. crashes.py reads it. */
REALIGNED static void on_crash(int number, siginfo_t *info, void *context) {
  if (number == SIGILL && info->si_code > 0 && crossrig_finish_instruction(context)) return;
  if (state == REPORTING) _longjmp(after_fault, 1);
  /* Where several threads crash at once, the first reports and ends them all. */
  while (__sync_lock_test_and_set(&claimed, 1)) pause();
  crossrig_call *call = blamed;
  if (!call || crossrig_forked()) {
    /* A frame may be half written, or another process's to write, so
     * report only by dying of the signal. */
    signal(number, SIG_DFL);
    raise(number);
    return;
  }
  state = REPORTING;
  for (int i = 0; i < SIGNAL_COUNT; i++) {
    if (SIGNALS[i].number == number) strcpy(report, SIGNALS[i].name);
  }
  /* The subject may have damaged what the runner knows of the call. */
  if (!_setjmp(after_fault)) {
    if (undefined) add_text("undefined", undefined);
    if (number == SIGSEGV && crossrig_call_hit_guard(call, info->si_addr)) {
      add_text("guard", call->message);
    }
    add_trace(call, context, number == SIGSEGV ? (uintptr_t)info->si_addr : 0);
  }
  send_report(number);
}

void crossrig_trap_undefined(const char *what, void *caller) {
  if (!blamed) fprintf(stderr, "undefined behaviour: %s\n", what);
  undefined_caller = caller;
  undefined = what;
  raise(SIGTRAP);
  _exit(128 + SIGTRAP);
}

void crossrig_catch_crashes(void) {
  on_main_stack = true;
  /* Its own stack, so that the handler survives an overflow of the subject's. */
  static char stack[1 << 17];
  stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack};
  sigaltstack(&alternate, NULL);
  struct sigaction action = {.sa_sigaction = on_crash,
                             .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
  for (int i = 0; i < SIGNAL_COUNT; i++) sigaction(SIGNALS[i].number, &action, NULL);
}
