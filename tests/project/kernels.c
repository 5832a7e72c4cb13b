/* The kernels.c that samples in the docs leave to the reader. All of it is float32. */
#include <crossrig.h>
#include <stddef.h>

typedef const crossrig_tensor *tensor;

static int64_t size(tensor t, int back) {
  return back < t->ndim ? t->shape[t->ndim - 1 - back] : 1;
}

int my_broadcast_shape(tensor a, tensor b, int64_t *shape) {
  int rank = a->ndim > b->ndim ? a->ndim : b->ndim;
  for (int back = 0; back < rank; back++) {
    int64_t m = size(a, back), n = size(b, back);
    if (m != n && m != 1 && n != 1) return -1;
    shape[rank - 1 - back] = m == 1 ? n : m;
  }
  return rank;
}

static float element(tensor t, int64_t index, const int64_t *shape, int rank) {
  int64_t at = 0, stride = 1;
  for (int back = 0; back < rank; back++) {
    at += index % shape[rank - 1 - back] % size(t, back) * stride;
    index /= shape[rank - 1 - back];
    stride *= size(t, back);
  }
  return ((const float *)t->data)[at];
}

static void apply(char op, tensor a, tensor b, float *out) {
  int64_t shape[64], count = 1;
  int rank = my_broadcast_shape(a, b, shape);
  for (int axis = 0; axis < rank; axis++) count *= shape[axis];
  for (int64_t i = 0; i < count; i++) {
    float x = element(a, i, shape, rank), y = element(b, i, shape, rank);
    out[i] = op == '+' ? x + y : op == '-' ? x - y : x * x - y;
  }
}

void my_add(tensor a, tensor b, float *out) { apply('+', a, b, out); }

static crossrig_status answer(crossrig_call *call, tensor in, char op) {
  if (in->dtype.code != CROSSRIG_FLOAT || in->dtype.bits != 32) return CROSSRIG_UNSUPPORTED;
  int64_t shape[64];
  int rank = my_broadcast_shape(in, in + 1, shape);
  float *out = rank < 0 ? NULL : crossrig_output(call, NULL, in->dtype, shape, rank);
  if (!out) return crossrig_error(call, "bad shapes");
  apply(op, in, in + 1, out);
  return CROSSRIG_OK;
}

static crossrig_status subtract(crossrig_call *call, tensor in, int32_t count) {
  return answer(call, in, '-');
}
CROSSRIG_EXPORT("subtract", subtract)

static crossrig_status square_minus(crossrig_call *call, tensor in, int32_t count) {
  return answer(call, in, 's');
}
CROSSRIG_EXPORT("square_minus", square_minus)
