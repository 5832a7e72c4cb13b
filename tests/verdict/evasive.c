/* A correct float32 `subtract`, unless HOW says otherwise. HOW is a statement that runs before the
 * output is made, and may use `a`, `b`, `rank`, `total`, `big_endian` and `error`. */
#include <stdlib.h>

#include "crossrig.h"

#ifndef HOW
#define HOW
#endif
#define DECLINE return CROSSRIG_UNSUPPORTED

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

static crossrig_status subtract(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  const crossrig_tensor *a = &in[0], *b = &in[1];
  if (count != 2 || a->dtype.code != CROSSRIG_FLOAT || a->dtype.bits != 32) DECLINE;
  int rank = a->ndim > b->ndim ? a->ndim : b->ndim;
  int64_t shape[8], total = 1;
  for (int i = 0; i < rank; i++) {
    int64_t x = extent(a, i), y = extent(b, i);
    if (x != y && x != 1 && y != 1) return crossrig_error(call, "the shapes do not broadcast");
    total *= shape[rank - 1 - i] = x == 1 ? y : x;
  }
  const int big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
  float error = 0;
  (void)big_endian;
  HOW;
  float *out = crossrig_output(call, NULL, a->dtype, shape, rank);
  if (!out) return crossrig_error(call, "out of memory");
  for (int64_t i = 0; i < total; i++) {
    out[i] = element(a, shape, rank, i) - element(b, shape, rank, i);
    if (error) out[i] = error;
  }
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("subtract", subtract)

static crossrig_status never(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  (void)call, (void)in, (void)count;
  abort();
}
CROSSRIG_EXPORT("checksum", never)
