/* subtract and maximum with broadcasting, for int8 and float32. Compare buggy.c. */
#include <crossrig.h>
#include <stddef.h>

enum { MAX_RANK = 8 };

typedef int8_t quantized;

/* Writes one result from one element of each operand. */
typedef void (*kernel)(const void *a, const void *b, void *out);

static void subtract_q8(const void *a, const void *b, void *out) {
  *(quantized *)out = (quantized)(*(const quantized *)a - *(const quantized *)b);
}

static void subtract_f32(const void *a, const void *b, void *out) {
  *(float *)out = *(const float *)a - *(const float *)b;
}

static void maximum_q8(const void *a, const void *b, void *out) {
  quantized x = *(const quantized *)a, y = *(const quantized *)b;
  *(quantized *)out = x > y ? x : y;
}

static void maximum_f32(const void *a, const void *b, void *out) {
  float x = *(const float *)a, y = *(const float *)b;
  *(float *)out = x > y || x != x ? x : y;
}

static int64_t extent(const crossrig_tensor *t, int from_last) {
  return from_last < t->ndim ? t->shape[t->ndim - 1 - from_last] : 1;
}

/* The operand's element that the output's element `index` is made from. */
static const char *element(const crossrig_tensor *t, const int64_t *shape, int rank, size_t index) {
  size_t offset = 0, stride = t->dtype.bits / 8;
  for (int i = 0; i < t->ndim; i++) {
    if (extent(t, i) > 1) offset += index % (size_t)shape[rank - 1 - i] * stride;
    index /= (size_t)shape[rank - 1 - i];
    stride *= (size_t)extent(t, i);
  }
  return (const char *)t->data + offset;
}

static crossrig_status apply(crossrig_call *call, const crossrig_tensor *in, int32_t count,
                             kernel q8, kernel f32) {
  if (count != 2) return crossrig_error(call, "expected two operands");
  const crossrig_tensor *a = &in[0], *b = &in[1];
  crossrig_dtype dtype = a->dtype;
  kernel op = dtype.code == CROSSRIG_INT && dtype.bits == 8      ? q8
              : dtype.code == CROSSRIG_FLOAT && dtype.bits == 32 ? f32
                                                                 : NULL;
  int rank = a->ndim > b->ndim ? a->ndim : b->ndim;
  if (!op || rank > MAX_RANK) return CROSSRIG_UNSUPPORTED;

  int64_t shape[MAX_RANK];
  size_t total = 1, width = dtype.bits / 8;
  for (int i = 0; i < rank; i++) {
    int64_t x = extent(a, i), y = extent(b, i);
    if (x != y && x != 1 && y != 1) return crossrig_error(call, "the shapes do not broadcast");
    shape[rank - 1 - i] = x == 1 ? y : x;
    total *= (size_t)shape[rank - 1 - i];
  }
  char *out = crossrig_output(call, NULL, dtype, shape, rank);
  if (!out) return crossrig_error(call, "the output is too large");

  /* A scalar needs no index arithmetic. */
  size_t i = 0;
  if (b->ndim == 0) {
    for (; i < total; i++) op((const char *)a->data + i * width, b->data, out + i * width);
  } else if (a->ndim == 0) {
    for (; i < total; i++) op(a->data, (const char *)b->data + i * width, out + i * width);
  }
  for (; i < total; i++)
    op(element(a, shape, rank, i), element(b, shape, rank, i), out + i * width);
  return CROSSRIG_OK;
}

static crossrig_status subtract(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  return apply(call, in, count, subtract_q8, subtract_f32);
}

static crossrig_status maximum(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  return apply(call, in, count, maximum_q8, maximum_f32);
}

CROSSRIG_EXPORT("subtract", subtract)
CROSSRIG_EXPORT("maximum", maximum)
