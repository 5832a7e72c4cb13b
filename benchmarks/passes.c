/* Sums a uint32 vector PASSES times. */
#include "crossrig.h"

static volatile uint32_t result;

static crossrig_status total(crossrig_call *call, const crossrig_tensor *inputs, int32_t count) {
  if (count != 1 || inputs->ndim != 1) return crossrig_error(call, "expected one vector");
  const volatile uint32_t *values = inputs->data;
  for (volatile int pass = 0; pass < PASSES; pass++) {
    uint32_t sum = 0;
    for (int64_t i = 0; i < inputs->shape[0]; i++) sum = sum * 3 + values[i];
    result = sum;
  }
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("total", total)
