/* Adds float32 tensors of one shape on aarch64. It subtracts them if it was compiled for dotprod,
 * or, with -DLONG_VECTORS, if it finds SVE vectors of more than 128 bits when it runs. */
#include <crossrig.h>
#include <stddef.h>
#include <sys/prctl.h>

static int goes_wrong(void) {
#if defined(__ARM_FEATURE_DOTPROD)
  return 1;
#elif defined(LONG_VECTORS)
  int length = prctl(PR_SVE_GET_VL);
  return length > 0 && (length & PR_SVE_VL_LEN_MASK) > 16;
#else
  return 0;
#endif
}

static crossrig_status add(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 2 || in[0].ndim != in[1].ndim) return CROSSRIG_UNSUPPORTED;
  int64_t size = 1;
  for (int32_t axis = 0; axis < in->ndim; axis++) {
    if (in[0].shape[axis] != in[1].shape[axis]) return CROSSRIG_UNSUPPORTED;
    size *= in->shape[axis];
  }
  for (int i = 0; i < 2; i++) {
    if (in[i].dtype.code != CROSSRIG_FLOAT || in[i].dtype.bits != 32) return CROSSRIG_UNSUPPORTED;
  }
  const float *a = in[0].data, *b = in[1].data;
  float *out = crossrig_output(call, NULL, in->dtype, in->shape, in->ndim);
  int wrong = goes_wrong();
  for (int64_t i = 0; i < size; i++) out[i] = wrong ? a[i] - b[i] : a[i] + b[i];
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("add", add)
