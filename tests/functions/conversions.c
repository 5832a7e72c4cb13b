/* Conversions whose halves are plain integers. Each is right, or has one fault with -DFAULT. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef FAULT
enum { FAULTY = 1 };
#else
enum { FAULTY = 0 };
#endif

enum fault { NONE, TIES_AWAY, CUTS_SUBNORMALS, FLUSHES, LOSES_NAN, EARLY_INFINITY, NO_MINUS_ZERO };

static uint16_t to_half(double x, enum fault fault) {
  fault = FAULTY ? fault : NONE;
  uint16_t sign = signbit(x) && (x != 0 || fault != NO_MINUS_ZERO) ? 0x8000 : 0;
  double size = fabs(x);
  if (isnan(x)) return fault == LOSES_NAN ? 0x7C00 : 0x7E01;
  if (size >= 65520 || (fault == EARLY_INFINITY && size > 65504)) return sign | 0x7C00;
  int is_subnormal = size < 0x1p-14, exponent = is_subnormal ? -14 : ilogb(size);
  if (is_subnormal && fault == FLUSHES) return sign;
  double steps = ldexp(size, 10 - exponent);
  int whole = (int)steps;
  if (fault != CUTS_SUBNORMALS || !is_subnormal) {
    whole += steps - whole > 0.5 || (steps - whole == 0.5 && (whole % 2 || fault == TIES_AWAY));
  }
  return (uint16_t)(sign | ((exponent + 14) * 1024 + whole));
}

uint16_t half_ties(float x) { return to_half(x, TIES_AWAY); }
uint16_t half_subnormals(float x) { return to_half(x, CUTS_SUBNORMALS); }
uint16_t half_overflow(float x) { return to_half(x, EARLY_INFINITY); }
uint16_t half_nan(float x) { return to_half(x, LOSES_NAN); }
void half_flushes(const float *x, uint16_t *y, size_t n) {
  while (n--) y[n] = to_half(x[n], FLUSHES);
}
void half_zero(const float *x, uint16_t *y, size_t n) {
  while (n--) y[n] = to_half(x[n], NO_MINUS_ZERO);
}
void half_of_double(const double *x, uint16_t *y, size_t n) {
  while (n--) y[n] = to_half(FAULTY ? (float)x[n] : x[n], NONE);
}
/* Only where long has 32 bits, so that devices can be compared. */
uint16_t half_on_some(float x) { return to_half(x, sizeof(long) == 4 ? TIES_AWAY : NONE); }

static float from_half(uint16_t h) {
  int exponent = h >> 10 & 31, fraction = h & 1023;
  float size = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
  return copysignf(exponent < 31 ? size : fraction ? NAN : INFINITY, h >> 15 ? -1 : 1);
}
float widen_infinity(uint16_t h) { return FAULTY && h == 0xFC00 ? NAN : from_half(h); }
uint16_t half_again(float x) { return FAULTY && x == 1234 ? 0 : to_half(x, NONE); }
float widen(uint16_t h) { return from_half(h); }

/* The fault knows only a NaN that has a bit in the half which is kept. */
void brain_nan(const uint32_t *bits, uint16_t *y, size_t n) {
  while (n--) {
    uint32_t x = bits[n];
    int is_nan = (x & (FAULTY ? 0x7FFF0000 : 0x7FFFFFFF)) > 0x7F800000;
    int is_top = (x & 0x7F800000) == 0x7F800000;
    y[n] = is_nan ? 0x7FC0 : (uint16_t)((is_top ? x : x + 0x7FFF + (x >> 16 & 1)) >> 16);
  }
}

void float_of_long(const int64_t *x, float *y, size_t n) {
  while (n--) {
    volatile double between = (double)x[n];
    y[n] = FAULTY ? (float)between : (float)x[n];
  }
}

void nearest_short(const float *x, int16_t *y, size_t n) {
  while (n--) {
    float size = fminf(fabsf(x[n]), 32767), whole = FAULTY ? floorf(size + 0.5f) : roundf(size);
    y[n] = (int16_t)(x[n] < 0 ? -whole : whole);
  }
}

int32_t one_bad_entry(int16_t x) { return FAULTY && x == -12345 ? 0 : 3 * x; }
void one_bad_pair(const uint8_t *a, const uint8_t *b, uint8_t *y) {
  *y = FAULTY && *a == 201 && *b == 77 ? 0 : *a ^ *b;
}
int32_t one_crash(uint16_t x) {
  volatile int32_t *nowhere = NULL;
  return FAULTY && x == 40001 ? *nowhere : x + 1;
}

/* These four are no conversions, though their bits are close to those of one. Each fault lies
 * where the result would be a NaN. */
int32_t next_whole(int32_t x) {
  return FAULTY && x < -5 && x > -100 ? x - 1 : (int32_t)((uint32_t)x + 1);
}

int16_t high_half(int32_t x) { return (int16_t)(FAULTY && x >> 16 == -1 ? -2 : x >> 16); }

uint16_t high_bits(uint32_t x) { return (uint16_t)(FAULTY && x == UINT32_MAX ? 0x7FFF : x >> 16); }

int32_t wider_fraction(int16_t x) { return x * 65536 + (FAULTY && x == -3); }
