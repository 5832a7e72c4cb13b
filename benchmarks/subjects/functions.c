/* Plain functions. All are right on every CPU but `word`. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

float dot(const float *a, const float *b, size_t n) {
  float sum = 0;
  for (size_t i = 0; i < n; i++) sum += a[i] * b[i];
  return sum;
}

uint32_t word(const uint8_t *p) {
  uint32_t value;
  memcpy(&value, p, sizeof value);
  return value;
}

#define SCALE(k)                                            \
  void scale_##k(const float *x, float *y, size_t n) {      \
    for (size_t i = 0; i < n; i++) y[i] = x[i] * (k + 2.f); \
  }

SCALE(0)
SCALE(1)
SCALE(2)
SCALE(3)
SCALE(4)
SCALE(5)
SCALE(6)
SCALE(7)
SCALE(8)
SCALE(9)
