/* Five kernels with broadcasting, for float32 and int32. */
#include <crossrig.h>
#include <stddef.h>

enum { MAX_RANK = 8 };

typedef void (*row)(void *out, const void *a, size_t a_step, const void *b, size_t b_step,
                    size_t length);

/* A unary op has the same tensor as both operands. */
static crossrig_status apply(crossrig_call *call, const crossrig_tensor *in, int32_t count,
                             row of_floats, row of_integers, int gives_bool) {
  const crossrig_tensor *operands[2] = {in, in + count - 1};
  int rank = in->ndim > operands[1]->ndim ? in->ndim : operands[1]->ndim;
  row kernel = in->dtype.code == CROSSRIG_FLOAT ? of_floats
               : in->dtype.code == CROSSRIG_INT ? of_integers
                                                : NULL;
  if (!kernel || in->dtype.bits != 32 || rank > MAX_RANK) return CROSSRIG_UNSUPPORTED;

  int64_t shape[MAX_RANK], index[MAX_RANK] = {0};
  size_t steps[2][MAX_RANK] = {{0}}, sizes[2] = {1, 1}, total = 1;
  for (int axis = rank; axis--;) {
    shape[axis] = 1;
    for (int k = 0; k < 2; k++) {
      int own = axis - rank + operands[k]->ndim;
      int64_t extent = own < 0 ? 1 : operands[k]->shape[own];
      if (extent == 1) continue;
      if (shape[axis] != 1 && shape[axis] != extent) return crossrig_error(call, "shapes differ");
      shape[axis] = extent;
      steps[k][axis] = sizes[k];
      sizes[k] *= (size_t)extent;
    }
    total *= (size_t)shape[axis];
  }
  crossrig_dtype dtype = gives_bool ? (crossrig_dtype){CROSSRIG_BOOL, 8, 1} : in->dtype;
  char *out = crossrig_output(call, NULL, dtype, shape, rank);
  if (!out) return crossrig_error(call, "no room for the result");

  int last = rank ? rank - 1 : 0;
  size_t length = rank ? (size_t)shape[last] : 1, at[2] = {0, 0};
  for (size_t done = 0; done < total; done += length) {
    kernel(out + done * (dtype.bits / 8), (const int32_t *)operands[0]->data + at[0],
           steps[0][last], (const int32_t *)operands[1]->data + at[1], steps[1][last], length);
    for (int axis = last; axis--;) {
      for (int k = 0; k < 2; k++) at[k] += steps[k][axis];
      if (++index[axis] < shape[axis]) break;
      for (int k = 0; k < 2; k++) at[k] -= steps[k][axis] * (size_t)shape[axis];
      index[axis] = 0;
    }
  }
  return CROSSRIG_OK;
}

#define ROW(name, In, Out, formula)                                                       \
  static void name(void *out, const void *a, size_t a_step, const void *b, size_t b_step, \
                   size_t length) {                                                       \
    for (size_t i = 0; i < length; i++) {                                                 \
      In x = ((const In *)a)[i * a_step], y = ((const In *)b)[i * b_step];                \
      (void)y;                                                                            \
      ((Out *)out)[i] = (Out)(formula);                                                   \
    }                                                                                     \
  }

#define EXPORT(name, floats, integers, gives_bool)                                             \
  static crossrig_status name(crossrig_call *call, const crossrig_tensor *in, int32_t count) { \
    return apply(call, in, count, floats, integers, gives_bool);                               \
  }                                                                                            \
  CROSSRIG_EXPORT(#name, name)

ROW(add_floats, float, float, x + y)
ROW(add_integers, uint32_t, uint32_t, x + y)
ROW(multiply_floats, float, float, (x) * (y))
ROW(multiply_integers, uint32_t, uint32_t, (x) * (y))
ROW(minimum_floats, float, float, x < y || x != x ? x : y)
ROW(minimum_integers, int32_t, int32_t, x < y ? x : y)
ROW(less_floats, float, uint8_t, x < y)
ROW(less_integers, int32_t, uint8_t, x < y)
ROW(negative_floats, float, float, -x)
ROW(negative_integers, uint32_t, uint32_t, 0u - x)

EXPORT(add, add_floats, add_integers, 0)
EXPORT(multiply, multiply_floats, multiply_integers, 0)
EXPORT(minimum, minimum_floats, minimum_integers, 0)
EXPORT(less, less_floats, less_integers, 1)
EXPORT(negative, negative_floats, negative_integers, 0)
