/* Vectors of complex numbers and of float8, which the reference runtime lacks.
 *
 * -DTEXTBOOK divides by the schoolbook formula in place of the compiler's, -DSATURATE narrows to
 * float8 as ONNX does, and FAULT is a statement that may change the result `z` of `op`. */
#include <complex.h>
#include <math.h>

#include "crossrig.h"

#ifndef FAULT
#define FAULT
#endif

typedef double complex number;

static double widen(int byte, int e5m2) {
  int digits = e5m2 ? 2 : 3, low = byte & 127, exponent = low >> digits;
  int units = (low & ((1 << digits) - 1)) | (exponent ? 1 << digits : 0);
  double size = ldexp(units, (exponent ? exponent : 1) - (e5m2 ? 15 : 7) - digits);
  if (low >= (e5m2 ? 124 : 127)) size = low == 124 ? INFINITY : NAN;
  return byte & 128 ? -size : size;
}

static uint8_t narrow(double x, int e5m2) {
  int digits = e5m2 ? 2 : 3, least = e5m2 ? -14 : -6, beyond = e5m2 ? 124 : 127, low = beyond;
  if (isnan(x)) return 127;
  if (fabs(x) < 1e6) {
    int exponent = fabs(x) < ldexp(1, least) ? least : ilogb(x);
    low = ((exponent - least) << digits) + (int)rint(ldexp(fabs(x), digits - exponent));
  }
#ifdef SATURATE
  beyond--;
#endif
  return (uint8_t)((low < beyond ? low : beyond) | (signbit(x) ? 128 : 0));
}

static number get(const crossrig_tensor *t, int64_t at) {
  if (t->shape[0] == 1) at = 0;
  if (t->dtype.bits == 8) return widen(((uint8_t *)t->data)[at], t->dtype.code == 12);
  return t->dtype.bits == 64 ? ((float complex *)t->data)[at] : ((number *)t->data)[at];
}

static number combine(char op, number a, number b, int real) {
  if (op == '-') return a - b;
  if (real) return op == '*' ? creal(a) * creal(b) : creal(a) / creal(b);
#ifdef TEXTBOOK
  if (op == '/') return a * conj(b) / (creal(b) * creal(b) + cimag(b) * cimag(b));
#endif
  return op == '*' ? a * b : a / b;
}

static crossrig_status apply(char op, crossrig_call *call, const crossrig_tensor *in) {
  int code = in->dtype.code, bits = in->dtype.bits;
  if (in[0].ndim != 1 || in[1].ndim != 1) return CROSSRIG_UNSUPPORTED;
  if (code != CROSSRIG_COMPLEX && code < CROSSRIG_FLOAT8_E4M3FN) return CROSSRIG_UNSUPPORTED;
  int64_t n = in[in[0].shape[0] == 1].shape[0];
  if (in[1].shape[0] != 1 && in[1].shape[0] != n) return crossrig_error(call, "no");
  void *out = crossrig_output(call, 0, in->dtype, &n, 1);
  for (int64_t i = 0; i < n; i++) {
    number a = get(&in[0], i), b = get(&in[1], i), z = combine(op, a, b, bits == 8);
    FAULT;
    if (bits == 8) ((uint8_t *)out)[i] = narrow(creal(z), code == CROSSRIG_FLOAT8_E5M2);
    if (bits == 64) ((float complex *)out)[i] = (float complex)z;
    if (bits == 128) ((number *)out)[i] = z;
  }
  return CROSSRIG_OK;
}

#define OP(name, op)                                                                           \
  static crossrig_status name(crossrig_call *call, const crossrig_tensor *in, int32_t count) { \
    return count == 2 ? apply(op, call, in) : crossrig_error(call, "two operands, please");    \
  }                                                                                            \
  CROSSRIG_EXPORT(#name, name)

OP(subtract, '-')
OP(multiply, '*')
OP(divide, '/')
