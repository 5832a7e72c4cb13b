/* Each export goes wrong in a function whose name the tests look for. */
#include <assert.h>
#include <crossrig.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline)) static int
#define EXPORT(function)                                                                   \
  static crossrig_status export_##function(crossrig_call *call, const crossrig_tensor *in, \
                                           int32_t count) {                                \
    (void)count;                                                                           \
    return crossrig_error(call, "survived with %d", function(in[0].data));                 \
  }                                                                                        \
  CROSSRIG_EXPORT(#function, export_##function)

static int *volatile nowhere;
static int (*volatile no_function)(void);
static volatile size_t many = 300;
static volatile int greatest = 2147483647, forty = 40, sink;

APART store_to_null(const char *data) { return *nowhere = data[0]; }

static inline int inlined(const char *data) { return *nowhere + data[0]; }

/* It leaves return addresses behind, where the next call's frames will lie. */
APART innocent(const char *data) {
  char *volatile copy = malloc(many);
  free(copy);
  return data[0];
}

APART give_up(const char *data) {
  if (data[0]) abort();
  return 0;
}

static int aborts_later(const char *data) {
  sink = innocent(data);
  return give_up(data) + 1;
}

APART asserts(const char *data) {
  assert(data[0] == 0);
  return 0;
}

APART copy_to_null(const char *data) {
  memcpy(nowhere, data, many);
  return sink;
}

APART jump_to_null(const char *data) { return no_function() + data[0]; }

APART recurse(const char *data) {
  volatile char frame[512];
  frame[0] = data[0];
  return frame[0] ? recurse((const char *)frame) + frame[0] : 0;
}

APART overread(const char *data) { return data[many * 4]; }

APART read_unaligned(const char *data) { return (int)*(const int64_t *)data; }

APART overflow(const char *data) { return greatest + data[0]; }

APART wide_shift(const char *data) { return data[0] << forty; }

EXPORT(store_to_null)
EXPORT(inlined)
EXPORT(aborts_later)
EXPORT(asserts)
EXPORT(copy_to_null)
EXPORT(jump_to_null)
EXPORT(recurse)
EXPORT(overread)
EXPORT(read_unaligned)
EXPORT(overflow)
EXPORT(wide_shift)
