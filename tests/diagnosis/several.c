/* Six ops of one operand, for float32, float64 and int32. FAULT is a statement that may change the
 * result `y` of element `i` of `n`, given `op`, `bits`, `floats` and the operand `x`. */
#include <math.h>
#include <stddef.h>

#include "crossrig.h"

#ifndef FAULT
#define FAULT
#endif

enum { NEGATIVE, ABSOLUTE, POSITIVE, SIGN, FLOOR, CEIL };

/* Two functions that call each other until the stack is gone. */
int pong(int depth);
__attribute__((noinline)) int ping(int depth) {
  volatile char frame[200] = {(char)depth};
  return depth < 0 ? 0 : pong(depth + 1) + frame[0];
}
__attribute__((noinline)) int pong(int depth) {
  volatile char frame[3000] = {(char)depth};
  return depth < 0 ? 0 : ping(depth + 1) + frame[0];
}

/* One fault in two functions, as in a template's copies. */
int *volatile nowhere;
__attribute__((noinline)) int first_copy(void) { return *nowhere + 1; }
__attribute__((noinline)) int second_copy(void) { return *nowhere + 2; }

static double compute(int op, double x) {
  if (op == SIGN) return x > 0 ? 1 : x < 0 ? -1 : x;
  if (op == FLOOR || op == CEIL) return op == FLOOR ? floor(x) : ceil(x);
  return op == NEGATIVE ? -x : op == ABSOLUTE ? fabs(x) : x;
}

static crossrig_status apply(crossrig_call *call, const crossrig_tensor *in, int op) {
  const int bits = in->dtype.bits, floats = in->dtype.code == CROSSRIG_FLOAT && bits > 16;
  if (!floats && (in->dtype.code != CROSSRIG_INT || bits != 32)) return CROSSRIG_UNSUPPORTED;
  size_t n = 1;
  for (int axis = 0; axis < in->ndim; axis++) n *= (size_t)in->shape[axis];
#ifdef TWO_WRONG_SHAPES /* Leading 1s are lost, and a matrix of 3 columns is flattened. */
  crossrig_tensor reshaped = *in;
  const int64_t flat = (int64_t)n;
  for (; reshaped.ndim && reshaped.shape[0] == 1; reshaped.ndim--) reshaped.shape++;
  if (reshaped.ndim == 2 && reshaped.shape[1] == 3) reshaped.ndim = 1, reshaped.shape = &flat;
  in = &reshaped;
#endif
  void *out = crossrig_output(call, NULL, in->dtype, in->shape, in->ndim);
  if (!out) return crossrig_error(call, "out of memory");
  for (size_t i = 0; i < n; i++) {
    double x = !floats      ? ((int32_t *)in->data)[i]
               : bits == 32 ? (double)((float *)in->data)[i]
                            : ((double *)in->data)[i];
    double y = compute(op, x);
    FAULT;
    if (!floats) ((uint32_t *)out)[i] = (uint32_t)(int64_t)y;
    if (floats && bits == 32) ((float *)out)[i] = (float)y;
    if (floats && bits == 64) ((double *)out)[i] = y;
  }
  return CROSSRIG_OK;
}

#define EXPORT(name, op)                                                             \
  static crossrig_status call_##name(crossrig_call *call, const crossrig_tensor *in, \
                                     int32_t count) {                                \
    return count == 1 ? apply(call, in, op) : CROSSRIG_UNSUPPORTED;                  \
  }                                                                                  \
  CROSSRIG_EXPORT(#name, call_##name)

EXPORT(negative, NEGATIVE)
EXPORT(absolute, ABSOLUTE)
EXPORT(positive, POSITIVE)
EXPORT(sign, SIGN)
EXPORT(floor, FLOOR)
EXPORT(ceil, CEIL)
