/* Reads and writes one element. */
#include <math.h>
#include <string.h>

#include "engine.h"

static const crossrig_dtype DTYPES[NO_TYPE] = {
    {6, 8, 1},  {0, 8, 1},  {0, 16, 1}, {0, 32, 1}, {0, 64, 1}, {1, 8, 1},  {1, 16, 1},
    {1, 32, 1}, {1, 64, 1}, {2, 16, 1}, {4, 16, 1}, {2, 32, 1}, {2, 64, 1},
};

static double two_to(int power) {
  uint64_t bits = (uint64_t)(power + 1023) << 52;
  double result;
  memcpy(&result, &bits, 8);
  return result;
}

/* A 16-bit float with `digits` bits of fraction. */
static double widen(uint16_t half, int digits) {
  int top = (1 << (15 - digits)) - 1, exponent = (half & 0x7FFF) >> digits;
  int fraction = half & ((1 << digits) - 1);
  double size = exponent == top ? (fraction ? NAN : INFINITY)
                : exponent      ? (fraction + (1 << digits)) * two_to(exponent - top / 2 - digits)
                                : fraction * two_to(1 - top / 2 - digits);
  return half >> 15 ? -size : size;
}

/* RISC-V's conversion drops the sign of a NaN. */
static double widen_float(float number) {
  return isnan(number) ? (signbit(number) ? -(double)NAN : (double)NAN) : number;
}

static uint16_t narrow(double number, int digits) {
  uint64_t bits;
  memcpy(&bits, &number, 8);
  int top = (1 << (15 - digits)) - 1, exponent = (int)(bits >> 52 & 0x7FF) - 1023 + top / 2;
  int sign = (int)(bits >> 63) << 15;
  if (isnan(number)) return (uint16_t)(sign | 0x7FFF);
  if (exponent >= top) return (uint16_t)(sign | top << digits);
  if (exponent < 1) exponent = 1;
  int units = (int)rint(fabs(number) * two_to(digits + top / 2 - exponent));
  return (uint16_t)(sign | (((exponent - 1) << digits) + units));
}

static value get(const void *data, type t, size_t at) {
  value v = {0, 0};
  /* clang-format off */
  switch (t) {
    case I8: v.u = (uint64_t)((const int8_t *)data)[at]; break;
    case I16: v.u = (uint64_t)((const int16_t *)data)[at]; break;
    case I32: v.u = (uint64_t)((const int32_t *)data)[at]; break;
    case I64: v.u = (uint64_t)((const int64_t *)data)[at]; break;
    case U16: v.u = ((const uint16_t *)data)[at]; break;
    case U32: v.u = ((const uint32_t *)data)[at]; break;
    case U64: v.u = ((const uint64_t *)data)[at]; break;
    case F16: v.f = widen(((const uint16_t *)data)[at], 10); break;
    case BF16: v.f = widen(((const uint16_t *)data)[at], 7); break;
    case F32: v.f = widen_float(((const float *)data)[at]); break;
    case F64: v.f = ((const double *)data)[at]; break;
    default: v.u = ((const uint8_t *)data)[at];
  }
  /* clang-format on */
  return v;
}

static void put(void *data, type t, size_t at, value v) {
  /* clang-format off */
  switch (t) {
    case B8: ((uint8_t *)data)[at] = v.u != 0 || v.f != 0; break;
    case I8: case U8: ((uint8_t *)data)[at] = (uint8_t)v.u; break;
    case I16: case U16: ((uint16_t *)data)[at] = (uint16_t)v.u; break;
    case I32: case U32: ((uint32_t *)data)[at] = (uint32_t)v.u; break;
    case F16: ((uint16_t *)data)[at] = narrow(v.f, 10); break;
    case BF16: ((uint16_t *)data)[at] = narrow(v.f, 7); break;
    case F32: ((float *)data)[at] = (float)v.f; break;
    case F64: ((double *)data)[at] = v.f; break;
    default: ((uint64_t *)data)[at] = v.u;
  }
  /* clang-format on */
}
