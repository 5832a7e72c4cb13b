/* `subtract` for float32 at the one rank RANK, with a fault if FAULT is given, which is a
 * statement that may use the output's `shape`, `total` and `out`. */
#include <stdlib.h>

#include "crossrig.h"

#ifndef FAULT
#define FAULT
#endif

static float element(const crossrig_tensor *operand, const int64_t *shape, int64_t at) {
  int64_t offset = 0, stride = 1;
  for (int axis = RANK - 1; axis >= 0; at /= shape[axis--]) {
    if (operand->shape[axis] != 1) offset += at % shape[axis] * stride;
    stride *= operand->shape[axis];
  }
  return ((const float *)operand->data)[offset];
}

static crossrig_status subtract(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 2 || in->dtype.code != CROSSRIG_FLOAT || in->dtype.bits != 32) {
    return CROSSRIG_UNSUPPORTED;
  }
  if (in[0].ndim != RANK || in[1].ndim != RANK) return CROSSRIG_UNSUPPORTED;
  int64_t shape[RANK], total = 1;
  for (int axis = 0; axis < RANK; axis++) {
    int64_t a = in[0].shape[axis], b = in[1].shape[axis];
    if (a != b && a != 1 && b != 1) return crossrig_error(call, "no");
    total *= shape[axis] = a == 1 ? b : a;
  }
  float *out = crossrig_output(call, NULL, in->dtype, shape, RANK);
  for (int64_t i = 0; i < total; i++)
    out[i] = element(&in[0], shape, i) - element(&in[1], shape, i);
  FAULT;
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("subtract", subtract)
