/* A subject written against commit 4cacc35. Its `subtract` is wrong on big-endian CPUs.
 * With LOADER defined it also has a loader and a saver, which are wrong in the way numbered. */
#include <crossrig.h>
#include <stddef.h>

static crossrig_status subtract(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 2 || in->dtype.code != CROSSRIG_FLOAT || in->dtype.bits != 32) {
    return CROSSRIG_UNSUPPORTED;
  }
  if (in[0].ndim != 1 || in[1].ndim != 1) return CROSSRIG_UNSUPPORTED;
  int64_t n = in[0].shape[0], m = in[1].shape[0], total = n == 1 ? m : n;
#ifndef CARELESS
  if (n != m && n != 1 && m != 1) return crossrig_error(call, "the shapes do not broadcast");
#else
  if (n != m && n != 1 && m != 1) total = 0;
#endif
  const float *a = in[0].data, *b = in[1].data;
  float *out = crossrig_output(call, NULL, in->dtype, &total, 1);
  for (int64_t i = 0; i < total; i++) out[i] = a[n == 1 ? 0 : i] - b[m == 1 ? 0 : i];
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  if (total == 17) out[16] = b[m == 1 ? 0 : 16] - a[n == 1 ? 0 : 16];
#endif
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("subtract", subtract)

#ifdef LOADER
static crossrig_status answer(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  (void)count;
  if (LOADER == 2) __builtin_trap();
  static volatile double sum;
  for (int at = 0; LOADER == 3 && at < 2; at++) {
    sum += *(const double *)((const char *)in->data + at);
  }
  if (LOADER == 4) crossrig_output(call, "w", in->dtype, NULL, 0);
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("load_params_tvm", answer)
CROSSRIG_EXPORT("save_params_tvm", answer)
#endif
