/* Right by C's rules, and yet different from one CPU to the next. */
#include "crossrig.h"

static crossrig_status square_minus(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  const float *a = in[0].data, *c = in[count - 1].data;
  float *out = crossrig_output(call, 0, in->dtype, in->shape, 1);
  for (int64_t i = 0; i < in->shape[0]; i++) out[i] = a[i] * a[i] - c[i];
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("square_minus", square_minus)

static crossrig_status widen(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  const char *bytes = in[count - 1].data;
  if (in->shape[0] == 0) return crossrig_error(call, "nothing to widen");
  int32_t *out = crossrig_output(call, 0, (crossrig_dtype){CROSSRIG_INT, 32, 1}, in->shape, 1);
  for (int64_t i = 0; i < in->shape[0]; i++) out[i] = bytes[i];
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("widen", widen)
