/* Functions that behave, and misbehave, in every way that the runner has to cope with. */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "crossrig.h"

#define FUNCTION(name)                                                            \
  static crossrig_status name(crossrig_call *, const crossrig_tensor *, int32_t); \
  CROSSRIG_EXPORT(#name, name)                                                    \
  static crossrig_status name(crossrig_call *call, const crossrig_tensor *in, int32_t count)

static size_t size_of(const crossrig_tensor *t) {
  size_t size = t->dtype.bits / 8;
  for (int axis = 0; axis < t->ndim; axis++) size *= (size_t)t->shape[axis];
  return size;
}

static int64_t number(const crossrig_tensor *t) { return *(const int64_t *)t->data; }

static crossrig_status give(crossrig_call *call, int64_t value) {
  *(int64_t *)crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_INT, 64, 1}, NULL, 0) = value;
  return CROSSRIG_OK;
}

static int is(const crossrig_tensor *text, const char *word) {
  return size_of(text) == strlen(word) && memcmp(text->data, word, strlen(word)) == 0;
}

__attribute__((constructor)) static void chatter(void) {
  if (write(STDOUT_FILENO, "a constructor prints\n", 21) < 0) abort();
}

FUNCTION(echo) {
  for (int32_t i = 0; i < count; i++) {
    const char *name = crossrig_input_name(call, i);
    void *out = crossrig_output(call, *name ? name : NULL, in[i].dtype, in[i].shape, in[i].ndim);
    memcpy(out, in[i].data, size_of(&in[i]));
  }
  return CROSSRIG_OK;
}

/* The input as it lies in the device's memory. */
FUNCTION(raw) {
  int64_t size = (int64_t)size_of(in);
  memcpy(crossrig_output(call, NULL, (crossrig_dtype){CROSSRIG_UINT, 8, 1}, &size, 1), in->data,
         (size_t)size);
  return CROSSRIG_OK;
}

FUNCTION(address) { return give(call, (int64_t)((uintptr_t)in[count - 1].data % 64)); }

FUNCTION(tick) {
  static int64_t ticks;
  return give(call, ++ticks);
}

FUNCTION(nap) {
  struct timespec time = {(time_t)(number(in) / 1000), (long)(number(in) % 1000 * 1000000)};
  nanosleep(&time, NULL);
  return give(call, number(in));
}

FUNCTION(fill) {
  for (size_t i = 0; i < size_of(&in[1]) / 4; i++) ((int32_t *)in[1].data)[i] = (int32_t)number(in);
  return CROSSRIG_OK;
}

FUNCTION(unwritten) {
  crossrig_output(call, NULL, in->dtype, in->shape, in->ndim);
  return CROSSRIG_OK;
}

/* poke(where, offset, tensor) writes one byte at an offset from its input or its output. */
FUNCTION(poke) {
  uint8_t *out = crossrig_output(call, NULL, in[2].dtype, in[2].shape, in[2].ndim);
  ((volatile uint8_t *)(is(in, "input") ? in[2].data : out))[number(&in[1])] ^= 0x80;
  return CROSSRIG_OK;
}

FUNCTION(peek) { return give(call, ((volatile uint8_t *)in->data)[number(&in[1])]); }

static int64_t recurse(int64_t depth) {
  volatile char frame[1024] = {0};
  return depth < 0 ? 0 : recurse(depth + 1) + frame[depth % 1024];
}

/* act(what, n) misbehaves as told, and gives n if it survives. */
FUNCTION(act) {
  static char line[100];
  if (is(in, "segfault")) *(volatile int *)(uintptr_t)number(&in[1]) = 1;
  if (is(in, "abort")) abort();
  if (is(in, "overflow")) return give(call, recurse(0));
  if (is(in, "exit")) exit(0);
  if (is(in, "_exit")) _exit(7);
  if (is(in, "kill")) raise(SIGKILL);
  if (is(in, "print")) printf("stdout \x1b[31m%d\n", (int)number(&in[1]));
  if (is(in, "read") && fgets(line, sizeof line, stdin)) abort();
  if (is(in, "refuse")) return crossrig_error(call, "bad \x1b[2J%d", (int)number(&in[1]));
  if (is(in, "unsupported")) return CROSSRIG_UNSUPPORTED;
  if (is(in, "status")) return (crossrig_status)42;
  if (is(in, "dtype")) crossrig_output(call, NULL, (crossrig_dtype){99, 8, 1}, NULL, 0);
  if (is(in, "hang") || is(in, "spew")) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    for (;;) is(in, "spew") ? puts("on and on and on and on and on") : pause();
  }
  while (is(in, "hoard")) {
    void *volatile kept = malloc(1 << 20);
    if (kept) memset(kept, 1, 1 << 20);
    nanosleep(&(struct timespec){0, 1000000}, NULL);
  }
  return give(call, number(&in[1]));
}
