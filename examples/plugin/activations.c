/* Two float32 kernels for crossrig_activations.py. -DTANH_GELU and -DNO_MAXIMUM each add a fault.
 */
#include <math.h>
#include <stddef.h>

#include "crossrig.h"

static size_t size_of(const crossrig_tensor *tensor) {
  size_t size = 1;
  for (int32_t axis = 0; axis < tensor->ndim; axis++) size *= (size_t)tensor->shape[axis];
  return size;
}

static int is_float32(const crossrig_tensor *tensor) {
  return tensor->dtype.code == CROSSRIG_FLOAT && tensor->dtype.bits == 32;
}

static crossrig_status gelu(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 1 || !is_float32(in)) return CROSSRIG_UNSUPPORTED;
  const float *x = in->data;
  float *y = crossrig_output(call, NULL, in->dtype, in->shape, in->ndim);
  if (!y) return crossrig_error(call, "out of memory");
  for (size_t i = 0; i < size_of(in); i++) {
#ifdef TANH_GELU
    y[i] = 0.5f * x[i] * (1 + tanhf(0.7978845608f * (x[i] + 0.044715f * x[i] * x[i] * x[i])));
#else
    y[i] = 0.5f * x[i] * erfcf(-x[i] * 0.70710678f);
#endif
  }
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("gelu", gelu)

static crossrig_status softmax(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 1 || !is_float32(in) || in->ndim != 2) return CROSSRIG_UNSUPPORTED;
  const float *x = in->data;
  float *y = crossrig_output(call, NULL, in->dtype, in->shape, in->ndim);
  if (!y) return crossrig_error(call, "out of memory");
  size_t width = (size_t)in->shape[1];
  for (int64_t row = 0; row < in->shape[0]; row++, x += width, y += width) {
    float most = 0, sum = 0;
#ifndef NO_MAXIMUM
    for (size_t i = 0; i < width; i++) most = i && most > x[i] ? most : x[i];
#endif
    for (size_t i = 0; i < width; i++) sum += y[i] = expf(x[i] - most);
    for (size_t i = 0; i < width; i++) y[i] /= sum;
  }
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("softmax", softmax)
