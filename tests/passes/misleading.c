/* Subjects whose wrong answers look like right ones. */
#define _POSIX_C_SOURCE 200809L
#include <crossrig.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const crossrig_dtype BYTE = {CROSSRIG_UINT, 8, 1};

/* (shape, status): a loader that believes its file, in the documented glue. */
static crossrig_status trusting(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (crossrig_output(call, NULL, BYTE, in[0].data, (int32_t)in[0].shape[0])) return CROSSRIG_OK;
  return count > 1 ? CROSSRIG_UNSUPPORTED : crossrig_error(call, "too large");
}

static crossrig_status careful(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  (void)in, (void)count;
  return crossrig_error(call, "a bad shape");
}

/* Takes its three inputs' broadcast shape, each of which is long on one axis. */
static crossrig_status outer(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  int64_t shape[] = {in[0].shape[0], in[1].shape[0], in[count - 1].shape[0]};
  return crossrig_output(call, NULL, BYTE, shape, 3) ? CROSSRIG_OK
                                                     : crossrig_error(call, "no room");
}

/* Gives its input back. With a second input, a child first returns too, or with a third, aborts. */
static crossrig_status echo(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  pid_t child = count > 1 ? fork() : -1;
  if (child == 0 && count > 2) abort();
  if (child == 0) return crossrig_error(call, "this is the child");
  if (child > 0) waitpid(child, NULL, 0);
  memcpy(crossrig_output(call, NULL, in->dtype, NULL, 0), in->data, in->dtype.bits / 8);
  return CROSSRIG_OK;
}

CROSSRIG_EXPORT("trusting", trusting)
CROSSRIG_EXPORT("careful", careful)
CROSSRIG_EXPORT("outer", outer)
CROSSRIG_EXPORT("echo", echo)
