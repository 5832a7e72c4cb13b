/* A float32 `multiply` with a bug, for docs/guides/known-failures.md. -DFIXED mends it, and
 * -DNEW_BUG adds another. */
#include <stddef.h>

#include "crossrig.h"

#ifndef FIXED
#define FAST_PATH(x) (-(x))
#else
#define FAST_PATH(x) (x)
#endif

static int64_t extent(const crossrig_tensor *t, int from_last) {
  return from_last < t->ndim ? t->shape[t->ndim - 1 - from_last] : 1;
}

static float element(const crossrig_tensor *t, const int64_t *shape, int rank, int64_t at) {
  int64_t offset = 0, stride = 1;
  for (int i = 0; i < t->ndim; at /= shape[rank - 1 - i], stride *= extent(t, i), i++) {
    if (extent(t, i) > 1) offset += at % shape[rank - 1 - i] * stride;
  }
  return ((const float *)t->data)[offset];
}

static crossrig_status multiply(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  if (count != 2) return crossrig_error(call, "multiply takes two tensors");
  const crossrig_tensor *a = &in[0], *b = &in[1];
  if (a->dtype.code != CROSSRIG_FLOAT || a->dtype.bits != 32) return CROSSRIG_UNSUPPORTED;
  int rank = a->ndim > b->ndim ? a->ndim : b->ndim;
  int64_t shape[8], total = 1;
  if (rank > 8) return CROSSRIG_UNSUPPORTED;
  for (int i = 0; i < rank; i++) {
    int64_t x = extent(a, i), y = extent(b, i);
    if (x != y && x != 1 && y != 1) return crossrig_error(call, "the shapes do not broadcast");
    total *= shape[rank - 1 - i] = x == 1 ? y : x;
  }
#ifdef NEW_BUG
  if (total == 6) return crossrig_error(call, "no kernel for this size");
#endif
  float *out = crossrig_output(call, NULL, a->dtype, shape, rank);
  if (!out) return crossrig_error(call, "out of memory");
  for (int64_t i = 0; i < total; i++) {
    float product = element(a, shape, rank, i) * element(b, shape, rank, i);
    out[i] = total > 16 && total < 64 ? FAST_PATH(product) : product;
  }
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("multiply", multiply)
