/* Exports that do no work of their own, so that a benchmark sees only the harness. */
#include <string.h>

#include "crossrig.h"

static crossrig_status nothing(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  (void)call, (void)inputs, (void)count;
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("nothing", nothing)

static crossrig_status echo(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  if (count != 1 || inputs->ndim != 1) return crossrig_error(call, "expected one vector");
  void *output = crossrig_output(call, NULL, inputs->dtype, inputs->shape, 1);
  if (!output) return crossrig_error(call, "out of memory");
  memcpy(output, inputs->data, (size_t)inputs->shape[0] * inputs->dtype.bits / 8);
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("echo", echo)
