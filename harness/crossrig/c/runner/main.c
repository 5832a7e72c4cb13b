/* The runner: reads calls from standard input, and answers each on standard output. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "crash.h"
#include "decode.h"
#include "files.h"
#include "reply.h"

CROSSRIG_EXPORT("crossrig.files", crossrig_memory_held)
CROSSRIG_EXPORT("crossrig.beside", crossrig_memory_held)
CROSSRIG_EXPORT("crossrig.views", crossrig_memory_held)

static int calls_fd = -1;

/* Moves the protocol to private descriptors, so that what a subject prints goes to standard error
 * and what it reads is empty. The priority puts this ahead of the subject's own constructors. */
__attribute__((constructor(101))) static void claim_streams(void) {
  calls_fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 100);
  crossrig_reply_to(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 100));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  int nothing = open("/dev/null", O_RDONLY);
  dup2(nothing, STDIN_FILENO);
  close(nothing);
  setvbuf(stdout, NULL, _IONBF, 0);
}

static void answer(crossrig_call *call) {
  crossrig_function function = crossrig_find(call->function, call->function_length);
  if (!function) {
    crossrig_reply_text(CROSSRIG_FRAME_NOT_CALLED, "it is not exported");
    return;
  }
  crossrig_blame(call);
  int status = (int)function(call, call->inputs.tensors, call->inputs.count);
  crossrig_blame(NULL);
  if (crossrig_forked()) _exit(status);
  if (status == CROSSRIG_OK) crossrig_collect_files(call);
  if (crossrig_call_misused_memory(call)) {
    crossrig_reply_text(CROSSRIG_FRAME_MEMORY_FAULT, call->message);
  } else if (status == CROSSRIG_UNSUPPORTED) {
    crossrig_reply_refusal(CROSSRIG_FRAME_UNSUPPORTED, call);
  } else if (status == CROSSRIG_OK && !call->refused) {
    crossrig_reply_outputs(call);
  } else {
    if (!call->refused) crossrig_error(call, "it returned status %d with no message", status);
    crossrig_reply_refusal(CROSSRIG_FRAME_ERROR, call);
  }
}

int main(void) {
  static uint8_t window[1 << 16];
  static crossrig_call call;
  crossrig_source source = {window, window, calls_fd, window, sizeof window};
  if (crossrig_forked()) _exit(0); /* By one of the subject's constructors. */
  crossrig_catch_crashes();
  crossrig_reply_hello();
  for (;; crossrig_call_reset(&call)) {
    switch (crossrig_decode(&source, &call)) {
      case CROSSRIG_DECODED:
        answer(&call);
        break;
      case CROSSRIG_NOT_LOADED:
        crossrig_reply_text(CROSSRIG_FRAME_NOT_CALLED, call.message);
        break;
      case CROSSRIG_UNREADABLE:
        fprintf(stderr, "crossrig runner: %s\n", call.message);
        return 74;
      case CROSSRIG_NO_MORE:
        return 0;
      case CROSSRIG_MALFORMED:
        fputs("crossrig runner: the input is not a well-formed call\n", stderr);
        return 65;
    }
  }
}
