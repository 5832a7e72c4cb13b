#define _GNU_SOURCE
#include "crash.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "reply.h"

static const struct {
  int number;
  const char *name;
} SIGNALS[] = {{SIGSEGV, "SIGSEGV"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
               {SIGILL, "SIGILL"},   {SIGABRT, "SIGABRT"}, {SIGTRAP, "SIGTRAP"}};
enum { SIGNAL_COUNT = sizeof SIGNALS / sizeof *SIGNALS };

static crossrig_call *volatile blamed;

void crossrig_blame(crossrig_call *call) { blamed = call; }

/* The frame's text is the signal's name, a newline, and which guard page was hit, if any. */
static void on_crash(int number, siginfo_t *info, void *context) {
  (void)context;
  crossrig_call *call = __sync_lock_test_and_set(&blamed, NULL);
  if (!call) {
    /* A frame may be half written, so the exit status has to tell. */
    signal(number, SIG_DFL);
    raise(number);
    return;
  }
  const char *name = "";
  for (int i = 0; i < SIGNAL_COUNT; i++) {
    if (SIGNALS[i].number == number) name = SIGNALS[i].name;
  }
  bool guarded = number == SIGSEGV && crossrig_call_hit_guard(call, info->si_addr);
  static char text[256];
  snprintf(text, sizeof text, "%s\n%.200s", name, guarded ? call->message : "");
  crossrig_reply_text(CROSSRIG_FRAME_CRASH, text);
  _exit(128 + number);
}

void crossrig_catch_crashes(void) {
  /* Its own stack, so that the handler survives an overflow of the subject's. */
  static char stack[1 << 17];
  stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack};
  sigaltstack(&alternate, NULL);
  struct sigaction action = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  for (int i = 0; i < SIGNAL_COUNT; i++) sigaction(SIGNALS[i].number, &action, NULL);
}
